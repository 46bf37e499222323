"""Launching the Triton kernels, on tensors of any strides."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import torch
import triton
from torch import Tensor

from .._tiles import needs_int64
from .._windows import Ints, is_channels_last
from . import kernels
from .reference import rounding

TILE_ELEMENTS = 1024  # eight a thread: one 16-byte load of half-precision values
LONGEST_RUN = 64
MOST_CELLS = 16
MOST_UNROLLED = 4  # steps; more of them spill registers


def pool(x: Tensor, what: Tensor, where: Tensor, window: Ints, stride: Ints, beta: float) -> None:
    if beta == math.inf:
        order = _by_memory(x, (window[1] * window[2], window[2], 1))
        _launch(kernels.hard_pool, (x, what, where), what, window, stride, ORDER=order)
    else:
        _launch(kernels.soft_pool, (x, what, where), what, window, stride, beta=beta)


def pool_backward(
    what_grad: Tensor, where_grad: Tensor, x: Tensor, x_grad: Tensor, window: Ints, stride: Ints, beta: float
) -> None:
    for target, corner, some, apart, add in _disjoint_passes(x_grad, what_grad, window, stride):
        tensors = (x[corner], target, what_grad[some], where_grad[some])
        _launch(kernels.soft_pool_backward, tensors, tensors[2], window, apart, beta=beta, ADD=add)


def unpool(what: Tensor, where: Tensor, y: Tensor, window: Ints, stride: Ints) -> None:
    for target, _, some, apart, add in _disjoint_passes(y, what, window, stride):
        tensors = (target, what[some], where[some])
        _launch(kernels.unpool, tensors, tensors[1], window, apart, ADD=add, ROUNDING=rounding(where.dtype))


def unpool_backward(
    y_grad: Tensor, what: Tensor, where: Tensor, what_grad: Tensor, where_grad: Tensor, window: Ints, stride: Ints
) -> None:
    tensors = (y_grad, what, where, what_grad, where_grad)
    _launch(kernels.unpool_backward, tensors, what, window, stride, ROUNDING=rounding(where.dtype))


def _disjoint_passes(out: Tensor, pooled: Tensor, window: Ints, stride: Ints) -> Iterator[tuple[Any, ...]]:
    """Fill `out` with no atomics, by taking overlapping windows in sets that do not overlap.

    Yields where to write, the slices of the large and of the pooled maps, the stride between the
    set's windows, and whether to add to what is there.
    """
    counts = pooled.shape[1:]
    skips = [min(triton.cdiv(k, s), n) for k, s, n in zip(window, stride, counts, strict=True)]
    # Many additions in half precision would pile up their roundings.
    sums = torch.empty_like(out, dtype=torch.float32) if math.prod(skips) > 2 and out.itemsize < 4 else out
    if any(k != s or n * k != size for k, s, n, size in zip(window, stride, counts, out.shape[1:], strict=True)):
        sums.zero_()
    apart = [s * skip for s, skip in zip(stride, skips, strict=True)]
    for start in product(*map(range, skips)):
        corner: Any = (..., *(slice(i * s, None) for i, s in zip(start, stride, strict=True)))
        some = (..., *(slice(i, None, skip) for i, skip in zip(start, skips, strict=True)))
        yield sums[corner], corner, some, apart, any(start)
    if sums is not out:
        out.copy_(sums)


def _by_memory(large: Tensor, values: Ints) -> tuple[int, ...]:
    """Values for (features, rows, columns), with the axis that is innermost in `large` last."""
    return (*values[1:], values[0]) if is_channels_last(large) else tuple(values)


def _launch(kernel: Any, tensors: Sequence[Tensor], pooled: Tensor, window: Ints, stride: Ints, **options: Any) -> None:
    """Each tensor goes in as (pointer, strides of n, a, b, d), and a `where` adds that of its coordinates.

    `SLOTS` says which coordinate of `where` belongs to each axis, or -1 for none.
    """
    large = tensors[0]
    slots: Ints = [sum(k > 1 for k in window[:axis]) if window[axis] > 1 else -1 for axis in range(3)]
    window, stride, slots, counts = (_by_memory(large, v) for v in (window, stride, slots, pooled.shape[1:]))
    cells = min(triton.next_power_of_2(window[2]), MOST_CELLS)
    run = min(triton.next_power_of_2(counts[2]), LONGEST_RUN)
    rows = TILE_ELEMENTS // (run * cells)
    steps = window[0] * window[1] * triton.cdiv(window[2], cells)
    programs = triton.cdiv(len(pooled) * counts[0] * counts[1], rows) * triton.cdiv(counts[2], run)
    maps = [(x, x.stride(0), *_by_memory(large, x.stride()[-3:]), *x.stride()[1:-3]) for x in tensors]
    with torch.cuda.device_of(large):
        kernel[(programs,)](
            *maps,
            counts=(len(pooled) * counts[0] * counts[1], *counts),
            WINDOW=window,
            STRIDE=stride,
            SLOTS=slots,
            TILE=(rows, run, cells, needs_int64(tensors)),
            STEPS=(steps, steps if steps <= MOST_UNROLLED else 1),
            maxnreg=255 if window[2] % cells else None,  # ptxas would rather spill than pass 168 with masked cells
            **options,
        )
