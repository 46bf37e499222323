"""Render the docs' tables from the checkpoints' records and the benchmark's CSV.

A table stands between `<!-- table: NAME -->` and `<!-- end -->` in README.md or a page of docs/.
"""

import csv
import re
from collections.abc import Iterable
from pathlib import Path

from zoo.core import registry
from zoo.core.files import CONFIG
from zoo.core.manifest import read_manifest

ROOT = Path(__file__).resolve().parent.parent
BENCHMARK = ROOT / "docs" / "benchmark.csv"
Row = dict[str, str]


def by_case(rows: Iterable[Row]) -> dict[tuple[str, str, str], list[Row]]:
    cases: dict[tuple[str, str, str], list[Row]] = {}
    for row in rows:
        cases.setdefault((row["table"], row["hardware"], row["case"]), []).append(row)
    return cases


def benchmark_cases() -> dict[tuple[str, str, str], list[Row]]:
    return by_case(csv.DictReader(BENCHMARK.read_text().splitlines())) if BENCHMARK.exists() else {}


def markdown(header: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def models_table() -> str:
    rows = []
    for name, folder in registry.bundled().items():
        record = read_manifest(folder / CONFIG).record
        assert record.dataset and record.measurement, f"{name} has not been measured"
        results = ", ".join(f"{metric} {value:.2f}" for metric, value in record.measurement.results.items())
        published = record.measurement.published
        theirs = f"{published.metric} {published.value:.2f} (protocol in the card)" if published else ""
        rows.append([f"[`{name}`](checkpoints/{name}/README.md)", record.dataset.name, results, theirs])
    return markdown(["model", "data", "measured on the test split", "published"], rows)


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
    cells = [case["ours"]["case"], f"{ours:,.0f}" if ours >= 100 else f"{ours:.3g}", case["ours"]["peak_mb"]]
    for runner in others:
        ratio = float(case[runner]["median_ms"]) / ours if runner in case else None
        cells.append("" if ratio is None else f"{ratio:.0%}" if runner == "limit" else f"{ratio:,.2f}x")
    return cells


def rendered_pages() -> dict[Path, str]:
    def render(match: re.Match[str]) -> str:
        table = models_table() if match[1] == "models" else benchmark_table(match[1])
        return f"<!-- table: {match[1]} -->\n{table}\n<!-- end -->"

    pattern = re.compile(r"^<!-- table: ([\w -]+) -->$.*?<!-- end -->", re.DOTALL | re.MULTILINE)
    pages = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    return {page: pattern.sub(render, page.read_text(encoding="utf-8")) for page in pages}


def main() -> None:
    for page, content in rendered_pages().items():
        page.write_text(content, encoding="utf-8")


if __name__ == "__main__":
    main()
