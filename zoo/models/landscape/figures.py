from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from .complexity import barrier, complexity, threshold
from .glass_minima import GlassMinima
from .net_minima import NetMinima


def histograms(axis: Axes, sizes: Sequence[int], minima: Tensor, title: str) -> None:
    values = minima.numpy(force=True)
    bins = np.histogram_bin_edges(values, 60).tolist()
    for size, row, colour in zip(sizes, values, colormaps["viridis"](np.linspace(0.9, 0, len(sizes))), strict=True):
        axis.hist(row, bins, color=colour, alpha=0.65, label=str(size))
    axis.legend(title=title, frameon=False)
    axis.set_ylabel("runs")


def glass_figure(model: GlassMinima) -> Figure:
    degree = model.config.degree
    ground, edge = -barrier(0, degree), -threshold(degree)
    figure = Figure(figsize=(12, 3.7), layout="constrained")
    minima, layers, saddles = figure.subplots(1, 3, width_ratios=(1.4, 1, 1))
    histograms(minima, model.config.sizes, model.minima, "N")
    minima.set_title("where descent ends")

    u = np.linspace(ground - (edge - ground) / 2 - 0.005, edge + (edge - ground) / 3 + 0.005, 200)
    for index in range(5):
        layers.plot(u, complexity(u, index, degree), label=f"k = {index}")
    height = max(float(complexity(edge, 0, degree)), 0.005)
    layers.axhline(0, color="grey", linewidth=0.6)
    layers.set(title="critical points of index k", ylabel=r"complexity $\Theta_k(u)$", ylim=(-height, 1.3 * height))
    layers.locator_params("x", nbins=5)
    layers.legend(frameon=False, loc="lower right")

    saddles.plot(*model.saddles[:, model.critical].numpy(force=True), "o", markersize=3, alpha=0.5)
    saddles.set(title=f"critical points at N = {model.config.saddle_size}", ylabel="index")
    for axis in (minima, layers, saddles):
        axis.axvline(ground, color="black", linewidth=1)
        axis.axvline(edge, color="black", linewidth=1, linestyle="--")
        axis.set_xlabel(r"energy u (solid: $-E_0$, dashed: $-E_\infty$)")
        axis.spines[["top", "right"]].set_visible(False)
    return figure


def nets_figure(model: NetMinima) -> Figure:
    figure = Figure(figsize=(7, 3.7), layout="constrained")
    axis = figure.subplots()
    histograms(axis, model.config.sizes, model.minima, "hidden units")
    axis.set(title="where training ends", xlabel="cross-entropy on held-out images")
    axis.spines[["top", "right"]].set_visible(False)
    return figure
