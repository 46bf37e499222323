"""Skeletons on pictures, and heat maps in colour."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageColor, ImageDraw
from torch import Tensor

from .skeleton import JOINTS, LIMBS

SIDES = {"right": "#ff5040", "left": "#30c0ff"}
MIDDLE = "#ffe040"
JOINT_COLOURS = [SIDES.get(name.split()[0], MIDDLE) for name in JOINTS]
LIMB_COLOURS = [JOINT_COLOURS[a] if JOINT_COLOURS[a] == JOINT_COLOURS[b] else MIDDLE for a, b in LIMBS]


def with_bones(
    picture: np.ndarray, points: np.ndarray, bones: Sequence[tuple[int, int]], colours: Sequence[str]
) -> Image.Image:
    image = Image.fromarray(picture)
    draw, width = ImageDraw.Draw(image), max(round(np.ptp(points, axis=0).max() / 50), 1)
    for bone, colour in zip(bones, colours, strict=True):
        draw.line(points[list(bone)].round().ravel().tolist(), colour, width)
    for point in points.round().tolist():
        draw.circle(point, width, "white", "black" if width > 2 else None)
    return image


def with_skeleton(picture: np.ndarray, joints: np.ndarray) -> Image.Image:
    """The person's own right side is red, and the left is blue."""
    return with_bones(picture, joints, LIMBS, LIMB_COLOURS)


def coloured_heat(log_maps: Tensor, colours: Sequence[str]) -> np.ndarray:
    """Maps (J, H, W) in one RGB picture, each as bright as its peak. The square root shows their weaker modes."""
    heat = ((log_maps - log_maps.amax((1, 2), keepdim=True)) / 2).exp().numpy(force=True)
    return (heat[..., None] * np.array([ImageColor.getrgb(x) for x in colours])[:, None, None]).max(0).astype(np.uint8)
