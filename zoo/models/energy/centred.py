"""The optimiser of a Boltzmann machine."""

from typing import Any

import torch
from torch import Tensor
from torch.optim import SGD

from .boltzmann import BoltzmannMachine

DIRECTIONS = 64  # of most variance
PROBES, PROBE_EVERY = 256, 10  # vectors on which, and steps after which, the hidden units' means are measured


class CentredSGD(SGD):
    """SGD as if the hidden units were centred (Melchior, Fischer and Wiskott 2016) and the visible ones whitened.

    A few directions hold most of the data's variance, and would limit the rate for all. The weights' gradient is
    scaled down along those, to the level of the next. Adam in its place silences most hidden units.
    """

    def __init__(self, machine: BoltzmannMachine, sample: Tensor, rate: float, weight_decay: float = 0.0) -> None:
        groups: list[dict[str, Any]] = [
            {"params": [machine.weight], "weight_decay": weight_decay},
            {"params": [machine.visible_bias, machine.centred_bias]},
        ]
        super().__init__(groups, rate, momentum=0.5, fused=True)
        variances, directions = torch.linalg.eigh(sample.T.cov(correction=0))
        count = min(DIRECTIONS, len(variances) // 4)
        variances = variances.flip(0)[: count + 1].clamp(min=0.05)
        self.directions, self.damping = directions.flip(1)[:, :count].contiguous(), 1 - variances[-1] / variances[:-1]
        self.machine, self.probes = machine, sample[:PROBES].clone()

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        W, b, kept = self.machine.weight, self.machine.visible_bias, self.param_groups[0]
        assert W.grad is not None and b.grad is not None
        if kept.setdefault("steps", 0) % PROBE_EVERY == 0:
            kept["hidden_means"] = self.machine.hidden_field(self.probes).sigmoid().mean(0)
        kept["steps"] += 1
        means = kept["hidden_means"].to(W)
        W.grad.addr_(means, b.grad, alpha=-1)
        W.grad.addmm_(W.grad @ self.directions * self.damping, self.directions.T, alpha=-1)
        b.add_(means @ W)
        super().step()
        b.sub_(means @ W)
