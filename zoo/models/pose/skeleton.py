"""The 14 joints of the Leeds Sports Pose dataset, and how estimates of them are scored."""

from torch import Tensor

JOINTS = (
    *("right ankle", "right knee", "right hip", "left hip", "left knee", "left ankle"),
    *("right wrist", "right elbow", "right shoulder", "left shoulder", "left elbow", "left wrist"),
    *("neck", "head top"),
)
MIRRORED = [5, 4, 3, 2, 1, 0, 11, 10, 9, 8, 7, 6, 12, 13]  # what each joint becomes in a mirror
LIMBS = (
    *((2, 3), (8, 12), (9, 12), (12, 13)),
    *((0, 1), (1, 2), (2, 8), (8, 7), (7, 6)),
    *((5, 4), (4, 3), (3, 9), (9, 10), (10, 11)),
)
PAIRS = {
    "head": [12, 13],
    "shoulder": [8, 9],
    "elbow": [7, 10],
    "wrist": [6, 11],
    "hip": [2, 3],
    "knee": [1, 4],
    "ankle": [0, 5],
}


def relative_errors(found: Tensor, truth: Tensor) -> Tensor:
    """Distances (N, 14) in torso diameters, from the left shoulder to the right hip. NaN where a label is missing."""
    torso = (truth[:, JOINTS.index("left shoulder")] - truth[:, JOINTS.index("right hip")]).norm(dim=1, keepdim=True)
    return (found - truth).norm(dim=2) / torso


def pck(errors: Tensor, threshold: float = 0.2) -> float:
    """The percentage of the labelled joints that lie within `threshold`."""
    return 100 * ((errors <= threshold).sum().double() / (~errors.isnan()).sum()).item()
