"""Launching the Triton kernels, on (N, a, b, d) tensors of any strides."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import triton
from torch import Tensor

from .._tiles import needs_int64
from .._windows import Ints
from . import kernels

TILE_ELEMENTS = 512
MOST_UNROLLED = 32  # steps of a loop over a window
RUNS, CELLS = (4, 16, 32), (1, 2, 4, 8)


def pool(x: Tensor, y: Tensor, weight: Tensor | None, window: Ints, stride: Ints, wrap: bool, eps: float) -> None:
    cells, size = _fitting(CELLS, window[2]), tuple(x.shape[1:])
    geometry = {"WINDOW": window, "STRIDE": stride, "WRAP": wrap, "UNROLL": window[0] * window[1] <= MOST_UNROLLED}
    _launch(kernels.l2_pool, (x, y), cells, weight, eps, size, **geometry)


def pool_backward(
    x: Tensor, y: Tensor, y_grad: Tensor, x_grad: Tensor, weight: Tensor | None, window: Ints, stride: Ints, wrap: bool
) -> None:
    # The most windows that hold one cell. On a circle that the stride does not divide, they crowd at the seam.
    taps = tuple(
        min(triton.cdiv(k, s) + (wrap and n % s > 0), count)
        for k, s, n, count in zip(window, stride, x.shape[1:], y.shape[1:], strict=True)
    )
    maps: Sequence[Tensor | None] = (x, y, y_grad, x_grad)
    if math.prod(taps) > 1:  # divide once, and not for every cell
        _launch(kernels.divide, (y, y_grad, ratios := torch.empty_like(y)), 1)
        maps = (x, None, ratios, x_grad)
    geometry = {"WINDOW": window, "STRIDE": stride, "WRAP": wrap, "TAPS": taps}
    _launch(
        kernels.l2_pool_backward,
        maps,
        1,
        weight,
        tuple(y.shape[1:]),
        **geometry,
        UNROLL=math.prod(taps) <= MOST_UNROLLED,
    )


def _fitting(sides: Ints, length: int) -> int:
    return next((side for side in sides if side >= length), sides[-1])


def _launch(kernel: Any, maps: Sequence[Any], cells: int, *arguments: Any, **options: Any) -> None:
    """Programs tile the last of `maps`, which they write. Each map goes in as (pointer, strides)."""
    n, a, b, d = maps[-1].shape
    run = _fitting(RUNS, d)
    rows = TILE_ELEMENTS // (run * cells)
    with torch.cuda.device_of(maps[0]):
        kernel[(triton.cdiv(n * a * b, rows) * triton.cdiv(d, run),)](
            *[None if x is None else (x, *x.stride()) for x in maps],
            *arguments,
            counts=(n * a * b, a, b, d),
            TILE=(rows, run, cells, needs_int64(x for x in maps if x is not None)),
            **options,
        )
