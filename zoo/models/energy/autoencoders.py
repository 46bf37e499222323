"""Strategies 5 to 7: dynamics that lead to the data, and penalties that limit what can be reconstructed."""

from collections.abc import Callable
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zoo.core.errors import unknown

from .descent import Energy, energy_and_gradient, log_uniform
from .learner import Strategy

Activation = Literal["linear", "sigmoid", "relu", "shrink", "saturated"]
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": torch.clone,
    "sigmoid": torch.sigmoid,
    "relu": F.relu,
    "shrink": F.softshrink,
    "saturated": F.hardtanh,
}
TO_FLAT: dict[str, Callable[[Tensor], Tensor]] = {  # the distance from a pre-activation to the nearest flat region
    "relu": lambda a: a.clamp(min=0),
    "shrink": lambda a: (a.abs() - 0.5).clamp(min=0),
    "saturated": lambda a: (1 - a.abs()).clamp(min=0),
}


class AutoEncoder(nn.Module):
    """`E = |r(y) - y|^2`, where `r(y) = decoder(activation(encoder(y)))`."""

    def __init__(self, encoder: nn.Module, decoder: nn.Module, activation: Activation = "linear") -> None:
        super().__init__()
        if activation not in ACTIVATIONS:
            raise unknown("activation", activation, ACTIVATIONS)
        self.encoder, self.decoder, self.activation = encoder, decoder, activation

    def encode(self, y: Tensor) -> Tensor:
        return ACTIVATIONS[self.activation](self.encoder(y))

    def reconstruct(self, y: Tensor) -> Tensor:
        return self.decoder(self.encode(y))

    def error(self, y: Tensor, code: Tensor) -> Tensor:
        return (self.decoder(code) - y).square().sum(1)

    def forward(self, y: Tensor) -> Tensor:
        return self.error(y, self.encode(y))


class PushDown(Strategy):
    """The mean energy, and nothing else. It serves only where the architecture cannot be low everywhere."""

    def loss(self, energy: Energy, y: Tensor) -> Tensor:
        return energy(y).mean()


class Denoising(Strategy):
    """`|r(y + sigma n) - y|^2` (Vincent et al. 2008), with sigma drawn from `least` to `most`.

    An auto-encoder has its own r. For any other energy, `r(y) = y - sigma^2 grad E(y)` (Vincent 2011), and the error
    is taken in units of sigma.
    """

    def __init__(self, least: float, most: float | None = None) -> None:
        super().__init__()
        self.least, self.most = least, most or least

    def draw(self, energy: Energy, y: Tensor) -> dict[str, Tensor]:
        """Each point is moved both ways, which cancels most of the gradient's noise."""
        noise = torch.randn_like(y)
        return {"sigma": log_uniform(self.least, self.most, y).repeat(2, 1), "noise": torch.cat([noise, -noise])}

    def loss(self, energy: Energy, y: Tensor, sigma: Tensor, noise: Tensor) -> Tensor:
        y = y.repeat(2, 1)
        noisy = y + sigma * noise
        if isinstance(energy, AutoEncoder):
            errors = energy.error(y, energy.encode(noisy))
        else:
            errors = (sigma * energy_and_gradient(energy, noisy, create_graph=True)[1] - noise).square().sum(1)
        return (errors * self.least / sigma[:, 0]).mean()  # or the largest noise would drown the rest


class Sparse(Strategy):
    """Reconstruction, plus `alpha |h|_1` or, given a `target`, `alpha sum_j KL(target, mean h_j)` of sigmoid units."""

    def __init__(self, alpha: float, target: float | None = None) -> None:
        super().__init__()
        self.alpha, self.target = alpha, target

    def penalty(self, code: Tensor) -> Tensor:
        if (p := self.target) is None:
            return code.abs().sum(1).mean()
        q = code.mean(0).clamp(1e-6, 1 - 1e-6)
        return (p * (p / q).log() + (1 - p) * ((1 - p) / (1 - q)).log()).sum()

    def loss(self, energy: AutoEncoder, y: Tensor) -> Tensor:
        code = energy.encode(y)
        return energy.error(y, code).mean() + self.alpha * self.penalty(code)


class Contractive(Strategy):
    """Reconstruction, plus `alpha |dh/dy|_F^2` (Rifai et al. 2011).

    One sigmoid layer has a closed form. For any other encoder it is `|v' dh/dy|^2`, whose mean over signs v it is.
    """

    def __init__(self, alpha: float) -> None:
        super().__init__()
        self.alpha = alpha

    def draw(self, energy: AutoEncoder, y: Tensor) -> dict[str, Tensor]:
        return {"signs": torch.randint(2, (len(y), energy.encode(y[:2]).shape[1])).to(y) * 2 - 1}

    @torch.enable_grad()
    def loss(self, energy: AutoEncoder, y: Tensor, signs: Tensor) -> Tensor:
        h = energy.encode(leaf := y.detach().requires_grad_())
        if type(energy.encoder) is nn.Linear and energy.activation == "sigmoid":
            contraction = (h * (1 - h)).square() @ energy.encoder.weight.square().sum(1)
        else:
            contraction = torch.autograd.grad(h, leaf, signs, create_graph=True)[0].square().sum(1)
        return (energy.error(y, h) + self.alpha * contraction).mean()


class Saturating(Strategy):
    """Reconstruction, plus `alpha` times each unit's distance to a flat region (Goroshin and LeCun 2013)."""

    def __init__(self, alpha: float) -> None:
        super().__init__()
        self.alpha = alpha

    def loss(self, energy: AutoEncoder, y: Tensor) -> Tensor:
        if energy.activation not in TO_FLAT:
            raise unknown("activation with a flat region", energy.activation, TO_FLAT)
        a = energy.encoder(y)
        penalty = TO_FLAT[energy.activation](a).sum(1)
        return (energy.error(y, ACTIVATIONS[energy.activation](a)) + self.alpha * penalty).mean()
