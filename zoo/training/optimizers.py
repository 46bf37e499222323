from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import SGD, AdamW, Optimizer

from zoo_kernels import wide_products

from .settings import Training

LEAST_MUON_CHANNELS = 8  # filters that read or write pixels do better with AdamW


def build_optimizers(model: nn.Module, training: Training) -> list[Optimizer]:
    trained = [p for p in model.parameters() if p.requires_grad]
    hidden = [
        p for p in trained if training.optimizer == "muon" and p.dim() == 4 and min(p.shape[:2]) >= LEAST_MUON_CHANNELS
    ]
    rest = [p for p in trained if not any(p is filters for filters in hidden)]
    groups: list[dict[str, Any]] = [
        {"params": [p for p in rest if p.dim() > 1], "weight_decay": training.weight_decay},
        {"params": [p for p in rest if p.dim() <= 1], "weight_decay": 0.0},
    ]
    if training.optimizer == "sgd":
        return [SGD(groups, training.learning_rate, momentum=0.9, nesterov=True)]
    adamw = AdamW(groups, training.learning_rate, betas=(0.9, 0.99), foreach=True)
    return [adamw, Muon(hidden, training.learning_rate, training.weight_decay)] if hidden else [adamw]


class Muon(Optimizer):
    """Nesterov momentum, orthogonalised (Jordan et al. 2024) and scaled to AdamW's size (Liu et al. 2025).

    A parameter is one matrix with a row for each output or, if `stacked`, matrices along its last two axes.
    `torch.optim.Muon` takes neither, and iterates in bfloat16, which most CPUs only emulate.
    """

    def __init__(
        self, params: Iterable[Tensor], lr: float, weight_decay: float, momentum: float = 0.9, stacked: bool = False
    ) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay, "momentum": momentum, "stacked": stacked})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            if not (weights := [p for p in group["params"] if p.grad is not None]):
                continue
            for p in (p for p in weights if not self.state[p]):
                self.state[p]["average"] = torch.zeros_like(p)
            averages, gradients = [self.state[p]["average"] for p in weights], [p.grad for p in weights]
            torch._foreach_lerp_(averages, gradients, 1 - group["momentum"])
            inputs = -1 if group["stacked"] else 1  # moved last, so that channels-last filters need no copy
            directions = [x.movedim(inputs, -1) for x in torch._foreach_lerp(gradients, averages, group["momentum"])]
            updates = orthogonalise([x if group["stacked"] else x.reshape(len(x), -1) for x in directions], group["lr"])
            if group["weight_decay"]:
                torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
            for p, direction, update in zip(weights, directions, updates, strict=True):
                p.sub_(update.reshape(direction.shape).movedim(-1, inputs), alpha=0.2 * max(update.shape[-2:]) ** 0.5)


def orthogonalise(stacks: Sequence[Tensor], size: float = 1.0) -> list[Tensor]:
    """Bring the singular values of every matrix near `size`. Those with the same shorter side share their steps."""
    wide = [x.mT if x.shape[-2] > x.shape[-1] else x for x in stacks]
    wide = [x.reshape(-1, *x.shape[-2:]) for x in wide]
    wide = list(torch._foreach_div(wide, torch._foreach_clamp_min(torch._foreach_norm(wide), 1e-20)))
    for side in {x.shape[1] for x in wide}:
        alike = [i for i, x in enumerate(wide) if x.shape[1] == side]
        with wide_products(min(wide[i].numel() for i in alike) * side):
            factors = size * _inverse_root(torch.cat([wide[i] @ wide[i].mT for i in alike]))
            for i, factor in zip(alike, factors.split([len(wide[i]) for i in alike]), strict=True):
                wide[i] = factor @ wide[i]
    return [(y.mT if x.shape[-2] > x.shape[-1] else y).view(x.shape) for x, y in zip(stacks, wide, strict=True)]


def _inverse_root(gram: Tensor, steps: int = 4) -> Tensor:
    """Roughly, by Newton-Schulz steps."""
    scale = gram.norm(dim=(1, 2), keepdim=True).clamp(min=1e-20)  # bounds the top eigenvalue better than the trace
    gram, product = gram / scale, scale.rsqrt()
    for step in range(steps):
        factor = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        factor.diagonal(dim1=1, dim2=2).add_(3.4445)
        product = factor @ product if step else factor * product
        if step < steps - 1:
            gram = factor @ gram @ factor
    return product
