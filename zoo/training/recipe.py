"""A recipe: everything that turns a dataset into a checkpoint."""

import json
import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import msgspec
import torch

from zoo.core import registry
from zoo.core.errors import unknown
from zoo.core.model import Model
from zoo.core.progress import is_first_process
from zoo.core.record import Dataset, Measurement, Published, Record
from zoo.core.settings import changed, names
from zoo.data.datasets import Source, locate

from .run import Run, started

SECTIONS = ("config", "feed", "training")


class Fitted(NamedTuple):
    model: Model
    protocol: str  # what was done, in a sentence or two for the card
    on_dataset: bool  # whether the data was the recipe's own
    split: str  # the one that `score` reads
    score: Callable[[Any], dict[str, float]]


@dataclass(frozen=True)
class Recipe:
    name: str
    config: Any  # the model's dataclass
    feed: Any  # a dataclass: how the data is split and augmented
    training: Any  # a `Training` or, with no gradient steps, any dataclass with a seed
    dataset: Dataset
    fit: Callable[["Recipe", Source, Run], Fitted]
    published: Published | None = None
    limits: tuple[str, ...] = ()
    half_precision: bool = True  # round the weights before they are scored and saved
    tiny: Mapping[str, Any] | None = None  # settings under which the tests train it in a moment

    def settings(self) -> dict[str, Any]:
        return {key: value for name in SECTIONS for key, value in msgspec.to_builtins(getattr(self, name)).items()}

    def with_settings(self, changes: Mapping[str, Any]) -> "Recipe":
        if strangers := [key for key in changes if key not in self.settings()]:
            raise unknown("setting", strangers[0], self.settings())
        sections = {name: getattr(self, name) for name in SECTIONS}
        return replace(
            self,
            **{
                name: changed(section, {key: changes[key] for key in names(section) if key in changes})
                for name, section in sections.items()
            },
        )


def train(
    recipe: str | Recipe,
    data: Source | None = None,
    *,
    output: str | os.PathLike[str] | None = None,
    device: str | torch.device | None = None,
    overwrite: bool = False,
    tensorboard: bool = False,
    **settings: Any,
) -> Model:
    """Train a model from its recipe, and score it.

    Args:
        data: a folder or a Hub dataset id; by default the recipe's dataset.
        output: the folder for the model. An unfinished run of the same settings there is resumed.
        device: by default the best that there is.
        overwrite: replace a model, or another unfinished run, in `output`.
        tensorboard: log to `output/tensorboard`.
        settings: any field of the recipe's config, feed or training, such as `steps=100`.
    """
    base: Recipe = registry.resolve("recipe", recipe) if isinstance(recipe, str) else recipe
    recipe = base.with_settings(settings)
    identity = recipe.settings() | {"recipe": recipe.name}
    with started(identity, recipe.training.seed, output, device, overwrite, tensorboard) as run:
        model, protocol, on_dataset, split, score = recipe.fit(recipe, locate(data, recipe.dataset), run)
        if recipe.half_precision:
            _round_to_half(model)
        if is_first_process():
            published = recipe.published if on_dataset and split == "test" else None
            results, repeat = score(model), command(["train", base.name], base.settings(), recipe.settings())
            measurement = Measurement(
                model.digest(), repeat, protocol, split, results, published, model.sample_outputs()
            )
            model.record = Record(recipe.dataset, recipe.limits, measurement)
            if not on_dataset:
                model.record = Record(measurement=measurement)
            if run.output:
                model.save_pretrained(run.output, overwrite=True)
    return model


def _round_to_half(model: Model) -> None:
    for tensor in model.state_dict().values():
        if tensor.is_floating_point() and tensor.half().isfinite().all():
            tensor.copy_(tensor.half())


def command(words: Sequence[str], defaults: Mapping[str, Any], settings: Mapping[str, Any]) -> str:
    """The command that repeats a run, less its paths."""
    words = ["zoo", *words]
    for key, value in settings.items():
        if value != defaults[key]:
            words += ["--set", f"{key}={value if isinstance(value, str) else json.dumps(value)}"]
    return shlex.join(words)
