"""From users' images to ranked labels, for a network whose `forward` gives logits."""

import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from operator import length_hint
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from zoo.core.allocator import reusing_memory
from zoo.core.errors import ZooError
from zoo.core.model import Model, evaluating
from zoo.core.progress import track
from zoo.core.record import Record
from zoo.core.results import TOP, Ranking, check_top, ranking
from zoo.data.datasets import load_images, locate
from zoo.data.folders import named_images
from zoo.data.images import ImageInput, one_or_several, read_batches, read_image, to_pixels
from zoo.data.store import NO_LABEL, Images
from zoo_kernels import cpu_loops

LOOPS_FROM_PIXELS = 2**23  # of all the images: on fewer, loading the CPU loops takes longer than they save


class ImageClassifier(Model):
    """Its config has `labels`, `image_size`, `channels` and `with_labels`, and `head[-1]` gives the logits."""

    task = "image-classification"
    metrics: ClassVar = {"accuracy": "Accuracy (%)", "psnr": "Reconstruction PSNR (dB)"}
    usage = 'print(model.predict("photo.jpg"))  # [{"label": ..., "score": ...}, ...], best first'
    head: torch.nn.Sequential

    def predict(self, images: ImageInput | Iterable[ImageInput], *, top: int = TOP) -> Any:  # type: ignore[override]
        """The `top` labels with their probabilities, best first; for several images, one such list each.

        An image is a path, a file's bytes, a PIL image, or an array or tensor. Among several, one
        that cannot be read gives a warning and an empty list.
        """
        check_top(top)
        return one_or_several(images, lambda sources: self._rank(sources, top))

    def predict_arguments(self, arguments: Sequence[str]) -> Iterator[tuple[str, Ranking | ZooError]]:
        files = named_images(arguments)
        return zip(files, track(self._rank(files, TOP), "predicting", len(files)), strict=True)

    def evaluate(self, data: str | os.PathLike[str] | None = None) -> dict[str, float]:
        source = locate(data, self.record.dataset)
        for split in ("test", "validation", "train") if Path(source).is_dir() else ("test", "validation"):
            if images := load_images(source, split, self.config.image_size, self.config.channels):
                if split != "test":
                    warnings.warn(f"{source} has no test split: scoring its {split} images", stacklevel=2)
                return self.score(images.named(self.config.labels))
        raise ZooError(f"{source} has no test split")

    def score(self, images: Images) -> dict[str, float]:
        """The mean of each of `scores` over the labelled images."""
        if not len(images := images[images.labels != NO_LABEL]):
            raise ZooError("none of the images to score has a label")
        totals: Counter[str] = Counter()
        for scores in self.over(images, self.scores):
            totals.update({name: values.cpu().double().sum().item() for name, values in scores.items()})
        return {name: total / len(images) for name, total in totals.items()}

    def over[T](self, images: Images, function: Callable[[Tensor, Tensor], T]) -> list[T]:
        """`function(pixels, labels)` for each batch, in eval mode."""
        batches = track(images.split(self._batch_size), "scoring", -(-len(images) // self._batch_size))
        with self.inference(), reusing_memory(self.device), cpu_loops(self._loops_pay(len(images))):
            return [function(self.as_input(batch.read()), batch.labels.to(self.device)) for batch in batches]

    def scores(self, pixels: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """Each of `metrics`, for each image of a batch."""
        raise NotImplementedError

    def with_labels(self, labels: Sequence[str]) -> Self:
        if isinstance(labels, str) or len(labels) < 2 or not all(isinstance(label, str) for label in labels):
            raise ZooError(f"labels must be a list of two or more strings, got {labels!r}")
        model = type(self)(self.config.with_labels(labels)).to(self.device).train(self.training)
        fresh = model.head[-1].state_dict(prefix=f"head.{len(self.head) - 1}.")
        model.load_state_dict(self.state_dict() | fresh)
        model.record = Record(self.record.dataset, origin=self.record.origin)
        return model

    def check_pixels(self, pixels: Tensor) -> None:
        if pixels.dim() != 4 or pixels.shape[1] != self.config.channels or not pixels.is_floating_point():
            raise ZooError(
                f"expected float pixels (N, {self.config.channels}, H, W) in [0, 1], got {pixels.dtype} "
                f"{tuple(pixels.shape)}; `predict` takes files and arrays as they are"
            )

    def read(self, image: ImageInput) -> np.ndarray:
        return read_image(image, self.config.image_size, self.config.channels)

    def as_input(self, images: Tensor) -> Tensor:
        """From uint8 (N, H, W, C) to pixels on this model's device, in its type."""
        return self.like_weights(to_pixels(images.to(self.device)))

    @property
    def _batch_size(self) -> int:
        """Small enough on a CPU for the maps to stay in its cache."""
        pixels = 2**18 if self.device.type == "cpu" else 2**21
        return max(1, pixels // self.config.image_size**2)

    def _loops_pay(self, images: int) -> bool:
        return images * self.config.image_size**2 >= LOOPS_FROM_PIXELS

    def _rank(self, images: Iterable[ImageInput], top: int) -> Iterator[Ranking | ZooError]:
        count, size = length_hint(images), self._batch_size
        with nullcontext() if count == 1 else reusing_memory(self.device):
            for done, pictures in enumerate(read_batches(images, self.read, size)):
                good = [picture for picture in pictures if not isinstance(picture, ZooError)]
                with cpu_loops(self._loops_pay(max(count, done * size))):
                    rankings = iter(self._rankings(good, top) if good else [])
                yield from (picture if isinstance(picture, ZooError) else next(rankings) for picture in pictures)

    def _rankings(self, pictures: list[np.ndarray], top: int) -> list[Ranking]:
        with evaluating(self), torch.inference_mode():
            logits = self.forward(self.as_input(torch.from_numpy(np.stack(pictures))))
            scores = logits.softmax(1, torch.float32).numpy(force=True)
        return [ranking(row, self.config.labels, top) for row in scores]
