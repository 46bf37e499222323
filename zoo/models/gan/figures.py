from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor

from zoo.core.errors import ZooError
from zoo.data.folders import shown_images
from zoo.data.images import ImageInput, read_image, to_pixels
from zoo.models.sparse.image_model import as_picture
from zoo.models.swwae.figures import legible

from .model import LAPGAN, as_pixels, seeded_by
from .pyramid import size_of, up

MOST_ROWS = 10
MOST_COLUMNS = 100
SHOWN_SIDE = 64  # of an input before it is enlarged, and of a sample in the animation
FADE_FRAMES = 3
SHOWN_COLOURS = 256  # in a panel, for a far smaller file


def tiled(images: Tensor) -> Tensor:
    """From (rows, columns, C, H, W) to one picture, with white lines between."""
    return F.pad(images, (0, 1, 0, 1), value=1).permute(2, 0, 3, 1, 4).flatten(3).flatten(1, 2)[:, :-1, :-1]


def row_labels(model: LAPGAN) -> Tensor:
    return torch.arange(min(len(model.config.labels) or MOST_ROWS, MOST_ROWS)) % model.config.classes


def class_rows(model: LAPGAN, columns: int, seed: int | None) -> Tensor:
    if not 1 <= columns <= MOST_COLUMNS:
        raise ZooError(f"columns must be from 1 to {MOST_COLUMNS}, got {columns}")
    return model.generate(row_labels(model).repeat_interleave(columns), seed).unflatten(0, (-1, columns))


def samples(model: LAPGAN) -> Figure:
    """The first samples of seed 0: by class, level by level, and enlarged past the training size."""
    labels, sizes, is_pyramid = row_labels(model), model.config.sizes, len(model.levels) > 1
    panels = {"samples": class_rows(model, 6, seed=0)}
    if is_pyramid:
        with model.inference():
            levels = model.grow(model.noises(len(labels), 1, seeded_by(0)), model.one_hot(labels))
        steps = [levels[0]]
        for coarse, fine in pairwise(levels[:-1]):
            steps += [2 * (fine - up(coarse, size_of(fine))), fine]
        grown = torch.stack([F.interpolate(x, sizes[-1]) for x in steps], 1)
        panels[" + detail = ".join(map(str, sizes))] = as_pixels(grown)
        panels[f"again, to {2 * sizes[-1]}"] = as_pixels(levels[-1][::2, None])
    pictures = {title: tiled(images) for title, images in panels.items()}
    widths = [picture.shape[2] for picture in pictures.values()]
    inches = 0.45 / sizes[-1]
    figure = Figure(figsize=(sum(widths) * inches + 1.6, 0.47 * len(labels) + 0.4), layout="constrained")
    axes = figure.subplots(1, len(pictures), width_ratios=widths, squeeze=False)[0]
    for axis, (title, picture) in zip(axes, pictures.items(), strict=True):
        _show(axis, as_picture(picture).quantize(SHOWN_COLOURS, Image.Quantize.FASTOCTREE).convert("RGB"), title)
    names = [legible(name, number) for number, name in enumerate(model.config.labels[:MOST_ROWS])]
    axes[0].set_yticks([(row + 0.5) * (sizes[-1] + 1) for row in range(len(names))], names, parse_math=False)
    return figure


def enlargements(model: LAPGAN, inputs: Sequence[ImageInput]) -> Figure:
    """A small copy of each image, blown up by interpolation and by the finest generator."""
    images = shown_images(inputs)
    figure = Figure(figsize=(8, 2.7 * len(images)), layout="constrained")
    for axes, image in zip(figure.subplots(len(images), 3, squeeze=False), images, strict=True):
        small = read_image(image, SHOWN_SIDE)
        blurred = as_picture(up(to_pixels(torch.tensor(small)[None]), 2 * SHOWN_SIDE)[0])
        columns = {"input": Image.fromarray(small), "bicubic": blurred, "with generated detail": model.predict(small)}
        for axis, (title, picture) in zip(axes, columns.items(), strict=True):
            _show(axis, picture, title)
    return figure


def growing(model: LAPGAN) -> list[Image.Image]:
    """A grid of samples, with each level fading in."""
    labels = row_labels(model).repeat_interleave(4)
    with model.inference():
        levels = model.grow(model.noises(len(labels), generator=seeded_by(0)), model.one_hot(labels))
    stills = [tiled(as_pixels(F.interpolate(x, SHOWN_SIDE)).unflatten(0, (-1, 4)).transpose(0, 1)) for x in levels]
    shares = (torch.arange(1, 2 * FADE_FRAMES + 1) / FADE_FRAMES).clamp(max=1).tolist()
    pairs = pairwise([torch.full_like(stills[0], 0.5), *stills])
    return [as_picture(before.lerp(after, share)) for before, after in pairs for share in shares]


def _show(axis: Axes, picture: Image.Image, title: str) -> None:
    axis.imshow(picture, interpolation="nearest")
    axis.set_title(title, fontsize=10)
    axis.set(xticks=[], yticks=[], frame_on=False)
