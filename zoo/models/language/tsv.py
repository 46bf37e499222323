"""Tab-separated files, as programs write them and as spreadsheets save them."""

import math
import os
from collections.abc import Iterator

from zoo.core.errors import ZooError
from zoo.data.text import lines


def rows(path: str | os.PathLike[str]) -> Iterator[tuple[int, list[str]]]:
    """The number and the cells of each line that is not blank, up to its last filled cell.

    `csv` would take the quotes out of a name such as `"Weird Al" Yankovic`, so only those round a whole cell go.
    """
    empty = True
    for number, line in lines(path):
        if line := line.rstrip():
            cells = [" ".join(cell.split()) for cell in line.split("\t")]
            yield number, list(map(_unquoted, cells)) if '"' in line else cells
            empty = False
    if empty:
        raise ZooError(f"{path} is empty")


def as_number(cell: str) -> float:
    """NaN if it is none."""
    try:
        return float(cell)
    except ValueError:
        return math.nan


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"').strip() if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell
