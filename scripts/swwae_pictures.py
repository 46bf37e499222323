"""Draw the pictures of docs/swwae.md: where against upsampling by pool size, the ladder, and error against labels."""

from itertools import product

import numpy as np
import torch
from matplotlib.figure import Figure

import tables
from zoo.data.datasets import load_images, locate
from zoo.data.images import SAMPLES
from zoo.models.swwae.architecture import parse
from zoo.models.swwae.model import SWWAE
from zoo.models.swwae.recipes import MNIST, STL10
from zoo.training.loop import fit
from zoo.training.run import Run
from zoo.training.settings import Training

WINDOWS, SIDE = (2, 4, 8, 16), 96


def by_pool_size() -> Figure:
    """One-stage auto-encoders, each trained briefly on STL-10 without labels, on a photo that none has seen."""
    images, cpu = load_images(locate(None, STL10.dataset), "train", SIDE, 3), torch.device("cpu")
    training = Training(steps=200, batch_size=16, optimizer="muon", learning_rate=0.01, compile=False)
    batches = STL10.with_settings({"early_sizes": [[1, 32]], "strong_share": 0}).feed.batches(images, images, 16, cpu)
    figure = Figure(figsize=(9, 4.1), layout="constrained")
    axes = figure.subplots(2, 1 + len(WINDOWS))
    for (row, unpool), (column, window) in product(enumerate(("where", "upsample")), enumerate(WINDOWS, 1)):
        torch.manual_seed(0)
        settings = {"architecture": f"(16)5c-(32)3c-{window}p-10fc", "unpool": unpool, "decoded_share": 1}
        model = SWWAE(STL10.with_settings(settings | {"batch_norm": False}).config)
        fit(model, lambda step: {"weak": batches(step)["pixels"]}, training, Run(cpu, {}))
        pixels = model.as_input(torch.tensor(model.read(SAMPLES / "cat.jpg")[None]))
        with model.inference():
            psnr = model.scores(pixels, torch.zeros(1))["psnr"].item()
            shown = {0: (pixels, "input"), column: (model.decode(*model.encode(pixels)), f"{window}p: {psnr:.1f} dB")}
        for place, (image, title) in shown.items():
            axes[row, place].imshow(image[0].permute(1, 2, 0), interpolation="nearest")
            axes[row, place].set(title=title, xticks=[], yticks=[], ylabel="" if place else unpool)
    return figure


def ladder() -> Figure:
    figure = Figure(figsize=(6, 5.4), layout="constrained")
    axis, layers = figure.subplots(), parse(MNIST.config.architecture, 1)[0]

    def box(x: float, y: float, text: str, colour: str) -> None:
        axis.text(x, y, text, ha="center", va="center", bbox={"boxstyle": "round", "facecolor": colour})

    def arrow(start: tuple[float, float], end: tuple[float, float], text: str = "", **style: str) -> None:
        axis.annotate("", end, start, arrowprops={"arrowstyle": "->"} | style, zorder=1)
        axis.text(0.5, end[1] + 0.08, text, ha="center", color=style.get("color"), size=9)

    top = len(layers) + 1
    for y, (kind, size, inputs, outputs) in enumerate(layers, 1):
        if kind == "p":
            box(0, y, f"pool {size}x{size}", "#fde9c4")
            box(1, y, "unpool", "#fde9c4")
            arrow((0.14, y), (0.89, y), "where", color="#b36b00")
        else:
            box(0, y, f"conv {inputs} to {outputs}", "#d3e3f5")
            box(1, y, f"conv {outputs} to {inputs}", "#d3e3f5")
            arrow((0.03, y - 0.5), (0.97, y - 0.5), "L2M" if y > 1 else "L2rec", color="#b02a2a", arrowstyle="<->")
    for x, y, text in [(0, 0, "image"), (1, 0, "reconstruction"), (0, top + 0.3, "softmax: NLL")]:
        box(x, y, text, "white")
    arrow((0, 0), (0, top + 0.05))
    arrow((0, top - 0.4), (1, top - 0.4), "what")
    arrow((1, top - 0.4), (1, 0.25))
    axis.set(xlim=(-0.25, 1.25), ylim=(-0.4, top + 0.7))
    axis.set_axis_off()
    return figure


def error_against_labels() -> Figure:
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    runs = [run for run in tables.rows_of(tables.FEW_LABELS) if run["table"] == "labels"]
    for axis, name in zip(figure.subplots(1, 2), ("MNIST", "SVHN"), strict=True):
        rows = list(dict.fromkeys(run["row"] for run in runs if run["row"].startswith(name)))
        for column, label in [("talk", "the talk"), ("error", "ours")]:
            errors = [np.mean([float(run[column]) for run in runs if run["row"] == row]) for row in rows]
            axis.plot([row.partition(", ")[2] for row in rows], errors, "o-", label=label)
        axis.set(title=name, xlabel="labels", ylabel="test error (%)", ylim=0)
        axis.legend(frameon=False)
    return figure


if __name__ == "__main__":
    for draw in (ladder, error_against_labels, by_pool_size):
        draw().savefig(tables.RESULTS / f"swwae-{draw.__name__.replace('_', '-')}.png", metadata={"Software": None})
