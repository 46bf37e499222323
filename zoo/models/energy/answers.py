"""The energies that a model gives to every answer for a batch, which is all that a loss or an inference needs."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from zoo.core.errors import ZooError


class Answers[Y]:
    """`F(X, Y)` as a function of Y. Every energy is a tensor with one value for each example."""

    def energy(self, y: Y) -> Tensor:
        """E+, when `y` is the right answer."""
        raise NotImplementedError

    def free_energy(self, beta: float = 1.0) -> Tensor:
        """`-(1/beta) log sum_Y exp(-beta F)`, which is `min_Y F` when beta is infinite."""
        raise NotImplementedError

    def best(self) -> Y:
        """`argmin_Y F`"""
        raise NotImplementedError

    def two_lowest(self) -> Tensor:
        """The energies of the best answer and the next, (N, 2)."""
        raise NotImplementedError

    def lowest_wrong(self, y: Y) -> Tensor:
        """E-: the lowest energy among the answers other than `y`."""
        first, second = self.two_lowest().unbind(1)
        # The right answer is the first, or no lower than the second. Equality would be at the mercy of rounding.
        return torch.where(self.energy(y) < (first + second) / 2, second, first)


def soft_minimum(energies: Tensor, beta: float, dim: int = 1, keepdim: bool = False) -> Tensor:
    if not beta > 0:
        raise ZooError(f"beta must be positive, got {beta}")
    if beta == math.inf:
        return energies.min(dim, keepdim).values  # unlike `amin`, its gradient picks one of a tie
    return (-beta * energies).logsumexp(dim, keepdim) / -beta


def two_smallest(energies: Tensor) -> Tensor:
    """Along the second axis. Where there is only one, the other is infinite."""
    if energies.shape[1] == 1:
        return torch.cat([energies, torch.full_like(energies, math.inf)], 1)
    return energies.topk(2, 1, largest=False).values


def sensitivities(free_energy: Callable[..., Tensor], tables: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """The gradient of a free energy by tables of energies: their marginals or, for the minimum, the one-hot argmin."""
    with torch.inference_mode(False), torch.enable_grad():
        leaves = [table.detach().clone().requires_grad_() for table in tables]
        return torch.autograd.grad(free_energy(*leaves).sum(), leaves)
