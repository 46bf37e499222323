"""Filters side by side."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib.axes import Axes
from torch import Tensor

GREYS = 32  # plenty for the eye, and a far smaller file


def show_grey(axis: Axes, picture: np.ndarray, title: str) -> None:
    """For values in [-1, 1]."""
    axis.imshow(np.round(picture * GREYS / 2), cmap="gray", vmin=-GREYS / 2, vmax=GREYS / 2, interpolation="nearest")
    axis.set_title(title, fontsize=11)
    axis.set_axis_off()


def show_mosaic(axis: Axes, filters: Tensor, title: str, places: Tensor | None = None) -> None:
    """Each of (count, size, size) at its own contrast: row by row, or at `places`, which are (row, column) each."""
    count, size = filters.shape[:2]
    if places is None:
        places = torch.tensor([divmod(n, math.ceil(count**0.5)) for n in range(count)])
    filters = filters.cpu() / filters.cpu().abs().amax((1, 2), keepdim=True).clamp(min=1e-12)
    cells = torch.full((*(places.amax(0) + 1).tolist(), size + 1, size + 1), math.nan)
    cells[places[:, 0], places[:, 1]] = F.pad(filters, (0, 1, 0, 1), value=math.nan)
    show_grey(axis, cells.transpose(1, 2).flatten(2).flatten(0, 1)[:-1, :-1].numpy(), title)
