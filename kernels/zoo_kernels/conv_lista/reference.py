"""Convolutional LISTA in plain PyTorch: the specification, and the path wherever the loops do not run."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..sparse_encode import shrink

MOST_THRESHOLD = 2.0
NEIGHBOURS = 3


def conv_lista(
    y: Tensor,
    analysis: Tensor,
    synthesis: Tensor,
    gather: Tensor,
    spread: Tensor,
    offset: Tensor,
    scatter: Tensor,
    bias: Tensor,
    stride: int,
) -> Tensor:
    size = analysis.shape[-1]
    # A strided convolution is a plain one over the image's phases, which is faster.
    y, analysis, synthesis = (F.pixel_unshuffle(x.unsqueeze(-3), stride) for x in (y, analysis, synthesis))
    y = y.contiguous(memory_format=torch.channels_last)
    x, z = torch.zeros_like(y), y.new_zeros(())
    for t in range(len(analysis)):
        u = z + F.conv2d(y - x, analysis[t], padding=size // stride // 2)
        pooled = F.conv2d(u.abs(), gather[t, :, :, None, None])
        near = F.conv2d(pooled, spread[t, :, None], padding=NEIGHBOURS // 2, groups=pooled.shape[1])
        context = (near + offset[t, :, :, None, None]).relu()
        z = shrink(u, MOST_THRESHOLD * F.conv2d(context, scatter[t, :, :, None, None], bias[t]).sigmoid())
        x = F.conv_transpose2d(z, synthesis[t], padding=size // stride // 2)
    return F.pixel_shuffle(x, stride)[:, 0]
