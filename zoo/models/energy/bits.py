"""Strategy 3 for binary vectors: push the energy up where one bit is flipped."""

import torch
from torch import Tensor

from .descent import Energy
from .learner import Strategy

MOST_EXPONENT = 15.0  # beyond it the flow grows linearly, so one bad example cannot overflow


class OneFlip(Strategy):
    """Sums a penalty on `E(y) - E(flip_i y)` over the bits i: all of them, or a random `most` in their stead."""

    def __init__(self, most: int = 16) -> None:
        super().__init__()
        self.most = most

    def penalty(self, gaps: Tensor) -> Tensor:
        raise NotImplementedError

    def draw(self, energy: Energy, y: Tensor) -> dict[str, Tensor]:
        return {"flipped": torch.rand_like(y).topk(min(self.most, y.shape[1])).indices}

    def loss(self, energy: Energy, y: Tensor, flipped: Tensor) -> Tensor:
        flips = flipped[..., None] == torch.arange(y.shape[1], device=y.device)
        both = torch.cat([y[:, None], torch.where(flips, 1 - y[:, None], y[:, None])], 1)
        energies = energy(both.flatten(0, 1)).view(len(y), -1)
        return y.shape[1] * self.penalty(energies[:, :1] - energies[:, 1:]).mean()


class RatioMatching(OneFlip):
    """`sum_i sigmoid(E(y) - E(flip_i y))^2` (Hyvarinen 2007)"""

    def penalty(self, gaps: Tensor) -> Tensor:
        return gaps.sigmoid().square()


class ProbabilityFlow(OneFlip):
    """`sum_i exp((E(y) - E(flip_i y)) / 2)` (Sohl-Dickstein, Battaglino and DeWeese 2011)"""

    def penalty(self, gaps: Tensor) -> Tensor:
        exponents = (gaps / 2).clamp(max=MOST_EXPONENT)
        return exponents.exp() * (1 + gaps / 2 - exponents)


class Quantised(Strategy):
    """A strategy for bits, on real vectors within `reach` of zero, each number in a Gray code."""

    def __init__(self, strategy: Strategy, bits: int, reach: float) -> None:
        super().__init__()
        self.strategy, self.bits, self.reach = strategy, bits, reach

    def encode(self, y: Tensor) -> Tensor:
        levels = ((y / self.reach + 1) * 2 ** (self.bits - 1)).long().clamp(0, 2**self.bits - 1)
        shifts = torch.arange(self.bits - 1, -1, -1, device=y.device)
        return ((levels ^ levels >> 1)[..., None] >> shifts & 1).flatten(1).to(y)

    def decode(self, code: Tensor) -> Tensor:
        """The centre of the level. Each bit of a Gray code reflects those after it."""
        signs = (1 - 2 * code.unflatten(1, (-1, self.bits))).cumprod(2)
        return -self.reach * signs @ 0.5 ** torch.arange(1, self.bits + 1).to(code)

    def draw(self, energy: Energy, y: Tensor) -> dict[str, Tensor]:
        return self.strategy.draw(lambda code: energy(self.decode(code)), self.encode(y))

    def loss(self, energy: Energy, y: Tensor, **drawn: Tensor) -> Tensor:
        return self.strategy.loss(lambda code: energy(self.decode(code)), self.encode(y), **drawn)
