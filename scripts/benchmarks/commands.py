"""The command line, from a new process to its exit."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from zoo.data.images import SAMPLES

from .harness import Case, Work

PLAIN_PREDICT = """
import sys, numpy, pathlib, torch, zoo
from torch.nn import functional as F
model, files = zoo.from_pretrained("swwae-stl10", device=sys.argv[2]), sorted(pathlib.Path(sys.argv[1]).iterdir())
layers = [torch.nn.MaxPool2d(2) if hasattr(layer, "window") else layer for layer in model.encoder]
net = torch.nn.Sequential(*layers, model.head).to(memory_format=torch.channels_last)
for start in range(0, len(files), 32):
    batch = files[start : start + 32]
    with torch.no_grad():
        pixels = model.as_input(torch.from_numpy(numpy.stack([model.read(file) for file in batch])))
        for file, label in zip(batch, net((pixels - model.mean) / model.std).argmax(1).tolist()):
            print(f"{file}: {model.config.labels[label]}")
"""
# A child's peak memory starts from its parent's, so a small process in between does the measuring.
MEASURE = (
    "import resource as r, subprocess as s, sys; s.check_call(sys.argv[1:]); print(r.getrusage(r.RUSAGE_CHILDREN)[2])"
)


class Output(NamedTuple):
    lines: list[str]
    megabytes: float


def cases(device: torch.device) -> Iterator[Case]:
    predict = ("predict", "swwae-stl10", "--device", device)
    yield Case("cold start", "`zoo list`", partial(cold, "swwae-stl10", "list"))
    yield Case("cold start", "`zoo predict`, one photo", partial(cold, ": cat ", *predict, SAMPLES / "cat.jpg"))
    for count in (1_000, 10_000):
        yield Case("many photos", f"{count:,} JPEGs of 320x240", partial(many, count, predict))
    for model in ("swwae-stl10", "microsoft/resnet-18"):
        yield Case("fine-tuning time", f"`{model}`, 500 JPEGs of 2000x1500", partial(tuned, model, 500, 2000, device))
    for count in (10_000, 100_000):
        name = f"`swwae-stl10 --steps 20`, {count:,} JPEGs of 128x96"
        yield Case("fine-tuning time", name, partial(tuned, "swwae-stl10", count, 128, device, "--steps", 20))


def python(*arguments: object) -> Output:
    command = [sys.executable, "-S", "-c", MEASURE, sys.executable, *map(str, arguments)]
    *lines, kilobytes = subprocess.check_output(command, text=True).splitlines()
    return Output(lines, int(kilobytes) * 1024 / 1e6)


def cold(expected: str, *arguments: object) -> Work:
    def check(ours: Output, _: Output) -> None:
        assert any(expected in line for line in ours.lines), ours

    peers = {"`import torch`": partial(python, "-c", "import torch")}
    return Work(partial(python, "-m", "zoo", *arguments), peers, check, own_peak=lambda output: output.megabytes)


def crops(count: int, width: int) -> Iterator[tuple[str, Image.Image]]:
    """Different parts of the sample photos, each with its photo's name."""
    photos = [(path.stem, Image.open(path).resize((width * 5 // 4, width))) for path in sorted(SAMPLES.glob("*.jpg"))]
    for i, (left, top) in enumerate(np.random.default_rng(0).integers(width // 4, size=(count, 2)).tolist()):
        name, photo = photos[i % len(photos)]
        yield name, photo.crop((left, top, left + width, top + width * 3 // 4))


def tuned(model: str, count: int, width: int, device: torch.device, *options: object) -> Work:
    folder = tempfile.TemporaryDirectory()
    for i, (name, crop) in enumerate(crops(count, width)):
        (place := Path(folder.name, "photos", name)).mkdir(parents=True, exist_ok=True)
        crop.save(place / f"{i:06}.jpg")

    def run() -> Output:
        paths = (Path(folder.name, "photos"), "--output", Path(folder.name, "model"))
        output = python("-m", "zoo", "finetune", model, *paths, "--device", device, *options)
        assert float(output.lines[-1].split()[-1]) > 95, output
        return output

    note = "One run each, from the command to the saved model."
    return Work(run, {}, once=True, note=note, own_peak=lambda output: output.megabytes)


def many(count: int, predict: tuple[object, ...]) -> Work:
    folder = tempfile.TemporaryDirectory()
    for i, (_, crop) in enumerate(crops(count, 320)):
        crop.save(Path(folder.name, f"{i:05}.jpg"))

    def check(ours: Output, theirs: Output) -> None:
        same = sum(line.startswith(start) for line, start in zip(ours.lines, theirs.lines, strict=True))
        assert same >= 0.999 * count, f"{same} of {count} labels agree"

    return Work(
        lambda: python("-m", "zoo", *predict, folder.name),
        {"plain script": lambda: python("-c", PLAIN_PREDICT, folder.name, predict[-1])},
        check,
        once=True,
        note="One run each.",
        own_peak=lambda output: output.megabytes,
    )
