"""Augmentation of whole batches, on their device. Every draw comes from PyTorch's global generator."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from zoo.core.devices import sent
from zoo.core.settings import check_range


@dataclass(frozen=True)
class Augmentation:
    flip: bool = False  # off unless asked: a mirrored digit or arrow is another class
    least_area: float = 0.6  # of an image that a random crop keeps
    stretch: float = 0.28  # the largest change of aspect ratio, as a logarithm
    shift: float = 0.06  # how far a crop may pass the edge, as a share of the side
    strong_share: float = 0.5  # of the labelled images that get the strong view
    tilt: float = 30.0  # the strong view's largest rotation in degrees; its shear is in proportion
    recolour: bool = True  # let the strong view change hues, and not only light and sharpness
    cutout: float = 0.5  # the largest side of the strong view's grey square, as a share

    def __post_init__(self) -> None:
        check_range(self, 0, 1, "stretch", "shift", "strong_share", "cutout")
        check_range(self, 0.01, 1, "least_area")
        check_range(self, 0, 180, "tilt")

    def __call__(self, pixels: Tensor, size: int, strong_share: float) -> Tensor:
        """Views of `pixels` (N, C, H, W) at `size`: a crop of each and, for the last `strong_share`
        of the batch, a warp, two changes of colour (as in RandAugment, Cubuk et al. 2020) and Cutout."""
        weak = len(pixels) - round(strong_share * len(pixels))
        matrices = self._crops(len(pixels))
        matrices[weak:, :, :2] = _warps(len(pixels) - weak, self.tilt) @ matrices[weak:, :, :2]
        views = _resample(pixels, sent(matrices, pixels.device), size)
        if weak < len(views):
            changes = _LIGHT_CHANGES + _HUE_CHANGES * self.recolour
            views[weak:] = _cut_out(_recolour(_recolour(views[weak:], changes), changes), self.cutout)
        return views

    def _crops(self, n: int) -> Tensor:
        area, aspect = _uniform(self.least_area, 1, n, 1), _uniform(-self.stretch / 2, self.stretch / 2, n, 1)
        sides = (area.sqrt() * torch.cat([aspect, -aspect], 1).exp()).clamp(max=1)
        centres = _uniform(-1, 1, n, 2) * (1 - sides + 2 * self.shift)
        if self.flip:
            sides[:, 0] *= torch.randint(2, (n,)) * 2 - 1
        return torch.cat([torch.diag_embed(sides), centres[:, :, None]], 2)


def _uniform(low: float, high: float, *shape: int) -> Tensor:
    return low + (high - low) * torch.rand(shape)


def _warps(n: int, tilt: float) -> Tensor:
    """Half are left alone; the others rotate by up to `tilt` degrees, or shear along an axis."""
    kind, amount = torch.randint(6, (n,)), _uniform(-1, 1, n)
    angle = amount * math.radians(tilt) * (kind == 0)
    upper, lower = (tilt / 100 * amount * (kind == axis) for axis in (1, 2))
    return torch.stack([angle.cos(), upper - angle.sin(), lower + angle.sin(), angle.cos()], 1).view(n, 2, 2)


def _resample(pixels: Tensor, matrices: Tensor, size: int) -> Tensor:
    if pixels.shape[-1] > 2 * size:  # sampling so sparsely would alias
        pixels = F.interpolate(pixels, size=2 * size, mode="area")
    grid = F.affine_grid(matrices, [len(pixels), 1, size, size], align_corners=False)
    return F.grid_sample(pixels, grid, padding_mode="reflection", align_corners=False)


def _grey(x: Tensor) -> Tensor:
    return x.mean(1, keepdim=True)


def _blend(base: Tensor, x: Tensor, amount: Tensor) -> Tensor:
    return torch.lerp(base, x, 1 + 0.9 * amount)


def _stretch(x: Tensor, _: Tensor) -> Tensor:
    low, high = x.amin((2, 3), keepdim=True), x.amax((2, 3), keepdim=True)
    return torch.where(high > low, (x - low) / (high - low), x)


def _equalise(x: Tensor, _: Tensor) -> Tensor:
    levels = (x * 255).long().flatten(2)
    counts = x.new_zeros(*x.shape[:2], 256).scatter_add_(2, levels, x.new_ones(levels.shape))
    return (counts.cumsum(2) / levels.shape[2]).gather(2, levels).view(x.shape)


def _posterise(x: Tensor, amount: Tensor) -> Tensor:
    levels = 2 ** (5 - 3 * amount.abs())
    return (x * levels).round() / levels


def _blur(x: Tensor) -> Tensor:
    return F.avg_pool2d(x, 3, 1, 1, count_include_pad=False)


Change = Callable[[Tensor, Tensor], Tensor]  # takes images, and for each an amount in [-1, 1]
_LIGHT_CHANGES: list[Change] = [
    lambda x, _: x,
    lambda x, amount: x * (1 + 0.7 * amount),  # brightness
    lambda x, amount: _blend(x.mean((1, 2, 3), keepdim=True), x, amount),  # contrast
    lambda x, amount: _blend(_grey(x), x, amount),  # saturation
    lambda x, amount: _blend(_blur(x), x, amount),  # sharpness
]
_HUE_CHANGES: list[Change] = [
    lambda x, amount: torch.lerp(x, torch.where(amount > 0, x.roll(1, 1), x.roll(-1, 1)), amount.abs() / 2),  # hue
    lambda x, amount: torch.where(x > 1 - amount.abs(), 1 - x, x),  # solarise
    lambda x, _: _grey(x).expand_as(x),
    _stretch,
    _equalise,
    _posterise,
]


def _recolour(x: Tensor, changes: list[Change]) -> Tensor:
    """One random change for each image, in place. The draws stay on the CPU, so a GPU never waits."""
    choices, amounts = torch.randint(len(changes), (len(x),)), _uniform(-1, 1, len(x), 1, 1, 1)
    rows, counts = sent(choices.argsort(stable=True), x.device), choices.bincount(minlength=len(changes)).tolist()
    parts = zip(changes, x[rows].split(counts), sent(amounts, x.device)[rows].split(counts), strict=True)
    x[rows] = torch.cat([change(some, amount) for change, some, amount in parts if len(some)]).clamp_(0, 1)
    return x


def _cut_out(x: Tensor, largest: float) -> Tensor:
    centres, sides = torch.rand(2, len(x), 1), _uniform(0, largest, len(x), 1)
    rows, columns = sent((torch.linspace(0, 1, x.shape[-1]) - centres).abs() < sides / 2, x.device)
    return x.masked_fill_(rows[:, None, :, None] & columns[:, None, None, :], 0.5)
