"""What the models' `predict` methods share: ranked labels, and going on after a bad input."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from .errors import ZooError, naming
from .progress import track

Ranking = list[dict[str, Any]]
TOP = 5
SAMPLED = 200  # scores for each one that is asked for


def check_top(top: int) -> None:
    if top < 1:
        raise ZooError(f"top must be at least 1, got {top}")


def ranking(scores: Tensor | np.ndarray, labels: Sequence[str], top: int) -> Ranking:
    """The best labels, and of equal ones the first. One with the score -inf is ruled out."""
    check_top(top)
    values = scores.float().numpy(force=True) if isinstance(scores, Tensor) else scores
    if len(values) <= SAMPLED * top:
        best = (-values).argsort(kind="stable")[:top]
    else:
        sample = np.sort(values[:: len(values) // (SAMPLED * top) + 1])  # its best bound the best of all from below
        contenders = (~(values < sample[-top])).nonzero()[0]
        best = contenders[(-values[contenders]).argsort(kind="stable")[:top]]
    pairs = zip(best.tolist(), values[best].tolist(), strict=True)
    return [{"label": labels[i], "score": score} for i, score in pairs if score != -math.inf]


def attempt[T](function: Callable[..., T], *arguments: Any) -> T | ZooError:
    try:
        return function(*arguments)
    except ZooError as error:
        return error


def attempts[T](files: Sequence[str], predict: Callable[[str], T]) -> Iterator[tuple[str, T | ZooError]]:
    """Each file with its result, or with an error that names it."""
    for file in track(files, "predicting", len(files)):
        result = attempt(predict, file)
        yield file, naming(file, result) if isinstance(result, ZooError) else result
