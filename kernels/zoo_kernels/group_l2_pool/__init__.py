"""Group L2 pooling: the norm of each window of features, rows and columns."""

import torch
from torch import Tensor

from .._dispatch import check_floats, uses_numba, uses_triton
from .._windows import Triple, Window, check_maps, pooled_size, window_and_stride
from . import ops, reference


def group_l2_pool(
    x: Tensor,
    window: Window,
    stride: Window | None = None,
    *,
    weight: Tensor | None = None,
    wrap: bool = False,
    eps: float = 0.0,
) -> Tensor:
    """`sqrt(eps + sum(weight * x^2))` over each window. The gradient of an all-zero group is zero.

    Args:
        x: (N, C, H, W). Without `wrap`, sizes round down, as in `max_pool2d`.
        window: `k` for (1, k, k), (h, w), or (features, h, w).
        stride: in the same form; the window by default.
        weight: not negative; broadcasts to the window's (features, h, w).
        wrap: make every axis circular. Window `i` still starts at `i * stride`, and there are
            `ceil(size / stride)` of them.
        eps: added under the root.

    Returns:
        (N, C', H', W'), in the type of `x`. Sums are in float32 at least.
    """
    check_floats(x=x)
    check_maps("x", x)
    window, stride = window_and_stride(window, stride)
    if isinstance(eps, Tensor) or not eps >= 0:
        raise ValueError(f"eps must be a number, 0 or more, got {eps!r}")
    if weight is not None:
        check_floats(x=x, weight=weight)
        if weight.dim() > 3 or any(n != 1 and n != k for n, k in zip(weight.shape[::-1], window[::-1], strict=False)):
            raise ValueError(f"weight must broadcast to the window {window}, got shape {tuple(weight.shape)}")
        weight = weight.to(torch.promote_types(x.dtype, torch.float32)).expand(window)
    if wrap and 0 not in x.shape[1:]:
        window, weight = _one_lap(x, window, weight)
    pooled_size(x.shape[1:], window, stride)
    learned = weight is not None and weight.requires_grad  # the kernels differentiate `x` alone
    path = ops if (uses_triton(x) or uses_numba(x)) and not learned else reference
    return path.pool(x, weight, window, stride, wrap, float(eps)).to(x.dtype)


def _one_lap(x: Tensor, window: Triple, weight: Tensor | None) -> tuple[Triple, Tensor | None]:
    """A window longer than its circle equals one that goes round once, with the laps' weights added."""
    if all(k <= n for k, n in zip(window, x.shape[1:], strict=True)):
        return window, weight
    if weight is None:
        weight = x.new_ones(window, dtype=torch.promote_types(x.dtype, torch.float32))
    for axis, (k, n) in enumerate(zip(window, x.shape[1:], strict=True)):
        if k > n:
            cells = torch.arange(k, device=x.device) % n
            weight = torch.zeros_like(weight.narrow(axis, 0, n)).index_add(axis, cells, weight)
    return (weight.shape[0], weight.shape[1], weight.shape[2]), weight
