"""Square windows on a picture. A window is a matrix (2, 3) from its own pixels to the picture's."""

import torch
import torch.nn.functional as F
from torch import Tensor

GREY = 0.5  # what lies beyond a picture's edge
COVER = 0.9  # of a picture cropped as LSP's are, the share that a net's window shows: the rest is margin


def windows(centres: Tensor, steps: Tensor, size: int, mirrored: Tensor | None = None) -> Tensor:
    """Windows of `size` pixels about `centres` (..., 2), in which one pixel to the right is `steps` (..., 2)."""
    down = torch.stack([-steps[..., 1], steps[..., 0]], -1)
    right = steps if mirrored is None else torch.where(mirrored[..., None], -steps, steps)
    return torch.stack([right, down, centres - (right + down) * (size - 1) / 2], -1)


def middle_window(pixels: Tensor, size: int) -> Tensor:
    """The upright window (N, 2, 3) on each of the square `pixels`, less their margin."""
    side = pixels.shape[3]
    centre, step = torch.tensor([[(side - 1) / 2] * 2, [COVER * side / size, 0]], device=pixels.device)
    return windows(centre, step, size).expand(len(pixels), 2, 3)


def to_picture(points: Tensor, window: Tensor) -> Tensor:
    return points @ window[..., :2].mT + window[..., None, :, 2]


def to_window(points: Tensor, window: Tensor) -> Tensor:
    return (points - window[..., None, :, 2]) @ window[..., :2].inverse().mT


def cut(pixels: Tensor, window: Tensor, size: int, beyond: float = GREY, mode: str = "bilinear") -> Tensor:
    """What windows (N, K, 2, 3) show of `pixels` (N, C, H, W), as (N, K, C, size, size)."""
    height, width = pixels.shape[2:]
    steps = torch.arange(size, device=pixels.device, dtype=window.dtype)[:, None]
    right, down, corner = (2 * window / window.new_tensor([[width], [height]]))[:, :, None].unbind(4)
    lines = corner + window.new_tensor([1 / width - 1, 1 / height - 1]) + steps * down  # from -1 to 1 over the picture
    grid = (lines.repeat(1, 1, 1, size) + (steps * right).flatten(2)[:, :, None]).view(len(pixels), -1, size, 2)
    views = F.grid_sample(pixels - beyond, grid.to(pixels.dtype), mode, align_corners=False) + beyond
    return views.unflatten(2, (-1, size)).transpose(1, 2)
