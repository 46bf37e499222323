"""A cube round the hand, as a square of normalised depth. A point in it is x and y in pixels, and a height."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .depth import Camera

CUBE = 250.0  # millimetres. A height runs from 0 at its back, where the background is put, to 1 at its front


class Cube(NamedTuple):
    camera: Camera
    centre: np.ndarray  # in space
    size: int  # of the crop, in pixels

    def crop(self, depth: np.ndarray) -> Tensor:
        """(1, size, size), by nearest pixels: a mean across an edge would be a surface that is not there."""
        steps = np.arange(self.size)
        columns, rows = np.rint(self._in_frame(np.c_[steps, steps])).astype(int).T
        inside = ((rows >= 0) & (rows < depth.shape[0]))[:, None] & (columns >= 0) & (columns < depth.shape[1])
        seen = depth[np.ix_(rows.clip(0, depth.shape[0] - 1), columns.clip(0, depth.shape[1] - 1))]
        heights = (0.5 - (seen - self.centre[2]) / CUBE).clip(0, 1) * (inside & (seen > 0))
        return torch.tensor(heights[None], dtype=torch.float32)

    def to_crop(self, points: np.ndarray) -> np.ndarray:
        seen = self.camera.project(points) - self.camera.project(self.centre)
        return np.c_[seen[:, :2] / self._step + (self.size - 1) / 2, 0.5 - seen[:, 2] / CUBE]

    def to_space(self, points: np.ndarray) -> np.ndarray:
        return self.camera.lift(np.c_[self._in_frame(points[:, :2]), self.centre[2] + (0.5 - points[:, 2]) * CUBE])

    @property
    def _step(self) -> float:
        return CUBE * self.camera.focal / self.centre[2] / self.size

    def _in_frame(self, pixels: np.ndarray) -> np.ndarray:
        return (pixels - (self.size - 1) / 2) * self._step + self.camera.project(self.centre)[:2]


def surface_at(crops: Tensor, points: Tensor) -> Tensor:
    """The height (N, J) under each of `points` (N, J, 2), or the highest near one that just misses; else 0."""
    size = crops.shape[3]
    x, y = points.round().long().clamp(0, size - 1).unbind(2)
    under, near = (maps.flatten(1).gather(1, y * size + x) for maps in (crops, F.max_pool2d(crops, 5, 1, 2)))
    return torch.where(under > 0, under, near)
