"""Measure columns of the talk's bAbI table, and render the bAbI tables of docs/memory.md."""

import argparse
import json
import logging
import re
import shlex
import sys
from statistics import fmean

import tables
import zoo
from zoo.models.memory.babi import TITLES
from zoo.models.memory.columns import COLUMNS, settings_of

PAGE = tables.ROOT / "docs" / "memory.md"
MEASURED = tables.RESULTS / "babi-columns.json"
# The talk's errors on 1k, task by task.
TALK_STRONG = (0, 0, 0, 0, 2, 0, 15, 9, 0, 2, 0, 0, 0, 1, 0, 0, 35, 5, 64, 0)
TALK_JOINT = (0, 11.4, 21.9, 13.4, 14.4, 2.8, 18.3, 9.3, 1.9, 6.5, 0.3, 0.1, 0.2, 6.9, 0, 2.7, 40.4, 9.4, 88, 0)
BY_TASK = ("memn2n-babi-1k", "memn2n-gated-1k", "memn2n-babi")


def measure(name: str, size: str, training: str, joint: bool, changes: dict[str, object]) -> float:
    column, settings = COLUMNS[name], settings_of(name, size, training) | changes
    runs = [[]] if column.joint or joint else [[task] for task in range(1, len(TITLES) + 1)]
    return fmean(zoo.train(column.recipe, tasks=tasks, **settings).measurement.results["mean_error"] for tasks in runs)


def tasks_table() -> str:
    ours = [tables.measurement(name).results for name in BY_TASK]
    columns = [TALK_STRONG, TALK_JOINT, *([results[f"qa{n}"] for n in range(1, 21)] for results in ours)]
    rows = [[f"{n + 1} {title}", *(f"{errors[n]:.1f}" for errors in columns)] for n, title in enumerate(TITLES)]
    rows.append(["**mean**", *(f"**{fmean(errors):.1f}**" for errors in columns)])
    rows.append(["tasks over 5%", *(str(sum(error > 5 for error in errors)) for errors in columns)])
    header = ["test error, %", "talk, strongly supervised, 1k", "talk, PE LS RN joint, 1k"]
    return tables.markdown([*header, *(f"`{name}`" for name in BY_TASK)], rows)


def columns_table() -> str:
    measured = json.loads(MEASURED.read_text())
    rows = []
    for name, column in COLUMNS.items():
        runs = [
            f"{run['mean_error']:.1f} ({f'`{x}`' if (x := run['options']) else 'defaults'})"
            for run in measured.get(name, [])
        ]
        ours = "above" if name == "PE LS RN joint" and not runs else ", ".join(runs) or "not measured"
        rows.append([name, *(f"{error:.1f}" for error in column.talk), ours])
    return tables.markdown(
        ["mean test error, %", "talk, 1k", "talk, 10k", "ours, on 1k unless it says otherwise"], rows
    )


def rendered_page() -> str:
    def render(match: re.Match[str]) -> str:
        return f"<!-- babi: {match[1]} -->\n{tasks_table() if match[1] == 'tasks' else columns_table()}\n<!-- end -->"

    return re.sub(r"<!-- babi: (\w+) -->.*?<!-- end -->", render, PAGE.read_text(encoding="utf-8"), flags=re.DOTALL)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("column", nargs="?", choices=list(COLUMNS), help="with none, only render the page")
    parser.add_argument("--size", choices=["1k", "10k"], default="1k")
    parser.add_argument("--training", choices=["ours", "paper", "program"], default="ours")
    parser.add_argument("--joint", action="store_true", help="one model for all tasks, even where the talk has twenty")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=JSON")
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    if options.column:
        changes = {key: json.loads(value) for key, _, value in (pair.partition("=") for pair in options.set)}
        error = measure(options.column, options.size, options.training, options.joint, changes)
        words = shlex.join(word for word in sys.argv[1:] if word != options.column)
        measured = json.loads(MEASURED.read_text()) if MEASURED.exists() else {}
        others = [run for run in measured.get(options.column, []) if run["options"] != words]
        measured[options.column] = [*others, {"options": words, "mean_error": round(error, 3)}]
        MEASURED.write_text(json.dumps(measured, indent=2) + "\n")
    PAGE.write_text(rendered_page(), encoding="utf-8")


if __name__ == "__main__":
    main()
