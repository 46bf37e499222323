from PIL import Image

from tiny import write_class_folders
from zoo.data.images import SAMPLES
from zoo.models.swwae.figures import printed


def training_data(recipe, folder):
    for seed, split in enumerate(["train", "test", "unlabeled"]):
        write_class_folders(folder / split, seed=seed)
    (folder / "fold_indices.txt").write_text("0 1 6 7 8 12 13\n")
    return folder


def inputs(name, folder):
    (printed("3") if name == "swwae-mnist" else Image.open(SAMPLES / "cat.jpg")).save(folder / "photo.jpg")
    return ["photo.jpg"]
