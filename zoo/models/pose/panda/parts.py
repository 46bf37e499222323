"""Patches aligned by pairs of joints, and the small ConvNet that reads each."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from zoo.models.swwae.layers import Fused

from ..layers import ReluPool, Unit
from ..skeleton import JOINTS
from ..windows import windows

PARTS = {
    "head": ("neck", "head top"),
    "torso": ("right hip", "left shoulder"),
    "right forearm": ("right elbow", "right wrist"),
    "left forearm": ("left elbow", "left wrist"),
    "right shin": ("right knee", "right ankle"),
    "left shin": ("left knee", "left ankle"),
}
ENDS = [[JOINTS.index(joint) for joint in pair] for pair in PARTS.values()]
REACH = 1.8  # a patch's side, in distances between its joints
GRID = 2  # cells along the side of the last stage's pool


def part_windows(joints: Tensor, patch: int) -> Tensor:
    """Windows (N, parts, 2, 3) in which each part's first joint lies straight below its second."""
    first, second = joints[:, ENDS].unbind(2)
    up = (second - first) * REACH / patch
    return windows((first + second) / 2, torch.stack([-up[..., 1], up[..., 0]], 2), patch)


class PartNet(nn.Module):
    """Stages of convolution and pooling, a hidden layer, and a logit for each attribute."""

    def __init__(self, maps: tuple[int, ...], hidden: int, attributes: int) -> None:
        super().__init__()
        stages = [layer for pair in pairwise((3, *maps)) for layer in (Unit(*pair, relu=False), ReluPool())]
        self.features = Fused(
            *stages[:-1],
            nn.Sequential(nn.AdaptiveMaxPool2d(GRID), nn.ReLU()),
            nn.Flatten(),
            nn.Linear(maps[-1] * GRID**2, hidden),
            nn.ReLU(),
        )
        self.logits = nn.Linear(hidden, attributes)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.features((4 * pixels - 2).contiguous(memory_format=torch.channels_last))
