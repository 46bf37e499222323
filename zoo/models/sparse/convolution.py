"""A convolutional dictionary D as an operator. Filters are (atoms, channels, size, size), and the size is odd."""

import torch
import torch.nn.functional as F
from torch import Tensor

MARGIN = 1.05  # the peak may lie between the sampled frequencies


def synthesise(z: Tensor, filters: Tensor) -> Tensor:
    """`D z`, the sum over k of `d_k * z_k`."""
    return F.conv_transpose2d(z, filters, padding=filters.shape[-1] // 2)


def analyse(y: Tensor, filters: Tensor) -> Tensor:
    """`D' y`, the adjoint of `synthesise`."""
    return F.conv2d(y, filters, padding=filters.shape[-1] // 2)


def lipschitz(filters: Tensor) -> Tensor:
    """L, a bound on the eigenvalues of `D'D` at any image size: the largest over frequencies of the filters' power."""
    spectra = torch.fft.rfft2(filters.detach().float(), (8 * filters.shape[-1],) * 2).permute(2, 3, 0, 1)
    return MARGIN * torch.linalg.eigvalsh(spectra.mH @ spectra).max()
