"""Measure fine-tuning on six small tasks, beside training from scratch and plain fine-tuning.

It needs ZOO_DATA with cifar10, svhn and coil20. Runs that docs/results/finetuning.csv holds are not repeated.
"""

import argparse
import csv
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

import tables
import zoo
from zoo.core.allocator import reusing_memory
from zoo.data.augment import Augmentation
from zoo.data.datasets import load_images
from zoo.data.images import IMAGENET_MEAN, IMAGENET_STD, short_side, to_pixels
from zoo.data.step import Step
from zoo.data.tables import load_tables
from zoo.models.swwae.tuning import HABITS, unlabeled_seen

TASKS = [("cifar10", 10), ("cifar10", 100), ("svhn", 10), ("svhn", 100), ("coil20", 2), ("coil20", 5)]
UNLABELED = SCORED = 1000
RESNET = "microsoft/resnet-18"
PLAIN_RATE = 3e-4  # a little better than 1e-3 on spare training images
Runs = dict[tuple[str, str, int, int], list[str]]  # from (way, dataset, labels, seed) to the error and the seconds


def write_task(root: Path, dataset: str, labels: int, seed: int, tuning: bool) -> None:
    """Class folders in root/data, and loose images in root/more. With `tuning`, no test image is scored."""
    splits = load_tables(Path(os.environ["ZOO_DATA"], dataset))
    train = scored = splits["train"]
    classes, order = train.data["label"].to_numpy(), np.random.default_rng(seed).permutation(len(train))
    if dataset == "coil20":  # even poses train; of the odd ones, half are for choosing settings and half for the test
        poses = train.data["pose"].to_numpy()
        pool, scored_rows = order[poses[order] % 2 == 0], np.flatnonzero(poses % 4 == (1 if tuning else 3))
    elif tuning:
        pool, scored_rows = order[SCORED:], order[:SCORED]
    else:
        scored = splits["test"]
        pool, scored_rows = order, np.random.default_rng(0).permutation(len(scored))[:SCORED]
    labeled = np.concatenate([pool[classes[pool] == label][:labels] for label in np.unique(classes)])
    others = pool[~np.isin(pool, labeled)][:UNLABELED]
    for folder, table, rows in [
        ("data/train", train, labeled),
        ("data/test", scored, scored_rows),
        ("more", train, others),
    ]:
        for number, row in enumerate(table.select(rows)):
            place = root / folder / ("" if folder == "more" else f"{row['label']:02}")
            place.mkdir(parents=True, exist_ok=True)
            row["img" if "img" in row else "image"].save(place / f"{number}.png", compress_level=1)


def ours(model: str, unlabeled: bool, root: Path, seed: int) -> float:
    tuned = zoo.finetune(model, root / "data", unlabeled=root / "more" if unlabeled else None, seed=seed)
    return tuned.measurement.results["accuracy"]


def matched(architecture: str, largest: int, root: Path) -> tuple[int, int, int]:
    """The image size, batch and steps that give a baseline the work of ours with unlabelled images.

    Fitting a head is a forward pass, which is counted as a third of a step's work on an image.
    """
    habits, labeled = HABITS[architecture], len(list(root.glob("data/train/*/*")))
    side = short_side(next(root.glob("more/*")), largest)
    steps = habits.steps(labeled, habits.batch_size)
    passes = 2 * labeled + len(list(root.glob("more/*"))) + unlabeled_seen(steps, habits.batch_size)
    return min(habits.magnification * side, largest), habits.batch_size, steps + passes // (3 * habits.batch_size)


def scratch(root: Path, seed: int) -> float:
    size, batch_size, steps = matched("swwae", 96, root)
    sizes = {"image_size": size, "early_sizes": [], "batch_size": batch_size, "steps": steps, "compile": False}
    mild = {"flip": False, "least_area": 0.7, "strong_share": 0.25, "ema": 0.9, "learning_rate": 0.005}
    return zoo.train("swwae-stl10", root / "data", seed=seed, **sizes, **mild).measurement.results["accuracy"]


def plain(root: Path, seed: int) -> float:
    """The usual loop: a random head, AdamW on all the weights and all the labels, crops, and a one-cycle schedule."""
    from transformers import AutoModelForImageClassification

    size, batch_size, steps = matched("swwae-resnet", 160, root)
    train, test = (load_images(root / "data", split, size, 3) for split in ("train", "test"))
    torch.manual_seed(seed)
    net = AutoModelForImageClassification.from_pretrained(
        RESNET, num_labels=len(train.names), ignore_mismatched_sizes=True
    )
    net.to(memory_format=torch.channels_last).train()
    mean, std = torch.tensor([IMAGENET_MEAN, IMAGENET_STD]).view(2, 3, 1, 1)
    optimizer = torch.optim.AdamW(net.parameters(), PLAIN_RATE, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, PLAIN_RATE, total_steps=steps, pct_start=0.1)
    with reusing_memory(torch.device("cpu")):
        for number in range(steps):
            batch = train[Step(number, steps, seed).rows(len(train), batch_size)]
            pixels = Augmentation(least_area=0.7)(to_pixels(batch.read()), size, 0)
            F.cross_entropy(net((pixels - mean) / std).logits, batch.labels, label_smoothing=0.1).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        net.eval().requires_grad_(False)
        answers = [net((to_pixels(batch.read()) - mean) / std).logits.argmax(1) for batch in test.split(16)]
    return 100 * (torch.cat(answers) == test.labels).double().mean().item()


WAYS: dict[str, Callable[[Path, int], float]] = {
    "from scratch": scratch,
    "swwae-stl10": partial(ours, "swwae-stl10", False),
    "swwae-stl10 + unlabelled": partial(ours, "swwae-stl10", True),
    "resnet-18 plainly": plain,
    "resnet-18": partial(ours, RESNET, False),
    "resnet-18 + unlabelled": partial(ours, RESNET, True),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS))
    parser.add_argument("--datasets", nargs="+", default=[dataset for dataset, _ in TASKS])
    parser.add_argument("--seeds", type=int, default=3, help="each draws its own labels")
    parser.add_argument("--tuning", action="store_true", help="score spare training images, and record nothing")
    options = parser.parse_args()
    torch.set_num_threads(1)
    done = {} if options.tuning else recorded()
    for seed, task in product(range(options.seeds), (task for task in TASKS if task[0] in options.datasets)):
        if not (ways := [way for way in options.ways if (way, *task, seed) not in done]):
            continue
        with tempfile.TemporaryDirectory() as root:
            write_task(Path(root), *task, seed, options.tuning)
            for way in ways:
                start = time.process_time()
                error = 100 - WAYS[way](Path(root), seed)
                result = [f"{error:.2f}", f"{time.process_time() - start:.1f}"]
                print(way, *task, seed, *result, flush=True)
                if not options.tuning:
                    record(recorded() | {(way, *task, seed): result})  # another process may have added some


def recorded() -> Runs:
    lines = tables.FINETUNING.read_text().splitlines() if tables.FINETUNING.exists() else []
    return {(way, dataset, int(n), int(seed)): result for way, dataset, n, seed, *result in csv.reader(lines[1:])}


def record(runs: Runs) -> None:
    order = sorted(runs, key=lambda run: (list(WAYS).index(run[0]), TASKS.index(run[1:3]), run[3]))
    with tables.FINETUNING.open("w", newline="") as file:
        rows = [["way", "dataset", "labels", "seed", "error", "seconds"], *([*run, *runs[run]] for run in order)]
        csv.writer(file, lineterminator="\n").writerows(rows)


if __name__ == "__main__":
    main()
