"""Models that turn a whitened image into codes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from zoo.core.errors import ZooError
from zoo.core.results import attempts
from zoo.core.settings import check_range
from zoo.data.folders import named_images, shown_images
from zoo.data.images import ImageInput, read_whole

from .image_model import ImageModel, as_picture, scoring_generator
from .photos import Photos
from .whitening import Whitening

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CHUNK = 4096  # patches coded at a time


@dataclass(frozen=True)
class CoderConfig:
    patch_size: int = 12
    components: int = 100  # of a patch that whitening keeps; the rest are mostly noise and aliasing
    whitening: float = 1.0  # 0 leaves the spectrum as it is
    contrast_floor: float | None = 0.3  # None leaves the contrast as it is
    atoms: int = 256
    alpha: float = 1.0  # the weight of the penalty

    def __post_init__(self) -> None:
        check_range(self, 2, 64, "patch_size")
        check_range(self, 1, self.patch_size**2 - 1, "components")
        check_range(self, 1, 16384, "atoms")
        check_range(self, 0, 1, "whitening")
        check_range(self, 0, 1e6, "alpha")
        if self.contrast_floor is not None:
            check_range(self, 1e-3, 1e3, "contrast_floor")


class Coder(ImageModel):
    """`forward` is `features(encode(whiten(pixels)))`. A subclass says what a signal is: a patch, or an image."""

    task = "image-feature-extraction"
    usage = 'print(model.predict("photo.jpg").shape)  # (rows, columns, features)'
    most_values: ClassVar[int]  # in one result of `predict`

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.whitening = Whitening(config.patch_size, config.components, config.whitening, config.contrast_floor)

    def whiten(self, pixels: Tensor) -> Tensor:
        """Signals from grey (N, 1, H, W) in [0, 1]."""
        raise NotImplementedError

    def encode(self, y: Tensor) -> Tensor:
        raise NotImplementedError

    def features(self, z: Tensor) -> Tensor:
        return z

    def forward(self, pixels: Tensor) -> Tensor:
        return self.features(self.encode(self.whiten(pixels)))

    def training_batch(self, y: Tensor) -> dict[str, Tensor]:
        """What `loss` takes. Codes that it holds fixed are inferred here."""
        return {"y": y}

    def filters(self) -> Tensor:
        """The atoms as whitened pictures, (count, size, size)."""
        raise NotImplementedError

    def maps(self, pixels: Tensor, stride: int | None) -> Tensor:
        """The features of one (1, H, W) image, as (rows, columns, features)."""
        raise NotImplementedError

    def predict(self, image: ImageInput, stride: int | None = None) -> np.ndarray:  # type: ignore[override]
        """The features of a whole image, as (rows, columns, features), `stride` pixels apart. It is read as grey."""
        if stride is not None and stride < 1:
            raise ZooError(f"stride must be at least 1, got {stride}")
        with self.inference():
            return self.maps(self.read(image, self.config.patch_size), stride).numpy(force=True)

    def predict_arguments(self, arguments: Sequence[str], stride: int | None = None) -> Iterator[tuple[str, Any]]:
        return attempts(named_images(arguments), lambda file: self.predict(file, stride))

    def check_size(self, values: int, remedy: str = "scale the image down") -> None:
        if values > self.most_values:
            raise ZooError(f"{values:,} features are over the limit of {self.most_values:,}: {remedy}")

    def signals(self, photos: Photos, count: int, size: int | None = None) -> Tensor:
        """The same ones at every call."""
        return self.whiten(photos.crops(count, size or self.config.patch_size, scoring_generator()).to(self.device))

    def sample_outputs(self) -> tuple[float, ...]:
        with self.inference():
            pixels = torch.rand(8, 1, self.config.patch_size, self.config.patch_size, generator=scoring_generator())
            return tuple(self(pixels.to(self.device)).flatten(1).square().mean(1).tolist())

    def draw(self, photos: Photos) -> "Figure":
        raise NotImplementedError

    def figure(self, inputs: Sequence[ImageInput] = ()) -> "Figure":
        with self.inference():
            return self.draw(Photos([read_whole(image, 1) for image in shown_images(inputs)]))


class PatchCoder(Coder):
    """Codes each patch by itself. Atoms are rows, so a code's picture is `z @ dictionary`."""

    commands: ClassVar[tuple[str, ...]] = ("reconstruct",)
    most_values = 2**29
    dictionary: Tensor

    def whiten(self, pixels: Tensor) -> Tensor:
        return self.whitening(pixels[:, 0])

    def decode(self, z: Tensor) -> Tensor:
        return z @ self.dictionary

    def filters(self) -> Tensor:
        return self.whitening.as_pictures(self.dictionary.detach())

    def maps(self, pixels: Tensor, stride: int | None) -> Tensor:
        """By default the patches do not overlap."""
        size = self.config.patch_size
        patches = pixels[0].unfold(0, size, stride or size).unfold(1, size, stride or size)
        rows, columns = patches.shape[:2]
        width = self(patches[0, :1, None]).shape[1]
        self.check_size(rows * columns * width, "raise the stride")
        maps, band = pixels.new_empty(rows, columns, width), max(1, CHUNK // columns)
        for out, part in zip(maps.split(band), patches.split(band), strict=True):
            out.copy_(self(part.reshape(-1, 1, size, size)).view_as(out))
        return maps

    def reconstruct(self, image: ImageInput) -> Image.Image:
        """What the codes keep of an image, in grey: the mean of half-overlapping patches, each decoded."""
        size, stride = self.config.patch_size, self.config.patch_size // 2
        with self.inference():
            pixels = self.read(image, size)
            height, width = pixels.shape[1:]
            padded = F.pad(pixels, (0, (size - width) % stride, 0, (size - height) % stride), "reflect")[0]
            sums = padded.new_zeros(2, *padded.shape)
            for top in range(0, len(padded) - size + 1, stride):
                patches = padded[top : top + size].unfold(1, size, stride).movedim(1, 0)
                decoded = self.whitening.undo(self.decode(self.encode(self.whitening(patches))), patches)
                columns = torch.stack([decoded, torch.ones_like(decoded)]).flatten(2).mT
                sums[:, top : top + size] += F.fold(columns, (size, padded.shape[1]), size, stride=stride)[:, 0]
        return as_picture((sums[:1] / sums[1:])[:, :height, :width])
