"""The nets that a strategy trains unless it is given another. All expect standardised vectors."""

import math

import torch.nn.functional as F
from torch import Tensor, nn

EXPERTS = 4
SHARPNESS = 10.0  # so that a valley can be narrow while the weights stay small


class Waves(nn.Linear):
    """Sines of random projections, with which a small net bends far sooner (Tancik et al. 2020)."""

    def __init__(self, dimensions: int, width: int, frequency: float) -> None:
        super().__init__(dimensions, width)
        nn.init.normal_(self.weight, std=frequency / math.sqrt(dimensions))
        nn.init.uniform_(self.bias, -math.pi, math.pi)

    def forward(self, y: Tensor) -> Tensor:
        return super().forward(y).sin()


def smooth_net(dimensions: int, width: int, outputs: int, frequency: float) -> nn.Sequential:
    return nn.Sequential(
        Waves(dimensions, width, frequency), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, outputs)
    )


class EnergyNet(nn.Module):
    """`|y|^2 / 2 + f_0(y) + sum_k log(1 + f_k(y)^2)`. Each f_k digs a valley along its zeros.

    The net f is bounded, so the first term makes `exp(-E)` integrable, and far points anomalous.
    """

    def __init__(self, dimensions: int, width: int, frequency: float) -> None:
        super().__init__()
        self.f = smooth_net(dimensions, width, 1 + EXPERTS, frequency)

    def forward(self, y: Tensor) -> Tensor:
        f = SHARPNESS * self.f(y)
        return y.square().sum(1) / 2 + f[:, 0] + f[:, 1:].square().log1p().sum(1)


class BoundedDecoder(nn.Linear):
    """Unit columns. A free decoder could grow, and so let the code shrink away from any penalty."""

    def forward(self, code: Tensor) -> Tensor:
        return F.linear(code, F.normalize(self.weight, dim=0), self.bias)
