"""Render the docs' tables from the checkpoints' records and the benchmark's CSV.

A table stands between `<!-- table: NAME -->` and `<!-- end -->` in README.md or a page of docs/.
The arguments name the pages; by default all.
"""

import csv
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from statistics import mean

import msgspec

from zoo.core import registry
from zoo.core.cards import markdown
from zoo.core.files import CONFIG, FIGURE
from zoo.core.manifest import read_manifest
from zoo.core.record import Measurement, figure

ROOT = Path(__file__).resolve().parent.parent
BENCHMARK = ROOT / "docs" / "benchmark.csv"
RESULTS = ROOT / "docs" / "results"
FINETUNING = RESULTS / "finetuning.csv"
FEW_LABELS = RESULTS / "few-labels.csv"
TIMES = RESULTS / "times.csv"
Row = dict[str, str]


def rows_of(path: Path) -> list[Row]:
    return list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []


def write_rows(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def duration(milliseconds: float) -> str:
    return f"{milliseconds:,.0f}" if milliseconds >= 100 else f"{milliseconds:.3g}"


def by_case(rows: Iterable[Row]) -> dict[tuple[str, str, str], list[Row]]:
    cases: dict[tuple[str, str, str], list[Row]] = {}
    for row in rows:
        cases.setdefault((row["table"], row["hardware"], row["case"]), []).append(row)
    return cases


def benchmark_cases() -> dict[tuple[str, str, str], list[Row]]:
    return by_case(rows_of(BENCHMARK))


def family_of(recipe: str) -> str:
    return registry.entries("recipe")[recipe].split(".")[2]


def headline(name: str) -> list[str]:
    """The title of a recipe's first result, its value, and the published one."""
    measured = measurement(name)
    (metric, value), *_ = measured.results.items()
    config = type(registry.resolve("recipe", name).config)
    kinds = (registry.resolve("architecture", kind) for kind in registry.entries("architecture"))
    titles = (kind.metrics for kind in sorted(kinds, key=lambda kind: kind.config_class is not config))
    theirs = figure(measured.published.value) if measured.published and measured.published.metric == metric else ""
    return [next(title[metric] for title in titles if metric in title), figure(value), theirs]


def models_table(names: list[str]) -> str:
    rows = [[f"[`{name}`](checkpoints/{name}/README.md)", *headline(name)] for name in names]
    return markdown(["model", "result on the test split", "ours", "published"], rows)


def gallery_table(family: str) -> str:
    """The bundled models, then the recipes whose result is kept."""
    recipes, rows = [name for name in registry.entries("recipe") if family_of(name) == family], []
    for name in sorted(recipes, key=lambda name: name not in registry.bundled()):
        picture, page = f"results/{name}.png", f"results/{name}.json"
        if name in registry.bundled():
            picture, page = f"../checkpoints/{name}/{FIGURE}", f"../checkpoints/{name}/README.md"
        if (ROOT / "docs" / page).exists():
            link = f"[`{name}`]({page}){'' if name in registry.bundled() else ', no weights'}"
            rows.append([f'<img src="{picture}" width="300" alt="The figure of {name}">', link, *headline(name)])
    return markdown(["", "model", "result", "ours", "published"], rows)


def measurement(name: str) -> Measurement:
    """That of a checkpoint, or of a recipe whose weights do not ship."""
    if name not in registry.bundled():
        return msgspec.json.decode((RESULTS / f"{name}.json").read_bytes(), type=Measurement)
    measured = read_manifest(registry.bundled()[name] / CONFIG).record.measurement
    assert measured, f"{name} has not been measured"
    return measured


def results_table(names: list[str]) -> str:
    """A column for each model, or a row where there are more models than results."""
    results = {f"`{name}`": measurement(name).results for name in names}
    metrics = list(dict.fromkeys(metric for values in results.values() for metric in values))
    rows = [["", *(metric.replace("_", " ") for metric in metrics)]]
    rows += [[name, *(figure(values[m]) if m in values else "" for m in metrics)] for name, values in results.items()]
    if len(metrics) > len(names):
        rows = [list(column) for column in zip(*rows, strict=True)]
    return markdown(rows[0], rows[1:])


def benchmark_table(name: str) -> str:
    """For each hardware: our median, each peer's as a multiple of it, and the share of the limit that we reach."""
    cases = {key[1:]: rows for key, rows in benchmark_cases().items() if key[0] == name}
    parts = []
    for hardware in dict.fromkeys(hardware for hardware, _ in cases):
        here = [{row["runner"]: row for row in rows} for key, rows in cases.items() if key[0] == hardware]
        others = sorted(dict.fromkeys(r for case in here for r in case if r != "ours"), key="limit".__eq__)
        header = ["case", "ours, ms", "ours, peak MB", *("of the limit" if r == "limit" else r for r in others)]
        notes = dict.fromkeys(case["ours"]["note"] for case in here if case["ours"]["note"])
        parts += [markdown(header, (_cells(case, others) for case in here)), " ".join([f"On {hardware}.", *notes])]
    return "\n\n".join(parts) or "Not measured."


def _cells(case: dict[str, Row], others: list[str]) -> list[str]:
    ours = float(case["ours"]["median_ms"])
    cells = [case["ours"]["case"], duration(ours), case["ours"]["peak_mb"]]
    for runner in others:
        ratio = float(case[runner]["median_ms"]) / ours if runner in case else None
        cells.append("" if ratio is None else f"{ratio:.0%}" if runner == "limit" else f"{ratio:,.2f}x")
    return cells


def mean_error(runs: list[Row], form: str) -> str:
    """With half the range of the runs."""
    errors = [float(run["error"]) for run in runs]
    return f"{mean(errors):{form}}" + f" ± {(max(errors) - min(errors)) / 2:{form}}" * (len(runs) > 1)


def few_labels_table(name: str) -> str:
    by_row = groupby((run for run in rows_of(FEW_LABELS) if run["table"] == name), itemgetter("row"))
    rows = [["", "test error (%)", "draws", "the talk"]]
    for row, (*runs,) in by_row:
        rows.append([row, mean_error(runs, ".2f"), str(len(runs)), runs[0]["talk"] and figure(float(runs[0]["talk"]))])
    columns = 4 if any(row[3] for row in rows[1:]) else 3
    return markdown(rows[0][:columns], [row[:columns] for row in rows[1:]])


def times_table() -> str:
    rows = [row | {"model": f"`{row['model']}`"} for row in rows_of(TIMES)]
    return markdown(list(rows[0]), [list(row.values()) for row in rows]) if rows else "Not measured."


def finetuning_table() -> str:
    """Each way's mean test error, with half the range of its seeds, and its processor seconds on one thread."""
    runs: dict[str, dict[str, list[Row]]] = {}
    for row in rows_of(FINETUNING):
        runs.setdefault(row["way"], {}).setdefault(f"{row['dataset']}, {row['labels']}", []).append(row)

    def cell(rows: list[Row]) -> str:
        return f"{mean_error(rows, '.1f')} ({mean(float(row['seconds']) for row in rows):.0f} s)"

    def seeds(cells: dict[str, list[Row]]) -> str:
        return " or ".join(map(str, sorted(set(map(len, cells.values())))))

    tasks = list(next(iter(runs.values())))
    rows = [[way, seeds(cells), *(cell(cells[t]) for t in tasks)] for way, cells in runs.items()]
    return markdown(["test error (%)", "seeds", *tasks], rows)


def table(title: str) -> str:
    kind, *names = title.split()
    renderers: dict[str, Callable[[], str]] = {
        "results": lambda: results_table(names),
        "models": lambda: models_table(names),
        "gallery": lambda: gallery_table(*names),
        "few-labels": lambda: few_labels_table(*names),
        "finetuning": finetuning_table,
        "times": times_table,
    }
    return renderers[kind]() if kind in renderers else benchmark_table(title)


def rendered(page: Path) -> str:
    pattern = re.compile(r"^<!-- table: ([\w -]+) -->$.*?<!-- end -->", re.DOTALL | re.MULTILINE)
    content = page.read_text(encoding="utf-8")
    return pattern.sub(lambda match: f"<!-- table: {match[1]} -->\n{table(match[1])}\n<!-- end -->", content)


def main(pages: Iterable[Path] = ()) -> None:
    for page in pages or [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        page.write_text(rendered(page), encoding="utf-8")


if __name__ == "__main__":
    main([Path(page) for page in sys.argv[1:]])
