"""What the family's `predict` methods share."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch import Tensor

from zoo.core.errors import ZooError

from . import tsv

Ranking = list[dict[str, Any]]
TOP = 5


def check_top(top: int) -> None:
    if top < 1:
        raise ZooError(f"top must be at least 1, got {top}")


def ranking(scores: Tensor, labels: Sequence[str], top: int) -> Ranking:
    """The best labels. One with the score -inf is ruled out."""
    check_top(top)
    best = zip(*(x.tolist() for x in scores.topk(min(top, len(scores)))), strict=True)
    return [{"label": labels[i], "score": score} for score, i in best if score != -math.inf]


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
        try:
            yield text, predict(text)
        except ZooError as error:
            yield text, ZooError(f"{place}{error}")
