"""The restricted Boltzmann machine (Smolensky 1986), with a label among its visible units."""

import math
from copy import deepcopy
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zoo.core.errors import ZooError

MOST_ENUMERATED_UNITS = 20


def bit_patterns(bits: int, start: int = 0, stop: int | None = None) -> Tensor:
    """The binary digits of each number from `start` to `stop`; by default every vector of `bits` bits."""
    if bits > MOST_ENUMERATED_UNITS:
        raise ZooError(f"{bits} bits are too many to enumerate: the limit is {MOST_ENUMERATED_UNITS}")
    numbers = torch.arange(start, min(2**bits, stop or 2**bits))
    return (numbers[:, None] >> torch.arange(bits) & 1).float()


class BoltzmannMachine(nn.Module):
    """`E(v, h) = -b'v - c'h - h'W v`. Calling it gives the free energy `F(v) = -log sum_h exp(-E)`.

    A visible vector is `features` bits and then, if there are `classes`, a one-hot label.
    """

    mean: Tensor

    def __init__(self, features: int, hidden: int, classes: int = 0) -> None:
        super().__init__()
        self.features, self.classes = features, classes
        self.weight = nn.Parameter(0.01 * torch.randn(hidden, features + classes))
        self.visible_bias = nn.Parameter(torch.zeros(features + classes))
        self.centred_bias = nn.Parameter(torch.full((hidden,), -2.0))  # units begin mostly off
        self.register_buffer("mean", torch.full((features + classes,), 0.5))

    @torch.no_grad()
    def start_from(self, mean: Tensor) -> None:
        """Begin as independent units with the data's means."""
        self.mean.copy_(mean.clamp(1e-3, 1 - 1e-3))
        self.visible_bias.copy_(self.base_bias)

    @property
    def base_bias(self) -> Tensor:
        return torch.cat([self.mean[: self.features].logit(), self.mean[self.features :].log()])

    @property
    def hidden_bias(self) -> Tensor:
        """c. Learning `c + W mean` in its place keeps W from doing the biases' work (Montavon and Müller 2012)."""
        return self.centred_bias - self.weight @ self.mean

    def hidden_field(self, v: Tensor) -> Tensor:
        """`c + W v`"""
        return F.linear(v - self.mean, self.weight, self.centred_bias)

    def forward(self, v: Tensor) -> Tensor:
        return -v @ self.visible_bias - F.softplus(self.hidden_field(v)).sum(-1)

    def label_energies(self, bits: Tensor) -> Tensor:
        """F of each of (N, features) under each label: (N, classes), or (N, 1) with no classes."""
        if not self.classes:
            return self(bits)[:, None]
        field = self.hidden_field(F.pad(bits, (0, self.classes)))
        hidden = torch.stack([F.softplus(field + column).sum(1) for column in self.weight.T[self.features :]], 1)
        return -(bits @ self.visible_bias[: self.features])[:, None] - self.visible_bias[self.features :] - hidden

    @torch.no_grad()
    def given(self, label: int) -> "BoltzmannMachine":
        """The machine of the bits alone, with the label's units held fixed."""
        bits, machine = slice(self.features), deepcopy(self)
        one_hot = torch.eye(self.classes).to(self.mean)[label]
        machine.centred_bias.copy_(self.hidden_field(torch.cat([self.mean[bits], one_hot])))
        machine.weight, machine.visible_bias = (
            nn.Parameter(machine.weight[:, bits]),
            nn.Parameter(machine.visible_bias[bits]),
        )
        machine.mean, machine.classes = machine.mean[bits], 0
        return machine

    def expected_bits(self, v: Tensor) -> Tensor:
        """The bits' probabilities one sweep on."""
        h = bernoulli(self.hidden_field(v).sigmoid())
        return torch.addmm(self.visible_bias, h, self.weight)[:, : self.features].sigmoid()

    def draw_visible(self, field: Tensor) -> Tensor:
        bits, label = field.split([self.features, self.classes], -1)
        if self.classes:
            label = F.one_hot(torch.multinomial(label.softmax(1), 1)[:, 0], self.classes).to(field)
        return torch.cat([bernoulli(bits.sigmoid()), label], 1)

    def gibbs(self, v: Tensor, steps: int) -> Tensor:
        """Draw h given v and then v given h, `steps` times."""
        return self.anneal(v, torch.ones(steps + 1))[0]

    @torch.no_grad()
    def anneal(self, v: Tensor, betas: Tensor) -> tuple[Tensor, Tensor]:
        """Gibbs sweeps under `beta E + (1 - beta) E_base`, where the base is independent units of the data's means.

        Returns the last state and each chain's log importance weight (Neal 2001).
        """
        a, b = self.base_bias, self.visible_bias
        if v.is_cpu and v.dtype == torch.float32:
            from .gibbs_loop import sweeps

            return sweeps(self.weight, b, self.hidden_bias, a, self.classes, v, betas)
        log_weights = v.new_zeros(len(v), dtype=torch.float64)
        for beta, following in pairwise(betas.tolist()):
            field = self.hidden_field(v)
            h = bernoulli((beta * field).sigmoid())
            log_weights += (following - beta) * (v @ (b - a) + (h * field).sum(1))
            v = self.draw_visible(a.lerp(torch.addmm(b, h, self.weight), following))
        return v, log_weights

    @torch.no_grad()
    def exact_log_partition(self) -> float:
        """log Z, by enumerating the hidden units."""
        hidden, block = len(self.weight), 2**12
        weight, b, c = self.weight.double(), self.visible_bias.double(), self.hidden_bias.double()
        patterns = (bit_patterns(hidden, start, start + block).to(weight) for start in range(0, 2**hidden, block))
        sums = [(h @ c + self._log_sum_over_visible(b + h @ weight)).logsumexp(0) for h in patterns]
        return torch.stack(sums).logsumexp(0).item()

    @torch.no_grad()
    def annealed_log_partition(self, steps: int = 10_000, chains: int = 100, reverse: Tensor | None = None) -> float:
        """log Z by annealed importance sampling (Salakhutdinov and Murray 2008), which errs low on average.

        Given samples of the model as `reverse`, the chains run from those back to the base, and it errs high.
        """
        base = self.base_bias
        log_base = self._log_sum_over_visible(base.double()).item() + len(self.weight) * math.log(2)
        betas = torch.linspace(0, 1, steps + 1)
        if reverse is not None:
            return log_base - _log_mean_exp(self.anneal(reverse, betas.flip(0))[1])
        return log_base + _log_mean_exp(self.anneal(self.draw_visible(base.expand(chains, -1)), betas)[1])

    def _log_sum_over_visible(self, field: Tensor) -> Tensor:
        bits, label = field.split([self.features, self.classes], -1)
        return F.softplus(bits).sum(-1) + (label.logsumexp(-1) if self.classes else 0)


def bernoulli(probabilities: Tensor) -> Tensor:
    """As `torch.bernoulli`, which is several times slower on a CPU."""
    return torch.rand_like(probabilities).lt_(probabilities)


def _log_mean_exp(x: Tensor) -> float:
    return x.logsumexp(0).item() - math.log(len(x))
