"""All the steps of one image on one thread, in its cache. Maps are (rows, columns, channels); images have a border.

The filters' side is the length of the tuple `side`, which makes it a constant that the loops unroll on.
Gradients are kept by image, so threads do not change a result.
"""

from typing import Any

import numba
import numpy as np

from .._matmul import product
from .._simd import LANES, exp, full, if_greater, inner, load, maximum, store
from .._threaded import threaded
from .reference import MOST_THRESHOLD, NEIGHBOURS

ZERO, ONE, MOST = np.float32(0), np.float32(1), np.float32(MOST_THRESHOLD)


@inner
def _multiply(out: Any, a: Any, b: Any) -> None:
    product(out, a, b, b[:0])


@inner
def _cut(patches: Any, image: Any, row: int, side: Any, stride: int) -> None:
    for a in range(len(side)):
        pixels = image[row * stride + a]
        for j in range(len(patches)):
            for b in range(len(side)):
                patches[j, a * len(side) + b] = pixels[np.uintp(j * stride + b)]


@inner
def _overlap(image: Any, patches: Any, row: int, side: Any, stride: int) -> None:
    for j in range(len(patches)):
        for a in range(len(side)):
            for b in range(len(side)):
                image[np.uintp(row * stride + a), np.uintp(j * stride + b)] += patches[j, a * len(side) + b]


@inner
def _subtract(out: Any, a: Any, b: Any, border: int) -> None:
    """`out = a - b` inside the border, and zero on it."""
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            inside = (border <= i < out.shape[0] - border) & (border <= j < out.shape[1] - border)
            out[i, j] = a[i, j] - b[i, j] if inside else ZERO


@inner
def _shrink(u: Any, share: Any) -> Any:
    return ZERO if abs(u) <= MOST * share else u - np.copysign(MOST * share, u)


@inner
def _add_and_rectify(u: Any, z: Any, magnitudes: Any) -> None:
    for k in range(len(u)):
        u[k] += z[k]
        magnitudes[k] = abs(u[k])


@inner
def _context(context: Any, pooled: Any, row: int, spread: Any, offset: Any) -> None:
    zero = full(offset, 0)
    for j in range(len(context)):
        for c in range(0, len(offset), LANES):
            near = load(offset, c)
            for tap in range(NEIGHBOURS**2):
                near = near + load(spread[tap], c) * load(pooled[row + tap // NEIGHBOURS, j + tap % NEIGHBOURS], c)
            store(context[j], c, maximum(zero, near))


@numba.njit(cache=True, fastmath={"contract"}, error_model="numpy")
def _threshold(z: Any, u: Any, share: Any, bias: Any) -> None:
    """`share` comes as logits, and leaves as their sigmoid."""
    for j in range(len(z)):
        for k in range(len(bias)):
            share[j, k] += bias[k]
    z, u, share = z.reshape(-1), u.reshape(-1), share.reshape(-1)
    for k in range(len(z)):
        small = exp(-abs(share[k]))
        share[k] = (ONE if share[k] > ZERO else small) / (ONE + small)
        z[k] = _shrink(u[k], share[k])


@threaded
def forward(
    y: Any,
    A: Any,
    D: Any,
    gather: Any,
    spread: Any,
    offset: Any,
    scatter: Any,
    bias: Any,
    side: Any,
    stride: int,
    x: Any,
    z: Any,
    residuals: Any,
    us: Any,
    shares: Any,
    pools: Any,
    contexts: Any,
) -> None:
    """A tape with room for one step, or for one row, is written over."""
    count, rows, columns, atoms = z.shape
    for n in numba.prange(count):
        patches, magnitudes = np.empty((columns, D.shape[2]), np.float32), np.empty((columns, atoms), np.float32)
        for t in range(len(A)):
            slot = t % us.shape[1]
            residual, u = residuals[n, slot], us[n, slot]
            _subtract(residual, y[n], x[n], (len(side) - stride) // 2)
            x[n].fill(0)
            for i in range(rows + 1):  # a row's thresholds wait for the next row's pools
                if i < rows:
                    _cut(patches, residual, i, side, stride)
                    _multiply(u[i], patches, A[t])
                    _add_and_rectify(u[i].reshape(-1), z[n, i].reshape(-1), magnitudes.reshape(-1))
                    _multiply(pools[n, slot, i + 1][1:-1], magnitudes, gather[t])
                if i:
                    kept = (i - 1) % shares.shape[2]
                    context, share = contexts[n, slot, kept], shares[n, slot, kept]
                    _context(context, pools[n, slot], i - 1, spread[t], offset[t, n])
                    _multiply(share, context, scatter[t])
                    _threshold(z[n, i - 1], u[i - 1], share, bias[t])
                    _multiply(patches, z[n, i - 1], D[t])
                    _overlap(x[n], patches, i - 1, side, stride)


@inner
def _through_shrink(z_grad: Any, work: Any, u: Any, share: Any, z: Any) -> None:
    """`work` comes as the rest of the codes' gradient, and leaves as that of the logits."""
    for k in range(len(u)):
        z[k] = _shrink(u[k], share[k])
        z_grad[k] = (z_grad[k] + work[k]) * np.float32(z[k] != ZERO)
        work[k] = -z_grad[k] * np.copysign(MOST * share[k] * (ONE - share[k]), u[k])


@inner
def _through_magnitudes(u_grad: Any, work: Any, u: Any) -> None:
    """`work` comes as the gradient of `|u|`, and leaves as `|u|`."""
    for k in range(len(u)):
        u_grad[k] += work[k] * (np.float32(u[k] > ZERO) - np.float32(u[k] < ZERO))
        work[k] = abs(u[k])


@inner
def _add_rows(total: Any, rows: Any) -> None:
    for j in range(len(rows)):
        for c in range(0, len(total), LANES):
            store(total, c, load(total, c) + load(rows[j], c))


@inner
def _through_context(
    grad: Any, context: Any, pooled: Any, spread: Any, padded_grad: Any, spread_grad: Any, pooled_grad: Any
) -> None:
    """`grad` comes as the context's gradient, and leaves as that of the sums before the rectifier."""
    zero, columns = full(spread, 0), pooled.shape[1] - 2
    for cell in range(len(grad)):
        i, j = divmod(cell, columns)
        for c in range(0, grad.shape[1], LANES):
            passed = if_greater(load(context[cell], c), zero, load(grad[cell], c), zero)
            store(grad[cell], c, passed)
            for tap in range(NEIGHBOURS**2):
                at = i + tap // NEIGHBOURS, j + tap % NEIGHBOURS
                store(spread_grad[tap], c, load(spread_grad[tap], c) + passed * load(pooled[at], c))
                store(padded_grad[at], c, load(padded_grad[at], c) + passed * load(spread[tap], c))
    for cell in range(len(grad)):
        for c in range(0, grad.shape[1], LANES):
            store(pooled_grad[cell], c, load(padded_grad[cell // columns + 1, cell % columns + 1], c))


@threaded
def backward(
    x_grad: Any,
    A: Any,
    D: Any,
    gather: Any,
    spread: Any,
    scatter: Any,
    side: Any,
    stride: int,
    residuals: Any,
    us: Any,
    shares: Any,
    pools: Any,
    contexts: Any,
    y_grad: Any,
    A_grad: Any,
    D_grad: Any,
    gather_grad: Any,
    spread_grad: Any,
    offset_grad: Any,
    scatter_grad: Any,
    bias_grad: Any,
) -> None:
    count, steps, rows, columns, atoms = us.shape
    cells, taps, width = rows * columns, A.shape[2], gather.shape[1]
    for n in numba.prange(count):
        grad, work = np.zeros((cells, atoms), np.float32), np.empty((cells, atoms), np.float32)
        z, patches = np.empty((cells, atoms), np.float32), np.empty((cells, taps), np.float32)
        near_grad, pooled_grad = np.empty((cells, width), np.float32), np.empty((cells, width), np.float32)
        padded_grad, blank = np.empty_like(pools[n, 0]), np.zeros_like(x_grad[n])
        for t in range(steps - 1, -1, -1):
            u, context = us[n, t].reshape(-1), contexts[n, t].reshape(cells, width)
            for i in range(rows):
                _cut(patches[i * columns : (i + 1) * columns], x_grad[n], i, side, stride)
            _multiply(work, patches, D[t])
            _through_shrink(grad.reshape(-1), work.reshape(-1), u, shares[n, t].reshape(-1), z.reshape(-1))
            _multiply(D_grad[n, t], patches.T, z)

            _add_rows(bias_grad[n, t], work)
            _multiply(scatter_grad[n, t], context.T, work)
            _multiply(near_grad, work, scatter[t])
            padded_grad.fill(0)
            _through_context(near_grad, context, pools[n, t], spread[t], padded_grad, spread_grad[n, t], pooled_grad)
            _add_rows(offset_grad[n, t], near_grad)
            _multiply(work, pooled_grad, gather[t])
            _through_magnitudes(grad.reshape(-1), work.reshape(-1), u)
            _multiply(gather_grad[n, t], pooled_grad.T, work)

            for i in range(rows):
                _cut(patches[i * columns : (i + 1) * columns], residuals[n, t], i, side, stride)
            _multiply(A_grad[n, t], patches.T, grad)
            _multiply(patches, grad, A[t])
            x_grad[n].fill(0)
            for i in range(rows):
                _overlap(x_grad[n], patches[i * columns : (i + 1) * columns], i, side, stride)
            _subtract(x_grad[n], blank, x_grad[n], (len(side) - stride) // 2)
            _subtract(y_grad[n], y_grad[n], x_grad[n], 0)
