"""Training the convolutional LISTA to denoise."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.optim import AdamW, Optimizer

from zoo.core.devices import sent
from zoo.core.errors import ZooError
from zoo.core.record import Published
from zoo.core.settings import check_range
from zoo.data.datasets import Source
from zoo.data.step import Step
from zoo.training.loop import fit
from zoo.training.optimizers import Muon, build_optimizers
from zoo.training.recipe import Fitted, Recipe
from zoo.training.run import Run
from zoo.training.settings import Training

from .conv_lista import ConvLISTA, ConvLISTAConfig
from .fitting import Crops
from .photos import BSD, Photos, Splits


@dataclass(frozen=True)
class NoisyCrops(Crops):
    crop: int = 48
    median_sigma: float = 25 / 255
    sigma_spread: float = 0.5  # the deviation of log(sigma)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, 1e-4, 1, "median_sigma")
        check_range(self, 0, 2, "sigma_spread")

    def batch(self, photos: Photos, count: int, step: Step) -> dict[str, Tensor]:
        """Successive steps take the eight turns and flips."""
        clean = photos.crops(count, self.crop).rot90(step.number, (2, 3))
        clean = (clean.flip(3) if step.number // 4 % 2 else clean).contiguous()
        sigma = self.median_sigma * (self.sigma_spread * torch.randn(count)).exp()
        return {"clean": clean, "noisy": clean + sigma.view(-1, 1, 1, 1) * torch.randn_like(clean), "sigma": sigma}


def optimizers(model: ConvLISTA, training: Training) -> list[Optimizer]:
    if training.optimizer != "muon":
        return build_optimizers(model, training)
    stacks = [p for p in (model.analysis, model.synthesis, model.gather, model.scatter) if p.requires_grad]
    rest = [p for p in model.parameters() if p.requires_grad and not any(p is stack for stack in stacks)]
    return [
        Muon(stacks, training.learning_rate, training.weight_decay, stacked=True),
        AdamW(rest, training.learning_rate, (0.9, 0.99), weight_decay=0, foreach=True),
    ]


def fit_denoiser(recipe: Recipe, data: Source, run: Run) -> Fitted:
    feed, training = recipe.feed, recipe.training
    if feed.crop % recipe.config.stride:
        raise ZooError(f"stride must divide crop, got {recipe.config.stride} and {feed.crop}")
    splits, model = Splits.of(data, recipe.dataset, feed.score_test), ConvLISTA(recipe.config)

    def batches(step: Step) -> dict[str, Tensor]:
        batch = feed.batch(splits.train, math.ceil(training.batch_size / step.processes), step)
        return {name: sent(tensor, run.device) for name, tensor in batch.items()}

    def validate(averaged: ConvLISTA) -> dict[str, float]:
        return {"psnr": averaged.psnr(splits.validation, feed.median_sigma)}

    fit(model, batches, training, run, validate=validate, optimizers=optimizers, data_checksum=splits.train.checksum())
    protocol = (
        f"Trained on {len(splits.train):,} grey images, for {training.steps:,} steps of {training.batch_size} crops of "
        f"{feed.crop} pixels at random noise levels, with seed {training.seed} (one run). Another "
        f"{len(splits.validation):,} images chose the settings and the step. PSNR is the mean over the "
        f"{len(splits.scored):,} images of the {splits.split} split, in one pass each. The noise is Gaussian, seeded "
        "and not clipped; sigma is on the scale of 0 to 255, and is given to the model unless it says estimated."
    )
    return Fitted(model, protocol, splits.on_dataset, splits.split, lambda trained: trained.score(splits.scored))


CONVSPARSE = Recipe(
    name="convsparse-bsd",
    config=ConvLISTAConfig(),
    feed=NoisyCrops(),
    training=Training(
        steps=36_000,
        batch_size=4,
        optimizer="muon",
        learning_rate=0.004,
        weight_decay=0.01,
        clip_norm=5.0,
        warmup=0.01,
        compile=False,
        validate_every=2000,
    ),
    dataset=BSD,
    fit=fit_denoiser,
    published=Published(
        metric="psnr_25",
        value=29.23,
        source="DnCNN (Zhang, Zuo, Chen, Meng and Zhang, 2017)",
        protocol="It has four times the weights and serves that one noise level. They give 28.57 dB for BM3D.",
    ),
    limits=(
        "It was trained on white Gaussian noise of about 10 to 65 greys. A camera's noise varies with brightness.",
        "Colour goes through the grey model as three planes, which do not inform each other.",
        "The estimate of the noise runs high on fine texture, and noise that was clipped leaves blacks a little light.",
        "Photos are read at 8 bits and over white. The result has no metadata or colour profile.",
    ),
    tiny={"atoms": 8, "depth": 2, "pools": 4, "crop": 16},
)
