"""Group L2 pooling in plain PyTorch: the specification, and the path for devices with no Triton."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .._windows import Ints, pooled_size


def pool(x: Tensor, weight: Tensor | None, window: Ints, stride: Ints, wrap: bool, eps: float) -> Tensor:
    """In float32 at least. The window fits in the maps, and `weight` has its shape."""
    squares = x.to(torch.promote_types(x.dtype, torch.float32)).square()
    for axis, count in enumerate(window_counts(x.shape[1:], window, stride, wrap)):
        if (overhang := (count - 1) * stride[axis] + window[axis] - x.shape[axis + 1]) > 0:
            squares = torch.cat([squares, squares.narrow(axis + 1, 0, overhang)], axis + 1)
    energy = eps + _window_sums(squares, weight, window, stride)
    silent = energy == 0  # where the root's slope is infinite
    return energy.masked_fill(silent, 1).sqrt().masked_fill(silent, 0)


def window_counts(size: Ints, window: Ints, stride: Ints, wrap: bool) -> list[int]:
    return [(n + s - 1) // s for n, s in zip(size, stride, strict=True)] if wrap else pooled_size(size, window, stride)


def _window_sums(maps: Tensor, weight: Tensor | None, window: Ints, stride: Ints) -> Tensor:
    with torch.autocast(maps.device.type, enabled=False):
        if weight is None:
            return F.avg_pool3d(maps[:, None], tuple(window), tuple(stride), divisor_override=1).squeeze(1)
        return F.conv3d(maps[:, None], weight[None, None], stride=tuple(stride)).squeeze(1)
