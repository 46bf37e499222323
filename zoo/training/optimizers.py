from collections.abc import Iterable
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
            for p in (p for p in group["params"] if p.grad is not None):
                if not self.state[p]:
                    self.state[p]["average"] = torch.zeros_like(p)
                average = self.state[p]["average"].lerp_(p.grad, 1 - group["momentum"])
                direction, inputs = p.grad.lerp(average, group["momentum"]), -1 if group["stacked"] else 1
                direction = direction.movedim(inputs, -1)  # channels-last filters then need no copy
                update = orthogonalise(direction if group["stacked"] else direction.reshape(len(p), -1))
                p.mul_(1 - group["lr"] * group["weight_decay"])
                rate = group["lr"] * 0.2 * max(update.shape[-2:]) ** 0.5
                p.sub_(update.reshape(direction.shape).movedim(-1, inputs), alpha=rate)


def orthogonalise(matrices: Tensor, steps: int = 4) -> Tensor:
    """Bring each matrix's singular values near 1 by Newton-Schulz steps, taken on the small Gram matrix."""
    if matrices.shape[-2] > matrices.shape[-1]:
        return orthogonalise(matrices.mT, steps).mT
    matrix = matrices.reshape(-1, *matrices.shape[-2:])
    matrix = matrix / matrix.norm(dim=(1, 2), keepdim=True).clamp(min=1e-20)
    with wide_products(matrix.numel() * matrix.shape[1]):
        gram = matrix @ matrix.mT
        scale = gram.norm(dim=(1, 2), keepdim=True).clamp(min=1e-20)  # bounds the top eigenvalue better than the trace
        gram, product = gram / scale, scale.rsqrt()
        for step in range(steps):
            factor = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
            factor.diagonal(dim1=1, dim2=2).add_(3.4445)
            product = factor @ product if step else factor * product
            if step < steps - 1:
                gram = factor @ gram @ factor
        return (product @ matrix).view(matrices.shape)
