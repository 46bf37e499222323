"""Phase pooling in plain PyTorch: the specification, and the path for devices with no Triton."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from .._windows import pooled_size


def pool(x: Tensor, window: Sequence[int], stride: Sequence[int], beta: float) -> tuple[Tensor, Tensor]:
    what, where = _hard(x, tuple(window), tuple(stride)) if beta == math.inf else _soft(x, window, stride, beta)
    if not where:
        return what.to(x.dtype), x.new_zeros(len(what), 0, *what.shape[1:])
    channels_last = torch.stack([coordinate.to(x.dtype).movedim(1, -1) for coordinate in where], 1)
    return what.to(x.dtype), channels_last.movedim(-1, 2)


def unpool(what: Tensor, where: Tensor, window: Sequence[int], stride: Sequence[int], size: Sequence[int]) -> Tensor:
    # Patches are laid out (N, H', kh, W', kw, C', kc): merging each pair of axes gives channels-last maps.
    def spread(maps: Tensor) -> Tensor:
        return maps.permute(0, 2, 3, 1)[:, :, None, :, None, :, None]

    patches, coordinates = spread(what.to(_precise(what))), iter(where.unbind(1))
    for k, dim in zip(window, (6, 2, 4), strict=True):
        if k > 1:
            cells = torch.arange(k, dtype=patches.dtype, device=what.device).view(k, *[1] * (6 - dim))
            patches = patches * _interpolation_weights(spread(next(coordinates)), cells)
    for axis, dim in ((0, 5), (2, 3), (1, 1)):
        patches = _overlap_add(patches, dim, stride[axis], size[axis])
    return patches.permute(0, 3, 1, 2).to(what.dtype)


def rounding(dtype: torch.dtype) -> float:
    """How far from its cell a coordinate in [-1, 1] can be, once computed and stored as `dtype`."""
    return torch.finfo(dtype).eps / 2 + 2 * torch.finfo(torch.promote_types(dtype, torch.float32)).eps


def _precise(x: Tensor) -> torch.dtype:
    return torch.promote_types(x.dtype, torch.float32)


def _cells(x: Tensor, window: Sequence[int], stride: Sequence[int]) -> Tensor:
    """Each window's values, as (N, H', W', cells, C')."""
    if tuple(window) == tuple(stride):  # a view, whose gradient is cheaper than unfold's
        (c, h, w), (kc, kh, kw) = pooled_size(x.shape[1:], window, stride), window
        windows = x[:, : c * kc, : h * kh, : w * kw].view(len(x), c, kc, h, kh, w, kw)
        return windows.permute(0, 3, 5, 2, 4, 6, 1).flatten(3, 5)
    for axis in range(3):
        x = x.unfold(axis + 1, window[axis], stride[axis])
    return x.permute(0, 2, 3, 4, 5, 6, 1).flatten(3, 5)


def _soft(x: Tensor, window: Sequence[int], stride: Sequence[int], beta: float) -> tuple[Tensor, list[Tensor]]:
    cells = _cells(x.to(_precise(x)), window, stride)
    p = torch.softmax(beta * cells, dim=3)
    places = torch.meshgrid([torch.arange(k, dtype=p.dtype, device=x.device) for k in window], indexing="ij")
    positions = [_coordinate(place.reshape(-1, 1), k) for place, k in zip(places, window, strict=True) if k > 1]
    what, *where = [(p * value).sum(3).permute(0, 3, 1, 2) for value in (cells, *positions)]
    return what, where


def _hard(x: Tensor, window: tuple[int, ...], stride: tuple[int, ...]) -> tuple[Tensor, list[Tensor]]:
    if window[0] == stride[0] == 1:
        what, index = F.max_pool2d(x, window[1:], stride[1:], return_indices=True)
    else:
        what, index = (y[:, 0] for y in F.max_pool3d(x[:, None], window, stride, return_indices=True))
    where = []
    for axis, k in enumerate(window):
        if k > 1:  # `index` counts through the whole map
            place = index // math.prod(x.shape[axis + 2 :]) % x.shape[axis + 1]
            starts = torch.arange(what.shape[axis + 1], device=x.device).view(-1, *[1] * (2 - axis)) * stride[axis]
            where.append(_coordinate((place - starts).to(_precise(x)), k))
    return what, where


def _coordinate(place: Tensor, side: int) -> Tensor:
    return (2 * place - (side - 1)) / (side - 1)


def _interpolation_weights(coordinate: Tensor, cells: Tensor) -> Tensor:
    """The share that each of `cells` gets: all to a cell that is hit, else split between two neighbours."""
    half = (len(cells) - 1) / 2
    clamped = torch.where(coordinate.abs() > 1, coordinate.sign(), coordinate)  # `clamp` has no slope at its ends
    position = (clamped.to(cells.dtype) + 1) * half
    miss = (position.round() - position).detach()
    position = position + torch.where(miss.abs() <= rounding(coordinate.dtype) * half, miss, 0)
    below = position.detach().floor().clamp(max=len(cells) - 2)
    fraction = position - below
    return (cells == below) * (1 - fraction) + (cells == below + 1) * fraction


def _overlap_add(patches: Tensor, dim: int, stride: int, length: int) -> Tensor:
    """Merge the axes `dim` (windows) and `dim + 1` (cells) into one of `length`, adding overlaps."""
    count, k = patches.shape[dim : dim + 2]
    flat = patches.flatten(dim, dim + 1)
    if k == stride:
        return flat if length == count * k else F.pad(flat, (0, 0) * (flat.dim() - dim - 1) + (0, length - count * k))
    starts = torch.arange(count, device=flat.device)[:, None] * stride
    targets = (starts + torch.arange(k, device=flat.device)).flatten()
    return flat.new_zeros(*flat.shape[:dim], length, *flat.shape[dim + 1 :]).index_add(dim, targets, flat)
