import math
from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from zoo.core.model import Model
from zoo.models.gan.objective import adversarial_loss
from zoo.training.loop import fit
from zoo.training.run import Run
from zoo.training.settings import Training

CENTRES = 2 * torch.view_as_real(torch.exp(2j * math.pi * torch.arange(8) / 8))


def mlp(inputs, outputs, width=64):
    return nn.Sequential(
        nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, outputs)
    )


@pytest.mark.parametrize("game", ["logistic", "hinge"])
def test_the_sum_gives_each_player_the_gradient_of_its_own_loss(game):
    generator, discriminator, real, z = mlp(3, 2, 8), mlp(2, 1, 8), 5 * torch.randn(7, 2), torch.randn(5, 3)
    G, D = deepcopy(generator), deepcopy(discriminator)
    if game == "logistic":
        of_d = -D(real).sigmoid().log().mean() - (1 - D(G(z)).sigmoid()).log().mean()
        of_g = -D(G(z)).sigmoid().log().mean()
    else:
        of_d, of_g = (1 - D(real)).clamp(min=0).mean() + (1 + D(G(z))).clamp(min=0).mean(), -D(G(z)).mean()
    terms = adversarial_loss(discriminator, real, generator(z), game)
    assert_close(terms, {"discriminator": of_d, "generator": of_g})
    sum(terms.values()).backward()
    for player, twin, loss in (discriminator, D, of_d), (generator, G, of_g):
        assert_close([p.grad for p in player.parameters()], list(torch.autograd.grad(loss, list(twin.parameters()))))


class Ring(Model):
    def __init__(self):
        super().__init__(None)
        self.generator, self.discriminator = mlp(8, 2), mlp(2, 1)

    def loss(self, batch):
        return adversarial_loss(self.discriminator, batch["real"], self.generator(batch["z"]) + batch["noise"])


@pytest.mark.slow
def test_a_gan_covers_a_ring_of_eight_gaussians():
    """Both sides get noise that fades. Without it, the generator settles on a few of the modes."""

    def batch(step):
        noise = max(0, 1 - step.progress / 0.6) * torch.randn(2, 128, 2)
        real = CENTRES[torch.randint(8, (128,))] + 0.1 * torch.randn(128, 2)
        return {"real": real + noise[0], "z": torch.randn(128, 8), "noise": noise[1]}

    def optimizers(model, training):
        rates = [(model.generator, 2e-3), (model.discriminator, 1e-2)]
        return [torch.optim.Adam(player.parameters(), rate, betas=(0.2, 0.99), fused=True) for player, rate in rates]

    model = fit(
        Ring(), batch, Training(1600, 128, ema=0.9, compile=False), Run(torch.device("cpu"), {}), optimizers=optimizers
    )
    distances, modes = torch.cdist(model.generator(torch.randn(2000, 8)), CENTRES).min(1)
    near = distances < 0.3  # a uniform ring would put 38% of its points there
    assert near.float().mean() > 0.55
    assert modes[near].bincount(minlength=8).min() >= 20  # a mode counts as covered with 1% of the points
