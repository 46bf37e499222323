"""Training a MemNN, on the simulated world or on stories in bAbI's format."""

import zlib
from dataclasses import dataclass

import torch
from torch import Tensor

from zoo.core.errors import ZooError
from zoo.core.settings import check_range
from zoo.data.datasets import Source
from zoo.data.step import Step
from zoo.training.loop import fit
from zoo.training.recipe import Fitted, Recipe
from zoo.training.run import Run

from . import world
from .babi import BabiFeed, Splits, flattened
from .memnn import WORLD, WORLD_TEST, MemNN
from .memnn_parts import UNSEEN


@dataclass(frozen=True)
class MemNNFeed(BabiFeed):
    stories: int = 8000  # simulated, where no data is given
    hiding: float = 0.6  # the chance that a rare word passes for an unseen one in a question
    rare: float = 0.015  # a word is rare if it is in less than this share of the sentences

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, 10, 10**6, "stories")
        check_range(self, 0, 1, "hiding", "rare")


def fit_memnn(recipe: Recipe, data: Source, run: Run) -> Fitted:
    feed, training = recipe.feed, recipe.training
    splits = feed.load(data) if data else Splits({WORLD: world.questions(feed.stories, training.seed)}, {}, {}, "", [])
    model = MemNN(recipe.config.fitted_to(splits))
    questions, strong = flattened(splits.train), model.config.supervision == "strong"
    if strong and not any(question.supports for question in questions):
        raise ZooError(f"{data} gives no supporting lines: add them after the answers, or set supervision=weak")
    encoded = model.encode(questions)[0]
    lengths = encoded["story"][..., 0].count_nonzero(1)
    shares = encoded["story"].flatten().bincount(minlength=len(model.tokens)) / lengths.sum()
    asked = encoded["question"].flatten().bincount(minlength=len(model.tokens)) / len(questions)
    hiding = feed.hiding * (torch.maximum(shares, asked) < feed.rare) * (shares > 0)

    def batch(step: Step) -> dict[str, Tensor]:
        rows = step.rows(len(questions), training.batch_size)
        parts = {name: tensor[rows] for name, tensor in encoded.items()}
        if not training.compiles:
            parts["story"] = parts["story"][:, : 1 + int(lengths[rows].max())]
        parts["rows"] = torch.where(torch.rand(parts["rows"].shape) < hiding, UNSEEN, parts["rows"])
        return {name: tensor.to(run.device) for name, tensor in parts.items()}

    fit(model, batch, training, run, data_checksum=zlib.crc32(encoded["story"].numpy().data))
    how = (
        f"Trained {'on the true supports' if strong else 'with no supports, by word overlap'}, for "
        f"{training.steps:,} steps of {training.batch_size} questions, with seed {training.seed} (one run). "
        "In scoring, each hop follows the model's own earlier choices."
    )
    if data:
        on_dataset = bool(recipe.dataset.folder) and splits.is_babi
        return Fitted(model, f"{splits.description} {how}", on_dataset, splits.split, lambda m: m.score(splits.scored))
    scored = WORLD_TEST if feed.test else WORLD_TEST | {"seed": WORLD_TEST["seed"] + 1}
    protocol = (
        f"The data is {len(questions):,} questions on {feed.stories:,} simulated stories. {how} Each accuracy is on "
        f"{scored['stories']:,} new stories; in those with unseen names, every person, place and object is new."
    )
    return Fitted(model, protocol, True, "test" if feed.test else "validation", lambda m: m.score_world(**scored))
