"""The talk's spiral, and how well an energy tells it from the rest of the plane."""

import math

import numpy as np
import torch
from torch import Tensor

INNERMOST, TURNS, NOISE = 0.15, 1.5, 0.01  # the radius grows to 1
BOX = 1.2  # uniform points lie within this of the origin, on both axes


def curve(shares: Tensor) -> Tensor:
    """The points that lie about these shares of the way along."""
    radius = (INNERMOST**2 + shares * (1 - INNERMOST**2)).sqrt()
    return torch.view_as_real(torch.polar(radius, 2 * math.pi * TURNS * radius))


def spiral_points(count: int) -> Tensor:
    return curve(torch.rand(count)) + NOISE * torch.randn(count, 2)


def uniform_points(count: int) -> Tensor:
    return BOX * (2 * torch.rand(count, 2) - 1)


def true_energy(points: Tensor) -> Tensor:
    """Minus the log-density of `spiral_points`, up to a constant. No energy has a higher AUC."""
    centres = curve(torch.linspace(0, 1, 1000)).to(points)
    return torch.cat(
        [-(torch.cdist(part, centres).square() / (-2 * NOISE**2)).logsumexp(1) for part in points.split(512)]
    )


def auc(normal: np.ndarray, anomalous: np.ndarray) -> float:
    """The chance that an anomalous point has a higher energy than a normal one."""
    from sklearn.metrics import roc_auc_score

    return float(roc_auc_score([0] * len(normal) + [1] * len(anomalous), np.concatenate([normal, anomalous])))
