"""The CPU loops of `sentence_vectors`."""

from collections.abc import Callable
from typing import Any

import numba

vectorised: Callable[..., Any] = numba.njit(cache=True, fastmath={"reassoc", "contract"})


@vectorised
def _lengths(words: Any) -> Any:
    return (words > 0).sum(axis=1)


@vectorised
def forward(words: Any, times: Any, tables: Any, positions: Any, temporal: Any, out: Any) -> None:
    restarts, count, _, width = tables.shape
    lengths = _lengths(words)
    out[:] = 0
    for r in range(restarts):
        for k in range(count):
            for n in range(len(words)):
                time, length = times[n], lengths[n]
                if time >= 0:
                    for d in range(width):
                        out[k, r, n, d] = temporal[r, k, time, d]
                for j in range(length):
                    word = words[n, j]
                    for d in range(width):
                        out[k, r, n, d] += positions[r, length - 1, j, d] * tables[r, k, word, d]


@vectorised
def backward(
    words: Any, times: Any, tables: Any, positions: Any, grad: Any,
    tables_grad: Any, positions_grad: Any, temporal_grad: Any, learned: bool,
) -> None:  # fmt: skip
    restarts, count, _, width = tables.shape
    lengths = _lengths(words)
    for r in range(restarts):
        for k in range(count):
            for n in range(len(words)):
                time, length = times[n], lengths[n]
                if time >= 0:
                    for d in range(width):
                        temporal_grad[r, k, time, d] += grad[k, r, n, d]
                for j in range(length):
                    word = words[n, j]
                    for d in range(width):
                        tables_grad[r, k, word, d] += positions[r, length - 1, j, d] * grad[k, r, n, d]
                    for d in range(width if learned else 0):
                        positions_grad[r, length - 1, j, d] += tables[r, k, word, d] * grad[k, r, n, d]
