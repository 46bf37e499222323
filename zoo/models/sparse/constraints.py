"""What keeps filters from growing without bound, or from becoming all alike.

Each constraint has two halves. One restores it in place after a step. The other, in the loss, changes no value and
leaves only the part of the gradient that keeps it: Adam would otherwise scale each entry by the part that is undone.
"""

import torch
from torch import Tensor, nn


@torch.no_grad()
def unit_rows(filters: Tensor, axes: int = 1) -> Tensor:
    """Over the last `axes` axes."""
    return filters.copy_(along_unit(filters, axes))


@torch.no_grad()
def orthonormal_rows(filters: Tensor) -> Tensor:
    """`W <- (W W')^(-1/2) W`, the nearest such matrix."""
    values, vectors = torch.linalg.eigh(filters @ filters.T)
    return filters.copy_(vectors * values.rsqrt() @ vectors.T @ filters)


def along_unit(filters: Tensor, axes: int = 1) -> Tensor:
    return filters / torch.linalg.vector_norm(filters, dim=tuple(range(-axes, 0)), keepdim=True).clamp(min=1e-12)


def along_orthonormal(filters: Tensor) -> Tensor:
    return 1.5 * filters - 0.5 * filters @ filters.T @ filters


def random_atoms(*shape: int) -> nn.Parameter:
    """One unit atom for each index of the first axis."""
    return nn.Parameter(unit_rows(torch.randn(shape), len(shape) - 1))
