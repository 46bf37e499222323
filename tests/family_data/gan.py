from PIL import Image

from tiny import write_class_folders
from zoo.data.images import SAMPLES


def training_data(recipe, folder):
    for seed, split in enumerate(["train", "test"]):
        write_class_folders(folder / split, seed=seed)
    return folder


def inputs(name, folder):
    Image.open(SAMPLES / "cat.jpg").resize((45, 30)).save(folder / "photo.jpg")
    return ["photo.jpg", "--output", "larger.png"]
