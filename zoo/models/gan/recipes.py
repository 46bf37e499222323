from dataclasses import dataclass, replace

from zoo.core.errors import ZooError
from zoo.data.datasets import Source, check_apart
from zoo.training.loop import fit
from zoo.training.recipe import Fitted, Recipe
from zoo.training.run import Run

from .config import LAPGANConfig
from .duel import Duel, DuelTraining, level_batches, optimizers
from .judge import CIFAR10, CLASSES, LOSSY_COPY
from .model import LAPGAN
from .scoring import SCORED, Real, feature_function, score


@dataclass(frozen=True)
class Mirroring:
    flip: bool = True


def fit_pyramid(recipe: Recipe, data: Source, run: Run) -> Fitted:
    training = recipe.training
    if len(training.shares) != len(recipe.config.sizes):
        raise ZooError(f"shares needs a number for each of the sizes {recipe.config.sizes}, got {training.shares}")
    check_apart(data, run.output)
    feature_function(recipe.config.features, run.device)  # fails now, and not after the training
    real = Real.of(data, recipe.config)
    config = replace(recipe.config, labels=real.train.names)
    model, steps = LAPGAN(config), [max(1, round(share * training.steps)) for share in training.shares]
    for level, generator in enumerate(model.levels):
        batches = level_batches(config, level, real.train, training.batch_size, recipe.feed.flip, run.device)
        fit(
            Duel(config, level, generator),
            batches,
            replace(training, steps=steps[level]),
            run,
            optimizers=optimizers,  # type: ignore[arg-type]
            data_checksum=real.train.checksum(),
            stage=f"level-{level}",
        )
    lengths = ", ".join(f"{count:,} steps at {size} pixels" for count, size in zip(steps, config.sizes, strict=True))
    protocol = (
        f"Trained on {len(real.train):,} images in batches of {training.batch_size}: {lengths}, with seed "
        f"{training.seed} (one run). The weights are the moving average at the last step. The distance is between "
        f"{min(SCORED, len(real.scored)):,} images of the {real.split} split and as many samples of the same classes, "
        "with no truncation or selection; for real images, training images take the samples' place. It cannot be "
        "compared with a published FID. The classifier and the probe learnt from real images, and took no part in "
        "training the GAN."
    )
    sizes = {"train": len(real.train), real.split: len(real.scored)}
    on_dataset = config.labels == CLASSES and sizes == recipe.dataset.sizes
    return Fitted(model.eval(), protocol, on_dataset, real.split, lambda trained: score(trained, real))


TINY = {"noise": 4, "depth": 2, "batch_size": 4, "features": "pixels"}

PYRAMID = Recipe(
    name="lapgan-cifar10",
    config=LAPGANConfig(labels=CLASSES),
    feed=Mirroring(),
    training=DuelTraining(
        steps=20000,
        shares=(0.93, 0.07),
        batch_size=32,
        optimizer="muon",
        learning_rate=0.004,
        weight_decay=0.02,
        ema=0.995,
        compile=False,
    ),
    dataset=CIFAR10,
    fit=fit_pyramid,
    limits=(
        "Most samples are not recognisable objects. They have their class's colours, layout and textures, which is "
        "enough for a small ConvNet, and seldom for the DINOv2 probe. Training took minutes on one core.",
        "Unlike the paper's, its finer level learnt mostly from an L1 error, on coarse images with noise added. Its "
        "detail is therefore smooth, and hardly varies with that level's z.",
        "The detail that it adds to a photo is invented, and was learnt at 32 pixels.",
        LOSSY_COPY,
    ),
    tiny=TINY | {"sizes": [4, 7], "widths": [4, 4], "shares": [1, 1]},
)

SINGLE = replace(
    PYRAMID,
    name="gan-cifar10",
    config=replace(PYRAMID.config, sizes=(32,), widths=(32,)),
    training=replace(PYRAMID.training, steps=14500, shares=(1.0,)),
    tiny=TINY | {"sizes": [10], "widths": [4]},
)
