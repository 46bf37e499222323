"""Pictures of an energy over a plane: black is low and white is high."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.stats import rankdata

from .detector import Detector
from .points import BOX, spiral_points
from .seeded import seeded
from .spiral import PANELS, Spiral

GREYS, COLUMNS = 12, 6
Limits = tuple[float, float, float, float]


def plane(detector: Detector, limits: Limits, side: int) -> np.ndarray:
    """A grid over the first two columns, with the others at their means."""
    points = np.tile(detector.mean.numpy(force=True), (side * side, 1))
    grids = np.meshgrid(np.linspace(*limits[:2], side), np.linspace(*limits[2:], side))
    for column, grid in zip(points.T, grids, strict=False):
        column[:] = grid.ravel()
    return points


def draw_surface(axis: Axes, detector: Detector, limits: Limits, side: int) -> None:
    """Shaded by rank, since the methods' energies have no common scale."""
    energies = detector.energy(plane(detector, limits, side)).reshape(side, side)
    energies = np.minimum(energies, energies.max() - 1e-5 * np.ptp(energies))  # a plateau's rounding has no order
    ranks = rankdata(energies).reshape(side, side) / (side * side + 1)
    axis.imshow(
        np.floor(GREYS * ranks**0.7), cmap="gray", origin="lower", extent=limits, aspect="auto", interpolation="nearest"
    )
    if detector.config.method == "denoising" and detector.config.dimensions == 2:
        points = plane(detector, limits, 12)
        with detector.inference():
            y = detector.standardise(torch.from_numpy(points).to(detector.device))
            moves = ((detector.net.reconstruct(y) - y) * detector.deviation).numpy(force=True)  # type: ignore[operator]
        axis.quiver(*points.T, *moves.T, color="deepskyblue", angles="xy", scale_units="xy", scale=2.5, width=0.008)
        axis.set(xlim=limits[:2], ylim=limits[2:])


def spiral_figure(model: Spiral) -> Figure:
    results = model.measurement.results if model.measurement else model.evaluate()
    columns = min(COLUMNS, len(model.detectors))
    rows = math.ceil(len(model.detectors) / columns)
    figure = Figure(figsize=(1.9 * columns, 2.2 * rows), layout="constrained")
    with seeded(0):
        points = spiral_points(100)
    for place, (name, detector) in enumerate(model.detectors.items(), 1):
        axis = figure.add_subplot(rows, columns, place, box_aspect=1, xticks=[], yticks=[])
        draw_surface(axis, detector, (-BOX, BOX, -BOX, BOX), 120)
        axis.plot(*points.T, ".", color="orangered", markersize=2.5, markeredgewidth=0)
        axis.set_title(f"{PANELS[name].title}\nAUC {results[name] / 100:.3f}", fontsize=9)
    return figure


def detector_figure(detector: Detector, shown: Sequence[np.ndarray]) -> Figure:
    """The surface and, of any rows that are given, their places and their energies."""
    figure = Figure(figsize=(9 if shown else 4.8, 4.4), layout="constrained")
    axis, two = figure.add_subplot(1, 1 + bool(shown), 1), [0, min(1, detector.config.dimensions - 1)]
    mean, reach = detector.mean.numpy(force=True)[two], 3 * detector.deviation.numpy(force=True)[two]
    draw_surface(axis, detector, tuple(np.stack([mean - reach, mean + reach], 1).ravel()), 100)
    names = detector.config.columns or ("column 1", "column 2")
    axis.set_xlabel(names[0], parse_math=False)
    axis.set_ylabel(names[two[1]], parse_math=False)
    axis.set_title("energy" + ", with the other columns at their means" * (detector.config.dimensions > 2), fontsize=10)
    if shown:
        histogram = figure.add_subplot(1, 2, 2, xlabel="energy", ylabel="rows", yscale="log")
        histogram.hist([detector.energy(rows) for rows in shown], 50, histtype="step")
        for rows in shown:
            axis.plot(*rows[:2000, two].T, ".", markersize=2, scalex=False, scaley=False)
    return figure
