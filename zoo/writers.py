"""How the command line writes results. One writer for each kind serves every model."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TextIO

SHOWN_LABELS = 3


def printable(text: str) -> str:
    """A file name or a label cannot break the line, or send the terminal a command."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def write_rankings(results: Iterable[tuple[str, Sequence[Mapping[str, Any]]]], out: TextIO, as_json: bool) -> None:
    """Each result goes out as it comes, so none are held."""
    opening = "["
    for name, ranking in results:
        if as_json:
            out.write(f"{opening}\n{json.dumps({'input': name, 'predictions': ranking})}")
            opening = ","
        else:
            best = ", ".join(f"{entry['label']} {entry['score']:.1%}" for entry in ranking[:SHOWN_LABELS])
            print(printable(f"{name}: {best}"), file=out)
    if as_json:
        out.write("[]\n" if opening == "[" else "\n]\n")


def write_results(results: Mapping[str, float], titles: Mapping[str, str], as_json: bool) -> None:
    print(json.dumps(results) if as_json else "\n".join(f"{titles[name]}: {x:.2f}" for name, x in results.items()))


def write_table(records: Sequence[Mapping[str, Any]], as_json: bool) -> None:
    def cell(value: Any) -> str:
        if isinstance(value, Mapping):
            value = [f"{name} {number:.2f}" for name, number in value.items()]
        return value if isinstance(value, str) else ", ".join(value)

    if as_json:
        return print(json.dumps(records))
    rows = [{key: cell(value) for key, value in record.items()} for record in records]
    widths = {key: max(len(key), *(len(row[key]) for row in rows)) for key in rows[0]}
    for row in [{key: key for key in widths}, *rows]:
        print("  ".join(row[key].ljust(width) for key, width in widths.items()).rstrip())
