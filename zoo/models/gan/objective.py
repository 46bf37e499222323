"""The adversarial game, as two terms whose sum trains both players at once."""

from collections.abc import Callable
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Game = Literal["logistic", "hinge"]


def adversarial_loss(
    discriminator: nn.Module, real: Tensor, fake: Tensor, game: Game = "logistic"
) -> dict[str, Tensor]:
    """The terms "discriminator" and "generator", for `fake = G(z)` and a module that gives an example a logit.

    The first trains only the discriminator, and the second only whatever made `fake`.
    """
    scores = discriminator(torch.cat([real, fake.detach()]))
    return {
        "discriminator": discriminator_loss(scores[: len(real)], scores[len(real) :], game),
        "generator": generator_loss(frozen(discriminator)(fake), game),
    }


def discriminator_loss(real: Tensor, fake: Tensor, game: Game) -> Tensor:
    """-log D(x) - log(1 - D(G(z))) from logits, or the hinge at a margin of 1."""
    if game == "hinge":
        return F.relu(1 - real).mean() + F.relu(1 + fake).mean()
    return F.softplus(-real).mean() + F.softplus(fake).mean()


def generator_loss(fake: Tensor, game: Game) -> Tensor:
    """-log D(G(z)), which does not saturate while the discriminator wins; for the hinge, minus the logit."""
    return -fake.mean() if game == "hinge" else F.softplus(-fake).mean()


def frozen(module: nn.Module) -> Callable[..., Any]:
    """The module as a function whose gradient reaches its inputs, and not its weights."""
    weights = {name: weight.detach() for name, weight in module.named_parameters()}
    return lambda *inputs: torch.func.functional_call(module, weights, inputs)
