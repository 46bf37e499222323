"""Phase pooling: what each window holds, and where (Zhao, Mathieu, Goroshin and LeCun 2015)."""

import math
from collections.abc import Sequence

from torch import Tensor

from .._dispatch import check_floats, uses_numba, uses_triton
from .._windows import Window, check_maps, pooled_size, window_and_stride
from . import ops, reference


def phase_pool(x: Tensor, window: Window, stride: Window | None = None, *, beta: float = 1.0) -> tuple[Tensor, Tensor]:
    """With `p = softmax(beta * x)` over each window: `what = sum(p * x)`, `where = sum(p * position)`.

    Args:
        x: (N, C, H, W). Sizes round down, as in `max_pool2d`.
        window: `k` for (1, k, k), (h, w), or (features, h, w).
        stride: in the same form; the window by default.
        beta: 0 is mean pooling. `inf` is max and argmax: the first of equal values wins, and
            `where` has no gradient.

    Returns:
        `what`, (N, C', H', W'), and `where`, (N, A, C', H', W'): a coordinate in [-1, 1] for each
        axis whose window exceeds 1, in the order features, rows, columns.
    """
    check_floats(x=x)
    check_maps("x", x)
    window, stride = window_and_stride(window, stride)
    pooled_size(x.shape[1:], window, stride)
    if isinstance(beta, Tensor) or not beta >= 0:
        raise ValueError(f"beta must be a number from 0 to inf, got {beta!r}")
    path = ops if uses_triton(x) or _uses_numba(x) else reference
    what, where = path.pool(x, window, stride, float(beta))
    return what, where.detach() if beta == math.inf else where


def phase_unpool(
    what: Tensor,
    where: Tensor,
    window: Window,
    stride: Window | None = None,
    *,
    size: Sequence[int] | None = None,
) -> Tensor:
    """Place each `what` at its `where` by multilinear interpolation; overlaps add.

    Args:
        what, where: shaped as `phase_pool` returns them. `where` is clamped to [-1, 1], and a
            position within its type's rounding of a cell is that cell.
        window, stride: as given to `phase_pool`.
        size: the (C, H, W) to restore; by default the least that holds the windows.

    Returns:
        (N, *size), in the type of `what`.
    """
    check_floats(what=what, where=where)
    check_maps("what", what)
    window, stride = window_and_stride(window, stride)
    expected = (what.shape[0], sum(k > 1 for k in window), *what.shape[1:])
    if where.shape != expected:
        raise ValueError(f"where must have shape {expected} for a window of {window}, got {tuple(where.shape)}")
    least = tuple((n - 1) * s + k for n, k, s in zip(what.shape[1:], window, stride, strict=True))
    size = least if size is None else tuple(size)
    if len(size) != 3 or any(n < needed for n, needed in zip(size, least, strict=True)):
        raise ValueError(f"size must be (C, H, W) and at least {least}, got {size}")
    path = ops if (uses_triton(what) and uses_triton(where)) or _uses_numba(what, where) else reference
    return path.unpool(what, where, window, stride, size)


def _uses_numba(*tensors: Tensor) -> bool:
    """The loops share a batch's images among the threads, so they lose on a single image."""
    return uses_numba(*tensors) and bool(tensors[0].shape[0] > 1)
