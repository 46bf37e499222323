"""Group L2 pooling for float32 on a CPU, on (N, a, b, d) tensors.

Rows are too short to vectorise well. So each image's squares are dealt into planes, one for each
remainder of the position by the stride. There, one cell of all the windows is one long contiguous
run, whatever the stride and the wrapping. Small windows that tile the image are summed where they lie.
"""

import math
from functools import lru_cache
from typing import Any

import numba
import numpy as np
from torch import Tensor

from .._threaded import threaded
from .._windows import Ints

TASKS = 64  # each has scratch planes of its own
SLAB = 2048  # values, so that the loops over one are long
FEW_CELLS, MOST_TILED = 9, 2**16  # of a window whose loop is unrolled, and of an image whose windows are listed
ZERO = np.float32(0)


def pool(x: Tensor, y: Tensor, weight: Tensor | None, window: Ints, stride: Ints, wrap: bool, eps: float) -> None:
    x, y = _slabs(window, stride, x, y)
    if tiles := _tiles(x.shape[1:], window, stride):
        return _pool_tiles(x.flatten(1), y.flatten(1), _weights(weight, window), np.float32(eps), *tiles)
    _pool(x, y, _weights(weight, window), np.float32(eps), *_planes(x.shape[1:], y.shape[1:], window, stride))


def pool_backward(
    x: Tensor, y: Tensor, y_grad: Tensor, x_grad: Tensor, weight: Tensor | None, window: Ints, stride: Ints, wrap: bool
) -> None:
    x, y, y_grad, x_grad = _slabs(window, stride, x, y, y_grad, x_grad)
    if tiles := _tiles(x.shape[1:], window, stride):
        return _pool_tiles_backward(*(m.flatten(1) for m in (x, y, y_grad, x_grad)), _weights(weight, window), *tiles)
    _pool_backward(x, y, y_grad, x_grad, _weights(weight, window), *_planes(x.shape[1:], y.shape[1:], window, stride))


def _weights(weight: Tensor | None, window: Ints) -> Any:
    return np.ones(math.prod(window), np.float32) if weight is None else weight.flatten()


def _slabs(window: Ints, stride: Ints, *maps: Tensor) -> list[Tensor]:
    """Where windows tile the outer axis, a few layers of them are an image of their own, which fits in cache."""
    images, side = maps[0].shape[:2]
    if window[0] == stride[0] and side % window[0] == 0:
        layers = images * side // window[0]
        together = 2 ** (SLAB * layers // maps[0].numel() // 2).bit_length()
        images = layers // math.gcd(layers, together)
    return [x.contiguous().view(images, -1, *x.shape[2:]) for x in maps]


@lru_cache(maxsize=64)
def _tiles(size: Ints, window: Ints, stride: Ints) -> tuple[Any, ...]:
    """The offsets of the windows, and of the first one's cells: a tuple, so that Numba knows how many."""
    if window != stride or any(np.mod(size, window)) or math.prod(window) > FEW_CELLS or math.prod(size) > MOST_TILED:
        return ()
    offsets = np.arange(math.prod(size), dtype=np.uint64).reshape(size)  # Numba tests signed ones for negative values
    a, b, d = window
    return offsets[::a, ::b, ::d].flatten(), tuple(offsets[:a, :b, :d].flat)


@threaded
def _pool_tiles(x: Any, y: Any, weights: Any, eps: Any, corners: Any, cells: Any) -> None:
    for n in numba.prange(len(x)):
        values, norms = x[n], y[n]
        for i in range(len(corners)):
            energy = eps
            for k in range(len(cells)):
                energy += weights[k] * values[corners[i] + cells[k]] ** 2
            norms[i] = energy
        for i in range(len(norms)):
            norms[i] = np.sqrt(norms[i])


@threaded
def _pool_tiles_backward(x: Any, y: Any, y_grad: Any, x_grad: Any, weights: Any, corners: Any, cells: Any) -> None:
    for n in numba.prange(len(x)):
        values, pulls = x[n], x_grad[n]
        for i in range(len(corners)):
            ratio = ZERO if y[n, i] == ZERO else y_grad[n, i] / y[n, i]
            for k in range(len(cells)):
                pulls[corners[i] + cells[k]] = weights[k] * ratio * values[corners[i] + cells[k]]


@lru_cache(maxsize=64)
def _planes(size: Ints, counts: Ints, window: Ints, stride: Ints) -> tuple[Any, ...]:
    """The planes' layout.

    Returns, for each axis, the positions that windows cover and their offsets in the planes; the
    offset of each cell of the first window; the planes' steps along a and b; and their total length.
    """
    sides = [count + (k - 1) // s for count, k, s in zip(counts, window, stride, strict=True)]
    phases = [min(k, s) for k, s in zip(window, stride, strict=True)]
    positions, offsets = [], []
    for axis, (n, count, k, s) in enumerate(zip(size, counts, window, stride, strict=True)):
        covered = np.arange((count - 1) * s + k)
        covered = covered[covered % s < k]
        plane, step = math.prod(phases[axis + 1 :]) * math.prod(sides), math.prod(sides[axis + 1 :])
        positions.append((covered % n).astype(np.uint64))  # Numba tests signed indices for negative values
        offsets.append((covered % s * plane + covered // s * step).astype(np.uint64))
    cells = sum(np.ix_(*(offset[:k] for offset, k in zip(offsets, window, strict=True))))
    return *positions, *offsets, np.ravel(cells), sides[1] * sides[2], sides[2], math.prod(phases + sides)


@numba.njit(cache=True, fastmath={"contract"})
def _add_scaled(target: Any, source: Any, factor: Any) -> None:
    for i in range(len(target)):
        target[i] += factor * source[i]


@threaded
def _pool(
    x: Any, y: Any, weights: Any, eps: Any,
    at_a: Any, at_b: Any, at_d: Any, to_a: Any, to_b: Any, to_d: Any, cells: Any, step_a: int, step_b: int, length: int,
) -> None:  # fmt: skip
    images, count_a, count_b, count_d = y.shape
    run, tasks = (count_a - 1) * step_a + (count_b - 1) * step_b + count_d, min(images, TASKS)
    for task in numba.prange(tasks):
        planes, energy = np.zeros(length, np.float32), np.empty(run, np.float32)
        for n in range(np.int64(task) * images // tasks, (np.int64(task) + 1) * images // tasks):
            for a in range(len(at_a)):
                for b in range(len(at_b)):
                    row, start = x[n, at_a[a], at_b[b]], to_a[a] + to_b[b]
                    for d in range(len(at_d)):
                        planes[start + to_d[d]] = row[at_d[d]] * row[at_d[d]]
            energy[:] = eps
            for cell in range(len(cells)):
                _add_scaled(energy, planes[cells[cell] :], weights[cell])
            for i in range(run):
                energy[i] = np.sqrt(energy[i])
            for a in range(count_a):
                for b in range(count_b):
                    norms = energy[a * step_a + b * step_b :]
                    for d in range(count_d):
                        y[n, a, b, d] = norms[d]


@threaded
def _pool_backward(
    x: Any, y: Any, y_grad: Any, x_grad: Any, weights: Any,
    at_a: Any, at_b: Any, at_d: Any, to_a: Any, to_b: Any, to_d: Any, cells: Any, step_a: int, step_b: int, length: int,
) -> None:  # fmt: skip
    """`x * sum(weight * y_grad / y)`: the forward pass's steps, transposed and in reverse."""
    images, count_a, count_b, count_d = y.shape
    run, tasks = (count_a - 1) * step_a + (count_b - 1) * step_b + count_d, min(images, TASKS)
    for task in numba.prange(tasks):
        planes, ratios = np.empty(length, np.float32), np.zeros(run, np.float32)
        for n in range(np.int64(task) * images // tasks, (np.int64(task) + 1) * images // tasks):
            for a in range(count_a):
                for b in range(count_b):
                    ratio = ratios[a * step_a + b * step_b :]
                    for d in range(count_d):
                        quotient = y_grad[n, a, b, d] / y[n, a, b, d]
                        ratio[d] = ZERO if y[n, a, b, d] == ZERO else quotient
            planes[:] = ZERO
            for cell in range(len(cells)):
                _add_scaled(planes[cells[cell] :][:run], ratios, weights[cell])
            values, pulls = x[n].reshape(-1), x_grad[n].reshape(-1)
            pulls[:] = ZERO
            for a in range(len(at_a)):
                for b in range(len(at_b)):
                    row, start = x_grad[n, at_a[a], at_b[b]], to_a[a] + to_b[b]
                    for d in range(len(at_d)):
                        row[at_d[d]] += planes[start + to_d[d]]
            for i in range(len(pulls)):
                pulls[i] *= values[i]
