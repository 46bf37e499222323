"""The frames that a figure shows: a user's, or short clips made from the sample photos."""

import math
from collections import deque
from collections.abc import Sequence
from itertools import islice

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from zoo.core.errors import ZooError
from zoo.data.clips import Clip, find_clips
from zoo.data.images import SAMPLES, ImageInput, read_image
from zoo.models.sparse.image_model import as_picture

from .footage import as_image

SIDE = 192
TURN_DEGREES = 10
PAN = 0.02  # of the frame's side, at each step


def only_clip(source: str) -> Clip:
    if len(clips := find_clips(source, "train")) != 1:
        raise ZooError(f"{source} holds {len(clips)} clips, and not one")
    return clips[0]


def last_frames(source: str, count: int) -> list[Image.Image]:
    return [as_image(frame) for frame in deque(only_clip(source).frames(), count)]


def shown_clips(inputs: Sequence[ImageInput], stride: int, objects: bool) -> list[Sequence[ImageInput]]:
    """Two or three frames each: the inputs themselves, the start of one clip, or the samples."""
    if len(inputs) > 3:
        raise ZooError(f"a figure takes two or three frames, or one clip, but got {len(inputs)} inputs")
    if len(inputs) == 1:
        frames = list(islice(only_clip(str(inputs[0])).frames(), 2 * stride + 1))
        return [[as_image(frame) for frame in frames[:: min(stride, len(frames) // 2)][:3]]]
    if inputs:
        return [inputs]
    names = ("cat.jpg", "coffee.jpg") if objects else ("coffee.jpg",)
    photos = [torch.tensor(read_image(SAMPLES / name, SIDE, 1)).movedim(2, 0) / 255 for name in names]
    return [[as_picture((turning if objects else panning)(photo, step)) for step in range(3)] for photo in photos]


def turning(photo: Tensor, step: int) -> Tensor:
    """The photo as the label of a tin, which turns before a black wall."""
    y, x = torch.meshgrid([torch.linspace(-1, 1, SIDE)] * 2, indexing="ij")
    across, down = x / 0.8, y / 0.95
    angle = across.clamp(-1, 1).asin()
    label = _sampled(photo, (angle + math.radians(TURN_DEGREES * (step - 1))) / 1.6, 0.8 * down)
    return label * (0.4 + 0.8 * angle.cos()) * (across.abs() < 1) * (down.abs() < 1)


def panning(photo: Tensor, step: int) -> Tensor:
    y, x = torch.meshgrid([torch.linspace(-1, 1, SIDE)] * 2, indexing="ij")
    return _sampled(photo, 0.8 * (x + 2 * PAN * (step - 1)), 0.8 * (y + PAN * (step - 1)))


def _sampled(photo: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return F.grid_sample(photo[None], torch.stack([x, y], 2)[None], "bicubic", "reflection", False)[0]
