"""A user's labelled images, in the parts that fine-tuning needs."""

from dataclasses import dataclass

import torch
from torch import Tensor

from zoo.core.errors import ZooError
from zoo.data.datasets import Source, load_images
from zoo.data.store import NO_LABEL, Images

from .head import FEW

MOST_CLASSES = 1000
MOST_HELD_OUT = 2000


@dataclass(frozen=True)
class Parts:
    train: Images
    validation: Images  # may be empty, as may the next two
    test: Images
    unlabeled: Images  # the training split's rows with no label

    @property
    def scored(self) -> tuple[str, Images]:
        """The split that a result is given on."""
        splits = {"test": self.test, "validation": self.validation, "train": self.train}
        return next((name, images) for name, images in splits.items() if images)


def load_parts(data: Source, size: int, channels: int, validation_share: float) -> Parts:
    if (images := load_images(data, "train", size, channels)) is None:
        raise ZooError(f"{data} has no train split")
    counts = images.labels[images.labels != NO_LABEL].bincount(minlength=len(images.names))
    if not 2 <= len(images.names) <= MOST_CLASSES:
        raise ZooError(
            f"a classifier takes from 2 to {MOST_CLASSES:,} classes, but {data} has {len(images.names):,}, "
            f"such as {list(images.names[:3])}: give it one folder a class"
        )
    if empty := [name for name, count in zip(images.names, counts, strict=True) if not count]:
        raise ZooError(f"{data} has no readable training image of the classes {empty}")

    def split(name: str) -> Images:
        given = (load_images(data, name, size, channels) or images[:0]).named(images.names)
        return given[given.labels != NO_LABEL]

    train, validation = images[images.labels != NO_LABEL], split("validation")
    if not validation and validation_share:
        share = min(validation_share, MOST_HELD_OUT / len(train))
        held_out = drawn(train.labels, (counts * share).long().clamp(min=1) * (counts >= FEW))
        train, validation = train[~held_out], train[held_out]
    return Parts(train, validation, split("test"), images[images.labels == NO_LABEL])


def drawn(labels: Tensor, most: Tensor) -> Tensor:
    """A mask of at most `most[c]` images of each class c, the same in every run."""
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    classes, by_class = labels[order].sort(stable=True)
    places = torch.arange(len(labels)) - torch.searchsorted(classes, classes)
    return torch.zeros(len(labels), dtype=torch.bool).index_put((order[by_class],), places < most[classes])
