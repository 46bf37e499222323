"""`zoo.finetune`: from a model and a user's images to a scored checkpoint."""

import os
from collections import Counter
from dataclasses import asdict, replace
from typing import Any

import torch

from zoo.core.errors import ZooError
from zoo.core.model import Model
from zoo.core.progress import is_first_process
from zoo.core.record import Measurement, Record
from zoo.core.settings import build
from zoo.data.datasets import Source, check_apart, load_unlabeled, typical_side
from zoo.data.store import Images
from zoo.training.recipe import command
from zoo.training.run import started

from .autoencoder import WhatWhereAutoencoder
from .origin import load_origin
from .parts import Parts, load_parts
from .tuning import HABITS, MOST_FOR_THE_HEAD, Tuning, tune, unlabeled_seen

SMALLEST_SIZE = 48  # that is chosen unasked: below it the top maps are too few cells wide


def finetune(
    model: Model | str | os.PathLike[str],
    data: Source,
    *,
    unlabeled: Source | None = None,
    output: str | os.PathLike[str] | None = None,
    device: str | torch.device | None = None,
    overwrite: bool = False,
    tensorboard: bool = False,
    revision: str | None = None,
    token: str | bool | None = None,
    **settings: Any,
) -> WhatWhereAutoencoder:
    """A new classifier for the classes of `data`, scored on its test split or else on held-out images.

    Args:
        model: what `from_pretrained` takes or returns, or a ResNet of `transformers` such as "microsoft/resnet-18".
        data: a folder of class folders, of splits or of parquet files, or a Hub dataset id.
        unlabeled: more images of the same classes, in any of those forms or loose in a folder.
        output, device, overwrite, tensorboard: as in `train`.
        revision, token: of a model on the Hub.
        settings: any field of `Tuning`, such as `steps=500` or `flip=True`.
    """
    asked = build(Tuning, settings)
    with started(asdict(asked), asked.seed, output, device, overwrite, tensorboard) as run:
        for source in (data, unlabeled):
            check_apart(source, run.output)
        base, origin = load_origin(model, revision=revision, token=token)
        habits, largest, channels = HABITS[base.architecture], base.config.image_size, base.config.channels
        size = asked.image_size or min(max(habits.magnification * typical_side(data, largest), SMALLEST_SIZE), largest)
        parts = load_parts(data, size, channels, asked.validation)
        batch_size = asked.batch_size or habits.batch_size
        steps = habits.steps(len(parts.train), batch_size) if asked.steps is None else asked.steps
        tuning = replace(asked, steps=steps, batch_size=batch_size)

        most = max(MOST_FOR_THE_HEAD, unlabeled_seen(steps, batch_size))
        extra = [load_unlabeled(data, ["unlabeled"], size, channels, most)]
        if unlabeled is not None:
            extra.append(load_unlabeled(unlabeled, ["unlabeled", "train"], size, channels, most))
            if not extra[-1]:
                raise ZooError(f"there are no readable images in {unlabeled}")
        others = Images.pooled(parts.unlabeled, *extra)

        tuned = tune(base, parts, others, tuning, replace(run, settings=run.settings | {"model": base.digest()}))
        if is_first_process():
            words = ["finetune", origin.name, "DATA", *["--unlabeled", "MORE"] * (unlabeled is not None)]
            protocol = _protocol(parts, len(others), tuning)
            measurement = _measure(tuned, parts, command(words, asdict(Tuning()), asdict(asked)), protocol)
            tuned.record = Record(limits=_limits(tuned), measurement=measurement, origin=origin)
            if run.output:
                tuned.save_pretrained(run.output, overwrite=True)
    return tuned


def _measure(model: WhatWhereAutoencoder, parts: Parts, repeat: str, protocol: str) -> Measurement:
    split, images = parts.scored
    answers = torch.cat(model.over(images, lambda pixels, _: model(pixels).argmax(1).cpu()))
    pairs = Counter(zip(images.labels.tolist(), answers.tolist(), strict=True))
    confusion = tuple((*pair, count) for pair, count in sorted(pairs.items()))
    results = {"accuracy": 100 * (answers == images.labels).double().mean().item()}
    return Measurement(model.digest(), repeat, protocol, split, results, None, model.sample_outputs(), confusion)


def _protocol(parts: Parts, unlabeled: int, tuning: Tuning) -> str:
    split, images = parts.scored
    caveat = {
        "test": "which played no part in training",
        "validation": "which also chose the weights, so the figure is a little high",
        "train": "as there were too few to hold any out, so the figure says little about new images",
    }
    return (
        f"Fine-tuned on {len(parts.train):,} labelled and {unlabeled:,} unlabelled images at {images.store.shape[0]} "
        f"pixels, for {tuning.steps:,} steps of {tuning.batch_size}, with seed {tuning.seed} (one run). "
        f"Scored on the {len(images):,} images of the {split} split, {caveat[split]}."
    )


def _limits(model: WhatWhereAutoencoder) -> tuple[str, ...]:
    return (
        f"It knows {len(model.config.labels):,} classes, and gives one of them to any picture.",
        f"It sees the central square of a photo at {model.config.image_size} pixels.",
        "Its figures hold for images like those that it was tuned on, and its scores are only roughly probabilities.",
    )
