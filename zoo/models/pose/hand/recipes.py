"""Training the hand model: the forest, then the heat-map net beside its baseline, on the forest's crops."""

import zlib
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from zoo.core.errors import ZooError
from zoo.core.record import generated
from zoo.core.settings import check_range
from zoo.data.datasets import Source
from zoo.data.step import Step
from zoo.training.loop import fit
from zoo.training.recipe import Fitted, Recipe
from zoo.training.run import Run
from zoo.training.settings import Training

from ..feed import Jitter
from ..windows import cut, to_window
from .data import TEST_FRAMES, cropped, frames_of
from .model import Hand, HandConfig


@dataclass(frozen=True, kw_only=True)
class HandFeed(Jitter):
    frames: int = 5000  # rendered to train on, if no data is given
    test_frames: int = TEST_FRAMES
    forest_frames: int = 400  # of the training frames, evenly spread, grow the forest

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, 1, 10**6, "frames", "test_frames", "forest_frames")


def fit_hand_model(recipe: Recipe, source: Source, run: Run) -> Fitted:
    config, feed, training = recipe.config, recipe.feed, recipe.training
    frames, test = frames_of(source, "train", feed.frames, training.seed), frames_of(source, "test", feed.test_frames)
    if frames is None:
        raise ZooError(f"{source} has no train.csv")
    model = Hand(config)
    model.forest.fit(frames_of(source, "train", feed.frames, training.seed, feed.forest_frames) or (), training.seed)
    hands = cropped(frames, model.forest, config.size)
    scored = cropped(test, model.forest, config.size) if test else hands
    in_crops = np.stack([cube.to_crop(marks) for cube, marks in zip(hands.cubes, hands.marks, strict=True)])
    crops, marks = hands.crops.to(run.device), torch.tensor(in_crops, dtype=torch.float32, device=run.device)

    def batch(step: Step) -> dict[str, Tensor]:
        rows = step.rows(len(crops), training.batch_size)
        heights, points = crops[rows].float(), marks[rows]
        window = feed.windows(heights, config.size, cover=1, mirror=False)[0]
        views = cut(heights, window[:, None], config.size, beyond=0, mode="nearest")[:, 0]
        return {"crops": views, "marks": torch.cat([to_window(points[..., :2], window), points[..., 2:]], 2)}

    fit(model, batch, training, run, data_checksum=zlib.crc32(hands.crops.numpy().data) + zlib.crc32(in_crops.data))
    protocol = (
        f"One seed, trained on {len(crops):,} {'depth' if source else 'rendered'} frames and scored on "
        f"{len(scored.crops):,}. An error is the mean distance in space over 14 marks, hidden ones included, from the "
        "forest's own crops. Direct regression has its own banks of the same shape, and the same batches and steps."
    )
    return Fitted(model, protocol, not source, "test" if test else "train", lambda model: model.score(scored))


RENDERED = Recipe(
    name="hand-rendered",
    config=HandConfig(
        size=96, banks="pyramid", early_maps=32, bank_maps=32, hidden_maps=64, filters=(5, 3, 5), spatial_dropout=0.0
    ),
    feed=HandFeed(tilt=25, zoom=0.06, shift=0.05),
    training=Training(
        steps=700, batch_size=24, optimizer="muon", learning_rate=0.008, weight_decay=0.02, compile=False, ema=0.95
    ),
    dataset=generated("rendered hands", "capsules drawn through a z-buffer by this recipe"),
    fit=fit_hand_model,
    limits=(
        "It has seen only rendered hands, with the palm within 60 degrees of facing the camera, and has not been tried "
        "on a real sensor: train it on your own frames with --data.",
        "Its figures compare heat maps with direct regression, and cannot be set beside any published result.",
        "It finds one hand, which must be held clear of the body.",
    ),
    tiny={
        **{"size": 32, "banks": "pyramid", "levels": 1, "early_maps": 4, "bank_maps": 4, "hidden_maps": 4},
        **{"filters": [3, 3, 3], "batch_size": 4, "regression_units": 8, "trees": 2, "leaves": 32},
        **{"frames": 8, "test_frames": 2, "forest_frames": 8},
    },
)
