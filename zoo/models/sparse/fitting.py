"""How every model of whitened photos is trained."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor
from torch.optim import AdamW, Optimizer

from zoo.core import registry
from zoo.core.progress import track
from zoo.core.settings import check_range
from zoo.data.datasets import Source
from zoo.data.step import Step
from zoo.training.loop import fit
from zoo.training.optimizers import build_optimizers
from zoo.training.recipe import Fitted, Recipe
from zoo.training.run import Run
from zoo.training.settings import Training

from .coder import Coder, PatchCoder
from .constraints import unit_rows
from .image_model import ImageModel
from .photos import Photos, Splits
from .psd import PSD

WHITENING_PATCHES = 50_000
RATES = {"log_theta": 5, "S": 0.5, "log_A": 0.05}  # times the learning rate


@dataclass(frozen=True)
class Crops:
    crop: int | None = None  # by default a patch
    score_test: bool = True  # false while choosing settings

    def __post_init__(self) -> None:
        if self.crop is not None:
            check_range(self, 2, 4096, "crop")


@dataclass(frozen=True)
class Learning(Crops):
    """Online dictionary learning (Mairal et al. 2009), where a model begins with it."""

    dictionary_batches: int = 400  # of 256 patches
    learner: Literal["zoo", "scikit-learn"] = "zoo"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, 1, 10**9, "dictionary_batches")


@dataclass(frozen=True)
class Seeded:
    seed: int = 0


def gradient_steps(steps: int, batch_size: int, learning_rate: float) -> Training:
    """No average, which would break the constraints, and float32, which inference needs."""
    return Training(steps, batch_size, "adamw", learning_rate, ema=0, compile=False, mixed_precision=False)


def signals(model: Coder, photos: Photos, count: int, size: int | None = None) -> Tensor:
    return model.whiten(photos.crops(count, size or model.config.patch_size).to(model.device))


def whitened(architecture: str, recipe: Recipe, data: Source, run: Run) -> tuple[Any, Splits]:
    """A new model with its whitening fitted, and the data."""
    splits = Splits.of(data, recipe.dataset, recipe.feed.score_test)
    model = registry.resolve("architecture", architecture)(recipe.config)
    model.whitening.fit(splits.train.crops(WHITENING_PATCHES, recipe.config.patch_size)[:, 0])
    return model.to(run.device), splits


@torch.no_grad()
def learn_dictionary(model: PatchCoder, photos: Photos, feed: Learning, seed: int) -> str:
    from sklearn import decomposition

    from zoo import estimators

    library: Any = estimators if feed.learner == "zoo" else decomposition
    learner = library.MiniBatchDictionaryLearning(model.config.atoms, alpha=model.config.alpha, random_state=seed)
    if feed.learner == "scikit-learn":
        learner.set_params(fit_algorithm="cd")  # its default, LARS, is a loop in Python
    for _ in track(range(feed.dictionary_batches), "learning the dictionary", feed.dictionary_batches):
        y = signals(model, photos, learner.batch_size)
        learner.partial_fit(y if feed.learner == "zoo" else y.double().numpy(force=True))
    unit_rows(model.dictionary.copy_(torch.as_tensor(learner.components_)))
    return (
        f"The dictionary was learned online from {feed.dictionary_batches:,} batches of {learner.batch_size} patches. "
    )


def optimizers(model: Coder, training: Training) -> list[Optimizer]:
    """Each kind of parameter gets a rate that suits its size."""
    if training.optimizer == "sgd":
        return build_optimizers(model, training)
    groups = [
        {"params": [parameter], "lr": training.learning_rate * RATES.get(name.rpartition(".")[2], 1)}
        for name, parameter in model.named_parameters()
        if parameter.requires_grad
    ]
    return [AdamW(groups, betas=(0.9, 0.99), weight_decay=training.weight_decay, fused=True)]


def descend(model: Coder, photos: Photos, crop: int | None, training: Training, run: Run, stage: str = "main") -> str:
    @torch.no_grad()
    def batches(step: Step) -> dict[str, Tensor]:
        return model.training_batch(signals(model, photos, math.ceil(training.batch_size / step.processes), crop))

    fit(model, batches, training, run, optimizers=optimizers, data_checksum=photos.checksum(), stage=stage)
    side = crop or model.config.patch_size
    return f"Training took {training.steps:,} steps of {training.batch_size} crops of {side}x{side} pixels. "


def fitted(model: ImageModel, splits: Splits, recipe: Recipe, method: str) -> Fitted:
    def score(trained: ImageModel) -> dict[str, float]:
        with trained.inference():
            return trained.score(splits.scored)

    protocol = (
        f"{method}It is one run, with seed {recipe.training.seed}, on {len(splits.train):,} grey images; another "
        f"{len(splits.validation):,} were held out to choose settings. Scored on the {len(splits.scored):,} images of "
        f"the {splits.split} split."
    )
    return Fitted(model, protocol, splits.on_dataset, splits.split, score)


def fit_dictionary(recipe: Recipe, data: Source, run: Run) -> Fitted:
    model, splits = whitened("sparse-coding", recipe, data, run)
    return fitted(model, splits, recipe, learn_dictionary(model, splits.train, recipe.feed, recipe.training.seed))


def fit_by_gradient(architecture: str) -> Callable[[Recipe, Source, Run], Fitted]:
    def fit_model(recipe: Recipe, data: Source, run: Run) -> Fitted:
        (model, splits), method = whitened(architecture, recipe, data, run), ""
        if isinstance(model, PSD) and isinstance(recipe.feed, Learning):
            method = learn_dictionary(model, splits.train, recipe.feed, recipe.training.seed)
            model.start_encoder()
        method += descend(model, splits.train, recipe.feed.crop, recipe.training, run)
        return fitted(model, splits, recipe, method)

    return fit_model
