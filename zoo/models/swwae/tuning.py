"""How a pretrained network is moved to new classes: a head in closed form, a short run, and the head again."""

import logging
import math
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.optim import AdamW, Optimizer
from torch.optim.swa_utils import update_bn

from zoo.core.settings import check_range
from zoo.data.feed import Feed
from zoo.data.store import Images
from zoo.training.loop import fit
from zoo.training.optimizers import build_optimizers
from zoo.training.run import Run
from zoo.training.settings import Training

from .autoencoder import WhatWhereAutoencoder
from .head import Head, fit_head
from .parts import Parts, drawn

log = logging.getLogger(__name__)

MOST_FOR_THE_HEAD = 2000  # labelled images, and as many unlabelled: its time grows with their cube
MOST_STEPS = 3000  # unless more are asked for
UNLABELED_SHARE = 0.25  # of a batch
DECODER_RATE = 1e-3


@dataclass(frozen=True)
class Tuning:
    """What a user may set. None is chosen from the model and the data."""

    steps: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    image_size: int | None = None
    validation: float = 0.15  # share of each class, held out if the data has no validation split
    flip: bool = False
    recolour: bool = False
    tilt: float = 10.0
    seed: int = 0

    def __post_init__(self) -> None:
        limits = {"steps": (0, 10**9), "batch_size": (2, 10**6), "learning_rate": (0, 10), "image_size": (8, 1024)}
        for key, (low, high) in (limits | {"validation": (0, 0.9), "tilt": (0, 180), "seed": (0, 2**32 - 1)}).items():
            if getattr(self, key) is not None:
                check_range(self, low, high, key)


class Habits(NamedTuple):
    """What suits a kind of encoder."""

    optimizer: Literal["muon", "adamw"]  # Muon's steps cost too much on a ResNet's wide layers
    learning_rate: float
    batch_size: int
    epochs: float
    fewest_steps: int
    magnification: int  # of small images, at most
    frozen_statistics: bool  # a ResNet's features are far worse under a small dataset's statistics

    def steps(self, labeled: int, batch_size: int) -> int:
        return min(max(math.ceil(self.epochs * labeled / batch_size), self.fewest_steps), MOST_STEPS)


HABITS = {
    "swwae": Habits("muon", 2.5e-3, 32, 4.5, 60, 2, False),
    "swwae-resnet": Habits("adamw", 5e-5, 16, 1.5, 40, 3, True),
}


def tune(base: WhatWhereAutoencoder, parts: Parts, unlabeled: Images, tuning: Tuning, run: Run) -> WhatWhereAutoencoder:
    """`tuning` has its steps and batch size by now. `base` is left as it is."""
    assert tuning.steps is not None and tuning.batch_size is not None
    habits, model = HABITS[base.architecture], _with_new_head(base, parts.train).to(run.device)
    unlabeled = unlabeled[torch.randperm(len(unlabeled))]
    if not habits.frozen_statistics and len(parts.train) > 2:
        update_bn([model.as_input(parts.train[torch.randperm(len(parts.train))[:128]].read())], model)
    guessed = unlabeled[: unlabeled_seen(tuning.steps, tuning.batch_size) or None]
    head = _fit_head(model, parts.train, guessed)
    if not tuning.steps:
        return model
    first = deepcopy(model)

    rate = habits.learning_rate * _boldness(head, parts.train)
    others = _unlabeled_in_a_batch(tuning.batch_size) if unlabeled else 0
    training = Training(
        tuning.steps,
        tuning.batch_size - others,
        habits.optimizer,
        rate if tuning.learning_rate is None else tuning.learning_rate,
        warmup=0.1,
        ema=0.9,
        seed=tuning.seed,
        compile=False if run.device.type == "cpu" else None,
        validate_every=250,
    )
    feed = Feed(tuning.flip, 0.7, strong_share=0.25, tilt=tuning.tilt, recolour=tuning.recolour, cutout=0.4)
    later = model.over(guessed[MOST_FOR_THE_HEAD:], lambda pixels, _: model(pixels).softmax(1).cpu())
    batches = replace(feed, unlabeled_ratio=others / training.batch_size).batches(
        parts.train, guessed, training.batch_size, run.device, torch.cat([head.guesses, *later])
    )
    validate = (lambda net: {"fit": _fits(net, parts.validation).mean().item()}) if parts.validation else None
    checksum = parts.train.checksum() ^ parts.validation.checksum() ^ unlabeled.checksum()
    model.head.requires_grad_(False)  # its inputs are not centred, so Adam's steps would swing the logits
    fit(model, batches, training, run, validate=validate, optimizers=_optimizers, data_checksum=checksum)
    model.head.requires_grad_(True)

    if len(parts.train) <= MOST_FOR_THE_HEAD:
        _fit_head(model, parts.train, unlabeled, head.sharpness)
    if len(parts.validation) > 1:
        gains = _fits(model, parts.validation) - _fits(first, parts.validation)
        if gains.mean() < -2 * gains.std() / math.sqrt(len(gains)):  # on a few images, a small loss is mostly chance
            log.info("the new head alone does better on the validation images, so the encoder stays as it was")
            return first
    return model


def _boldness(head: Head, train: Images) -> float:
    """Features that the head reads low, and badly, are far from the task and must move further."""
    if not head.lower_weight:  # too few images to tell; the fewer, the sooner they would be learned by heart
        return len(train) / (5 * len(train.names))
    return head.lower_weight**2 * min(max(4 * head.error, 0.1), 1)


def unlabeled_seen(steps: int, batch_size: int) -> int:
    return steps * _unlabeled_in_a_batch(batch_size)


def _unlabeled_in_a_batch(batch_size: int) -> int:
    return math.ceil(UNLABELED_SHARE * batch_size)


def _with_new_head(base: WhatWhereAutoencoder, train: Images) -> WhatWhereAutoencoder:
    config = replace(
        base.config.with_labels(train.names, linear=True),
        image_size=train.store.shape[0],
        head_stages=3,
        head_grid=3,
        frozen_statistics=HABITS[base.architecture].frozen_statistics,
        label_smoothing=0.1,
        reconstruction_weight=1.0,
        intermediate_weight=0.04,
        decoded_share=0.125,
        confidence=0.7,
    )
    model = type(base)(config)
    model.encoder.load_state_dict(base.encoder.state_dict())
    model.decoder.load_state_dict(base.decoder.state_dict())
    return model.to(memory_format=torch.channels_last).eval()  # type: ignore[call-overload]


def _fit_head(model: WhatWhereAutoencoder, train: Images, unlabeled: Images, sharpness: float | None = None) -> Head:
    """A network tuned on these labels fools leave-one-out, so its head takes the first head's `sharpness`."""
    classes = len(train.names)
    if len(train) > MOST_FOR_THE_HEAD:
        train = train[drawn(train.labels, torch.full((classes,), MOST_FOR_THE_HEAD // classes))]

    def read(pixels: Tensor, _: Tensor) -> list[Tensor]:
        return [x.flatten(1).cpu() for x in model.head_inputs(pixels)]

    batches = model.over(train, read) + model.over(unlabeled[:MOST_FOR_THE_HEAD], read)
    head = fit_head([torch.cat(stage) for stage in zip(*batches, strict=True)], train.labels, classes)
    scale = (sharpness or head.sharpness) / head.sharpness
    model.head[-1].load_state_dict({"weight": scale * head.weight, "bias": scale * head.bias})
    return head


def _optimizers(model: WhatWhereAutoencoder, training: Training) -> list[Optimizer]:
    decoder: dict[str, Any] = {"params": list(model.decoder.parameters()), "lr": DECODER_RATE}
    if training.optimizer == "muon":
        return [*build_optimizers(model.encoder, training), AdamW([decoder], weight_decay=0)]
    groups = [{"params": list(model.encoder.parameters())}, decoder]
    return [AdamW(groups, training.learning_rate, betas=(0.9, 0.99), weight_decay=0, fused=True)]


def _fits(model: WhatWhereAutoencoder, images: Images) -> Tensor:
    """For each image, 100 less Brier's score in percent. On a few images it is steadier than accuracy."""
    answers = torch.cat(model.over(images, lambda pixels, _: model(pixels).softmax(1).cpu()))
    return 100 - 50 * (answers - F.one_hot(images.labels, len(images.names))).square().sum(1)
