"""Labelled depth frames, from a user's folder or rendered, and their crops."""

import logging
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from zoo.core.errors import ZooError
from zoo.data.datasets import Source

from ..sheets import Sheet, read_sheet
from .crops import Cube
from .depth import Camera, Frame, read_depth
from .forest import Forest
from .kinematics import MARKED
from .render import rendered_frames

log = logging.getLogger(__name__)

TEST_FRAMES = 500


class Crops(NamedTuple):
    crops: Tensor  # float16 (N, 1, size, size)
    cubes: list[Cube]
    marks: np.ndarray  # (N, 14, 3), in space


def frames_of(source: Source, split: str, count: int, seed: int = 0, most: int = 10**9) -> Iterator[Frame] | None:
    """A split of the folder `source`, or None if it has none. With no source, `count` frames are rendered.

    Of more than `most`, only so many are read, evenly spread.
    """
    if not source:
        return rendered_frames(min(count, most), seed, split)
    sheet = read_sheet(Path(source), split, MARKED, "xyz", numbers=["focal"])
    return sheet and _readable(sheet, -(-len(sheet.points) // most))


def cropped(frames: Iterable[Frame], forest: Forest, size: int) -> Crops:
    """Where the forest finds no hand, the nearest reading stands in, so that the frame still counts."""
    crops, cubes, marks = [], [], []
    for frame in frames:
        centre = forest.centre(frame.depth, frame.camera)
        cubes.append(Cube(frame.camera, _nearest(frame) if centre is None else centre, size))
        crops.append(cubes[-1].crop(frame.depth).half())
        marks.append(frame.marks)
    return Crops(torch.stack(crops), cubes, np.stack(marks))


def _nearest(frame: Frame) -> np.ndarray:
    row, column = np.unravel_index(np.where(frame.depth > 0, frame.depth, np.inf).argmin(), frame.depth.shape)
    return frame.camera.lift(np.array([column, row, frame.depth[row, column]]))


def _readable(sheet: Sheet, step: int) -> Iterator[Frame]:
    count = 0
    for path, seen, (focal,) in islice(zip(sheet.images, sheet.points, sheet.numbers, strict=True), 0, None, step):
        try:
            depth = read_depth(path)
        except ZooError as error:
            log.warning("left out a frame: %s", error)
            continue
        camera, count = Camera.of(depth.shape, None if np.isnan(focal) else focal), count + 1
        yield Frame(depth, camera, camera.lift(seen))
    if not count:
        raise ZooError(f"none of the depth images can be read, such as {path}")
