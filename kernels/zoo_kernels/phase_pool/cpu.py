"""Hard pooling and unpooling over rows and columns, for float32 on a CPU.

Outputs must be channels-last, and each innermost loop runs over channels.
"""

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
import torch
from numba import float32
from torch import Tensor

from .._threaded import threaded
from .._windows import channels_innermost
from .reference import rounding

ROUNDING = rounding(torch.float32)
ZERO, ONE = np.float32(0), np.float32(1)


def pool(x: Tensor, what: Tensor, where: Tensor, window: Sequence[int], stride: Sequence[int], beta: float) -> None:
    _pool(*map(channels_innermost, (x, what, where)), *window[1:], *stride[1:])


def unpool(what: Tensor, where: Tensor, y: Tensor, window: Sequence[int], stride: Sequence[int]) -> None:
    _unpool(*map(channels_innermost, (what, where, y)), *window[1:], *stride[1:])


def unpool_backward(
    y_grad: Tensor,
    what: Tensor,
    where: Tensor,
    what_grad: Tensor,
    where_grad: Tensor,
    window: Sequence[int],
    stride: Sequence[int],
) -> None:
    _unpool_backward(*map(channels_innermost, (y_grad, what, where, what_grad, where_grad)), *window[1:], *stride[1:])


@threaded
def _pool(x: Any, what: Any, where: Any, kh: int, kw: int, sh: int, sw: int) -> None:
    images, rows, columns, channels = what.shape
    for n in numba.prange(images):
        for r in range(rows):
            for q in range(columns):
                best, down, across = what[n, r, q], where[n, 0, r, q], where[n, 1, r, q]
                for c in range(channels):
                    best[c], down[c], across[c] = -np.inf, -1, -1
                for i in range(kh):
                    for j in range(kw):
                        cell = x[n, r * sh + i, q * sw + j]
                        u, v = float32((2 * i - kh + 1) / (kh - 1)), float32((2 * j - kw + 1) / (kw - 1))
                        for c in range(channels):
                            new, old, old_u, old_v = cell[c], best[c], down[c], across[c]
                            wins = (not new <= old) & (old == old)  # the first NaN wins for good
                            best[c] = new if wins else old
                            down[c] = u if wins else old_u
                            across[c] = v if wins else old_v


@numba.njit(cache=True)
def _split(coordinate: Any, k: int) -> tuple[Any, Any]:
    """The cell at or below a coordinate, and the share that goes to the next."""
    half = float32((k - 1) / 2)
    clamped = -ONE if coordinate < -ONE else ONE if coordinate > ONE else coordinate
    position = (clamped + ONE) * half
    nearest = np.rint(position)
    position = nearest if abs(nearest - position) <= float32(ROUNDING) * half else position
    below = min(np.floor(position), float32(k - 2))
    return below, position - below


@numba.njit(cache=True)
def _share(below: Any, fraction: Any, cell: int) -> tuple[Any, Any]:
    """A cell's interpolation weight, and that weight's slope."""
    lower, upper = ONE if below == float32(cell) else ZERO, ONE if below == float32(cell - 1) else ZERO
    return lower * (ONE - fraction) + upper * fraction, upper - lower


@threaded
def _unpool(what: Any, where: Any, y: Any, kh: int, kw: int, sh: int, sw: int) -> None:
    images, rows, columns, channels = what.shape
    for n in numba.prange(images):
        y[n] = 0
        room = np.empty((4, channels), np.float32)
        row, down, column, across = room[0], room[1], room[2], room[3]
        for r in range(rows):
            for q in range(columns):
                for c in range(channels):
                    row[c], down[c] = _split(where[n, 0, r, q, c], kh)
                    column[c], across[c] = _split(where[n, 1, r, q, c], kw)
                for i in range(kh):
                    for j in range(kw):
                        cell = y[n, r * sh + i, q * sw + j]
                        for c in range(channels):
                            weight = _share(row[c], down[c], i)[0] * _share(column[c], across[c], j)[0]
                            cell[c] += what[n, r, q, c] * weight


@threaded
def _unpool_backward(
    y_grad: Any, what: Any, where: Any, what_grad: Any, where_grad: Any, kh: int, kw: int, sh: int, sw: int
) -> None:
    images, rows, columns, channels = what.shape
    for n in numba.prange(images):
        room = np.empty((7, channels), np.float32)
        row, down, column, across = room[0], room[1], room[2], room[3]
        total, by_row, by_column = room[4], room[5], room[6]
        for r in range(rows):
            for q in range(columns):
                for c in range(channels):
                    row[c], down[c] = _split(where[n, 0, r, q, c], kh)
                    column[c], across[c] = _split(where[n, 1, r, q, c], kw)
                    total[c] = by_row[c] = by_column[c] = 0
                for i in range(kh):
                    for j in range(kw):
                        cell = y_grad[n, r * sh + i, q * sw + j]
                        for c in range(channels):
                            (u, du), (v, dv) = _share(row[c], down[c], i), _share(column[c], across[c], j)
                            total[c] += cell[c] * u * v
                            by_row[c] += cell[c] * du * v
                            by_column[c] += cell[c] * u * dv
                for c in range(channels):
                    what_grad[n, r, q, c] = total[c]
                for axis, (slope, k) in enumerate(((by_row, kh), (by_column, kw))):
                    for c in range(channels):
                        gradient = what[n, r, q, c] * slope[c] * float32((k - 1) / 2)
                        where_grad[n, axis, r, q, c] = gradient if abs(where[n, axis, r, q, c]) <= ONE else ZERO
