"""From a dataset to training batches. A batch depends on the seed and the step alone, so a run can resume."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from zoo.core.devices import sent
from zoo.core.errors import ZooError
from zoo.core.settings import check_range

from .augment import Augmentation
from .images import to_pixels
from .official import fold_rows
from .step import Step
from .store import NO_LABEL, Images


@dataclass(frozen=True)
class Feed(Augmentation):
    validation: int = 0  # images held out of the training split, equally from each class
    labeled: int | None = None  # images that keep their label, equally from each class; None is all
    fold: int | None = None  # in its place, the line of the dataset's fold_indices.txt that lists them
    unlabeled_ratio: float = 0  # unlabelled images in a batch, for each labelled one
    early_sizes: tuple[tuple[float, int], ...] = ()  # (until this share of the run, train at this size)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, 0, 10**9, "validation", "unlabeled_ratio")
        if self.fold is not None and self.labeled is not None:
            raise ZooError("fold and labeled each choose the labelled images: set one of them to null")
        if not all(0 < until <= 1 and 0 < size <= 1024 for until, size in self.early_sizes):
            raise ZooError(f"early_sizes must be pairs of a share and a size, got {self.early_sizes}")

    def split(self, images: Images, seed: int, folder: Path = Path()) -> tuple[Images, Images, Images]:
        """The labelled, unlabelled and validation parts of a training split, whose folds are in `folder`."""
        kept, spare = images.labels != NO_LABEL, images.labels
        if self.fold is not None:
            kept &= torch.isin(torch.arange(len(images)), fold_rows(folder, self.fold, len(images)))
            spare = spare.masked_fill(kept, NO_LABEL)
        held_out = _draw(spare, self.validation, images.names, seed=0)  # the same for every seed
        kept &= ~held_out
        if self.labeled is not None:
            kept = _draw(images.labels.masked_fill(held_out, NO_LABEL), self.labeled, images.names, seed)
        if not kept.any():
            raise ZooError("no labelled image is left to train on")
        return images[kept], images[~kept & ~held_out], images[held_out]

    def batches(
        self,
        labeled: Images,
        unlabeled: Images,
        batch_size: int,
        device: torch.device,
        guesses: Tensor | None = None,
        strong: bool = True,
    ) -> Callable[[Step], dict[str, Tensor]]:
        """Augmented on the device. Unlabelled images get a `strong` view, and a weak one or their `guesses`."""
        read_labeled, read_unlabeled = labeled.reader(device), unlabeled.reader(device)
        full_size = labeled.store.shape[0]

        def batch(step: Step) -> dict[str, Tensor]:
            size = next((size for until, size in self.early_sizes if step.progress < until), full_size)
            rows = step.rows(len(labeled), batch_size)
            pixels = self(to_pixels(read_labeled(rows)), size, self.strong_share)
            views = {"pixels": pixels, "labels": sent(labeled.labels[rows], device)}
            if self.unlabeled_ratio and unlabeled:
                rows = step.rows(len(unlabeled), max(1, round(self.unlabeled_ratio * batch_size)))
                others = to_pixels(read_unlabeled(rows))
                views |= (
                    {"weak": self(others, size, 0)} if guesses is None else {"guesses": sent(guesses[rows], device)}
                )
                views |= {"strong": self(others, size, 1)} if strong else {}
            return views

        return batch


def _draw(labels: Tensor, count: int, names: tuple[str, ...], seed: int) -> Tensor:
    """A mask of `count` images, the same number from each class."""
    each, left_over = divmod(count, len(names))
    if left_over or count < 0:
        raise ZooError(f"cannot take {count} images equally from {len(names)} classes")
    mask, generator = torch.zeros(len(labels), dtype=torch.bool), torch.Generator().manual_seed(seed)
    for label, name in enumerate(names):
        rows = (labels == label).nonzero()[:, 0]
        if len(rows) < each:
            raise ZooError(f"cannot take {each} images from the class {name!r}, which has {len(rows)}")
        mask[rows[torch.randperm(len(rows), generator=generator)[:each]]] = True
    return mask
