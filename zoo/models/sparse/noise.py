"""The level of white noise in an image, from the image alone."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

SIZE, HIGH = 8, 5  # a patch's side, and the least sum of a high frequency's two indices
LEAST_SIDE = 32
LEAST_PATCHES, MOST_PATCHES = 100, 50_000
SMOOTHEST_SHARE = 0.05
CLIPPED_SHARE = 0.03  # of a patch's pixels, at most


def noise_level(plane: Tensor, clipped: Tensor) -> float:
    """The deviation of the noise in an (H, W) plane, after Ponomarenko et al. (2007).

    A patch with little at low frequencies has little but noise at high ones. White noise is independent between the
    two, so choosing by one does not bias the other. Patches that are constant or `clipped` have lost their noise,
    and are left out while enough others remain.
    """
    stride = math.ceil((plane.numel() / MOST_PATCHES) ** 0.5) | 1  # odd, so as not to follow JPEG's blocks
    patches, lost = (x.unfold(0, SIZE, stride).unfold(1, SIZE, stride).flatten(0, 1) for x in (plane, clipped))
    varied = patches.amax((1, 2)) > patches.amin((1, 2))
    intact = varied & (lost.float().mean((1, 2)) <= CLIPPED_SHARE)
    if varied.sum() < LEAST_PATCHES:
        return 0.0
    k = torch.arange(SIZE, device=plane.device)
    cosines, frequency = F.normalize((math.pi / SIZE * k[:, None] * (k + 0.5)).cos()), k[:, None] + k
    energy = (cosines @ patches[intact if intact.sum() >= LEAST_PATCHES else varied] @ cosines.T).square()
    low, high = energy[:, (frequency > 0) & (frequency < HIGH)].sum(1), energy[:, frequency >= HIGH].mean(1)
    smoothest = low.topk(max(LEAST_PATCHES, round(SMOOTHEST_SHARE * len(low))), largest=False).indices
    return high[smoothest].mean().sqrt().item()
