from dataclasses import dataclass, replace

from torch import Tensor
from torch.optim import AdamW, Optimizer

from zoo.core.errors import ZooError
from zoo.core.record import generated
from zoo.core.settings import check_range
from zoo.data.datasets import Source, check_apart
from zoo.data.step import Step
from zoo.data.store import NO_LABEL
from zoo.models.energy.mnist import training_and_scored
from zoo.models.swwae.recipes import MNIST
from zoo.training.loop import fit
from zoo.training.optimizers import build_optimizers
from zoo.training.recipe import Fitted, Recipe
from zoo.training.run import Run
from zoo.training.settings import Training

from .glass_minima import GlassConfig, GlassMinima
from .net_minima import NetMinima, NetsConfig
from .sizes import mean_and_spread


@dataclass(frozen=True)
class Descent:
    steps: int = 2000  # at most
    seed: int = 0

    def __post_init__(self) -> None:
        check_range(self, 1, 10**9, "steps")


@dataclass(frozen=True)
class NoData:
    pass


@dataclass(frozen=True)
class Split:
    validation: int = 0  # images held out of the training split, and scored in place of the test split


def fit_glass(recipe: Recipe, data: Source, run: Run) -> Fitted:
    if data:
        raise ZooError("the spin glass takes no data")
    model, config = GlassMinima(recipe.config).to(run.device), recipe.config
    model.explore(recipe.training.steps)
    protocol = (
        f"One glass of degree {config.degree} at each size, with seed {recipe.training.seed}, and {config.starts:,} "
        f"descents from random points of at most {recipe.training.steps:,} steps. Energies are in thousandths."
    )
    return Fitted(model.eval(), protocol, True, "test", lambda explored: explored.evaluate())


def fused(model: NetMinima, training: Training) -> list[Optimizer]:
    """These nets have many weights for their arithmetic, and an unfused step would take a third of the time."""
    if training.optimizer != "adamw":
        return build_optimizers(model, training)
    return [AdamW(model.parameters(), training.learning_rate, weight_decay=training.weight_decay, fused=True)]


def fit_nets(recipe: Recipe, data: Source, run: Run) -> Fitted:
    config, training = recipe.config, recipe.training
    check_apart(data, run.output)
    digits, scored, split, on_dataset = training_and_scored(
        data, recipe.dataset, recipe.feed.validation, config.image_size
    )
    pictures, labels = (part.to(run.device) for part in digits.take(digits.labels != NO_LABEL)[:2])

    def batch(step: Step) -> dict[str, Tensor]:
        rows = step.rows(len(labels), training.batch_size)
        return {"pictures": pictures[rows], "labels": labels[rows]}

    model = NetMinima(replace(config, labels=digits.names))
    fit(model, batch, training, run, optimizers=fused, data_checksum=int(digits.pictures.numpy().sum()))
    model.minima = model.final_losses(scored)
    protocol = (
        f"{config.starts:,} nets of each size, on {len(labels):,} images of {config.image_size}x{config.image_size} "
        f"pixels, for {training.steps:,} steps of {training.batch_size}, with seed {training.seed}. All see the same "
        f"batches. Losses are cross-entropies on the {split} split, in thousandths of a nat."
    )
    return Fitted(model, protocol, on_dataset, split, lambda nets: mean_and_spread(config.sizes, 1000 * nets.minima))


SPIN_GLASS = Recipe(
    name="spin-glass",
    config=GlassConfig(),
    feed=NoData(),
    training=Descent(),
    dataset=generated("random couplings", "after Choromanska et al., 2015"),
    fit=fit_glass,
    half_precision=False,
    tiny={"sizes": [4, 8], "starts": 4, "saddle_size": 4, "saddle_starts": 2},
)
NET_MINIMA = Recipe(
    name="net-minima",
    config=NetsConfig(),
    feed=Split(),
    training=Training(steps=1200, batch_size=200, learning_rate=0.02, ema=0, compile=False, mixed_precision=False),
    dataset=MNIST.dataset,
    fit=fit_nets,
    half_precision=False,
    tiny={"sizes": [3, 6], "starts": 2, "batch_size": 8},
)
