import shutil

from tiny import write_class_folders
from zoo.data.images import SAMPLES


def training_data(recipe, folder):
    for seed, split in enumerate(["train", "test", "unlabeled"]):
        write_class_folders(folder / split, seed=seed)
    (folder / "fold_indices.txt").write_text("0 1 6 7 8 12 13\n")
    return folder


def inputs(name, folder):
    shutil.copy(SAMPLES / "cat.jpg", folder / "photo.jpg")
    return ["photo.jpg"]
