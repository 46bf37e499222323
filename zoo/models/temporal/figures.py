from collections.abc import Sequence

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor

from zoo.data.images import ImageInput
from zoo.models.gan.figures import tiled
from zoo.models.invariant.invariance import SHIFTS
from zoo.models.invariant.layouts import group_layout
from zoo.models.sparse.image_model import as_picture
from zoo.models.sparse.mosaic import show_mosaic
from zoo.models.sparse.photos import Photos

from .banks import GROUP
from .linearize import Linearizer
from .networks import Shallow
from .samples import shown_clips
from .slowsparse import TITLES, SlowSparse
from .whatwhere import TIED, WhatWhere

SHARES = (0, 0.25, 0.5, 0.75, 1)
ANIMATION_SIDE = 192


def complex_cells(model: WhatWhere, photos: Photos) -> Figure:
    figure = Figure(figsize=(8, 5), layout="constrained")
    cells, curves = figure.subplots(1, 2, width_ratios=(1, 1))
    by_pool(cells, model.filters().cpu()[model.tied().flatten()], TIED, f"each complex cell's {TIED} strongest filters")
    for name, curve in model.curves(photos).items():
        curves.plot(SHIFTS, curve, label=name.replace("_", " "))
    curves.set(xlabel="drift (pixels)", ylabel="change (unrelated patches: 1)")
    curves.legend(frameon=False)
    curves.spines[["top", "right"]].set_visible(False)
    return figure


def filter_banks(model: SlowSparse) -> Figure:
    names = [name for name in ("supervised", "sparse", "slow") if name in model.banks]
    figure = Figure(figsize=(3.4 * len(names), 2.5), layout="constrained")
    for axis, name in zip(
        figure.subplots(1, len(names), squeeze=False, gridspec_kw={"wspace": 0.15})[0], names, strict=True
    ):
        seen = model.bank(name).filters().flatten(1) @ model.whitening.basis.T  # the rest never meets a signal
        by_pool(axis, model.whitening.as_pictures(seen), GROUP, TITLES[name])
    return figure


def by_pool(axis: Axes, filters: Tensor, size: int, title: str) -> None:
    show_mosaic(axis, filters, title, group_layout(len(filters), size).places)


def strips(model: Linearizer, inputs: Sequence[ImageInput]) -> Figure:
    """Prediction and interpolation, over the same done in pixels. A shallow network also shows its filters."""
    predictions, interpolations = [], []
    with model.inference():
        for frames in shown_clips(inputs, model.config.stride, model.config.square):
            (x0, x1), x2 = model.read(frames[0], frames[1]), model.read(frames[0], frames[-1])[1]
            x0, x1, x2 = torch.broadcast_tensors(x0, x1, x2)
            truth = [x2] if len(frames) == 3 else []
            predictions += [[x0, x1, guess, *truth] for guess in (model(x0, x1), 2 * x1 - x0)]
            a, b = model.encode(x0), model.encode(x2)
            interpolations.append([model.decode(model.between(a, b, tau), x0.shape[2:]) for tau in SHARES])
            interpolations.append([x0.lerp(x2, tau) for tau in SHARES])
    panels = {"two frames, the prediction" + ", the truth" * len(truth): predictions, "interpolation": interpolations}
    height, width = x0.shape[2:]
    widths = [len(rows[0]) for rows in panels.values()] + [4] * isinstance(model.network, Shallow)
    inches = 9.2 / sum(widths)
    figure = Figure(
        figsize=(inches * sum(widths) + 0.7, inches * len(predictions) * height / width + 0.5), layout="constrained"
    )
    axes = figure.subplots(1, len(widths), width_ratios=widths)
    for axis, (title, rows) in zip(axes, panels.items(), strict=False):
        picture = as_picture(tiled(torch.stack([torch.stack(row)[:, :, 0] for row in rows])))
        axis.imshow(picture, cmap="gray", vmin=0, vmax=255, interpolation="nearest")
        axis.set_title(title, fontsize=11)
        axis.set(xticks=[], yticks=[], frame_on=False)
    rows_at = [(row + 0.5) * (height + 1) for row in range(len(predictions))]
    axes[0].set_yticks(rows_at, ["codes", "pixels"] * (len(predictions) // 2))
    if isinstance(model.network, Shallow):
        filters = model.network.decoder.weight.detach()[0].unfold(0, 4, model.network.pool.stride[0])
        by_pool(axes[2], filters.movedim(3, 1).flatten(0, 1), 4, "the decoder's filters, by pool")
    return figure


def morphing(model: Linearizer, inputs: Sequence[ImageInput]) -> list[Image.Image]:
    """From a clip's first frame to its last, and back."""
    first, *_, last = shown_clips(inputs, model.config.stride, model.config.square)[0]
    frames = model.interpolate(first, last)
    zoom = max(1, ANIMATION_SIDE // min(frames[0].size))
    larger = [frame.resize((zoom * frame.width, zoom * frame.height), Image.Resampling.BICUBIC) for frame in frames]
    return larger + larger[-2:0:-1]
