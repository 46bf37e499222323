"""What the models of photos share: reading a user's images, and finding the data to be scored on."""

import os

import torch
from PIL import Image
from torch import Tensor

from zoo.core.errors import ZooError
from zoo.core.model import Model
from zoo.data.datasets import locate
from zoo.data.images import ImageInput, read_whole

from .photos import Photos, scored_photos

SCORING_SEED = 271828  # not a likely seed of training, whose numbers it would repeat


class ImageModel(Model):
    def score(self, photos: Photos) -> dict[str, float]:
        raise NotImplementedError

    def evaluate(self, data: str | os.PathLike[str] | None = None) -> dict[str, float]:
        with self.inference():
            return self.score(scored_photos(locate(data, self.record.dataset)))

    def read(self, image: ImageInput, least: int, channels: int | None = 1) -> Tensor:
        """Float (C, H, W) in [0, 1], on the model's device."""
        pixels = torch.from_numpy(read_whole(image, channels)).to(self.device).movedim(-1, 0) / 255
        check_image(pixels, least)
        return pixels


def check_image(pixels: Tensor, least: int) -> None:
    """For (C, H, W)."""
    if min(pixels.shape[1:]) < least:
        raise ZooError(f"the image is {pixels.shape[2]}x{pixels.shape[1]}, smaller than a patch of {least}x{least}")
    lowest, highest = pixels.amin((1, 2)), pixels.amax((1, 2))
    if not (highest - lowest).isfinite().all():
        raise ZooError("the image has NaN or infinite pixels")
    if torch.equal(lowest, highest):
        raise ZooError("the image is constant, so there is nothing to code")


def scoring_generator() -> torch.Generator:
    return torch.Generator().manual_seed(SCORING_SEED)


def as_picture(pixels: Tensor) -> Image.Image:
    """From (C, H, W)."""
    return Image.fromarray(pixels.mul(255).clamp_(0, 255).round_().byte().movedim(0, -1).squeeze(-1).numpy(force=True))
