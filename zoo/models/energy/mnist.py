"""MNIST, or any labelled grey images, as tensors."""

from typing import NamedTuple

import torch
from torch import Tensor

from zoo.core.errors import ZooError
from zoo.core.record import Dataset
from zoo.data.datasets import Source, load_images
from zoo.data.handwriting import SIDE
from zoo.data.official import DIGITS


class Digits(NamedTuple):
    pictures: Tensor  # uint8 (N, side, side)
    labels: Tensor
    names: tuple[str, ...]

    def take(self, rows: Tensor | slice) -> "Digits":
        return Digits(self.pictures[rows], self.labels[rows], self.names)


def load_digits(source: Source, split: str, side: int = SIDE, names: tuple[str, ...] = ()) -> Digits:
    """Given `names`, the labels are numbered as those are."""
    if (images := load_images(source, split, side, channels=1)) is None:
        raise ZooError(f"{source} has no {split} split")
    images = images.named(names) if names else images
    return Digits(images.read()[..., 0], images.labels, images.names)


def training_and_scored(
    source: Source, mnist: Dataset, validation: int, side: int = SIDE
) -> tuple[Digits, Digits, str, bool]:
    """The images to train on, those to score, the latter's split, and whether they are MNIST's.

    A run that holds `validation` images out is choosing settings, and does not see the test split.
    """
    digits = load_digits(source, "train", side)
    is_mnist = digits.names == DIGITS and len(digits.labels) == mnist.sizes["train"]
    if not validation:
        test = load_digits(source, "test", side, digits.names)
        return digits, test, "test", is_mnist and len(test.labels) == mnist.sizes["test"]
    if not 0 < validation < len(digits.labels):
        raise ZooError(f"cannot hold out {validation} of {len(digits.labels)} images")
    order = torch.randperm(len(digits.labels), generator=torch.Generator().manual_seed(0))
    return digits.take(order[validation:]), digits.take(order[:validation]), "validation", is_mnist
