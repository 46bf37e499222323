"""The Laplacian pyramid, exact at any sizes."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

Size = int | tuple[int, int]
MOST_MATRIX_SIDE = 256


def down(images: Tensor, size: Size) -> Tensor:
    """Blur, then decimate."""
    return F.interpolate(images, size, mode="bicubic", antialias=True)


def up(images: Tensor, size: Size) -> Tensor:
    """Bicubic. PyTorch's loop on a CPU takes many times as long as a small matrix on each side."""
    height, width = (size, size) if isinstance(size, int) else size
    if torch.compiler.is_compiling() or not images.is_cpu or max(height, width) > MOST_MATRIX_SIDE:
        return F.interpolate(images, size, mode="bicubic")
    return _stretch(images.shape[2], height, images.dtype) @ (images @ _stretch(images.shape[3], width, images.dtype).T)


@lru_cache(64)
@torch.inference_mode(False)  # or autograd could not use what an earlier call left here
def _stretch(old: int, new: int, dtype: torch.dtype) -> Tensor:
    return F.interpolate(torch.eye(old, dtype=dtype, device="cpu")[None, None], (new, old), mode="bicubic")[0, 0]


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
