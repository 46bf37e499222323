"""Training one level: its generator against a discriminator."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim import Adam, Optimizer

from zoo.core.devices import sent
from zoo.core.errors import ZooError
from zoo.core.model import Model
from zoo.core.settings import check_range
from zoo.data.images import to_pixels
from zoo.data.step import Step
from zoo.data.store import Images
from zoo.training.optimizers import Muon
from zoo.training.settings import Training

from .config import LAPGANConfig
from .networks import COLOURS, Discriminator, Refiner
from .objective import discriminator_loss, frozen, generator_loss
from .pyramid import gaussian_pyramid, up

ADAM_SHARE = 0.25  # of Muon's rate, for the layers that Muon leaves


@dataclass(frozen=True)
class DuelTraining(Training):
    shares: tuple[float, ...] = (1.0,)  # of `steps` that each level takes
    momentum: float = 0.2
    discriminator_rate: float = 2.5  # as a multiple of `learning_rate`
    finer_rate: float = 5.0  # likewise, of a finer level's generator, whose L1 error steadies it

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, 0, 0.999, "momentum")
        check_range(self, 0, 1000, "discriminator_rate", "finer_rate")
        if self.optimizer == "sgd" or not all(0 < share <= 1000 for share in self.shares):
            raise ZooError(f"a GAN needs adamw or muon, and positive shares, got {self.optimizer} and {self.shares}")


class Duel(Model):
    config: LAPGANConfig

    def __init__(self, config: LAPGANConfig, level: int, generator: nn.Module) -> None:
        super().__init__(config)
        self.generator, self.discriminator = generator, Discriminator(config, level)

    def loss(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The classes weigh on the generator more and more: from the start, they would leave it one image each."""
        real, classes, game = batch["real"], batch["classes"], self.config.game
        lows = [batch["low"]] if "low" in batch else []
        if lows:  # a finer level completes a corrupted copy, and so learns to repair
            fake = batch["corrupted"] - batch["low"] + self.generator(batch["z"], classes, batch["corrupted"])
        else:
            fake = self.generator(batch["z"], classes)
        scores, guesses = self.discriminator(
            torch.cat([real, fake.detach()]), *(torch.cat([x, x]) for x in (classes, *lows))
        )
        fooling, fake_guesses = frozen(self.discriminator)(fake, classes, *lows)
        return {
            "discriminator": discriminator_loss(scores[: len(real)], scores[len(real) :], game),
            "real_class": F.cross_entropy(guesses[: len(real)], classes),
            "generator": generator_loss(fooling, game),
            "fake_class": batch["progress"] * self.config.class_weight * F.cross_entropy(fake_guesses, classes),
        } | ({"residual": self.config.residual_weight * F.l1_loss(fake, real)} if lows else {})


def optimizers(duel: Duel, training: DuelTraining) -> list[Optimizer]:
    """Little momentum, since each player's loss moves under it."""
    built: list[Optimizer] = []
    own = training.finer_rate if isinstance(duel.generator, Refiner) else 1.0
    for player, share in (duel.generator, own), (duel.discriminator, training.discriminator_rate):
        rate, weights = share * training.learning_rate, list(player.parameters())
        hidden = [training.optimizer == "muon" and p.dim() == 4 and len(p) != 4 * COLOURS for p in weights]
        rest = [p for p, is_hidden in zip(weights, hidden, strict=True) if not is_hidden]
        built.append(Adam(rest, rate * (ADAM_SHARE if any(hidden) else 1), betas=(training.momentum, 0.99), fused=True))
        if any(hidden):
            filters = [p for p, is_hidden in zip(weights, hidden, strict=True) if is_hidden]
            built.append(Muon(filters, rate, training.weight_decay, training.momentum))
    return built


def level_batches(
    config: LAPGANConfig, level: int, images: Images, batch_size: int, flip: bool, device: torch.device
) -> Callable[[Step], dict[str, Tensor]]:
    """The coarsest images, or a level's residuals with the blurred images that they complete."""
    read, size = images.reader(device), config.sizes[level]

    def batch(step: Step) -> dict[str, Tensor]:
        rows = step.rows(len(images), batch_size)
        x = 2 * to_pixels(read(rows)) - 1
        if flip:
            x = torch.where(torch.rand(len(x), 1, 1, 1, device=device) < 0.5, x.flip(3), x)
        classes = sent(F.one_hot(images.labels[rows].clamp(min=0), config.classes).to(x.dtype), device)
        levels = gaussian_pyramid(x, config.sizes[max(level - 1, 0) : -1])
        given = {"classes": classes, "progress": x.new_full((), step.progress)}
        if not level:
            return given | {"real": levels[0], "z": torch.randn(len(x), config.noise, device=device)}
        low = up(levels[0], size)
        noise = config.corruption * torch.rand_like(x[:, :1, :1, :1]) * torch.randn_like(levels[0])
        given |= {"low": low, "corrupted": up(levels[0] + noise, size)}
        return given | {"real": levels[1] - low, "z": torch.randn_like(low[:, :1])}

    return batch
