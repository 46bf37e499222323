from dataclasses import dataclass, replace

from torch import Tensor

from zoo.core.errors import ZooError
from zoo.data.datasets import Source, check_apart
from zoo.data.step import Step
from zoo.models.swwae.recipes import MNIST
from zoo.training.loop import fit
from zoo.training.recipe import Fitted, Recipe
from zoo.training.run import Run
from zoo.training.settings import Training

from .mnist import training_and_scored
from .reader import DigitReader, ReaderConfig
from .strips import STEPS, Scribe

COUNTED_STRINGS = 50_000


@dataclass(frozen=True)
class Writing:
    augment: bool = True  # distort the digits, and vary the noise
    validation: int = 0  # images held out of the training split


def fit_reader(recipe: Recipe, data: Source, run: Run) -> Fitted:
    config, feed, training = recipe.config, recipe.feed, recipe.training
    check_apart(data, run.output)
    digits, scored, split, on_dataset = training_and_scored(data, recipe.dataset, feed.validation)
    if len(digits.names) < 2:
        raise ZooError(f"{data} has the one class {digits.names[0]!r}, and a reader needs two")
    model, scribe = DigitReader(replace(config, labels=digits.names)), Scribe(digits)
    model.count_transitions(config.strings(COUNTED_STRINGS, len(digits.names)))

    def batch(step: Step) -> dict[str, Tensor]:
        strips = scribe.strips(config, max(1, training.batch_size // step.processes), feed.augment)
        return {name: tensor.to(run.device) for name, tensor in strips.items()}

    fit(model, batch, training, run, data_checksum=int(digits.pictures.numpy().sum()))
    protocol = (
        f"Strings have {config.shortest} to {config.longest} digits. With probability {config.regularity}, a digit is "
        f"the one before plus {' or '.join(map(str, STEPS))}, modulo {len(digits.names)}; otherwise it is uniform. "
        f"Neighbours may touch, and the strip gets Gaussian noise of deviation {config.noise}. Both nets start from "
        f"the same weights and see the same {training.steps:,} batches of {training.batch_size} strips, written with "
        f"{len(digits.labels):,} images, with seed {training.seed} (one run). Scored on {config.scored_strings:,} "
        f"strings written with images of the {split} split, by the best path, with the number of digits unknown."
    )
    return Fitted(model, protocol, on_dataset, split, lambda trained: trained.score(scored))


CRF_DIGITS = Recipe(
    name="crf-digits",
    config=ReaderConfig(),
    feed=Writing(),
    training=Training(
        steps=1800, batch_size=16, optimizer="muon", learning_rate=0.015, weight_decay=0.02, compile=False
    ),
    dataset=MNIST.dataset,
    fit=fit_reader,
    limits=(
        "Its transitions are those of the synthetic chain, in which a digit is mostly the one before plus 1 or 3. "
        "Forced on other strings, such as telephone numbers, they mislead it.",
        "It reads one roughly level line of digits on plain paper. Signs, points, letters and ruled lines are "
        "dropped or taken for digits.",
        "It was measured on strips made of MNIST's digits, and not on photographs of real writing. It has never seen "
        "print, and may take a printed 6 for an 8.",
    ),
    tiny={"maps": 4, "shortest": 1, "longest": 1, "batch_size": 2, "scored_strings": 4},
)
