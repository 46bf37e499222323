"""Random views of pictures, with their joints."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from zoo.core.devices import sent
from zoo.core.settings import check_range
from zoo.data.images import to_pixels

from .skeleton import MIRRORED
from .windows import COVER, cut, to_window, windows


@dataclass(frozen=True, kw_only=True)
class Jitter:
    zoom: float = 0.25  # the largest change of scale, as a logarithm
    tilt: float = 35.0  # the largest rotation, in degrees
    shift: float = 0.08  # the largest, as a share of the picture

    def __post_init__(self) -> None:
        check_range(self, 0, 1, "zoom", "shift")
        check_range(self, 0, 180, "tilt")

    def windows(self, pixels: Tensor, size: int, cover: float = COVER, mirror: bool = True) -> tuple[Tensor, Tensor]:
        """A window near the middle of each of the square `pixels`, and whether it is mirrored."""
        side = pixels.shape[3]
        angles, mirrored = math.radians(self.tilt) * _spread(pixels), (_spread(pixels) > 0) & mirror
        steps = torch.stack([angles.cos(), angles.sin()], 1) * (self.zoom * _spread(pixels, 1)).exp()
        centres = (side - 1) / 2 + self.shift * side * _spread(pixels, 2)
        return windows(centres, steps * cover * side / size, size, mirrored), mirrored


@dataclass(frozen=True, kw_only=True)
class Views(Jitter):
    tint: float = 0.3  # the largest change of brightness, as a logarithm; that of colour is in proportion

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, 0, 1, "tint")

    def __call__(self, pictures: Tensor, joints: Tensor, size: int) -> dict[str, Tensor]:
        """A batch from square uint8 `pictures` (N, S, S, 3), in windows of `size` pixels."""
        window, mirrored = self.windows(pixels := to_pixels(pictures), size)
        joints = torch.where(mirrored[:, None, None], joints[:, MIRRORED], joints)
        return {"pixels": self.tinted(cut(pixels, window[:, None], size)[:, 0]), "joints": to_window(joints, window)}

    def tinted(self, pixels: Tensor) -> Tensor:
        pixels = torch.lerp(pixels, pixels.mean(1, keepdim=True), 3 * self.tint * _spread(pixels, 1, 1, 1))
        return (pixels * (self.tint * (_spread(pixels, 1, 1, 1) + _spread(pixels, 3, 1, 1) / 2)).exp()).clamp(0, 1)


def _spread(pixels: Tensor, *shape: int) -> Tensor:
    """For each picture, numbers from -1 to 1 that are most often small."""
    return sent(torch.rand(len(pixels), *shape) - torch.rand(len(pixels), *shape), pixels.device)
