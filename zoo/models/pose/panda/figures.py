"""The people who score highest for an attribute, and the patches that they are judged by."""

from collections.abc import Sequence

import torch
from matplotlib.figure import Figure

from zoo.data.folders import shown_images
from zoo.data.images import ImageInput, to_pixels

from ..people import stored_side
from .model import Panda
from .parts import PARTS
from .render import rendered_people

CANDIDATES, SHOWN = 48, len(PARTS)


def top_scoring(model: Panda, inputs: Sequence[ImageInput]) -> Figure:
    """A row for each of the first two attributes, then the aligned parts of the first person."""
    if len(inputs):
        pictures = torch.stack([model.square(image) for image in shown_images(inputs, 1000)])
    else:
        pictures = rendered_people(CANDIDATES, stored_side(model.config.size), 0, "figure").pictures
    (margins,) = model.over(lambda batch: [model(to_pixels(batch))], pictures)
    labels = model.config.labels[:2]
    figure = Figure(figsize=(6.6, 1.3 * len(labels) + 1.7), dpi=64, layout="constrained")
    figure.suptitle("Highest scores" + ("" if len(inputs) else f" among {CANDIDATES} rendered figures"))
    *rows, last = axes = figure.subplots(len(labels) + 1, SHOWN)
    for axis in axes.flat:
        axis.set(xticks=[], yticks=[], frame_on=False)
    for row, label, scores in zip(rows, labels, margins.T, strict=False):
        row[0].set_ylabel(label, parse_math=False)
        for axis, person in zip(row, scores.argsort(descending=True), strict=False):
            axis.imshow(pictures[person].numpy())
            axis.set_xlabel(f"{scores[person]:+.2f}")
    pixels = to_pixels(pictures[margins[:, 0].argmax(), None]).to(model.device)
    with model.inference():
        patches = model.views(pixels, *model.pose(pixels))["patches"][0]
    last[0].set_ylabel("parts of the first")
    for axis, name, patch in zip(last, PARTS, patches.clamp(0, 1).cpu(), strict=True):
        axis.imshow(patch.permute(1, 2, 0).numpy(), interpolation="nearest")
        axis.set_xlabel(name)
    return figure
