"""A user's vectors, one to a row: an array, a .npy file, or a table in text."""

import csv
import math
import os
import re
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from zoo.core.errors import ZooError
from zoo.data.text import lines

SNIFFED_LINES = 200
_COMMENT = re.compile(r"#(?![A-Z]+[/!?])")  # and not a spreadsheet's #N/A
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|[+-]?(nan|inf)", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"[+-]?(0,\d+|\d{4,},\d+|\d+,(\d{1,2}|\d{4,}))(e[+-]?\d+)?", re.IGNORECASE)  # not 1,234
_SWAP_MARKS = str.maketrans(",.", ".,")


class Vectors(NamedTuple):
    rows: np.ndarray  # float64 (N, D)
    columns: tuple[str, ...] = ()


def read_vectors(source: Any, columns: Sequence[str] = ()) -> Vectors:
    """Where the source names its columns, `columns` picks among them by name."""
    name, names = "the array", tuple[str, ...]()
    if isinstance(source, str | os.PathLike):
        if Path(name := os.fspath(source)).suffix.lower() != ".npy":
            return _read_table(name, columns)
    elif all(isinstance(title, str) for title in getattr(source, "columns", [None])):  # a data frame
        source = source[[source.columns[place] for place in _places(list(source.columns), columns, "the data frame")]]
        names = tuple(source.columns)
    try:
        if isinstance(source, str | os.PathLike):
            source = np.load(Path(source).expanduser(), mmap_mode="r")
        given = source.detach().cpu().double().numpy() if isinstance(source, Tensor) else np.asarray(source)
        rows = given.astype(np.float64, casting="same_kind")
    except (OSError, EOFError, ValueError, TypeError) as error:
        raise ZooError(f"cannot read {name} as numbers: {getattr(error, 'strerror', None) or error}") from None
    if rows.ndim != 2 or not rows.size:
        raise ZooError(f"{name} must be (rows, dimensions), got {rows.shape}")
    if not (finite := np.isfinite(rows).all(1)).all():
        raise ZooError(f"row {finite.argmin() + 1} of {name} has a NaN or an infinite value")
    return Vectors(rows, names)


def _places(header: Sequence[str], columns: Sequence[str], name: str) -> list[int]:
    """A column with no title is the index that pandas and R write, or empty."""
    keys = [" ".join(title.casefold().split()) for title in header]
    wanted = [" ".join(title.casefold().split()) for title in columns] or [key for key in keys if key]
    places = {key: place for place, key in enumerate(keys)}
    counts = Counter(keys)
    if odd := [key for key in wanted if counts[key] != 1]:
        raise ZooError(f"{name} must have one column named {odd[0]!r}, and has {', '.join(map(repr, header[:20]))}")
    return [places[key] for key in wanted]


def _read_table(path: str, columns: Sequence[str]) -> Vectors:
    """Lines of text above the first number are titles, and the last of them is the header."""
    rows, header = _cells(path), list[str]()
    start = list(islice(rows, SNIFFED_LINES))
    while start and _is_header(start[0][1], start[1:]):
        if len(header) > 1 and all(header):
            break
        header = start.pop(0)[1]
    if not start:
        raise ZooError(f"{path} has no row of numbers")
    width = len(start[0][1])
    if 1 < len(header) != width:
        raise ZooError(f"{path}, line {start[0][0]}, has {width} values under a header of {len(header)}")
    header = header if len(header) == width else []
    places = (
        _places(header, columns, path) if header else [p for p in range(width) if any(c[p:] and c[p] for _, c in start)]
    )
    if header and (unnamed := [p for p in range(1, width) if not header[p] and start[0][1][p]]) and not columns:
        raise ZooError(f"column {unnamed[0] + 1} of {path} has values and no name")
    decimal_comma = any(_DECIMAL_COMMA.fullmatch(cell) for _, cells in start for cell in cells)

    values = array("d")
    for number, cells in chain(start, rows):
        if len(cells) != width:
            raise ZooError(f"{path}, line {number}, has {len(cells)} values where the first row has {width}")
        for place in places:
            try:
                value = float(cells[place].translate(_SWAP_MARKS) if decimal_comma else cells[place])
            except ValueError:
                value = math.nan
            if not math.isfinite(value):
                raise ZooError(
                    f"{path}, line {number}, column {place + 1}: {cells[place]!r} is not a plain finite number"
                )
            values.append(value)
    names = tuple(header[place] for place in places) if header and not _is_count(header) else ()
    return Vectors(np.frombuffer(values).reshape(-1, len(places)), names)


def _cells(path: str) -> Iterator[tuple[int, list[str]]]:
    filled = ((number, line.replace("\N{MINUS SIGN}", "-")) for number, line in lines(path) if line.strip())
    rest = dropwhile(lambda numbered: _COMMENT.match(numbered[1]), filled)
    start = list(islice(rest, SNIFFED_LINES))
    delimiter = next((mark for mark in "\t;|," if 2 * sum(mark in line for _, line in start) > len(start)), " ")
    for number, line in chain(start, rest):
        try:
            (cells,) = csv.reader([line.strip(" ")], delimiter=delimiter, skipinitialspace=True)
        except csv.Error as error:
            raise ZooError(f"{path}, line {number}: {error}") from None
        if any(cells := [cell.strip() for cell in cells]):
            yield number, cells


def _is_header(cells: list[str], below: list[tuple[int, list[str]]]) -> bool:
    if _is_count(cells):
        return not cells[0] or any(not cell.lstrip("-").isdigit() for _, row in below for cell in row)
    return not any(_NUMBER.fullmatch(cell) for cell in cells)


def _is_count(cells: list[str]) -> bool:
    """0, 1, 2 and so on, which pandas writes for columns that have no names."""
    titles = cells[not cells[0] :]
    return len(cells) > 1 and titles == list(map(str, range(len(titles))))
