"""How little features change as a patch moves."""

import math
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from zoo.models.sparse.image_model import scoring_generator
from zoo.models.sparse.photos import Photos

SHIFTS, ROTATIONS = range(9), range(0, 45, 5)  # pixels and degrees
PATCHES = 500
PHASES, ANGLES, FREQUENCIES = 16, 12, (0.08, 0.12, 0.17, 0.24, 0.33)

Features = Callable[[Tensor], dict[str, Tensor]]  # from (N, 1, size, size) to several kinds of (N, features)


def crop_size(size: int) -> int:
    """Room for a patch to turn and to shift, so that no pixel is made up."""
    return size + 2 * max(SHIFTS[-1], math.ceil(size / 4))


def shifted(crops: Tensor, size: int, by: int) -> Tensor:
    """Half of the patches move right, and the others down."""
    at, (first, second) = (crops.shape[-1] - size) // 2, crops.tensor_split(2)
    still, moved = slice(at, at + size), slice(at + by, at + by + size)
    return torch.cat([first[..., still, moved], second[..., moved, still]])


def rotated(crops: Tensor, size: int, degrees: float) -> Tensor:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    turn = crops.new_tensor([[cos, -sin, 0], [sin, cos, 0]]).expand(len(crops), 2, 3)
    grid = F.affine_grid(turn, list(crops.shape), align_corners=False)
    return shifted(F.grid_sample(crops, grid, "bicubic", align_corners=False), size, 0)


def distances(features: Features, views: Sequence[Tensor]) -> dict[str, list[float]]:
    """From the first view's unit features to each view's. One is the distance between unrelated patches."""
    found = [{name: F.normalize(x) for name, x in features(view).items()} for view in views]
    curves = {}
    for name, first in found[0].items():
        unrelated = (first - first.roll(1, 0)).norm(dim=1).mean()
        curves[name] = [((first - other[name]).norm(dim=1).mean() / unrelated).nan_to_num(1).item() for other in found]
    return curves


def invariance_curves(
    features: Features, photos: Photos, size: int, device: torch.device
) -> dict[str, dict[str, list[float]]]:
    crops = photos.crops(PATCHES, crop_size(size), scoring_generator()).to(device)
    return {
        "shift": distances(features, [shifted(crops, size, by) for by in SHIFTS]),
        "rotation": distances(features, [rotated(crops, size, degrees) for degrees in ROTATIONS]),
    }


def gratings(size: int) -> Tensor:
    """Drifting gratings, as (stimuli * PHASES, 1, size, size)."""
    angle, frequency, phase = torch.cartesian_prod(
        torch.arange(ANGLES) * math.pi / ANGLES, torch.tensor(FREQUENCIES), torch.arange(PHASES) / PHASES
    ).T[..., None, None, None]
    along = angle.cos() * torch.arange(size) + angle.sin() * torch.arange(size)[:, None]
    return 0.5 + 0.25 * (2 * math.pi * (frequency * along + phase)).cos()


def modulation(responses: Tensor) -> tuple[float, float]:
    """The median F1/F0 and F2/F0 of non-negative responses to `gratings`, each unit at its best one.

    A rectified linear filter has F1/F0 = pi / 2, and below one marks a complex cell. Squaring alone removes F1, so
    it is F2 that tells whether a pool ignores the phase.
    """
    spectra = torch.fft.rfft(responses.unflatten(0, (-1, PHASES)), dim=1).abs()
    best = spectra.take_along_dim(spectra[:, :1].argmax(0, keepdim=True), 0)[0]
    first, second = (2 * best[1:3] / best[0]).nanmedian(1).values.nan_to_num().tolist()
    return first, second
