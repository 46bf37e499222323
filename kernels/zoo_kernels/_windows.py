"""Pooling windows over (features, rows, columns)."""

from collections.abc import Sequence

import torch
from torch import Tensor

Ints = Sequence[int]
Window = int | Sequence[int]
Triple = tuple[int, int, int]


def window_and_stride(window: Window, stride: Window | None) -> tuple[Triple, Triple]:
    """Both as (features, rows, columns); the stride defaults to the window."""
    return _triple("window", window), _triple("stride", window if stride is None else stride)


def _triple(name: str, value: Window) -> Triple:
    sides = tuple(value) if isinstance(value, Sequence) else (value, value)
    if len(sides) not in (2, 3) or not all(isinstance(side, int) and side > 0 for side in sides):
        raise ValueError(f"{name} must be k, (h, w) or (features, h, w), in positive integers, got {value!r}")
    return (1 if len(sides) == 2 else sides[0], sides[-2], sides[-1])


def check_maps(name: str, x: Tensor) -> None:
    if x.dim() != 4:
        raise ValueError(f"{name} must have shape (N, C, H, W), got {tuple(x.shape)}")


def pooled_size(size: Sequence[int], window: Sequence[int], stride: Sequence[int]) -> list[int]:
    """How many whole windows fit along each of (C, H, W)."""
    if any(n < k for n, k in zip(size, window, strict=True)):
        raise ValueError(f"a window of {tuple(window)} does not fit in (C, H, W) = {tuple(size)}")
    return [(n - k) // s + 1 for n, k, s in zip(size, window, stride, strict=True)]


def is_channels_last(x: Tensor) -> bool:
    """For (..., C, H, W): whether neighbours in memory are channels."""
    return x.shape[-3] > 1 and x.stride(-3) == 1


def empty_maps(like: Tensor, shape: Sequence[int], channels_last: bool, dtype: torch.dtype | None = None) -> Tensor:
    """An uninitialised (..., C, H, W) tensor in either layout. It is no view, so an op's caller may write to it."""
    if not channels_last:
        return like.new_empty(tuple(shape), dtype=dtype)
    *outer, channels, rows, columns = range(len(shape))
    order = (*outer, rows, columns, channels)
    return torch.empty_permuted(tuple(shape), order, dtype=dtype or like.dtype, device=like.device)


def channels_innermost(x: Tensor) -> Tensor:
    """(..., C, H, W) as a contiguous (..., H, W, C): a view of channels-last maps, else a copy."""
    return x.movedim(-3, -1).contiguous()
