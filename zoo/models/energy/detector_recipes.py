"""Training an energy on a user's vectors, or every energy on the spiral."""

import zlib
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from zoo.core.errors import ZooError
from zoo.core.record import TALK, generated
from zoo.core.settings import check_range
from zoo.data.datasets import Source
from zoo.data.step import Step
from zoo.training.recipe import Fitted, Recipe, train
from zoo.training.run import Run
from zoo.training.settings import Training

from .autoencoders import AutoEncoder
from .coding import SparseCoder
from .constant_volume import Fixed
from .detector import Detector
from .learner import learn
from .methods import METHODS, DetectorConfig
from .nets import EnergyNet
from .points import NOISE, spiral_points
from .spiral import PANELS, SCORED_POINTS, Spiral, SpiralConfig
from .vectors import read_vectors

SPIRAL_POINTS, LEAST_ROWS = 10_000, 10
SECOND_ORDER = ("score_matching", "denoising_energy", "contractive")  # torch.compile has no double backward


@dataclass(frozen=True)
class Rows:
    held_out: float = 0.1  # the share that is scored and not trained on
    standardise: bool = True  # each column by its own deviation; False shares one among all, as suits pixels

    def __post_init__(self) -> None:
        check_range(self, 0, 0.5, "held_out")


@dataclass(frozen=True)
class Points:
    points: int = SPIRAL_POINTS

    def __post_init__(self) -> None:
        check_range(self, 100, 10**7, "points")


def fit_energy(x: Any, method: str = DetectorConfig.method, net: nn.Module | None = None, **settings: Any) -> Detector:
    """Train an energy on the rows of `x`: an array, a tensor, a data frame, or a .npy or .csv file.

    Args:
        net: yours, in place of the method's. It is trained in place on standardised rows, and gives (N,) or (N, 1).
            For the auto-encoders' methods it is an `AutoEncoder` of your encoder and decoder.
        settings: those of `zoo.train` and of the recipe `detector`, such as `steps` or `device`.
    """
    if net is not None and settings.get("output"):
        raise ZooError("a checkpoint holds no code, so it cannot rebuild your net: leave out `output`")
    return cast(Detector, train(replace(DETECTOR, fit=partial(fit_detector, net=net)), x, method=method, **settings))


def shape_energy(
    model: Detector, rows: np.ndarray, training: Training, run: Run, stage: str, apart: bool = True
) -> None:
    """`apart` gives each column its own scale."""
    method, deviation = METHODS[model.config.method], rows.std(0) * (np.ptp(rows, axis=0) > 0)
    if not deviation.any():
        raise ZooError("every row is the same, so there is nothing to learn")
    shared = np.sqrt(np.mean(deviation**2))
    model.mean.copy_(torch.from_numpy(rows.mean(0)))
    model.deviation.copy_(torch.from_numpy(np.where(apart & (deviation > 0), deviation, shared)))
    y = model.to(run.device).standardise(torch.from_numpy(rows).to(run.device))
    if method.strategy is None:
        return cast(Fixed, model.net).fit(y.double().numpy(force=True), training.seed)
    if isinstance(model.net, SparseCoder):
        model.net.start_from(y)

    def batch(step: Step) -> Tensor:
        return y[step.rows(len(y), training.batch_size)]

    strategy = method.strategy(model.config, y[torch.randint(len(y), (training.batch_size,))])
    compiles = training.compiles and model.config.method not in SECOND_ORDER
    training = replace(training, learning_rate=method.rate * training.learning_rate, compile=compiles)
    learn(model, model.net, strategy, batch, training, run, data_checksum=zlib.crc32(rows.tobytes()), stage=stage)
    model.eval()


def fit_detector(recipe: Recipe, data: Any, run: Run, net: nn.Module | None = None) -> Fitted:
    no_data = isinstance(data, str) and not data
    rows, columns = read_vectors(spiral_points(SPIRAL_POINTS) if no_data else data, recipe.config.columns)
    if recipe.config.columns and not columns:
        raise ZooError("`columns` picks columns by name, and the data has no header")
    if len(rows) < LEAST_ROWS:
        raise ZooError(f"an energy needs at least {LEAST_ROWS} rows, got {len(rows)}")
    held, kept = np.split(rows[torch.randperm(len(rows)).numpy()], [round(recipe.feed.held_out * len(rows))])
    config = replace(recipe.config.suited_to(*kept.shape), columns=columns)
    model = Detector(config, None if net is None else _checked(net, config, run.device))
    shape_energy(model, kept, recipe.training, run, "main", recipe.feed.standardise)
    split, scored = ("validation", held) if len(held) else ("train", kept)
    protocol = (
        f"Fitted by the method {config.method} to {len(kept):,} rows of {config.dimensions} values, with seed "
        f"{recipe.training.seed}, and scored on {len(scored):,} {'other' if len(held) else 'of those'} rows. The "
        "anomalies are made up, so the scores say little of real ones."
    )
    return Fitted(model, protocol, no_data, split, lambda trained: trained.score(scored))


def _checked(net: nn.Module, config: DetectorConfig, device: torch.device) -> nn.Module:
    with torch.device("meta"):
        own = METHODS[config.method].energy(config)
    if not isinstance(own, EnergyNet | AutoEncoder):
        raise ZooError(f"the energy of {config.method} is fixed by the method: for your own net, try nce or denoising")
    if isinstance(own, AutoEncoder) and not isinstance(net, AutoEncoder):
        raise ZooError(f"the method {config.method} needs an AutoEncoder(encoder, decoder), got {type(net).__name__}")
    try:
        with torch.no_grad():
            shape = net.to(device).eval()(torch.zeros(3, config.dimensions, device=device)).shape
    except RuntimeError as error:
        raise ZooError(f"the net cannot take float32 rows of {config.dimensions} values: {error}") from None
    if shape not in ((3,), (3, 1)):
        raise ZooError(f"the net must give one energy a row, but for 3 rows it gave {tuple(shape)}")
    return net if shape == (3,) else nn.Sequential(net, nn.Flatten(0))


def fit_spiral(recipe: Recipe, data: Source, run: Run) -> Fitted:
    if data:
        raise ZooError("the spiral is generated and takes no data: train `detector` on yours")
    model, training = Spiral(recipe.config), recipe.training
    points = spiral_points(recipe.feed.points).double().numpy()
    for name, detector in model.detectors.items():
        steps = max(1, round(PANELS[name].effort * training.steps))
        shape_energy(detector, points, replace(training, steps=steps), run, name)
    protocol = (
        f"The energies learned from the same {len(points):,} points of a spiral with noise of deviation {NOISE}, "
        f"each in a set multiple of {training.steps:,} steps of {training.batch_size}, with seed {training.seed} "
        "(one run). The AUC is "
        f"between {SCORED_POINTS:,} new points of the spiral and as many uniform ones in the square that is drawn."
    )
    return Fitted(model.eval(), protocol, True, "test", lambda trained: trained.evaluate())


_SPIRAL = generated("a spiral", f"after {TALK}")
_TRAINING = Training(
    steps=1500, batch_size=128, learning_rate=0.01, clip_norm=1.0, ema=0.9, compile=False, mixed_precision=False
)

DETECTOR = Recipe(
    name="detector",
    config=DetectorConfig(),
    feed=Rows(),
    training=_TRAINING,
    dataset=_SPIRAL,
    fit=fit_detector,
    half_precision=False,
    tiny={"method": "nce", "width": 8, "batch_size": 8},
)
SPIRAL = Recipe(
    name="spiral",
    config=SpiralConfig(),
    feed=Points(),
    training=_TRAINING,
    dataset=_SPIRAL,
    fit=fit_spiral,
    half_precision=False,
    tiny={"panels": ["pca", "adversarial"], "points": 100, "batch_size": 8},
)
