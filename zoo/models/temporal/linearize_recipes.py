from dataclasses import replace

from zoo.core.errors import ZooError
from zoo.data.datasets import Source
from zoo.training.loop import fit
from zoo.training.recipe import Fitted, Recipe
from zoo.training.run import Run
from zoo.training.settings import Training

from .footage import COIL20, DAVIS, ClipSplits
from .linearize import Linearizer
from .networks import LinearizerConfig
from .triplets import Triplets, score


def fit_linearizer(recipe: Recipe, data: Source, run: Run) -> Fitted:
    config, feed, training = recipe.config, recipe.feed, recipe.training
    if feed.crop > config.frame_side or (config.is_deep and feed.crop != config.frame_side):
        raise ZooError(f"crop={feed.crop} does not fit {config.network} on frames of {config.frame_side} pixels")
    splits = ClipSplits.of(data, config.frame_side, config.square, feed.crop, feed.score_test)
    splits.scored.starts((3 if config.surprise else 2) * config.stride)  # fails now, and not after the training
    model = Linearizer(config)
    fit(
        model,
        feed.batches(model, splits.train, training.batch_size),
        training,
        run,
        data_checksum=splits.train.checksum(),
    )
    surprise = f" With a chance of {config.surprise}, the third frame skips a step or turns back." * bool(
        config.surprise
    )
    protocol = (
        f"The {config.network} network, trained for {training.steps:,} steps of {training.batch_size} triplets. "
        f"{splits.described(training.seed)} Every triplet with steps of {config.stride} frame"
        f"{'s' * (config.stride > 1)} counts, whole, at a shorter side of {config.frame_side} pixels.{surprise} A PSNR "
        "is that of the mean squared error over them all."
    )
    return Fitted(
        model, protocol, splits.are(recipe.dataset), splits.split, lambda trained: score(trained, splits.scored)
    )


LIMITS = (
    "The network is this project's own, with no phase pooling. The talk's five are settings of the same recipe.",
    "Where the future is unsure, a prediction is blurred. Each colour is predicted apart, and only grey was scored.",
)

COIL = Recipe(
    name="linearize-coil20",
    config=LinearizerConfig(network="residual", depth=3, curvature=2.0, interpolation=0.5, stride=2),
    feed=Triplets(strides=(1, 2, 2, 3, 4)),
    training=Training(3000, batch_size=16, optimizer="muon", learning_rate=0.005, weight_decay=0.05, compile=False),
    dataset=COIL20,
    fit=fit_linearizer,
    limits=(
        "It has seen only objects that turn about the vertical before a black wall, 5 degrees a frame, at 32 pixels.",
        *LIMITS,
    ),
    tiny={"width": 0.1, "depth": 1, "batch_size": 4, "strides": [1], "stride": 1},
)
VIDEO = replace(
    COIL,
    name="linearize-davis",
    config=replace(COIL.config, curvature=0.5, frame_side=96, square=False, stride=1),
    feed=Triplets(strides=(1,)),
    dataset=DAVIS,
    limits=(
        "It follows motion of a few pixels a frame, so frames are scaled down to a shorter side of 96.",
        "It was trained and scored on a lossy copy of DAVIS's 20 validation clips, split 16 to 4.",
        *LIMITS,
    ),
)
