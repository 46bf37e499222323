"""Hands made of capsules, before a body and a wall, through a z-buffer and a noisy sensor."""

import math
from collections.abc import Iterator

import numba
import numpy as np
from scipy.spatial.transform import Rotation

from .depth import Camera, Frame
from .kinematics import BENDS, BONES, HIGHEST, LENGTHS, LOWEST, MARKS, POSITION, RADII, SIZE, TURN, joints_of

SHAPE = (240, 320)
FLESH = np.array([*BONES, (5, 9), (9, 13), (13, 17), (1, 5), (1, 17)])  # the palm has more than its bones
NOISE = 1.5  # millimetres at half a metre; it grows with the square of the depth
EDGE, LOST_AT_EDGES = 25, 0.2  # a step of so many millimetres loses this share of its readings


def rendered_frames(count: int, seed: int, split: str) -> Iterator[Frame]:
    """No two splits share a pose or a hand's shape: each has its own random stream."""
    random, camera = np.random.default_rng([seed, *split.encode()]), Camera.of(SHAPE)
    for _ in range(count):
        pose = random_pose(random)
        joints = joints_of(pose[None], LENGTHS * random.uniform(0.94, 1.06, LENGTHS.shape))[0]
        yield Frame(_sensed(_scene(joints, pose, camera, random), random), camera, joints[MARKS])


def random_pose(random: np.random.Generator) -> np.ndarray:
    """Half of each finger's curl is shared among its joints, and open fingers are the more common."""
    pose, shares = np.zeros(len(LOWEST)), random.random((5, 3))
    shares[:, 1:] = (0.6 * random.random((5, 1)) + 0.4 * shares[:, 1:]) ** 1.3
    pose[BENDS] = LOWEST[BENDS] + shares.ravel() * (HIGHEST[BENDS] - LOWEST[BENDS])
    turn = Rotation.from_euler("yxz", random.uniform(-1, 1, 3) * [60, 40, 70], degrees=True)
    pose[TURN], pose[SIZE] = turn.as_rotvec(), random.uniform(0.85, 1.12)
    palm = random.uniform(450, 750) * np.array([random.uniform(-0.25, 0.25), random.uniform(-0.15, 0.15), 1])
    pose[POSITION] = palm - turn.apply([0, -75, 0])
    return pose


def _scene(joints: np.ndarray, pose: np.ndarray, camera: Camera, random: np.random.Generator) -> np.ndarray:
    wrist, radii = joints[0], RADII[FLESH[:, 1]] * pose[SIZE] * random.uniform(0.92, 1.08)
    elbow = wrist + Rotation.from_rotvec(pose[TURN]).apply(random.normal([0, 240, 60], 40))
    chest = np.array([random.normal(-100, 200), random.normal(100, 80), wrist[2] + random.uniform(350, 650)])
    body = [
        (wrist, elbow),
        (elbow, chest),
        (chest, chest + np.array([0, 500, 0])),
        (chest - [[0, 230, 0], [0, 280, 0]]),
    ]
    tilt = random.uniform(-1, 1, 2)
    wall = chest[2] + random.uniform(450, 1500) + tilt[0] * np.arange(SHAPE[0])[:, None] + tilt[1] * np.arange(SHAPE[1])
    depth = wall.astype(np.float32)
    sizes = np.r_[radii, RADII[0] * pose[SIZE], 40, 150, 85]
    draw_capsules(depth, np.concatenate([joints[FLESH], np.array(body)]), sizes, camera.focal, camera.centre)
    return depth


def _sensed(depth: np.ndarray, random: np.random.Generator) -> np.ndarray:
    edges = np.flatnonzero(np.abs(np.diff(depth, axis=1, append=depth[:, -1:])) > EDGE)
    depth += NOISE * (depth / 500) ** 2 * random.standard_normal(depth.shape, np.float32)
    depth.flat[edges[random.random(len(edges)) < LOST_AT_EDGES]] = 0
    return depth.round()


@numba.njit(cache=True)
def draw_capsules(depth: np.ndarray, ends: np.ndarray, radii: np.ndarray, focal: float, centre: np.ndarray) -> None:
    """Lower `depth` to where each pixel's ray (x, y, 1) first meets a capsule between `ends` (K, 2, 3)."""
    for k in range(len(radii)):
        (start, end), radius = ends[k], radii[k]
        axis = end - start
        length = math.sqrt((axis**2).sum())
        axis = axis / length
        offset = (start * axis).sum()
        foot = start - offset * axis  # the point of the axis that is nearest to the camera
        foot_gap, start_gap, end_gap = (
            (foot**2).sum() - radius**2,
            (start**2).sum() - radius**2,
            (end**2).sum() - radius**2,
        )
        for row in _span(ends[k], 1, radius, focal, centre[1], depth.shape[0]):
            for column in _span(ends[k], 0, radius, focal, centre[0], depth.shape[1]):
                x, y = (column - centre[0]) / focal, (row - centre[1]) / focal
                square, along = x * x + y * y + 1, x * axis[0] + y * axis[1] + axis[2]
                side = _first_root(square - along**2, x * foot[0] + y * foot[1] + foot[2], foot_gap)
                if not 0 <= side * along - offset <= length:
                    side = min(
                        _first_root(square, x * start[0] + y * start[1] + start[2], start_gap),
                        _first_root(square, x * end[0] + y * end[1] + end[2], end_gap),
                    )
                depth[row, column] = min(depth[row, column], side)


@numba.njit(cache=True)
def _first_root(a: float, b: float, c: float) -> float:
    """Of a t^2 - 2 b t + c, if it is positive."""
    discriminant = b * b - a * c
    return (b - math.sqrt(discriminant)) / a if discriminant >= 0 and min(a, b, c) > 0 else math.inf


@numba.njit(cache=True)
def _span(ends: np.ndarray, axis: int, radius: float, focal: float, centre: float, side: int) -> range:
    """The pixels along an axis that the boxes round both ends may cover."""
    low, high = math.inf, -math.inf
    for end in ends:
        for z in (max(end[2] - radius, 1.0), max(end[2] + radius, 1.0)):
            low, high = min(low, (end[axis] - radius) / z), max(high, (end[axis] + radius) / z)
    return range(max(int(low * focal + centre), 0), min(int(high * focal + centre) + 2, side))
