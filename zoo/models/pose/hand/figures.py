"""Depth, heat maps and the fitted hand."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from PIL import Image

from zoo.core.errors import ZooError
from zoo.data.folders import shown_images

from ..drawing import coloured_heat, with_bones
from .crops import CUBE
from .depth import read_depth
from .kinematics import BONES, MARKS, joints_of
from .model import Hand
from .render import rendered_frames

FINGER_COLOURS = ("#ff5a5a", "#ffb030", "#50e070", "#40c8ff", "#d080ff")
COLOURS = [colour for colour in FINGER_COLOURS for _ in range(4)]
ZOOM = 2


def with_hand(depth: np.ndarray, joints: np.ndarray) -> Image.Image:
    """`joints` (21, 3) are in pixels and millimetres. The greys span the depths round them."""
    shades = (0.6 - (depth - joints[:, 2].mean()) / CUBE).clip(0.15, 1) * (depth > 0)
    return with_bones(_grey(shades), joints[:, :2], BONES, COLOURS)


def hand_figure(model: Hand, inputs: Sequence[Any]) -> Figure:
    if len(inputs):
        depths = [read_depth(image) for image in shown_images(inputs)]
    else:
        depths = [frame.depth for frame in rendered_frames(3, 0, "figure")]
    figure = Figure(figsize=(7.2, 1.7 * len(depths) + 0.3), dpi=72, layout="constrained")
    axes = figure.subplots(len(depths), 4, squeeze=False, width_ratios=[4 / 3, 1, 1, 1])
    titles = ("depth" if len(inputs) else "rendered depth", "the forest's crop", "heat maps", "fitted hand")
    for axis, title in zip(axes[0], titles, strict=True):
        axis.set_title(title)
    for axis in axes.flat:
        axis.set_axis_off()
    for row, depth in zip(axes, depths, strict=True):
        row[0].imshow(colormaps["bone_r"](depth / depth.max()), interpolation="nearest")
        try:
            cube, crop, reading = model.look(depth)
        except ZooError:
            row[1].text(0.5, 0.5, "no hand found", ha="center")
            continue
        shown = _grey(crop[0].numpy()).repeat(ZOOM, 0).repeat(ZOOM, 1)
        joints = (cube.to_crop(joints_of(reading.poses)[0])[:, :2] + 0.5) * ZOOM - 0.5
        row[1].imshow(shown)
        row[2].imshow(coloured_heat(reading.maps[0], [["white", *COLOURS][mark] for mark in MARKS]))
        row[3].imshow(with_bones(shown, joints, BONES, COLOURS))
    return figure


def _grey(shades: np.ndarray) -> np.ndarray:
    return (255 * shades).astype(np.uint8)[..., None].repeat(3, 2)
