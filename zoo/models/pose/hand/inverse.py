"""Inverse kinematics: the pose, within the joints' limits, whose marks lie nearest to the points seen."""

import numpy as np
from scipy.spatial.transform import Rotation

from .kinematics import BENDS, HIGHEST, LOWEST, MARKS, POSITION, SIZE, TURN, joints_of

CURLS = (0.1, 0.45, 0.8)  # of the fingers, in the poses that the search starts from
STEPS = 20
CHUNK = 16  # hands at a time, whose Jacobians stay in cache
NUDGE = 1e-6
# Misses beyond these many millimetres count less and less. A depth that was read may be an occluder's, so a joint is
# freer to lie behind it than in front.
ACROSS, BEHIND, IN_FRONT = 10.0, 4.0, 6.0
STIFFNESS = 8.0  # millimetres of miss that moving an angle through its whole range is worth


def fit_hand(points: np.ndarray, weights: np.ndarray | None = None, stiffness: float = STIFFNESS) -> np.ndarray:
    """The poses (N, 22) that fit `points` (N, 14, 3), each of which counts by its weight (N, 14)."""
    weights = np.ones(points.shape[:2]) if weights is None else weights
    chunks = (slice(first, first + CHUNK) for first in range(0, len(points), CHUNK))
    return np.concatenate([_fit(points[rows].astype(float), weights[rows], stiffness) for rows in chunks])


def misses(poses: np.ndarray, points: np.ndarray, weights: np.ndarray, stiffness: float) -> np.ndarray:
    """The residuals (N, R), whose squares add up to the cost: across each line of sight, along it, and the prior's."""
    marks = joints_of(poses)[:, MARKS]
    across = marks[..., :2] - points[..., :2] * marks[..., 2:] / points[..., 2:]
    along = marks[..., 2:] - points[..., 2:]
    seen = np.concatenate([_robust(across, ACROSS), _robust(along, np.where(along > 0, BEHIND, IN_FRONT))], 2)
    low, high = LOWEST[SIZE.start :], HIGHEST[SIZE.start :]
    prior = stiffness * ((poses[:, SIZE.start :] - low) / (high - low) - 0.5)
    return np.c_[(seen * weights[..., None]).reshape(len(poses), -1), prior]


def starts(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each hand and curl, the rigid motion that fits best (Kabsch 1976): (N, curls, 22)."""
    poses = np.zeros((len(points), len(CURLS), len(LOWEST)))
    poses[..., SIZE] = 1
    poses[..., BENDS] = LOWEST[BENDS] + np.array([[0.5, x, x] * 5 for x in CURLS]) * (HIGHEST[BENDS] - LOWEST[BENDS])
    shares = ((weights + 1e-6) / (weights + 1e-6).sum(1, keepdims=True))[:, None, :, None]
    model, seen = joints_of(poses[0])[:, MARKS], points[:, None]
    model_centre, seen_centre = ((shares * x).sum(2, keepdims=True) for x in (model, seen))
    left, _, right = np.linalg.svd((shares * (seen - seen_centre)).mT @ (model - model_centre))
    left[..., 2] *= np.linalg.det(left @ right)[..., None]  # a turn, and never a mirror
    turns = left @ right
    poses[..., TURN] = Rotation.from_matrix(turns.reshape(-1, 3, 3)).as_rotvec().reshape(len(points), -1, 3)
    poses[..., POSITION] = (seen_centre - model_centre @ turns.mT)[:, :, 0]
    return poses


def _robust(miss: np.ndarray, scale: float | np.ndarray) -> np.ndarray:
    """Its square is Cauchy's loss."""
    return np.sign(miss) * scale * np.sqrt(np.log1p((miss / scale) ** 2))


def _fit(points: np.ndarray, weights: np.ndarray, stiffness: float) -> np.ndarray:
    """Levenberg-Marquardt from every start at once, with Jacobians by finite differences."""
    count = len(LOWEST)

    def residuals(poses: np.ndarray) -> np.ndarray:  # of (hands, ..., 22)
        each = poses[0].size // count
        flat = misses(poses.reshape(-1, count), points.repeat(each, 0), weights.repeat(each, 0), stiffness)
        return flat.reshape(*poses.shape[:-1], -1)

    poses = starts(points, weights)
    now, damping = residuals(poses), np.full((*poses.shape[:2], 1), 0.1)
    for _ in range(STEPS):
        jacobian = (residuals(poses[:, :, None] + NUDGE * np.eye(count)) - now[:, :, None]) / NUDGE
        gradient = (jacobian @ now[..., None])[..., 0]
        free = ~(((poses <= LOWEST) & (gradient > 0)) | ((poses >= HIGHEST) & (gradient < 0)))
        jacobian *= free[..., None]
        curvature = jacobian @ jacobian.mT
        curvature += np.eye(count) * (damping * curvature.diagonal(0, 2, 3) + 1e-6)[..., None]
        trial = (poses - np.linalg.solve(curvature, (gradient * free)[..., None])[..., 0]).clip(LOWEST, HIGHEST)
        then = residuals(trial)
        better = (then**2).sum(2, keepdims=True) < (now**2).sum(2, keepdims=True)
        poses, now = np.where(better, trial, poses), np.where(better, then, now)
        damping *= np.where(better, 0.3, 5)
    return poses[np.arange(len(poses)), (now**2).sum(2).argmin(1)]
