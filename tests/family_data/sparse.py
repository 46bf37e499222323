import numpy as np
from PIL import Image

from zoo.data.images import SAMPLES


def training_data(recipe, folder):
    """Small grey crops of a sample photo."""
    if recipe == "alista-planted":
        return None
    photo = np.asarray(Image.open(SAMPLES / "cat.jpg").convert("L"))
    for number in range(4):
        Image.fromarray(photo[30 * number :, 40 * number :][:40, :44]).save(folder / f"{number}.png")
    return folder


def inputs(name, folder):
    Image.open(SAMPLES / "cat.jpg").crop((60, 60, 160, 140)).save(folder / "photo.jpg")
    return ["photo.jpg", *(["--output", "denoised.png"] if name == "convsparse-bsd" else [])]
