"""Pictures of one person each, with joints and attributes, from parquet files or from a CSV file beside the images."""

import logging
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from zoo.core.errors import ZooError
from zoo.core.progress import track
from zoo.data.datasets import Source
from zoo.data.images import read_whole
from zoo.data.tables import encoded_images, holds_tables, image_table

from .sheets import Sheet, read_sheet
from .skeleton import JOINTS
from .windows import GREY, to_window

log = logging.getLogger(__name__)

UNLABELLED = [-1, -1]


@dataclass(frozen=True)
class People:
    pictures: Tensor  # uint8 (N, S, S, 3)
    joints: Tensor  # (N, 14, 2), in those pictures; NaN where there is no label
    sources: np.ndarray  # (N,) the collection that each comes from
    attributes: Tensor  # (N, A): 1, 0, or NaN for unknown
    names: tuple[str, ...] = ()  # of the attributes

    def __len__(self) -> int:
        return len(self.pictures)

    def __getitem__(self, rows: Tensor) -> "People":
        sources = self.sources[rows.numpy()]
        return People(self.pictures[rows], self.joints[rows], sources, self.attributes[rows], self.names)

    def checksum(self) -> int:
        parts = (self.pictures, self.joints.nan_to_num(), self.attributes.nan_to_num(-1))
        return sum(zlib.crc32(part.contiguous().numpy().data) for part in parts)


def stored_side(size: int) -> int:
    """Of the pictures for a model's window: a little larger, so that a view that zooms in finds more detail."""
    return size * 4 // 3


def framed(picture: np.ndarray, side: int) -> tuple[np.ndarray, Tensor]:
    """The whole picture in the middle of a grey square, and that square as a window on the picture."""
    height, width = picture.shape[:2]
    size = np.maximum(np.rint(np.array([width, height]) * side / max(height, width)), 1).astype(int)
    corner, step = (side - size) // 2, np.array([width, height]) / size
    square = Image.new("RGB", (side, side), (round(255 * GREY),) * 3)
    square.paste(Image.fromarray(picture).resize(size.tolist(), Image.Resampling.BICUBIC, None, 3.0), corner.tolist())
    return np.array(square), torch.tensor(np.c_[np.diag(step), (0.5 - corner) * step - 0.5], dtype=torch.float32)


def load_people(source: Source, split: str, side: int, attributes: bool = False) -> People | None:
    """A split in squares of `side` pixels, or None if there is none. An unreadable image is named and left out."""
    tables = holds_tables(source)
    sheet = _from_table(source, split) if tables else read_sheet(Path(source), split, JOINTS, "xy", attributes)
    if sheet is None:
        return None
    pictures, joints, kept = [], [], []
    for row, image in enumerate(track(sheet.images, f"reading {split}", len(sheet.points))):
        try:
            picture, window = framed(read_whole(image, 3), side)
        except ZooError as error:
            log.warning("left out image %d of the %s split: %s", row, split, error)
            continue
        points = torch.tensor(sheet.points[row], dtype=torch.float32)
        points[(sheet.points[row] == UNLABELLED).all(1)] = torch.nan
        pictures.append(picture)
        joints.append(to_window(points, window))
        kept.append(row)
    if not kept:
        raise ZooError(f"the {split} split of {source} has no readable image")
    flags = torch.tensor(sheet.attributes[kept], dtype=torch.float32)
    return People(torch.from_numpy(np.stack(pictures)), torch.stack(joints), sheet.sources[kept], flags, sheet.names)


def _from_table(source: Source, split: str) -> Sheet | None:
    if (table := image_table(source, split)) is None:
        return None
    if "joints" not in table.features:
        raise ZooError(f"{source} needs the columns image and joints, but has {table.column_names}")
    try:
        points = np.array(table.data.column("joints").to_pylist(), float).reshape(len(table), len(JOINTS), -1)
        points = points[..., [0, 1]]  # a hidden joint keeps its place, so the flag after it is not needed
    except (ValueError, TypeError, IndexError):
        raise ZooError(f"each row of joints in {source} must be {len(JOINTS)} lists that start with x and y") from None
    sources = table.data.column("source").to_pylist() if "source" in table.features else [""] * len(table)
    return Sheet(encoded_images(table), points, np.array(sources), np.empty((len(table), 0)), ())
