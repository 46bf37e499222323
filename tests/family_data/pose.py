import csv
import shutil

import numpy as np
from PIL import Image

from zoo.models.pose.figures import SAMPLE
from zoo.models.pose.hand.kinematics import MARKED
from zoo.models.pose.hand.render import rendered_frames
from zoo.models.pose.panda.render import rendered_people
from zoo.models.pose.skeleton import JOINTS


def write_csv(path, header, rows):
    with path.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *rows])


def write_people(folder, split, count, side=42):
    people, rows = rendered_people(count, side, 0, split), []
    for i, (picture, joints, flags) in enumerate(zip(people.pictures, people.joints, people.attributes, strict=True)):
        Image.fromarray(picture.numpy()).save(folder / f"{split}{i}.png")
        rows.append([f"{split}{i}.png", *joints.flatten().tolist(), *flags.int().tolist()])
    write_csv(folder / f"{split}.csv", ["image", *(f"{j} {a}" for j in JOINTS for a in "xy"), *people.names], rows)
    return people


def write_frames(folder, split, count):
    frames, rows = list(rendered_frames(count, 0, split)), []
    for i, (depth, camera, marks) in enumerate(frames):
        Image.fromarray(depth.astype(np.uint16)).save(folder / f"{split}{i}.png")
        rows.append([f"{split}{i}.png", *camera.project(marks).flatten().tolist()])
    write_csv(folder / f"{split}.csv", ["image", *(f"{j} {a}" for j in MARKED for a in "xyz")], rows)
    return frames


def training_data(recipe, folder):
    if recipe.endswith("rendered"):
        return None
    write_people(folder, "train", 10)
    write_people(folder, "test", 2)
    return folder


def inputs(name, folder):
    if name.startswith("hand"):
        Image.fromarray(next(rendered_frames(1, 0, "sample")).depth.astype(np.uint16)).save(folder / "depth.png")
        return ["depth.png"]
    if name.startswith("panda"):
        Image.fromarray(rendered_people(1, 128, 0, "sample").pictures[0].numpy()).save(folder / "person.png")
        return ["person.png"]
    shutil.copy(SAMPLE, folder / "photo.jpg")
    return ["photo.jpg"]
