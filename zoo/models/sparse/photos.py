"""Grey photos as training data: the splits, and random crops."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from zoo.core.errors import ZooError
from zoo.core.record import Dataset
from zoo.data.datasets import Source, whole_images

MOST_PIXELS = 2**32

BSD = Dataset(
    name="Train400 and BSD68",
    hub_id="",
    folder="bsd",
    credit="from the Berkeley Segmentation Dataset of Martin, Fowlkes, Tal and Malik, 2001; Train400 by Chen and "
    "Pock, 2017, and Zhang et al., 2017; BSD68 by Roth and Black, 2005",
    terms="The images are for non-commercial research and education.",
    license="other",
    sizes={"train": 400, "test": 68},
)


class Photos:
    """Images of any sizes, end to end in one uint8 array, so that a batch of crops is one gather."""

    def __init__(self, images: Sequence[np.ndarray]) -> None:
        self.shapes = torch.tensor([image.shape[:2] for image in images])
        self.starts = self.shapes.prod(1).cumsum(0) - self.shapes.prod(1)
        self.pixels = torch.from_numpy(np.concatenate([image.ravel() for image in images]))

    def __len__(self) -> int:
        return len(self.shapes)

    def __getitem__(self, index: int) -> Tensor:
        """One image, as float (1, H, W) in [0, 1]."""
        start, (height, width) = self.starts[index], self.shapes[index].tolist()
        return self.pixels[start : start + height * width].view(1, height, width) / 255

    def checksum(self) -> int:
        return zlib.crc32(self.pixels.numpy().data)

    def at_most(self, size: int) -> int:
        """`size`, or the side of the largest square crop if that is less."""
        return min(size, int(self.shapes.amin(1).max()))

    def crops(self, count: int, size: int, generator: torch.Generator | None = None) -> Tensor:
        """Float (count, 1, size, size), each from a random image and place."""
        (large,) = torch.where(self.shapes.amin(1) >= size)
        if not len(large):
            raise ZooError(f"no image is {size}x{size} pixels or larger")
        chosen = large[torch.randint(len(large), (count,), generator=generator)]
        room, width = self.shapes[chosen] - size + 1, self.shapes[chosen, 1:]
        top, left = (torch.rand(count, 2, generator=generator, dtype=torch.float64) * room).long().T
        rows = (self.starts[chosen] + left)[:, None] + (top[:, None] + torch.arange(size)) * width
        return self.pixels.unfold(0, size, 1)[rows][:, None] / 255


def read_split(source: Source, split: str) -> list[np.ndarray]:
    images, pixels = [], 0
    for image in whole_images(source, split, 1) or ():
        if (pixels := pixels + image.size) > MOST_PIXELS:
            raise ZooError(f"the {split} split of {source} is over the limit of {MOST_PIXELS:,} pixels")
        images.append(image)
    return images


def scored_photos(source: Source) -> Photos:
    """The test split or, of a plain folder, all the photos."""
    if images := read_split(source, "test") or read_split(source, "validation") or read_split(source, "train"):
        return Photos(images)
    raise ZooError(f"{source} has no readable image")


@dataclass(frozen=True)
class Splits:
    train: Photos
    validation: Photos
    scored: Photos
    split: str  # the name of `scored`
    on_dataset: bool

    @classmethod
    def of(cls, source: Source, dataset: Dataset, score_test: bool) -> "Splits":
        """Every twentieth training image is held out, unless the source has a validation split."""
        images, validation = read_split(source, "train"), read_split(source, "validation")
        if len(images) + bool(validation) < 2:
            raise ZooError(f"training needs two images, of which one is held out, but {source} has {len(images)}")
        test = read_split(source, "test") if score_test else []
        on_dataset = len(images) == dataset.sizes["train"] and (not score_test or len(test) == dataset.sizes["test"])
        if not validation:
            images, validation = [image for n, image in enumerate(images) if n % 20], images[::20]
        held_out = Photos(validation)
        scored, split = (Photos(test), "test") if test else (held_out, "validation")
        return cls(Photos(images), held_out, scored, split, on_dataset)
