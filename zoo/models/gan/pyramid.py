"""The Laplacian pyramid, exact at any sizes."""

from collections.abc import Sequence
from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor

Size = int | tuple[int, int]


def down(images: Tensor, size: Size) -> Tensor:
    """Blur, then decimate."""
    return F.interpolate(images, size, mode="bicubic", antialias=True)


def up(images: Tensor, size: Size) -> Tensor:
    return F.interpolate(images, size, mode="bicubic")


def gaussian_pyramid(images: Tensor, sizes: Sequence[Size]) -> list[Tensor]:
    """`I_k` at each of `sizes`, coarsest first, and then the images (N, C, H, W) themselves."""
    levels = [images]
    for size in reversed(sizes):
        levels.insert(0, down(levels[0], size))
    return levels


def laplacian_pyramid(images: Tensor, sizes: Sequence[Size]) -> list[Tensor]:
    """The coarsest image, then each `h_k = I_k - up(I_k+1)`."""
    levels = gaussian_pyramid(images, sizes)
    return levels[:1] + [fine - up(coarse, size_of(fine)) for coarse, fine in pairwise(levels)]


def collapse(pyramid: Sequence[Tensor]) -> Tensor:
    """The images again: `I_k = up(I_k+1) + h_k`."""
    images = pyramid[0]
    for residual in pyramid[1:]:
        images = up(images, size_of(residual)) + residual
    return images


def size_of(images: Tensor) -> tuple[int, int]:
    return images.shape[2], images.shape[3]
