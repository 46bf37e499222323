"""Finding the hand: a random forest on differences of depth (Shotton et al. 2011), then mean shift."""

from collections.abc import Iterable
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor, nn

from zoo.core.errors import ZooError

from .depth import Camera, Frame

PROBES = 96  # offsets from a pixel, in millimetres at its depth
GAP = 1000  # a larger difference, or a probe with no reading, counts as this
GRID = 80  # pixels tried along the longer side
NEAR_MARK = 35  # a training pixel is hand if it lies within so many millimetres of a mark
SAMPLES = 100  # from each training frame, of each class
BANDWIDTH = 80.0
LEAST_AREA = 1000  # square millimetres of hand, below which there is none


class Forest(nn.Module):
    offsets: Tensor  # (probes, 2)
    nodes: Tensor  # int16 (trees, nodes, 4): probe, threshold and two children; at a leaf, -1 and thousandths of hand

    def __init__(self, trees: int, leaves: int) -> None:
        super().__init__()
        self.leaves = leaves
        self.register_buffer("offsets", torch.zeros(PROBES, 2, dtype=torch.int16))
        self.register_buffer("nodes", torch.full((trees, 2 * leaves - 1, 4), -1, dtype=torch.int16))

    def fit(self, frames: Iterable[Frame], seed: int) -> None:
        from sklearn.ensemble import RandomForestClassifier

        random, features, labels = np.random.default_rng(seed), [], []
        offsets = (random.normal(size=(PROBES, 2)) * np.geomspace(15, 120, PROBES)[:, None]).astype(np.int16)
        for depth, camera, marks in frames:
            pixels, points = _grid(depth, camera)
            distances = np.linalg.norm(points[:, None] - marks, axis=2)
            nearest = np.nan_to_num(distances, nan=np.inf).min(1)
            # The wall is most of a frame, and the arm is the hard part of it: near pixels are drawn more often.
            rest = np.argsort(np.where(nearest < NEAR_MARK, np.inf, nearest**1.5 * random.random(len(nearest))))
            rows = np.r_[random.permutation(np.flatnonzero(nearest < NEAR_MARK))[:SAMPLES], rest[: 2 * SAMPLES]]
            features.append(_features(depth, pixels[rows], camera.focal, offsets))
            labels.append(nearest[rows] < NEAR_MARK)
        if len(np.unique(np.concatenate(labels))) < 2:
            raise ZooError("no labelled joint lies near the surface that the depth shows: x and y are pixels, z is mm")
        forest = RandomForestClassifier(len(self.nodes), max_leaf_nodes=self.leaves, random_state=seed)
        forest.fit(np.concatenate(features), np.concatenate(labels))
        self.take(forest, offsets)

    def take(self, forest: Iterable[Any], offsets: np.ndarray) -> None:
        """Keep scikit-learn's trees as tensors. Features are whole millimetres, so thresholds can be."""
        self.offsets.copy_(torch.from_numpy(offsets))
        for nodes, tree in zip(self.nodes, (estimator.tree_ for estimator in forest), strict=True):
            leaf = tree.children_left < 0
            second = np.where(leaf, np.rint(1000 * tree.value[:, 0, 1]), np.floor(tree.threshold))
            table = np.c_[np.where(leaf, -1, tree.feature), second, tree.children_left, tree.children_right]
            nodes[: len(table)] = torch.from_numpy(table)

    def probabilities(self, depth: np.ndarray, pixels: np.ndarray, focal: float) -> np.ndarray:
        """That each of `pixels` (K, 2) shows a hand."""
        return _votes(depth, pixels, focal, self.offsets.numpy(force=True), self.nodes.numpy(force=True))

    def centre(self, depth: np.ndarray, camera: Camera) -> np.ndarray | None:
        """The middle, in space, of the largest cluster of hand pixels."""
        pixels, points = _grid(depth, camera)
        votes = self.probabilities(depth, pixels, camera.focal)
        points, votes = points[votes > 0.5], votes[votes > 0.5]
        areas = votes * (_grid_step(depth) * points[:, 2] / camera.focal) ** 2
        if areas.sum() < LEAST_AREA:
            return None
        centres = points[:: len(points) // 8 + 1]
        for _ in range(4):
            weights = votes * np.exp(-((centres[:, None] - points) ** 2).sum(2) / (2 * BANDWIDTH**2))
            centres = weights @ points / weights.sum(1, keepdims=True)
        return centres[weights.sum(1).argmax()]


def _grid_step(depth: np.ndarray) -> int:
    return max(max(depth.shape) // GRID, 1)


def _grid(depth: np.ndarray, camera: Camera) -> tuple[np.ndarray, np.ndarray]:
    """Evenly spread pixels (K, 2) that have a reading, and their points in space."""
    step = _grid_step(depth)
    rows, columns = (step * index for index in depth[::step, ::step].nonzero())
    return np.c_[columns, rows], camera.lift(np.c_[columns, rows, depth[rows, columns]])


@numba.njit(cache=True)
def _difference(depth: np.ndarray, x: int, y: int, focal: float, right: int, down: int) -> int:
    here = depth[y, x]
    column, row = x + round(right * focal / here), y + round(down * focal / here)
    if not (0 <= row < depth.shape[0] and 0 <= column < depth.shape[1]) or depth[row, column] == 0:
        return GAP
    return round(min(max(depth[row, column] - here, -GAP), GAP))


@numba.njit(cache=True)
def _features(depth: np.ndarray, pixels: np.ndarray, focal: float, offsets: np.ndarray) -> np.ndarray:
    features = np.empty((len(pixels), len(offsets)), np.float32)
    for i in range(len(pixels)):
        for j in range(len(offsets)):
            features[i, j] = _difference(depth, pixels[i, 0], pixels[i, 1], focal, offsets[j, 0], offsets[j, 1])
    return features


@numba.njit(cache=True, boundscheck=True)  # the trees may come from a stranger's checkpoint
def _votes(depth: np.ndarray, pixels: np.ndarray, focal: float, offsets: np.ndarray, trees: np.ndarray) -> np.ndarray:
    """Only the probes on a pixel's paths are read."""
    votes = np.zeros(len(pixels))
    for tree in trees:
        for i in range(len(pixels)):
            node = 0
            while tree[node, 0] >= 0:
                probe = tree[node, 0]
                value = _difference(depth, pixels[i, 0], pixels[i, 1], focal, offsets[probe, 0], offsets[probe, 1])
                node = max(tree[node, 2 + (value > tree[node, 1])], node + 1)  # children come later, so this ends
            votes[i] += tree[node, 1]
    return votes / (1000 * len(trees))
