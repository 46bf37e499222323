from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from zoo_kernels import sparse_encode

from .convolutional import ConvSparseCoding
from .denoiser import Denoiser, psnr
from .dictionary import SparseCoding
from .encoders import cod_iterates
from .image_model import scoring_generator
from .mosaic import show_grey, show_mosaic
from .photos import Photos
from .planted import PlantedRecovery, decibels
from .psd import PSD
from .solvers import code_error, lasso_iterates

STEPS = 100
SHOWN_SIDE = 96  # of a denoised sample


def plot_errors(axis: Axes, errors: Mapping[str, Sequence[float]], label: str, learned: str = "") -> None:
    for name, curve in errors.items():
        axis.plot(range(1, len(curve) + 1), curve, "ko-" if name == learned else "-", label=name, markersize=4)
    axis.set(xlabel="steps", ylabel=label)
    axis.legend(frameon=False)
    axis.spines[["top", "right"]].set_visible(False)


def classic_solvers(y: Tensor, dictionary: Tensor, alpha: float, steps: int) -> dict[str, Iterable[Tensor]]:
    return {
        "ISTA": islice(lasso_iterates(y, dictionary, alpha, accelerate=False), steps),
        "FISTA": islice(lasso_iterates(y, dictionary, alpha, accelerate=True), steps),
        "coordinate descent": cod_iterates(y, dictionary, alpha, steps),
    }


def atoms_and_solvers(model: SparseCoding, photos: Photos) -> Figure:
    """The dictionary, how fast each solver nears the exact codes of the photos' patches, and the factor graph."""
    figure = Figure(figsize=(10, 5.6), layout="constrained")
    axes = figure.subplot_mosaic([["atoms", "errors"], ["atoms", "graph"]], width_ratios=(5, 4), height_ratios=(5, 3))
    show_mosaic(axes["atoms"], model.filters(), f"the {model.config.atoms} atoms")
    y = model.signals(photos, 256)
    solvers, exact = classic_solvers(y, model.dictionary, model.config.alpha, STEPS), model.infer(y)
    learned = f"learned: {model.config.encoder}" if isinstance(model, PSD) else ""
    if isinstance(model, PSD):
        solvers[learned] = model.encoder.iterates(y)
    errors = {name: [code_error(z, exact) for z in iterates] for name, iterates in solvers.items()}
    plot_errors(axes["errors"], errors, "error to the exact code (%)", learned)
    axes["errors"].set(xscale="log", yscale="log", ylim=(0.1, 200))
    factor_graph(axes["graph"], with_encoder=bool(learned))
    return figure


def factor_graph(axis: Axes, with_encoder: bool) -> None:
    """Variables are round, functions are rounded, and terms of the energy are square."""
    nodes = {
        "y": (0, 0),
        "z": (6, 0),
        "$Dz$": (4, 1),
        r"$\frac{1}{2}|y - Dz|^2$": (1.8, 1),
        r"$\alpha |z|_1$": (7.6, 0),
    }
    arrows = [(1, 2), (2, 3), (0, 3), (1, 4)]
    if with_encoder:
        nodes |= {"$g(y)$": (1.8, -1), r"$\frac{\gamma}{2}|z - g(y)|^2$": (4, -1)}
        arrows += [(0, 5), (5, 6), (1, 6)]
    boxes = []
    for text, place in nodes.items():
        shape, colour = (
            ("circle", "white") if len(text) == 1 else ("square", "#fbd5d0") if "|" in text else ("round", "#d3e3f5")
        )
        boxes.append(axis.text(*place, text, ha="center", va="center", bbox={"boxstyle": shape, "facecolor": colour}))
    for start, end in arrows:
        style = {"arrowstyle": "->", "patchA": boxes[start].get_bbox_patch(), "patchB": boxes[end].get_bbox_patch()}
        axis.annotate("", boxes[end].get_position(), boxes[start].get_position(), arrowprops=style, zorder=4)
    axis.set(xlim=(-0.5, 8.3), ylim=(-1.6, 1.6))
    axis.set_axis_off()


def recovery(model: PlantedRecovery) -> Figure:
    figure, (y, z), depth = (
        Figure(figsize=(6, 4.2), layout="constrained"),
        model.plant(256, scoring_generator()),
        model.config.depth,
    )
    solvers, dictionary = classic_solvers(y, model.encoder.D, model.config.alpha, depth), model.encoder.D
    most = max(1, int(z.count_nonzero(1).max()))
    solvers[f"CGIHT, {most} atoms"] = (
        sparse_encode(y, dictionary, n_nonzero=most, method="cgiht", tol=0, max_iter=t + 1) for t in range(depth)
    )
    solvers["ALISTA"] = model.encoder.iterates(y)
    errors = {name: [decibels(code_error(found, z)) for found in iterates] for name, iterates in solvers.items()}
    plot_errors(figure.subplots(), errors, "error to the planted code (dB)", "ALISTA")
    return figure


def filters_and_maps(model: ConvSparseCoding, photos: Photos) -> Figure:
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    filters, image, maps = figure.subplots(1, 3)
    y = model.signals(photos, 1, photos.at_most(SHOWN_SIDE))
    z = model.encode(y)[0]
    show_mosaic(filters, model.filters(), f"the {len(z)} filters")
    show_grey(image, y[0, 0].numpy(force=True) / 3, "a whitened crop")
    show_mosaic(maps, z[z.abs().sum((1, 2)).argsort(descending=True)[:4]], "its busiest maps")
    return figure


def before_and_after(model: Denoiser, images: Sequence[Tensor], sigma: float | None) -> Figure:
    """With `sigma`, that noise is first added to the middle of each image. The model is never told it."""
    figure = Figure(figsize=((2.1 if sigma else 6) * len(images), 4.6 if sigma else 9), layout="constrained")
    generator = scoring_generator()
    for axes, image in zip(figure.subplots(2, len(images), squeeze=False).T, images, strict=True):
        noisy = image
        if sigma:
            top, left = (max(0, side - SHOWN_SIDE) // 2 for side in image.shape[1:])
            image = image[:, top : top + SHOWN_SIDE, left : left + SHOWN_SIDE].cpu()
            noisy = (image + sigma * torch.randn(image.shape, generator=generator)).clamp(0, 1)
        for axis, title, shown in zip(axes, ("noisy", "denoised"), (noisy, model.denoise(noisy)), strict=True):
            picture = shown.expand(3, -1, -1).movedim(0, -1).mul(255).round().byte().numpy(force=True)
            axis.imshow(picture, interpolation="nearest" if sigma else "antialiased")
            axis.set_title(f"{title}, {psnr(shown, image):.1f} dB" if sigma else title, fontsize=11)
            axis.set_axis_off()
    return figure
