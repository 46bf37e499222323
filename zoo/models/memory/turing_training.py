"""Training on the copy task."""

from dataclasses import dataclass
from random import Random

import torch
from torch import Tensor

from zoo.core.errors import ZooError
from zoo.core.settings import check_range
from zoo.data.datasets import Source
from zoo.data.step import Step
from zoo.training.loop import fit
from zoo.training.recipe import Fitted, Recipe
from zoo.training.run import Run

from .turing import BITS, TEST_SEQUENCES, TuringMachine


@dataclass(frozen=True)
class CopyFeed:
    longest: int = 20
    growth: float = 0.8  # the share of a run in which the longest sequence grows from 3

    def __post_init__(self) -> None:
        check_range(self, 1, 4096, "longest")
        check_range(self, 1e-9, 1, "growth")


def fit_copy(recipe: Recipe, data: Source, run: Run) -> Fitted:
    if data:
        raise ZooError(f"{recipe.name} generates its sequences, and takes no data")
    feed, training, model = recipe.feed, recipe.training, TuringMachine(recipe.config)

    def batch(step: Step) -> dict[str, Tensor]:
        random = Random(f"{step.seed} {step.number}")
        length = random.randint(1, min(feed.longest, 3 + int(feed.longest * (step.progress / feed.growth) ** 2)))
        # The tape's length varies, so that no head can rely on where it wraps round or on how many slots are blank.
        slots = random.randint(min(length + 1, recipe.config.slots), recipe.config.slots)
        bits = torch.randint(2, (max(1, training.batch_size // step.processes), length, BITS))
        return {"bits": bits.float().to(run.device), "tape": torch.empty(slots, device=run.device)}

    def validate(averaged: TuringMachine) -> dict[str, float]:
        return {"right_bits": BITS * feed.longest - averaged.wrong_bits(feed.longest, 64, seed=1)}

    fit(model, batch, training, run, validate=validate)
    protocol = (
        f"Trained with Adam on random sequences of 1 to {feed.longest} bytes, for {training.steps:,} steps of "
        f"{training.batch_size}, with seed {training.seed} (one run). The weights are those that did best on other "
        f"sequences of {feed.longest} bytes. Each figure is a mean over {TEST_SEQUENCES} random sequences; guessing "
        "gets 4 bits of each byte wrong."
    )
    return Fitted(model, protocol, True, "test", lambda trained: trained.evaluate())
