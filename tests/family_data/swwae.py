import shutil

from tiny import write_class_folders
from zoo.data.images import SAMPLES


def training_data(recipe, folder):
    for seed, split in enumerate(["train", "test", "unlabeled"]):
        write_class_folders(folder / split, seed=seed)
    return folder


def inputs(name, folder):
    shutil.copy(SAMPLES / "cat.jpg", folder / "photo.jpg")
    return ["photo.jpg"]
