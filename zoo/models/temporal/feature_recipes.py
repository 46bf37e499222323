from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from zoo.data.datasets import Source
from zoo.data.images import to_pixels
from zoo.data.step import Step
from zoo.data.store import Images
from zoo.models.sparse.fitting import WHITENING_PATCHES, descend, fitted, gradient_steps, whitened
from zoo.models.sparse.photos import BSD
from zoo.training.loop import fit
from zoo.training.recipe import Fitted, Recipe
from zoo.training.run import Run

from .banks import CROP, SlowSparseConfig
from .footage import DAVIS, ClipSplits, Footage
from .slowsparse import MOST_FRAMES, NEAR, PROBED, SlowSparse, cifar10
from .whatwhere import WhatWhereConfig

Batches = Callable[[Step], dict[str, Tensor]]


@dataclass(frozen=True)
class Scoring:
    score_test: bool = True  # false while choosing settings


def fit_what_where(recipe: Recipe, data: Source, run: Run) -> Fitted:
    config, (model, splits) = recipe.config, whitened("what-where", recipe, data, run)
    method = descend(model, splits.train, config.reach, recipe.training, run)
    method += f"Each gave a clip of {config.frames} frames, under a window that drifts by up to {config.speed} pixels. "
    return fitted(model, splits, recipe, method)


def frame_pairs(model: SlowSparse, footage: Footage, batch_size: int) -> Batches:
    starts = footage.starts(1)

    def batch(step: Step) -> dict[str, Tensor]:
        clips, first = starts[step.rows(len(starts), batch_size)].T
        pairs = footage.crops(clips, first[:, None] + torch.arange(2), CROP).to(model.device)
        return {"x": model.whiten(torch.cat(pairs.split(1, 1)))}

    return batch


def labelled(model: SlowSparse, images: Images, batch_size: int) -> Batches:
    def batch(step: Step) -> dict[str, Tensor]:
        some = images[step.rows(len(images), batch_size)]
        return {"x": model.whiten(to_pixels(some.read().to(model.device))), "labels": some.labels.to(model.device)}

    return batch


def fit_slow_sparse(recipe: Recipe, data: Source, run: Run) -> Fitted:
    config, training = recipe.config, recipe.training
    splits = ClipSplits.of(data, config.frame_side, False, CROP, recipe.feed.score_test)
    splits.scored.starts(1)  # fails now, and not after the training
    if not (on_dataset := splits.are(recipe.dataset)):  # a user's own footage does not bring CIFAR-10 with it
        config = replace(config, rivals=tuple(name for name in config.rivals if name != "supervised"))
    model, starts = SlowSparse(config), splits.train.starts(0)
    clips, frames = starts[torch.randint(len(starts), (min(WHITENING_PATCHES // 9, 8 * len(starts)),))].T
    crops, size = splits.train.crops(clips, frames[:, None], CROP)[:, 0], config.patch_size
    model.whitening.fit(crops.unfold(1, size, size).unfold(2, size, size).flatten(0, 2))
    model.to(run.device)
    for name in model.banks:
        if name == "supervised":
            batches = labelled(model, cifar10("train"), 2 * training.batch_size)
        else:
            batches = frame_pairs(model, splits.train, training.batch_size)
        if name != "random":
            fit(
                model.bank(name),
                batches,
                training,
                run,
                data_checksum=splits.train.checksum(),
                stage=name,
            )
    protocol = (
        f"Each bank took {training.steps:,} steps of {training.batch_size} pairs of {CROP}x{CROP} crops, from the same "
        f"filters and with the same pools. {splits.described(training.seed)} The first {MOST_FRAMES} frames of each "
        f"scored clip are tiled with such patches, and each patch ranks all the others by cosine; the right ones are "
        f"at its place within {NEAR} frames."
    )
    if "supervised" in model.banks:
        protocol += f" The probe is a linear discriminant, on {PROBED:,} grey training images and as many test images."
    return Fitted(model.eval(), protocol, on_dataset, splits.split, lambda trained: trained.results(splits.scored))


WHAT_WHERE = Recipe(
    name="whatwhere-bsd",
    config=WhatWhereConfig(components=80, atoms=128, alpha=0.7, beta=1.0),
    feed=Scoring(),
    training=gradient_steps(3000, 64, 0.03),
    dataset=BSD,
    fit=fit_what_where,
    limits=("It reads grey patches of 12x12 pixels, and has seen no motion but steady drift.",),
    tiny={"patch_size": 6, "components": 20, "atoms": 8, "cells": 2, "rounds": 8, "batch_size": 8},
)

SLOW_SPARSE = Recipe(
    name="slowsparse-davis",
    config=SlowSparseConfig(patch_size=9, components=50, atoms=48, alpha=1.0, beta=1.5),
    feed=Scoring(),
    training=gradient_steps(1500, 8, 0.006),
    dataset=DAVIS,
    fit=fit_slow_sparse,
    limits=(
        "It is one layer of grey filters: a study of what slowness teaches, and no rival to a deep network's features.",
        "The rivals share the slow bank's settings, untuned. With smoother whitening, slowness gains nothing.",
        "It was trained and scored on lossy copies of DAVIS's 20 validation clips, split 16 to 4, and of CIFAR-10.",
    ),
    tiny={"patch_size": 5, "components": 12, "atoms": 4, "batch_size": 4, "rivals": ["random"]},
)
