"""Strategies 2 to 4: push the energy up everywhere, or at chosen places, or make it flat and curved at the data."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zoo.core.errors import ZooError

from .descent import Energy, energy_and_gradient, log_uniform
from .learner import Strategy

MOST_GRID_POINTS = 2**20


class MaximumLikelihood(Strategy):
    """`E(y) + log Z`, where Z sums `exp(-E)` over `points`: every binary vector, or the centres of a grid's cells."""

    points: Tensor

    def __init__(self, points: Tensor, cell: float = 0.0) -> None:
        super().__init__()
        self.register_buffer("points", points, persistent=False)
        self.cell, self.log_volume = cell, points.shape[1] * math.log(cell) if cell else 0.0

    @classmethod
    def on_grid(cls, dimensions: int, reach: float, side: int) -> "MaximumLikelihood":
        """Over the cube from `-reach` to `reach`."""
        if side**dimensions > MOST_GRID_POINTS:
            raise ZooError(f"a grid cannot cover {dimensions} dimensions: use a method that needs no Z, such as nce")
        axis = (torch.arange(side) + 0.5) * (2 * reach / side) - reach
        return cls(torch.cartesian_prod(*[axis] * dimensions).view(-1, dimensions), 2 * reach / side)

    def draw(self, energy: Energy, y: Tensor) -> dict[str, Tensor]:
        """Each point moves within its cell, or the energy would learn to sink between the points."""
        return {"points": self.points + self.cell * (torch.rand_like(self.points) - 0.5)}

    def log_partition(self, energy: Energy, points: Tensor | None = None) -> Tensor:
        return (-energy(self.points if points is None else points)).logsumexp(0) + self.log_volume

    def loss(self, energy: Energy, y: Tensor, points: Tensor) -> Tensor:
        return energy(y).mean() + self.log_partition(energy, points)


class ContrastiveDivergence(Strategy):
    """`E(y) - E(y_k)`, with y_k where `sampler(energy, y)` leads (Hinton 2002).

    Given `chains`, those go on from step to step and do not restart at the data (Tieleman 2008), but for a share
    `restart` of them each step, which helps where they cannot cross from one valley to another.
    """

    chains: Tensor | None

    def __init__(
        self, sampler: Callable[[Any, Tensor], Tensor], chains: Tensor | None = None, restart: float = 0.0
    ) -> None:
        super().__init__()
        self.sampler, self.restart = sampler, restart
        self.register_buffer("chains", None if chains is None else chains.clone())

    def draw(self, energy: Energy, y: Tensor) -> dict[str, Tensor]:
        if self.chains is None:
            return {"samples": self.sampler(energy, y)}
        if fresh := min(len(y), round(self.restart * len(self.chains))):
            self.chains[torch.randperm(len(self.chains))[:fresh]] = y[:fresh]
        self.chains.copy_(samples := self.sampler(energy, self.chains))
        return {"samples": samples}

    def loss(self, energy: Energy, y: Tensor, samples: Tensor) -> Tensor:
        energies = energy(torch.cat([y, samples]))
        return energies[: len(y)].mean() - energies[len(y) :].mean()


class NoiseContrastive(Strategy):
    """The logistic loss on `-E(y) - c - log(nu q(y))`, between data and noise (Gutmann and Hyvarinen 2010).

    The noise q is a Gaussian of deviation `spread`, drawn `nu` times for each datum. The learned c tends to log Z.
    """

    def __init__(self, spread: float = 1.0, nu: int = 1) -> None:
        super().__init__()
        self.spread, self.nu, self.c = spread, nu, nn.Parameter(torch.zeros(()))

    def draw(self, energy: Energy, y: Tensor) -> dict[str, Tensor]:
        return {"noise": self.spread * torch.randn_like(y.repeat(self.nu, 1))}

    def loss(self, energy: Energy, y: Tensor, noise: Tensor) -> Tensor:
        both = torch.cat([y, noise])
        log_q = (-(both / self.spread).square() / 2 - math.log(self.spread * math.sqrt(2 * math.pi))).sum(1)
        logits = -energy(both) - self.c - math.log(self.nu) - log_q
        return F.softplus(-logits[: len(y)]).mean() + self.nu * F.softplus(logits[len(y) :]).mean()


class ScoreMatching(Strategy):
    """`0.5 |grad E|^2 - laplacian E` (Hyvarinen 2005). The energy must be smooth: ReLU has no curvature.

    Above `exact_up_to` dimensions, the Laplacian is estimated along one random direction (Song et al. 2019).
    """

    def __init__(self, exact_up_to: int = 4) -> None:
        super().__init__()
        self.exact_up_to = exact_up_to

    def draw(self, energy: Energy, y: Tensor) -> dict[str, Tensor]:
        if y.shape[1] <= self.exact_up_to:
            return {"directions": torch.eye(y.shape[1]).to(y)[:, None].expand(-1, len(y), -1)}
        return {"directions": torch.randint_like(y[None], 2) * 2 - 1}

    @torch.enable_grad()
    def loss(self, energy: Energy, y: Tensor, directions: Tensor) -> Tensor:
        y = y.detach().requires_grad_()
        gradient = energy_and_gradient(energy, y, create_graph=True)[1]
        laplacian = sum(v * torch.autograd.grad(gradient, y, v, create_graph=True)[0] for v in directions)
        return (gradient.square() / 2 - laplacian).sum(1).mean()


class Smoothed(Strategy):
    """Another strategy, on data under noise of a deviation from `least` to `most`.

    Strategies that look only near the data say nothing of the energy further off. Heavy tails take them there.
    """

    def __init__(self, strategy: Strategy, least: float, most: float) -> None:
        super().__init__()
        self.strategy, self.least, self.most = strategy, least, most

    def draw(self, energy: Energy, y: Tensor) -> dict[str, Tensor]:
        noisy = y + log_uniform(self.least, self.most, y) * torch.randn_like(y)
        return {"noisy": noisy} | self.strategy.draw(energy, noisy)

    def loss(self, energy: Energy, y: Tensor, noisy: Tensor, **drawn: Tensor) -> Tensor:
        return self.strategy.loss(energy, noisy, **drawn)
