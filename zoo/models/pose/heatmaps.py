"""Between points and heat maps. A point is (x, y), with the centre of the first pixel or cell at (0, 0)."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

Criterion = Literal["cross-entropy", "squared"]
LEAST_HEAT = 1e-4  # of a map trained by squared error, which may dip below zero


def to_cells(points: Tensor, stride: float) -> Tensor:
    return (points + 0.5) / stride - 0.5


def to_points(cells: Tensor, stride: float) -> Tensor:
    return (cells + 0.5) * stride - 0.5


def gaussians(cells: Tensor, height: int, width: int, sigma: float) -> Tensor:
    """A map (..., H, W) of height 1 at each of `cells` (..., 2)."""
    columns, rows = (
        torch.exp(-((torch.arange(side, device=cells.device) - cells[..., axis, None]) ** 2) / (2 * sigma**2))
        for axis, side in enumerate((width, height))
    )
    return rows[..., :, None] * columns[..., None, :]


def log_normalised(maps: Tensor) -> Tensor:
    return maps.float().flatten(-2).log_softmax(-1).view(maps.shape)


def log_heat(outputs: Tensor, criterion: Criterion) -> Tensor:
    """A detector's outputs as log probabilities over each map."""
    return log_normalised(outputs if criterion == "cross-entropy" else outputs.clamp(min=LEAST_HEAT).log())


def heat_loss(outputs: Tensor, cells: Tensor, sigma: float, criterion: Criterion = "cross-entropy") -> Tensor:
    """The mean error of maps (N, J, H, W) from Gaussians at `cells`, over the joints that are labelled and inside."""
    height, width = outputs.shape[2:]
    x, y = cells.unbind(2)
    counted = (x >= -0.5) & (x <= width - 0.5) & (y >= -0.5) & (y <= height - 0.5)  # false for NaN
    targets = gaussians(torch.where(counted[..., None], cells, 0), height, width, sigma)
    if criterion == "squared":
        errors = (outputs - targets).square().sum((2, 3))
    else:
        errors = -(targets * log_normalised(outputs)).sum((2, 3)) / targets.sum((2, 3))
    return (errors * counted).sum() / counted.sum().clamp(min=1)


def highest_cells(maps: Tensor) -> Tensor:
    index = maps.flatten(-2).argmax(-1)
    return torch.stack([index % maps.shape[-1], index // maps.shape[-1]], -1)


def peaks(log_maps: Tensor) -> Tensor:
    """The centre (N, J, 2) of the Gaussian through each map's highest cell and its neighbours: a parabola in logs."""
    height, width = log_maps.shape[2:]
    top = highest_cells(log_maps)
    last = top.new_tensor([width - 1, height - 1])
    middle = torch.minimum(top.clamp(min=1), last - 1)  # at an edge, the three cells lie to one side
    x, y = top.unbind(2)
    along = torch.stack([y * width + middle[..., 0], middle[..., 1] * width + x], 2)
    before, at, after = (log_maps.flatten(2).gather(2, along + k * top.new_tensor([1, width])) for k in (-1, 0, 1))
    bend = 2 * at - before - after
    fitted = torch.where(bend > 1e-6, middle + (after - before) / (2 * bend), top)
    return fitted.clamp(top - 0.5, top + 0.5)


def likeliest(log_maps: Tensor, stride: int, blur: float) -> Tensor:
    """The points with the most probability round them: the peaks of the maps, under a Gaussian of `blur` pixels."""
    steps = (torch.arange(side, device=log_maps.device) * stride / blur for side in log_maps.shape[2:])
    down, across = (torch.exp(-((x - x[:, None]) ** 2) / 2) for x in steps)
    return to_points(peaks((down @ log_maps.exp() @ across).clamp(min=1e-30).log()), stride)


def mass_near(log_maps: Tensor, cells: Tensor, radius: float) -> Tensor:
    """The probability (N, J) within about `radius` cells of each of `cells`."""
    height, width = log_maps.shape[2:]
    rows, columns = (torch.arange(side, device=cells.device) for side in (height, width))
    distances = torch.hypot(columns - cells[..., 0, None, None], rows[:, None] - cells[..., 1, None, None])
    return (log_maps.exp() * (radius + 0.5 - distances).clamp(0, 1)).sum((2, 3))


def crops(maps: Tensor, origins: Tensor, side: int) -> Tensor:
    """Squares (N, J, side, side, C) of `maps` (N, C, H, W), whose first cells are `origins` (N, J, 2)."""
    count, channels, height, width = maps.shape
    steps = torch.arange(side, device=maps.device)
    columns, rows = (origins[..., None] + steps).unbind(2)
    images = torch.arange(count, device=maps.device).view(-1, 1, 1, 1)
    index = (images * height + rows[..., :, None]) * width + columns[..., None, :]
    return F.embedding(index, maps.permute(0, 2, 3, 1).reshape(-1, channels))
