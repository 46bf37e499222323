"""Users' labels: train.csv and test.csv, with a row for each image and a column for each coordinate or attribute."""

import csv
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from zoo.core.errors import ZooError
from zoo.data.folders import visible
from zoo.data.tables import SPLITS
from zoo.data.text import lines

FLAGS = {"1": 1.0, "1.0": 1.0, "yes": 1.0, "true": 1.0, "0": 0.0, "0.0": 0.0, "no": 0.0, "false": 0.0, "": math.nan}


class Sheet(NamedTuple):
    images: Iterable[Any]
    points: np.ndarray  # (N, joints, axes); NaN for an empty cell
    sources: np.ndarray  # (N,) of strings
    attributes: np.ndarray  # (N, A): 1, 0, or NaN for an empty cell
    names: tuple[str, ...]  # of the attributes
    numbers: np.ndarray = np.empty((0, 0))  # (N, K): optional columns that were asked for; NaN where there is none


def read_sheet(
    folder: Path, split: str, joints: Sequence[str], axes: str, attributes: bool = False, numbers: Sequence[str] = ()
) -> Sheet | None:
    """The columns are image, "<joint> <axis>" and, if wanted, source. Any others are attributes, or are ignored."""
    folder = folder.expanduser()
    if not folder.is_dir():
        raise ZooError(f"there is no folder {folder}")
    wanted = [f"{name}.csv" for name in SPLITS[split]]
    if (path := next((folder / name for name in visible(folder) if name.lower() in wanted), None)) is None:
        return None
    header, rows = _rows(path)
    columns = [f"{joint} {axis}" for joint in joints for axis in axes]
    if missing := [name for name in ("image", *columns) if name not in header]:
        raise ZooError(f"{path} lacks the column {missing[0]!r}: its first line must name them, with commas between")
    names = [name for name in header if attributes and name not in ("", "image", "source", *columns)]
    points = [[_number(row[name], name, place) for name in columns] for place, row in rows]
    flags = [[_flag(row[name], name, place) for name in names] for place, row in rows]
    return Sheet(
        [_file(folder, row["image"]) for _, row in rows],
        np.reshape(points, (len(rows), len(joints), len(axes))),
        np.array([row.get("source", "") for _, row in rows]),
        np.array(flags),
        tuple(names),
        np.array([[_number(row.get(name, ""), name, place) for name in numbers] for place, row in rows]),
    )


def _rows(path: Path) -> tuple[list[str], list[tuple[str, dict[str, str]]]]:
    """The columns' names, and each row with the words that say where it is."""
    reader = csv.reader((line for _, line in lines(path)), skipinitialspace=True)
    try:
        filled = [(reader.line_num, [cell.strip() for cell in row]) for row in reader if "".join(row).strip()]
    except csv.Error as error:
        raise ZooError(f"{path}, line {reader.line_num}: {error}") from None
    if len(filled) < 2:
        raise ZooError(f"{path} needs a line of column names, and a line for each image")
    header = [re.sub(r"[\s_]+", " ", name.lower()) for name in filled[0][1]]
    if twice := [name for name in header if name and header.count(name) > 1]:
        raise ZooError(f"{path} has two columns named {twice[0]!r}")
    for line, row in filled[1:] if len(header) > 1 else ():
        if len(row) != len(header):
            raise ZooError(f"{path}, line {line}, has {len(row)} cells for {len(header)} columns")
    return header, [(f"{path}, line {line}", dict(zip(header, row, strict=False))) for line, row in filled[1:]]


def _file(folder: Path, name: str) -> Path:
    path = folder / name.replace("\\", "/")
    apart = folder / unicodedata.normalize("NFD", name.replace("\\", "/"))  # as macOS stores accents
    return apart if apart.exists() and not path.exists() else path


def _number(cell: str, column: str, place: str) -> float:
    try:
        if not math.isinf(value := float(cell or "nan")):
            return value
    except ValueError:
        pass
    raise ZooError(f"{place}: {column} must be a number such as 12.5, or empty, got {cell!r}")


def _flag(cell: str, column: str, place: str) -> float:
    if cell.lower() not in FLAGS:
        raise ZooError(f"{place}: the attribute {column!r} must be 1, 0, or empty for unknown, got {cell!r}")
    return FLAGS[cell.lower()]
