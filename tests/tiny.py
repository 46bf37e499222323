"""Models and data small enough to train in a moment."""

import numpy as np
from PIL import Image

from zoo.models.swwae.config import SWWAEConfig
from zoo.models.swwae.model import SWWAE

COLOURS = {"blue": (30, 60, 220), "red": (220, 40, 30)}


def swwae(**changes):
    fields = {"architecture": "(8)3c-2p-(16)3c-2p-(16)3r-2fc", "labels": ("a", "b"), "image_size": 16}
    return SWWAE(SWWAEConfig(**fields | {"batch_norm": True} | changes))


def write_class_folders(root, count=12, colours=COLOURS, seed=0):
    """Noisy squares, of one colour a class."""
    rng = np.random.default_rng(seed)
    for name, colour in colours.items():
        (root / name).mkdir(parents=True)
        for i in range(count):
            pixels = np.clip(rng.normal(colour, 30, (16, 16, 3)), 0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(root / name / f"{i}.png")
    return root
