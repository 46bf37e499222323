"""A jointed right hand. Lengths are in millimetres, in a camera's axes: x to the right, y down and z away.

A pose is 22 numbers: the wrist's position, a rotation vector, the hand's size, and three angles for each finger.
Unturned, the hand shows its palm to the camera with the fingers up.
"""

import numpy as np
from scipy.spatial.transform import Rotation

FINGERS = ("thumb", "index", "middle", "ring", "little")
JOINTS = ("wrist", *(f"{finger} {joint}" for finger in FINGERS for joint in ("base", "middle", "end", "tip")))
MARKED = ("wrist", "thumb base", "index base", "little base", *(f"{f} {j}" for f in FINGERS for j in ("middle", "tip")))
MARKS = [JOINTS.index(name) for name in MARKED]  # the 14 joints that have heat maps
BONES = [(0 if joint % 4 == 1 else joint - 1, joint) for joint in range(1, len(JOINTS))]
ANGLES = tuple(f"{finger} {angle}" for finger in FINGERS for angle in ("spread", "base bend", "middle bend"))
POSITION, TURN, SIZE, BENDS = slice(0, 3), slice(3, 6), slice(6, 7), slice(7, None)

BASES = np.array([[22, -22, -6], [27, -86, 0], [6, -90, 0], [-13, -85, 0], [-31, -75, 0]], float)
LENGTHS = np.array([[42, 32, 25], [42, 25, 20], [46, 28, 21], [43, 26, 21], [34, 20, 19]], float)
RADII = np.array([19, 16, 11.5, 10, 9, *[12.5, 9.5, 8.5, 7.5] * 3, 12, 8.5, 7.5, 7])  # of the flesh round each joint
COUPLING = 2 / 3  # the end joint bends by this share of the middle one, as a tendon makes it
_LIMITS = np.radians([[(-20, 25), (-10, 50), (0, 70)], *[[(-12, 12), (-15, 80), (0, 95)]] * 4]).reshape(-1, 2)
LOWEST, HIGHEST = np.r_[np.full((6, 2), (-np.inf, np.inf)), [(0.7, 1.3)], _LIMITS].T

_HEADINGS = np.radians([48, 8, 0, -8, -18])
ALONG = np.c_[np.sin(_HEADINGS), -np.cos(_HEADINGS), np.zeros(5)]  # each finger, straight
_ROLLS = np.radians([50, 0, 0, 0, 0])[:, None]  # the thumb bends across the palm
INWARD = np.cos(_ROLLS) * [0, 0, -1] + np.sin(_ROLLS) * np.cross(ALONG, [0, 0, 1])
SIDEWAYS = np.cross(ALONG, INWARD)


def joints_of(poses: np.ndarray, lengths: np.ndarray = LENGTHS) -> np.ndarray:
    """Forward kinematics: the joints (N, 21, 3) of `poses` (N, 22)."""
    spread, base, middle = poses[:, BENDS].reshape(-1, 5, 3, 1).transpose(2, 0, 1, 3)
    heading = np.cos(spread) * ALONG + np.sin(spread) * SIDEWAYS
    bends = base + middle * [0, 1, 1 + COUPLING]
    ahead, inward = ((lengths * part(bends)).cumsum(2)[..., None] for part in (np.cos, np.sin))
    reach = ahead * heading[:, :, None] + inward * INWARD[:, None]
    fingers = BASES[:, None] + np.insert(reach, 0, 0, axis=2)
    local = np.insert(fingers.reshape(len(poses), -1, 3), 0, 0, axis=1)  # the wrist comes first
    turn = Rotation.from_rotvec(poses[:, TURN]).as_matrix() * poses[:, SIZE, None]
    return local @ turn.transpose(0, 2, 1) + poses[:, None, POSITION]
