"""Depth images, in millimetres with 0 for no reading, and the pinhole camera that took them."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from torch import Tensor

from zoo.core.errors import ZooError
from zoo.data.images import FORMATS

FOCAL_SHARE = 0.89  # of the longer side: a Kinect's focal length
MOST_PIXELS = 4096**2
NEAREST = 50  # millimetres; if nothing is farther, the numbers must be metres


class Camera(NamedTuple):
    focal: float  # in pixels
    centre: np.ndarray

    @classmethod
    def of(cls, shape: tuple[int, ...], focal: float | None = None) -> "Camera":
        if focal is not None and not 1 <= focal <= 1e6:
            raise ZooError(f"focal must be a length in pixels, such as 570, got {focal}")
        return cls(focal or FOCAL_SHARE * max(shape), (np.array(shape[::-1]) - 1) / 2)

    def project(self, points: np.ndarray) -> np.ndarray:
        """From (..., 3) in space to x and y in pixels, and depth."""
        return np.concatenate([points[..., :2] / points[..., 2:] * self.focal + self.centre, points[..., 2:]], -1)

    def lift(self, seen: np.ndarray) -> np.ndarray:
        return np.concatenate([(seen[..., :2] - self.centre) / self.focal * seen[..., 2:], seen[..., 2:]], -1)


class Frame(NamedTuple):
    depth: np.ndarray  # float32 (H, W)
    camera: Camera
    marks: np.ndarray  # (14, 3), in space


def read_depth(source: Any) -> np.ndarray:
    """float32 (H, W), from a 16-bit PNG or TIFF, a .npy file, a PIL image, an array or a tensor."""
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the depth image"
    try:
        depth = _array(source)
        if depth.ndim != 2 or not 0 < depth.size <= MOST_PIXELS or depth.dtype.kind not in "uif" or depth.itemsize < 2:
            raise ValueError(
                f"expected one channel of 16 or more bits and up to {MOST_PIXELS:,} pixels, that holds millimetres, "
                f"got {depth.dtype} {depth.shape}"
            )
        depth = np.nan_to_num(depth.astype(np.float32), posinf=0, neginf=0).clip(min=0)
        if depth.max() < NEAREST:
            raise ValueError(f"its largest value is {depth.max():g}, but depths must be in millimetres")
    except (OSError, ValueError, EOFError, SyntaxError, Image.DecompressionBombError) as error:
        raise ZooError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from None
    return depth


def _array(source: Any) -> np.ndarray:
    if not isinstance(source, str | os.PathLike):
        return source.numpy(force=True) if isinstance(source, Tensor) else np.asarray(source)
    if Path(source).suffix.lower() == ".npy":
        return np.asarray(np.load(source, mmap_mode="r"))
    with Image.open(source, formats=FORMATS) as image:
        if image.width * image.height > MOST_PIXELS:
            raise ValueError(f"{image.width}x{image.height} is over the limit of {MOST_PIXELS:,} pixels")
        return np.asarray(image)
