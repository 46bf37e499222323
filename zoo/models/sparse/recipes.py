from dataclasses import dataclass, replace

import torch

from zoo.core.errors import ZooError
from zoo.core.record import generated
from zoo.data.datasets import Source
from zoo.data.step import Step
from zoo.training.loop import fit
from zoo.training.recipe import Fitted, Recipe
from zoo.training.run import Run

from .coder import CoderConfig
from .convolutional import ConvolutionalConfig
from .fitting import Crops, Learning, Seeded, fit_by_gradient, fit_dictionary, gradient_steps
from .photos import BSD
from .planted import SCORED_SIGNALS, PlantedConfig, PlantedRecovery
from .psd import PSDConfig

TINY = {"patch_size": 5, "components": 12, "atoms": 16}
PATCH_LIMITS = ("It reads colour as grey, and its codes leave out each patch's mean and contrast.",)

SPARSE = Recipe(
    name="sparse-bsd",
    config=CoderConfig(),
    feed=Learning(),
    training=Seeded(),
    dataset=BSD,
    fit=fit_dictionary,
    limits=PATCH_LIMITS,
    tiny=TINY | {"dictionary_batches": 2},
)
PSD = replace(
    SPARSE,
    name="psd-bsd",
    config=PSDConfig(whitening=0),
    training=gradient_steps(800, 256, 0.01),
    fit=fit_by_gradient("psd"),
    limits=(
        *PATCH_LIMITS,
        "The codes approximate the lasso's, at this alpha and for patches of photos only.",
        "By default the patches are not whitened, which makes ISTA and FISTA slow. Whitening cuts the encoder's lead.",
    ),
)
LISTA = replace(
    PSD,
    name="lista-bsd",
    config=PSDConfig(10, 99, whitening=0, atoms=400, alpha=0.5, encoder="lista", depth=2, form="two-stage"),
    training=gradient_steps(2000, 256, 0.008),
    fit=fit_by_gradient("lista"),
)
LCOD = replace(
    LISTA,
    name="lcod-bsd",
    config=replace(LISTA.config, encoder="lcod", depth=5),
    training=gradient_steps(600, 256, 0.005),
)
CONVDICT = Recipe(
    name="convdict-bsd",
    config=ConvolutionalConfig(),
    feed=Crops(32),
    training=gradient_steps(200, 4, 0.03),
    dataset=BSD,
    fit=fit_by_gradient("conv-sparse-coding"),
    tiny=TINY | {"atoms": 4, "iterations": 2, "crop": 12},
)
CONVPSD = replace(
    CONVDICT,
    name="convpsd-bsd",
    config=ConvolutionalConfig(iterations=12),
    training=gradient_steps(400, 4, 0.02),
    fit=fit_by_gradient("conv-psd"),
)


@dataclass(frozen=True)
class Generated:
    """The model's config says all that there is to say of this data."""


def fit_alista(recipe: Recipe, data: Source, run: Run) -> Fitted:
    """Steps are added one at a time. Each begins as the one before, and all are then trained together."""
    if data:
        raise ZooError(f"{recipe.name} plants its own codes, and takes no data")
    model, training = PlantedRecovery(recipe.config).to(run.device), recipe.training
    encoder = model.encoder

    def batches(step: Step) -> dict[str, torch.Tensor]:
        return dict(zip("yz", model.plant(training.batch_size), strict=True))

    for depth in range(1, recipe.config.depth + 1):
        encoder.depth = depth
        fit(model, batches, replace(training, seed=(training.seed + depth) % 2**32), run, stage=f"depth-{depth}")
        with torch.no_grad():
            for scalars in (encoder.log_gamma, encoder.log_theta):
                scalars[depth:] = scalars[depth - 1]
    protocol = (
        f"Each of the {encoder.depth} steps was added in turn, and trained with those before it on {training.steps:,} "
        f"batches of {training.batch_size} new codes, with seed {training.seed} (one run). Scored on "
        f"{SCORED_SIGNALS:,} other codes, with no noise. ISTA and FISTA have alpha {recipe.config.alpha}."
    )
    return Fitted(model, protocol, True, "test", PlantedRecovery.evaluate)


ALISTA = Recipe(
    name="alista-planted",
    config=PlantedConfig(),
    feed=Generated(),
    training=gradient_steps(50, 64, 0.04),
    dataset=generated("planted sparse codes", "Chen, Liu, Wang and Yin, 2018"),
    fit=fit_alista,
    limits=("It serves its own dictionary, and noiseless codes of the density and scale that it was trained on.",),
    half_precision=False,
    tiny={"features": 10, "atoms": 20, "depth": 2},
)
