"""Phase pooling for float32 on a CPU. Outputs must be channels-last.

The windows at one place, one for each output channel, are taken together: every innermost loop
runs along the channels, and is vectorised.
"""

import math
from typing import Any

import numba
import numpy as np
import torch
from numba import float32
from torch import Tensor

from .._simd import exp
from .._threaded import threaded
from .._windows import Ints, channels_innermost
from .reference import rounding

ROUNDING = rounding(torch.float32)
ZERO, ONE = np.float32(0), np.float32(1)
helper: Any = numba.njit(cache=True, error_model="numpy", forceinline=True)


def pool(x: Tensor, what: Tensor, where: Tensor, window: Ints, stride: Ints, beta: float) -> None:
    loop = _hard_pool if beta == math.inf else _soft_pool
    loop(*map(channels_innermost, (x, what, where)), *_geometry(window, stride), np.float32(beta))


def pool_backward(
    what_grad: Tensor, where_grad: Tensor, x: Tensor, x_grad: Tensor, window: Ints, stride: Ints, beta: float
) -> None:
    tensors = map(channels_innermost, (what_grad, where_grad, x, x_grad))
    _soft_pool_backward(*tensors, *_geometry(window, stride), np.float32(beta))


def unpool(what: Tensor, where: Tensor, y: Tensor, window: Ints, stride: Ints) -> None:
    _unpool(*map(channels_innermost, (what, where, y)), *_geometry(window, stride)[:2])


def unpool_backward(
    y_grad: Tensor, what: Tensor, where: Tensor, what_grad: Tensor, where_grad: Tensor, window: Ints, stride: Ints
) -> None:
    tensors = map(channels_innermost, (y_grad, what, where, what_grad, where_grad))
    _unpool_backward(*tensors, *_geometry(window, stride)[:2])


def _geometry(window: Ints, stride: Ints) -> tuple[np.ndarray, tuple[int, ...], np.ndarray]:
    """Each cell's place in the window (cells, 3), the stride, and each cell's position (axes, cells)."""
    places = np.indices(window).reshape(3, -1)
    positions = [np.linspace(-1, 1, k)[place] for k, place in zip(window, places, strict=True) if k > 1]
    return places.T.copy(), tuple(stride), np.array(positions, np.float32).reshape(-1, places.shape[1])


@helper
def _run(image: Any, r: int, q: int, place: Any, stride: Any) -> Any:
    """The channels from one cell of the first window on. Unsigned indices into it need no check for wrapping."""
    return image[r * stride[1] + place[1], q * stride[2] + place[2]][place[0] :]


@helper
def _gather(image: Any, r: int, q: int, places: Any, stride: Any, cells: Any) -> None:
    for t in range(len(places)):
        run = _run(image, r, q, places[t], stride)
        for c in range(cells.shape[1]):
            cells[t, c] = run[numba.uintp(c * stride[0])]


@helper
def _softmax(cells: Any, beta: Any, p: Any, what: Any) -> None:
    """Fill `p` and `what`, which meanwhile holds the peak and then the partition sum."""
    count, channels = cells.shape
    what[:] = -np.inf
    for t in range(count):
        for c in range(channels):
            what[c] = cells[t, c] if cells[t, c] > what[c] else what[c]
    for t in range(count):
        for c in range(channels):
            p[t, c] = exp(beta * (cells[t, c] - what[c]))
    what[:] = 0
    for t in range(count):
        for c in range(channels):
            what[c] += p[t, c]
    for t in range(count):
        for c in range(channels):
            p[t, c] /= what[c]
    _weighted_sum(p, cells, what)


@helper
def _weighted_sum(weights: Any, cells: Any, total: Any) -> None:
    total[:] = 0
    for t in range(len(cells)):
        for c in range(len(total)):
            total[c] += weights[t, c] * cells[t, c]


@threaded
def _soft_pool(x: Any, what: Any, where: Any, places: Any, stride: Any, positions: Any, beta: Any) -> None:
    images, rows, columns, channels = what.shape
    for n in numba.prange(images):
        room = np.empty((2, len(places), channels), np.float32)
        cells, p = room[0], room[1]
        for r in range(rows):
            for q in range(columns):
                _gather(x[n], r, q, places, stride, cells)
                _softmax(cells, beta, p, what[n, r, q])
                for a in range(len(positions)):
                    mean = where[n, a, r, q]
                    mean[:] = 0
                    for t in range(len(places)):
                        position = positions[a, t]
                        for c in range(channels):
                            mean[c] += p[t, c] * position


@threaded
def _soft_pool_backward(
    what_grad: Any, where_grad: Any, x: Any, x_grad: Any, places: Any, stride: Any, positions: Any, beta: Any
) -> None:
    """With `pull = g (x - what) + h . position`, the gradient is `p (g + beta (pull - sum(p pull)))`."""
    images, rows, columns, channels = what_grad.shape
    for n in numba.prange(images):
        x_grad[n] = 0
        room, mean = np.empty((2, len(places), channels), np.float32), np.empty(channels, np.float32)
        cells, p = room[0], room[1]
        for r in range(rows):
            for q in range(columns):
                g = what_grad[n, r, q]
                _gather(x[n], r, q, places, stride, cells)
                _softmax(cells, beta, p, mean)
                for t in range(len(places)):
                    for c in range(channels):
                        cells[t, c] = g[c] * (cells[t, c] - mean[c])
                    for a in range(len(positions)):
                        position = positions[a, t]
                        for c in range(channels):
                            cells[t, c] += where_grad[n, a, r, q, c] * position
                _weighted_sum(p, cells, mean)
                for t in range(len(places)):
                    run = _run(x_grad[n], r, q, places[t], stride)
                    for c in range(channels):
                        run[numba.uintp(c * stride[0])] += p[t, c] * (g[c] + beta * (cells[t, c] - mean[c]))


@threaded
def _hard_pool(x: Any, what: Any, where: Any, places: Any, stride: Any, positions: Any, beta: Any) -> None:
    images, rows, columns, channels = what.shape
    for n in numba.prange(images):
        winner = np.empty(channels, np.uint32)
        for r in range(rows):
            for q in range(columns):
                best = what[n, r, q]
                best[:], winner[:] = -np.inf, 0
                for t in range(len(places)):
                    run = _run(x[n], r, q, places[t], stride)
                    for c in range(channels):
                        new, old, earlier = run[numba.uintp(c * stride[0])], best[c], winner[c]
                        wins = (new > old) | (new != new)
                        best[c], winner[c] = new if wins else old, np.uint32(t) if wins else earlier
                for a in range(len(positions)):
                    for c in range(channels):
                        where[n, a, r, q, c] = positions[a, winner[c]]


@helper
def _interpolation(where: Any, r: int, q: int, places: Any, shares: Any, slopes: Any) -> None:
    """For each pooled axis and place along it: the weights, and their slopes by the coordinate."""
    a = 0
    for axis in range(3):
        side = places[-1, axis] + 1
        if side == 1:
            continue
        half = float32((side - 1) / 2)
        for i in range(side):
            for c in range(where.shape[3]):
                coordinate = where[a, r, q, c]
                position = ((-ONE if coordinate < -ONE else ONE if coordinate > ONE else coordinate) + ONE) * half
                nearest = np.rint(position)
                position = nearest if abs(nearest - position) <= float32(ROUNDING) * half else position
                below = min(np.floor(position), float32(side - 2))
                lower, upper = float32(below == float32(i)), float32(below == float32(i - 1))
                shares[axis, i, c] = lower + (upper - lower) * (position - below)
                slopes[axis, i, c] = (upper - lower) * half if abs(coordinate) <= ONE else ZERO
        a += 1


@threaded
def _unpool(what: Any, where: Any, y: Any, places: Any, stride: Any) -> None:
    images, rows, columns, channels = what.shape
    longest = max(places[-1, 0], places[-1, 1], places[-1, 2]) + 1
    for n in numba.prange(images):
        y[n] = 0
        room = np.ones((2, 3, longest, channels), np.float32)
        shares = room[0]
        for r in range(rows):
            for q in range(columns):
                _interpolation(where[n], r, q, places, shares, room[1])
                for t in range(len(places)):
                    u, v, w = shares[0, places[t, 0]], shares[1, places[t, 1]], shares[2, places[t, 2]]
                    run = _run(y[n], r, q, places[t], stride)
                    for c in range(channels):
                        run[numba.uintp(c * stride[0])] += what[n, r, q, c] * u[c] * v[c] * w[c]


@helper
def _contract(cells: Any, places: Any, first: Any, second: Any, third: Any, total: Any) -> None:
    total[:] = 0
    for t in range(len(places)):
        u, v, w = first[places[t, 0]], second[places[t, 1]], third[places[t, 2]]
        for c in range(len(total)):
            total[c] += cells[t, c] * u[c] * v[c] * w[c]


@threaded
def _unpool_backward(
    y_grad: Any, what: Any, where: Any, what_grad: Any, where_grad: Any, places: Any, stride: Any
) -> None:
    images, rows, columns, channels = what.shape
    longest = max(places[-1, 0], places[-1, 1], places[-1, 2]) + 1
    for n in numba.prange(images):
        cells, room = np.empty((len(places), channels), np.float32), np.ones((2, 3, longest, channels), np.float32)
        for r in range(rows):
            for q in range(columns):
                _interpolation(where[n], r, q, places, room[0], room[1])
                _gather(y_grad[n], r, q, places, stride, cells)
                _contract(cells, places, room[0, 0], room[0, 1], room[0, 2], what_grad[n, r, q])
                a = 0
                for axis in range(3):
                    if places[-1, axis]:  # the slopes along this axis, and the weights along the others
                        u, v, w = room[int(axis == 0), 0], room[int(axis == 1), 1], room[int(axis == 2), 2]
                        total = where_grad[n, a, r, q]
                        _contract(cells, places, u, v, w, total)
                        for c in range(channels):
                            total[c] *= what[n, r, q, c]
                        a += 1
