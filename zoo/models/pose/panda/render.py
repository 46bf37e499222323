"""Articulated figures among clutter. Pose, colours, background and each attribute are drawn independently."""

import numpy as np
import torch
from PIL import Image, ImageDraw

from ..people import People
from ..skeleton import JOINTS

ATTRIBUTES = ("hat", "glasses", "beard", "long sleeves", "gloves", "long trousers")
SHARE = 0.35  # of figures that have each
FINE = 2  # it is drawn this much larger, for smooth edges
Colour = tuple[int, ...]


def rendered_people(count: int, side: int, seed: int, split: str) -> People:
    """No two splits share a pose or an appearance: each has its own random stream."""
    random = np.random.default_rng([seed, *split.encode()])
    pictures, joints, attributes = map(np.stack, zip(*(_figure(random, side) for _ in range(count)), strict=True))
    return People(
        torch.from_numpy(pictures),
        torch.from_numpy(joints).float(),
        np.full(count, ""),
        torch.from_numpy(attributes).float(),
        ATTRIBUTES,
    )


def _figure(random: np.random.Generator, side: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Points are complex numbers here, so that a product turns them."""
    joints, canvas = _pose(random), FINE * side
    points = np.array([joints[name] for name in JOINTS])
    low, high = (complex(bound(points.real), bound(points.imag)) for bound in (np.min, np.max))
    torso = canvas * random.uniform(0.62, 0.8) / max((high - low).real, (high - low).imag, 2.8)
    points = (points - (low + high) / 2) * torso + canvas * complex(*random.normal(0.5, 0.02, 2))
    has = random.random(len(ATTRIBUTES)) < SHARE
    picture = _background(random, canvas)
    _draw(Pen(picture, torso), dict(zip(JOINTS, points, strict=True)), dict(zip(ATTRIBUTES, has, strict=True)), random)
    pixels = np.asarray(picture.reduce(FINE)) * np.float32(random.uniform(0.7, 1.1))
    pixels += 5 * random.standard_normal(pixels.shape, np.float32)
    return pixels.clip(0, 255).astype(np.uint8), np.c_[points.real, points.imag] / FINE - 0.5, has


def _pose(random: np.random.Generator) -> dict[str, complex]:
    """A figure that faces us, in torso lengths, with y downwards."""

    def bone(length: float, degrees: float) -> complex:
        return length * random.uniform(0.85, 1.1) * 1j * np.exp(1j * np.radians(degrees))

    joints = {"neck": -1j, "head top": -1j + bone(0.58, 180 + random.uniform(-30, 30))}
    for side, out in (("right", 1), ("left", -1)):
        arm, leg = random.uniform(5, 150), random.uniform(-5, 60)
        joints[f"{side} shoulder"] = at = -0.9j - out * random.uniform(0.24, 0.33)
        joints[f"{side} elbow"] = at = at + bone(0.58, out * arm)
        joints[f"{side} wrist"] = at + bone(0.54, out * (arm + random.uniform(-90, 90)))
        joints[f"{side} hip"] = at = -out * random.uniform(0.14, 0.2)
        joints[f"{side} knee"] = at = at + bone(0.78, out * leg)
        joints[f"{side} ankle"] = at + bone(0.74, out * (leg + random.uniform(-70, 15)))
    lean = np.exp(1j * np.radians(random.uniform(-40, 40)))
    return {name: point * lean for name, point in joints.items()}


class Pen:
    """Widths are in torso lengths."""

    def __init__(self, picture: Image.Image, torso: float) -> None:
        self.draw, self.torso = ImageDraw.Draw(picture), torso

    def disc(self, centre: complex, width: float, fill: Colour | None, rim: Colour | None = None) -> None:
        self.draw.circle((centre.real, centre.imag), width * self.torso / 2, fill, rim, FINE)

    def polygon(self, corners: list[complex], fill: Colour) -> None:
        self.draw.polygon([(corner.real, corner.imag) for corner in corners], fill)

    def limb(self, start: complex, end: complex, width: float, fill: Colour) -> None:
        across = (end - start) / abs(end - start) * 0.5j * width * self.torso
        self.polygon([start + across, end + across, end - across, start - across], fill)
        self.disc(start, width, fill)
        self.disc(end, width, fill)


def _colour(random: np.random.Generator, most: int = 256) -> Colour:
    return tuple(random.integers(most, size=3).tolist())


def _skin(random: np.random.Generator) -> Colour:
    return tuple((np.array([250, 205, 170]) * random.uniform(0.45, 1) + random.uniform(-5, 5, 3)).astype(int).tolist())


def _background(random: np.random.Generator, canvas: int) -> Image.Image:
    patches = Image.fromarray(random.integers(40, 230, (4, 4, 3), np.uint8))
    picture = patches.resize((canvas, canvas), Image.Resampling.BILINEAR)
    pen = Pen(picture, canvas / 4)
    for _ in range(14):  # bars and rings, some in the colours of skin
        start, along = complex(*random.uniform(0, canvas, 2)), complex(*random.normal(0, canvas / 10, 2))
        pen.limb(start, start + along, random.uniform(0.04, 0.3), (_skin if random.random() < 0.3 else _colour)(random))
        pen.disc(complex(*random.uniform(0, canvas, 2)), random.uniform(0.1, 0.4), None, _colour(random))
    return picture


def _draw(pen: Pen, joints: dict[str, complex], has: dict[str, bool], random: np.random.Generator) -> None:
    skin, hair, frames = _skin(random), _colour(random, 110), _colour(random, 90)
    shirt, trousers, shoes, hat, gloves = (_colour(random) for _ in range(5))
    for side in ("right", "left"):
        hip, knee, ankle = (joints[f"{side} {name}"] for name in ("hip", "knee", "ankle"))
        pen.limb(knee, ankle, 0.2, trousers if has["long trousers"] else skin)
        pen.limb(hip, knee, 0.27, trousers)
        pen.disc(ankle, 0.24, shoes)
    trunk = [joints[name] for name in ("right shoulder", "left shoulder", "left hip", "right hip")]
    pen.polygon(trunk, shirt)
    for corner, following in zip(trunk, [*trunk[1:], trunk[0]], strict=True):
        pen.limb(corner, following, 0.2, shirt)

    def head(x: float, y: float) -> complex:  # y runs from the neck at 0 to the top at 1
        return joints["neck"] + (joints["head top"] - joints["neck"]) * complex(y, x)

    pen.limb(head(0, 0), head(0, 0.3), 0.16, skin)
    pen.disc(head(0, 0.62), 0.46, hair)
    pen.disc(head(0, 0.48), 0.42, skin)
    if has["beard"]:
        pen.polygon([head(-0.3, 0.32), head(0.3, 0.32), head(0.14, 0.06), head(-0.14, 0.06)], hair)
    pen.limb(head(-0.07, 0.28), head(0.07, 0.28), 0.03, (150, 60, 60))
    for eye in (head(-0.17, 0.56), head(0.17, 0.56)):
        pen.disc(eye, 0.05, (30, 30, 30))
        if has["glasses"]:
            pen.disc(eye, 0.18, None, frames)
    if has["hat"]:
        crown, brim = random.uniform(1.0, 1.2), random.uniform(0.38, 0.6)
        pen.polygon([head(-0.34, 0.8), head(0.34, 0.8), head(0.26, crown), head(-0.26, crown)], hat)
        pen.limb(head(-brim, 0.8), head(brim, 0.8), 0.05, hat)
    for side in ("right", "left"):
        shoulder, elbow, wrist = (joints[f"{side} {name}"] for name in ("shoulder", "elbow", "wrist"))
        pen.limb(elbow, wrist, 0.15, shirt if has["long sleeves"] else skin)
        pen.limb(shoulder, elbow, 0.19, shirt)
        pen.disc(wrist + 0.1 * (wrist - elbow), 0.2, gloves if has["gloves"] else skin)
