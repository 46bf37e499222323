"""Moving continuous variables down an energy: to a minimum, or at random."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

Energy = Callable[[Tensor], Tensor]  # from (N, D) to (N,)


def energy_and_gradient(energy: Energy, y: Tensor, create_graph: bool = False) -> tuple[Tensor, Tensor]:
    with torch.enable_grad():
        y = y if create_graph and y.requires_grad else y.detach().requires_grad_()
        energies = energy(y)
        return energies.detach(), torch.autograd.grad(energies.sum(), y, create_graph=create_graph)[0]


def minimise(energy: Energy, start: Tensor, steps: int) -> Tensor:
    """Gradient descent, with a step size for each row (Barzilai and Borwein 1988). A step that climbs is refused."""
    y, rate = start, start.new_full((len(start), 1), 0.1)
    energies, gradient = energy_and_gradient(energy, y)
    for _ in range(steps):
        move = -rate * gradient
        if ((y + move) == y).all():
            break
        new_energies, new_gradient = energy_and_gradient(energy, y + move)
        curvature = (move * (new_gradient - gradient)).sum(1, keepdim=True)
        secant = torch.where(curvature > 0, move.square().sum(1, keepdim=True) / curvature, 2 * rate)
        falls = (new_energies <= energies)[:, None]
        y, gradient = torch.where(falls, y + move, y), torch.where(falls, new_gradient, gradient)
        energies, rate = torch.where(falls[:, 0], new_energies, energies), torch.where(falls, secant, rate / 4)
        rate = rate.clamp(max=1e12)
    return y


@dataclass(frozen=True)
class Langevin:
    """`y <- y - (h/2) grad E + sqrt(h) n`, with Metropolis's correction, so that any h samples `exp(-E)` exactly.

    Each move draws its `sqrt(h)` between `shortest` and `longest`, to suit both narrow valleys and open ground.
    """

    steps: int
    shortest: float
    longest: float

    def __call__(self, energy: Energy, y: Tensor) -> Tensor:
        energies, gradient = energy_and_gradient(energy, y)
        for _ in range(self.steps):
            root, noise = log_uniform(self.shortest, self.longest, y), torch.randn_like(y)
            proposal = y - root.square() / 2 * gradient + root * noise
            new_energies, new_gradient = energy_and_gradient(energy, proposal)
            noise_back = root / 2 * (gradient + new_gradient) - noise
            log_odds = energies - new_energies + (noise.square() - noise_back.square()).sum(1) / 2
            taken = torch.rand_like(energies).log() < log_odds
            y, gradient = torch.where(taken[:, None], proposal, y), torch.where(taken[:, None], new_gradient, gradient)
            energies = torch.where(taken, new_energies, energies)
        return y


def log_uniform(low: float, high: float, like: Tensor) -> Tensor:
    """A scale for each row of `like`, (N, 1)."""
    return like.new_empty(len(like), 1).uniform_(math.log(low), math.log(high)).exp()
