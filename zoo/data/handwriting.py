"""From a user's picture of handwriting to MNIST's framing: light on dark, 20 pixels high in a band of 28."""

import math

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image
from scipy import ndimage
from torch import Tensor

from zoo.core.errors import ZooError

from .images import ImageInput, name_of, read_whole

SIDE, HEIGHT, STROKE = 28, 20, 2.2  # of MNIST's digits, in pixels
MOST_WORKING_PIXELS = 1_000_000
MOST_WIDTH = 20_000  # once framed: about a thousand digits
LEAST_CONTRAST = 0.08
GRAIN = 0.05  # the mean difference between the two top rows, above which a picture is noisy


def read_line(source: ImageInput) -> Tensor:
    """One line of writing, dark on light or light on dark, as (28, width) in [0, 1]."""
    name = name_of(source)
    picture = Image.fromarray(read_whole(source, 1)[..., 0])
    grey = (
        np.asarray(picture.reduce(math.ceil((picture.width * picture.height / MOST_WORKING_PIXELS) ** 0.5)), "f") / 255
    )
    if len(grey) == SIDE and np.abs(grey[0] - grey[1]).mean() > GRAIN and np.abs(grey[-1] - grey[-2]).mean() > GRAIN:
        line = 1 - grey if grey.mean() > 0.5 else grey  # a noisy strip, such as those of training, is framed already
    else:
        line = _framed(_ink(grey, name), name)
    if line.shape[1] > MOST_WIDTH:
        raise ZooError(
            f"{name} is {line.shape[1]:,} pixels wide at a digit's height of {HEIGHT}: the limit is {MOST_WIDTH:,}"
        )
    return torch.from_numpy(line)


def read_digit(source: ImageInput) -> Tensor:
    """One digit as (28, 28), with its centre of mass in the middle."""
    line = np.pad(read_line(source).numpy(), SIDE)
    top, left = (round(centre - SIDE / 2) for centre in ndimage.center_of_mass(line))
    digit = line[top : top + SIDE, left : left + SIDE]
    if digit.sum() < 0.9 * line.sum():
        raise ZooError(f"{name_of(source)} is too wide for one digit: crop it, or read it with crf-digits")
    return torch.from_numpy(digit.copy())


def _ink(grey: np.ndarray, name: str) -> np.ndarray:
    """In [0, 1], without the paper's shading and without specks."""
    window = max(min(grey.shape) // 2, 3) | 1  # wider than any stroke
    detail = grey - ndimage.uniform_filter(grey, window)
    grey = 1 - grey if (detail**3).mean() < 0 else grey  # ink is the rarer extreme
    ink = grey - ndimage.grey_opening(ndimage.uniform_filter(grey, 1 + 2 * (window // 50)), window)
    ink -= np.median(ink)
    if ink.max() < LEAST_CONTRAST:
        raise ZooError(f"{name} is blank: no writing stands out from its background")
    ink = (ink / np.quantile(ink[ink > ink.max() / 2], 0.7)).clip(0, 1)
    blots, _ = ndimage.label(ink > 0.3, np.ones((3, 3)))
    areas = np.bincount(blots.ravel())
    areas[0] = 0
    return ink * ndimage.binary_dilation((areas > 0.03 * areas.max())[blots], np.ones((3, 3)))


def _framed(ink: np.ndarray, name: str) -> np.ndarray:
    solid = ink > 0.3
    bands = [rows.stop - rows.start for rows in _runs(solid.any(1))]
    if sum(band > 0.6 * max(bands) for band in bands) > 1:
        raise ZooError(f"{name} holds more than one line of writing: crop it to one")
    columns = _runs(solid.any(0))
    spans = np.array([np.flatnonzero(solid[:, run].any(1))[[0, -1]] for run in columns])
    heights = spans[:, 1] + 1 - spans[:, 0]
    tall = heights > 0.5 * heights.max()
    x, y = np.array([(run.start + run.stop) / 2 for run in columns])[tall], spans[tall].mean(1) + 0.5
    slope = np.polyfit(x, y, 1)[0] if len(x) > 2 else 0.0  # the line may climb or fall
    scale = HEIGHT / np.median(heights[tall])
    if scale > 4 or (columns[-1].stop - columns[0].start) * scale > 2 * MOST_WIDTH:
        raise ZooError(
            f"the writing in {name} is only {HEIGHT / scale:.0f} pixels high: too small, or too long, to read"
        )

    stroke = 2 * ink.sum() / np.hypot(*np.gradient(np.pad(ink, 1))).sum()  # twice the area over the perimeter
    if (missing := round(STROKE / scale - stroke)) > 0:
        ink = ndimage.grey_dilation(np.pad(ink, missing), missing + 1)
        x, y, scale = x + missing, y + missing, HEIGHT / (HEIGHT / scale + missing)
    margin = SIDE / 3 / scale
    left, width = columns[0].start + max(missing, 0) - margin, columns[-1].stop - columns[0].start + 2 * margin
    top = y.mean() + slope * (left - x.mean()) - SIDE / 2 / scale
    left, top = round(left), round(top)
    band = Image.fromarray(ink).transform(
        (round(width), round(SIDE / scale)),
        Image.Transform.AFFINE,
        (1, 0, left, slope, 1, top),
        Image.Resampling.BILINEAR,
    )
    return np.asarray(band.resize((round(width * scale), SIDE), Image.Resampling.LANCZOS)).clip(0, 1)


def _runs(flags: ArrayLike) -> list[slice]:
    return [run for (run,) in ndimage.find_objects(ndimage.label(flags)[0])]
