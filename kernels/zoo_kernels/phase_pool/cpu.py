"""Phase pooling for float32 on a CPU. Outputs must be channels-last.

A row of windows is taken at once. Its cells are copied side by side, so that every loop of arithmetic runs along
columns and channels together, and is long enough to be vectorised.
"""

import math
from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from numba import float32
from torch import Tensor

from .._simd import LANES, exp, inner, load, prefetch, store
from .._threaded import threaded
from .._windows import Ints, channels_innermost
from .reference import rounding

ROUNDING = rounding(torch.float32)
ZERO, ONE = np.float32(0), np.float32(1)
helper: Any = numba.njit(cache=True, error_model="numpy", forceinline=True, _nrt=False)  # type: ignore[call-overload]


def pool(x: Tensor, what: Tensor, where: Tensor, window: Ints, stride: Ints, beta: float) -> None:
    loop = _hard_pool if beta == math.inf else _soft_pool
    loop(*map(_rows, (x, what, where)), *_geometry(x, what, window, stride), np.float32(beta))


def pool_backward(
    what_grad: Tensor, where_grad: Tensor, x: Tensor, x_grad: Tensor, window: Ints, stride: Ints, beta: float
) -> None:
    tensors = map(_rows, (what_grad, where_grad, x, x_grad))
    _soft_pool_backward(*tensors, *_geometry(x, what_grad, window, stride), np.float32(beta))


def unpool(what: Tensor, where: Tensor, y: Tensor, window: Ints, stride: Ints) -> None:
    _unpool(*map(_rows, (what, where, y)), *_geometry(y, what, window, stride)[:2])


def unpool_backward(
    y_grad: Tensor, what: Tensor, where: Tensor, what_grad: Tensor, where_grad: Tensor, window: Ints, stride: Ints
) -> None:
    tensors = map(_rows, (y_grad, what, where, what_grad, where_grad))
    _unpool_backward(*tensors, *_geometry(y_grad, what, window, stride)[:2])


def _rows(maps: Tensor) -> Tensor:
    return channels_innermost(maps).flatten(-2)


def _geometry(x: Tensor, pooled: Tensor, window: Ints, stride: Ints) -> tuple[np.ndarray, tuple[int, ...], np.ndarray]:
    """The cells' places, the stride with both maps' channels, and the cells' positions."""
    places, positions = _cells(tuple(window))
    return places, (*stride, x.shape[1], pooled.shape[1]), positions


@cache
def _cells(window: Ints) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's place in the window, (cells, 3), and its position, (axes, cells)."""
    places = np.indices(window).reshape(3, -1)
    positions = [np.linspace(-1, 1, k)[place] for k, place in zip(window, places, strict=True) if k > 1]
    return places.T.copy(), np.array(positions, np.float32).reshape(-1, places.shape[1])


@inner
def _exchange(image: Any, r: int, places: Any, steps: Any, cells: Any, adding: bool) -> None:
    """Copy the cells of row `r`'s windows out of the image or, if `adding`, add them to it."""
    features, down, across, depth, channels = steps
    whole = channels - channels % LANES if features == 1 else 0
    for t in range(len(places)):
        line, cell = image[r * down + places[t, 1]], cells[t]
        for q in range(len(cell) // channels):
            there, here = (q * across + places[t, 2]) * depth + places[t, 0], q * channels
            for c in range(0, whole, LANES):
                prefetch(line, there + c + down * len(line))
                if adding:
                    store(line, there + c, load(line, there + c) + load(cell, here + c))
                else:
                    store(cell, here + c, load(line, there + c))
            for c in range(whole, channels):  # unsigned indices need no check for wrapping
                if adding:
                    line[np.uintp(there + c * features)] += cell[np.uintp(here + c)]
                else:
                    cell[np.uintp(here + c)] = line[np.uintp(there + c * features)]


@helper
def _fill(row: Any, value: Any) -> None:
    for i in range(len(row)):
        row[i] = value


@helper
def _clear_ahead(image: Any, cleared: int, r: int, rows: int, places: Any, steps: Any) -> int:
    """Zero the lines that row `r` is the first to add to, so that they are still in cache when it does."""
    end = len(image) if r == rows - 1 else r * steps[1] + places[-1, 1] + 1
    for line in range(cleared, end):
        _fill(image[line], ZERO)
    return end


@helper
def _softmax(cells: Any, beta: Any, p: Any, what: Any) -> None:
    """Fill `p` and `what`, which meanwhile holds the peak and then the partition sum."""
    count, length = cells.shape
    _fill(what, -np.inf)
    for t in range(count):
        for i in range(length):
            what[i] = cells[t, i] if cells[t, i] > what[i] else what[i]
    for t in range(count):
        for i in range(length):
            p[t, i] = exp(beta * (cells[t, i] - what[i]))
    _fill(what, ZERO)
    for t in range(count):
        for i in range(length):
            what[i] += p[t, i]
    for t in range(count):
        for i in range(length):
            p[t, i] /= what[i]
    _weighted_sum(p, cells, what)


@helper
def _weighted_sum(weights: Any, cells: Any, total: Any) -> None:
    _fill(total, ZERO)
    for t in range(len(cells)):
        for i in range(len(total)):
            total[i] += weights[t, i] * cells[t, i]


@helper
def _add_scaled(total: Any, row: Any, scale: Any) -> None:
    for i in range(len(total)):
        total[i] += row[i] * scale


@threaded
def _soft_pool(x: Any, what: Any, where: Any, places: Any, steps: Any, positions: Any, beta: Any) -> None:
    images, rows, length = what.shape
    for n in numba.prange(images):
        room = np.empty((2, len(places), length), np.float32)
        cells, p = room[0], room[1]
        for r in range(rows):
            _exchange(x[n], r, places, steps, cells, False)
            _softmax(cells, beta, p, what[n, r])
            for a in range(len(positions)):
                _fill(where[n, a, r], ZERO)
                for t in range(len(places)):
                    _add_scaled(where[n, a, r], p[t], positions[a, t])


@threaded
def _soft_pool_backward(
    what_grad: Any, where_grad: Any, x: Any, x_grad: Any, places: Any, steps: Any, positions: Any, beta: Any
) -> None:
    """With `pull = g (x - what) + h . position`, the gradient is `p (g + beta (pull - sum(p pull)))`."""
    images, rows, length = what_grad.shape
    for n in numba.prange(images):
        room, mean = np.empty((2, len(places), length), np.float32), np.empty(length, np.float32)
        cells, p, cleared = room[0], room[1], 0
        for r in range(rows):
            g = what_grad[n, r]
            _exchange(x[n], r, places, steps, cells, False)
            _softmax(cells, beta, p, mean)
            for t in range(len(places)):
                for i in range(length):
                    cells[t, i] = g[i] * (cells[t, i] - mean[i])
                for a in range(len(positions)):
                    _add_scaled(cells[t], where_grad[n, a, r], positions[a, t])
            _weighted_sum(p, cells, mean)
            for t in range(len(places)):
                for i in range(length):
                    cells[t, i] = p[t, i] * (g[i] + beta * (cells[t, i] - mean[i]))
            cleared = _clear_ahead(x_grad[n], cleared, r, rows, places, steps)
            _exchange(x_grad[n], r, places, steps, cells, True)


@threaded
def _hard_pool(x: Any, what: Any, where: Any, places: Any, steps: Any, positions: Any, beta: Any) -> None:
    images, rows, length = what.shape
    for n in numba.prange(images):
        cells, winner = np.empty((len(places), length), np.float32), np.empty(length, np.int32)
        for r in range(rows):
            best = what[n, r]
            _exchange(x[n], r, places, steps, cells, False)
            _fill(best, -np.inf)
            _fill(winner, 0)
            for t in range(len(places)):
                for i in range(length):
                    new, old, earlier = cells[t, i], best[i], winner[i]
                    wins = (new > old) | (new != new)
                    best[i], winner[i] = new if wins else old, np.int32(t) if wins else earlier
            for a in range(len(positions)):
                found = where[n, a, r]
                for t in range(len(places)):
                    position = positions[a, t]
                    for i in range(length):
                        found[i] = position if winner[i] == np.int32(t) else found[i]


@helper
def _interpolation(where: Any, r: int, places: Any, weights: Any, slopes: bool) -> None:
    """For each pooled axis and place along it: the weights, or their slopes by the coordinate."""
    a = 0
    for axis in range(3):
        side = places[-1, axis] + 1
        if side == 1:
            continue
        half = float32((side - 1) / 2)
        for place in range(side):
            for i in range(where.shape[2]):
                coordinate = where[a, r, i]
                position = ((-ONE if coordinate < -ONE else ONE if coordinate > ONE else coordinate) + ONE) * half
                nearest = np.rint(position)
                position = nearest if abs(nearest - position) <= float32(ROUNDING) * half else position
                below = min(np.floor(position), float32(side - 2))
                lower, upper = float32(below == float32(place)), float32(below == float32(place - 1))
                slope = (upper - lower) * half if abs(coordinate) <= ONE else ZERO
                weights[axis, place, i] = slope if slopes else lower + (upper - lower) * (position - below)
        a += 1


@helper
def _weigh(out: Any, values: Any, place: Any, first: Any, second: Any, third: Any, adding: bool) -> None:
    u, v, w = first[place[0]], second[place[1]], third[place[2]]
    for i in range(len(out)):
        out[i] = values[i] * u[i] * v[i] * w[i] + (out[i] if adding else ZERO)


@threaded
def _unpool(what: Any, where: Any, y: Any, places: Any, steps: Any) -> None:
    images, rows, length = what.shape
    longest = max(places[-1, 0], places[-1, 1], places[-1, 2]) + 1
    for n in numba.prange(images):
        cells, shares = np.empty((len(places), length), np.float32), np.ones((3, longest, length), np.float32)
        cleared = 0
        for r in range(rows):
            _interpolation(where[n], r, places, shares, False)
            for t in range(len(places)):
                _weigh(cells[t], what[n, r], places[t], shares[0], shares[1], shares[2], False)
            cleared = _clear_ahead(y[n], cleared, r, rows, places, steps)
            _exchange(y[n], r, places, steps, cells, True)


@threaded
def _unpool_backward(
    y_grad: Any, what: Any, where: Any, what_grad: Any, where_grad: Any, places: Any, steps: Any
) -> None:
    images, rows, length = what.shape
    longest = max(places[-1, 0], places[-1, 1], places[-1, 2]) + 1
    for n in numba.prange(images):
        cells, room = np.empty((len(places), length), np.float32), np.ones((2, 3, longest, length), np.float32)
        for r in range(rows):
            _interpolation(where[n], r, places, room[0], False)
            _interpolation(where[n], r, places, room[1], True)
            _exchange(y_grad[n], r, places, steps, cells, False)
            for t in range(len(places)):
                _weigh(what_grad[n, r], cells[t], places[t], room[0, 0], room[0, 1], room[0, 2], t > 0)
            a = 0
            for axis in range(3):
                if places[-1, axis]:  # the slopes along this axis, and the weights along the others
                    u, v, w = room[int(axis == 0), 0], room[int(axis == 1), 1], room[int(axis == 2), 2]
                    total = where_grad[n, a, r]
                    for t in range(len(places)):
                        _weigh(total, cells[t], places[t], u, v, w, t > 0)
                    for i in range(length):
                        total[i] *= what[n, r, i]
                    a += 1
