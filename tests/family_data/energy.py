import numpy as np
from PIL import Image


def write_digits(folder):
    random = np.random.default_rng(0)
    for split in ("train", "test"):
        for digit in "012":
            (folder / split / digit).mkdir(parents=True)
            for number in range(3):
                picture = Image.fromarray(random.integers(256, size=(28, 28), dtype=np.uint8))
                picture.save(folder / split / digit / f"{number}.png")
    return folder


def training_data(recipe, folder):
    if recipe == "detector":
        np.save(folder / "rows.npy", np.random.default_rng(0).normal(size=(40, 3)))
        return folder / "rows.npy"
    return None if recipe == "spiral" else write_digits(folder)


def inputs(name, folder):
    from zoo.models.energy.digit_figures import typeset

    file, text = ("digit.png", "3") if name == "rbm-mnist" else ("strip.png", "2015")
    typeset(text).save(folder / file)
    return [file]
