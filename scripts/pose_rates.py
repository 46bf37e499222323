"""Draw a pose model's detection rates on the test split, and measure its search on people pasted into larger photos."""

import argparse
import json

import numpy as np
import torch
from PIL import Image

import tables
import zoo
from zoo.data.datasets import locate
from zoo.data.images import SAMPLES
from zoo.models.pose.figures import detection_rates
from zoo.models.pose.model import Pose
from zoo.models.pose.people import People, load_people, stored_side
from zoo.models.pose.skeleton import pck, relative_errors
from zoo_kernels import cpu_loops

CANVAS = (480, 360)


def pasted(people: People) -> tuple[list[Image.Image], torch.Tensor]:
    """Each picture, less its grey frame, anywhere on a sample photo at 1 to 2 times its size; and its joints there."""
    random, photos, joints = np.random.default_rng(0), [], []
    backgrounds = [Image.open(path).resize(CANVAS) for path in sorted(SAMPLES.glob("*.jpg"))]
    for picture, points in zip(people.pictures.numpy(), people.joints, strict=True):
        side = round(len(picture) * random.uniform(1, 2))
        corner = random.integers(np.subtract(CANVAS, side))
        mask = Image.fromarray((picture != picture[0, 0]).any(2)).resize((side, side))
        photos.append(backgrounds[random.integers(len(backgrounds))].copy())
        photos[-1].paste(Image.fromarray(picture).resize((side, side)), corner.tolist(), mask)
        joints.append((points + 0.5) * side / len(picture) - 0.5 + torch.from_numpy(corner))
    return photos, torch.stack(joints)


def search_scores(model: Pose, people: People) -> dict[str, float]:
    photos, truth = pasted(people)
    scores = {"as cropped": model.pck(people)}
    for name, search in {"pasted, searching": True, "pasted, not searching": False}.items():
        found = [[[joint["x"], joint["y"]] for joint in answer] for answer in model.predict(photos, search=search)]
        scores[name] = pck(relative_errors(torch.tensor(found), truth))
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="by default, LSP under ZOO_DATA")
    parser.add_argument("--people", type=int, default=30, help="how many to paste, evenly spread over the split")
    options = parser.parse_args()
    model = zoo.from_pretrained("pose-lsp")
    people = load_people(locate(options.data, model.record.dataset), "test", stored_side(model.config.size))
    detection_rates(model.errors(people)).savefig(tables.RESULTS / "pose-lsp-rates.png", metadata={"Software": None})
    with cpu_loops():
        print(json.dumps(search_scores(model, people[torch.linspace(0, len(people) - 1, options.people).long()])))


if __name__ == "__main__":
    main()
