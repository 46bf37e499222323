# mypy: ignore-errors
"""Triton kernels for group L2 pooling.

`weight` is None, or contiguous in the window's shape. A window goes at most once round a circle.
"""

import triton
import triton.language as tl

from .._tiles import at, tile_windows


@triton.jit
def _around(position, size, WRAP: tl.constexpr):
    if WRAP:
        position = tl.where(position < size, position, position - size)
    return position


@triton.jit
def l2_pool(
    x, y, weight, eps, size, counts,
    WINDOW: tl.constexpr, STRIDE: tl.constexpr, WRAP: tl.constexpr, TILE: tl.constexpr, UNROLL: tl.constexpr,
):  # fmt: skip
    index, live = tile_windows(counts, TILE)
    energy = tl.full((TILE[0], TILE[1], TILE[2]), 0.0, tl.float32)
    for start in range(0, WINDOW[2], TILE[2]):
        k = start + tl.arange(0, TILE[2])[None, None, :]
        d = _around(index[3] * STRIDE[2] + k, size[2], WRAP)
        for i in tl.range(WINDOW[0], loop_unroll_factor=WINDOW[0] if UNROLL else 1):
            a = _around(index[1] * STRIDE[0] + i, size[0], WRAP)
            for j in tl.range(WINDOW[1], loop_unroll_factor=WINDOW[1] if UNROLL else 1):
                b = _around(index[2] * STRIDE[1] + j, size[1], WRAP)
                value = tl.load(at(x, (index[0], a, b, d)), live & (k < WINDOW[2]), 0.0).to(tl.float32)
                square = value * value
                if weight is not None:
                    square *= tl.load(weight + (i * WINDOW[1] + j) * WINDOW[2] + k, k < WINDOW[2], 0.0)
                energy += square
    tl.store(at(y, index), tl.sqrt_rn(eps + tl.sum(energy, 2, keep_dims=True)), live)


@triton.jit
def _holder(position, tap, size, count, SIDE: tl.constexpr, STRIDE: tl.constexpr, WRAP: tl.constexpr):
    """Along one axis: the window `tap` steps back from a position, the place in it, and whether it holds that."""
    window = tl.minimum(position // STRIDE, count - 1) - tap
    if WRAP:
        position = tl.where(window < 0, position + size, position)
        window = tl.where(window < 0, window + count, window)
    place = position - window * STRIDE
    return window, place, (window >= 0) & (window < count) & (place < SIDE)


@triton.jit
def _ratio(y, y_grad, index, live):
    """`y_grad / y`, and zero for a silent window. With no `y`, the division is already done."""
    ratio = tl.load(at(y_grad, index), live, 0.0).to(tl.float32)
    if y is not None:
        norm = tl.load(at(y, index), live, 0.0)
        ratio = tl.where(norm == 0, 0.0, ratio / tl.where(norm == 0, 1.0, norm))
    return ratio


@triton.jit
def divide(y, y_grad, ratios, counts, TILE: tl.constexpr):
    index, live = tile_windows(counts, TILE)
    tl.store(at(ratios, index), _ratio(y, y_grad, index, live), live)


@triton.jit
def l2_pool_backward(
    x, y, y_grad, x_grad, weight, pooled, counts,
    WINDOW: tl.constexpr, STRIDE: tl.constexpr, WRAP: tl.constexpr, TILE: tl.constexpr, TAPS: tl.constexpr,
    UNROLL: tl.constexpr,
):  # fmt: skip
    """Each cell gathers `x * sum(weight * y_grad / y)` from the windows that hold it."""
    index, live = tile_windows(counts, TILE)
    pull = tl.full((TILE[0], TILE[1], 1), 0.0, tl.float32)
    for tap_d in tl.range(TAPS[2], loop_unroll_factor=TAPS[2] if UNROLL else 1):
        d, k, in_d = _holder(index[3], tap_d, counts[3], pooled[2], WINDOW[2], STRIDE[2], WRAP)
        for tap_a in tl.range(TAPS[0], loop_unroll_factor=TAPS[0] if UNROLL else 1):
            a, i, in_a = _holder(index[1], tap_a, counts[1], pooled[0], WINDOW[0], STRIDE[0], WRAP)
            for tap_b in tl.range(TAPS[1], loop_unroll_factor=TAPS[1] if UNROLL else 1):
                b, j, in_b = _holder(index[2], tap_b, counts[2], pooled[1], WINDOW[1], STRIDE[1], WRAP)
                held = live & in_a & in_b & in_d
                ratio = _ratio(y, y_grad, (index[0], a, b, d), held)
                if weight is not None:
                    # Loaded in runs, the weights would be laid out unlike the ratios, and pass through shared memory.
                    ratio *= tl.load(
                        weight + tl.max_contiguous((i * WINDOW[1] + j) * WINDOW[2] + k, [1, 1, 1]), held, 0.0
                    )
                pull += ratio
    tl.store(at(x_grad, index), tl.load(at(x, index), live, 0.0).to(tl.float32) * pull, live)
