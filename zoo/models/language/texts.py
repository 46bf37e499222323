"""The texts that a command names."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from zoo.core.errors import ZooError
from zoo.core.results import attempt

from . import tsv


def file_texts(path: str | os.PathLike[str]) -> Iterator[tuple[str, str]]:
    return ((f"{path}, line {number}: ", " ".join(cells).strip()) for number, cells in tsv.rows(path))


def given_texts(arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    """A prefix for errors, and a text: an argument itself or, if it names a .txt file, each line of that."""
    for argument in arguments:
        if argument.lower().endswith((".txt", ".txt.gz")):
            yield from file_texts(argument)
        else:
            yield "", argument


def each_result(arguments: Sequence[str], predict: Callable[[str], Any]) -> Iterator[tuple[str, Any]]:
    for place, text in given_texts(arguments):
        result = attempt(predict, text)
        yield text, ZooError(f"{place}{result}") if isinstance(result, ZooError) else result
