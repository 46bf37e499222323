"""Strategy 8: a generator learns where to push the energy up."""

import torch
from torch import Tensor, nn

from zoo.models.gan.objective import discriminator_loss, frozen, generator_loss

from .descent import log_uniform
from .learner import Strategy


class Adversarial(Strategy):
    """The GAN's game (Goodfellow et al. 2014), against a `generator` of `latent` Gaussian inputs.

    The discriminator's logit is minus the energy.
    Against a perfect generator the best energy is flat. `blur`, the least and most deviation of noise on the
    generator's points, keeps it imperfect, so that the energy stays high off the data.
    """

    def __init__(self, generator: nn.Module, latent: int, blur: tuple[float, float] | None = None) -> None:
        super().__init__()
        self.generator, self.latent, self.blur = generator, latent, blur

    def draw(self, energy: nn.Module, y: Tensor) -> dict[str, Tensor]:
        noise = log_uniform(*self.blur, y) * torch.randn_like(y) if self.blur else torch.zeros_like(y)
        return {"z": torch.randn(len(y), self.latent).to(y), "noise": noise}

    def loss(self, energy: nn.Module, y: Tensor, z: Tensor, noise: Tensor) -> Tensor:
        fake = self.generator(z) + noise
        logits = -energy(torch.cat([y, fake.detach()]))
        discriminator = discriminator_loss(logits[: len(y)], logits[len(y) :], "logistic")
        return discriminator + generator_loss(-frozen(energy)(fake), "logistic")
