import math

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from zoo.models.sparse.mosaic import show_mosaic
from zoo.models.sparse.photos import Photos

from .gabor import fit_gabors
from .invariance import ROTATIONS, SHIFTS
from .layouts import Layout
from .measured import Mapped, live_units
from .topography import energy_correlation, pinwheels

TITLES = {
    "torus": "on their torus",
    "sheet": "in a corner of their sheet",
    "groups": "by group",
    "tree": "in their tree",
}
MOTIONS = {"shift": (SHIFTS, "shift (pixels)"), "rotation": (ROTATIONS, "rotation (degrees)")}


def filter_map(model: Mapped, photos: Photos) -> Figure:
    """The filters in their places, their orientations, and how they respond to the photos."""
    filters, layout, z, curves = model.filters(), model.layout(), model.responses(photos), model.curves(photos)
    panels = [["filters", "map", "shift"], ["filters", "correlation", "rotation"]]
    figure = Figure(figsize=(11.5 if curves else 9, 5.6), layout="constrained")
    columns = 3 if curves else 2
    axes = figure.subplot_mosaic([row[:columns] for row in panels], width_ratios=(5.3, 3, 2.7)[:columns])  # type: ignore[misc]
    show_mosaic(axes["filters"], filters, f"the filters {TITLES[layout.kind]}", layout.places)
    if layout.kind == "tree":
        draw_edges(axes["filters"], layout, filters.shape[-1] + 1)
    gabors = fit_gabors(filters)
    orientation_map(axes["map"], gabors.orientation, gabors.good & live_units(z), layout)

    axes["correlation"].plot(*energy_correlation(z, layout), "ko-", markersize=3)
    axes["correlation"].set(xlabel="distance on the map", ylabel="correlation of energies")
    for motion, kinds in curves.items():
        for name, curve in kinds.items():
            axes[motion].plot(MOTIONS[motion][0], curve, label=name.replace("_", " "))
        axes[motion].set(xlabel=MOTIONS[motion][1], ylabel="change (unrelated patches: 1)")
        axes[motion].legend(frameon=False)
    for name in ("correlation", *curves):
        axes[name].spines[["top", "right"]].set_visible(False)
    return figure


def draw_edges(axis: Axes, layout: Layout, cell: int) -> None:
    ends = torch.stack([layout.places[units] for units in layout.neighbours()]) * cell + cell / 2 - 1
    axis.plot(ends[..., 1], ends[..., 0], color="tab:red", linewidth=2, zorder=-1)


def orientation_map(axis: Axes, orientation: Tensor, usable: Tensor, layout: Layout) -> None:
    """Hue is the fitted angle, and a unit with no good fit is blank."""
    hues = torch.full((layout.places.amax(0) + 1).tolist(), math.nan, dtype=orientation.dtype)
    hues[layout.places[usable, 0], layout.places[usable, 1]] = orientation[usable].rad2deg()
    shown = axis.imshow(hues.numpy(), cmap="hsv", vmin=0, vmax=180, interpolation="nearest")
    axis.figure.colorbar(shown, ticks=(0, 90, 180), shrink=0.8)
    axis.set_title("orientation", fontsize=11)
    axis.set_axis_off()
    if layout.kind in ("torus", "sheet"):
        rows, columns = torch.where(pinwheels(orientation, usable, layout.kind == "torus"))
        axis.scatter(columns + 0.5, rows + 0.5, 12, "black", clip_on=False)
        axis.set_title("orientation, and pinwheels", fontsize=11)
