"""LISTA's steps in plain PyTorch: the specification, and the path wherever no kernel applies."""

from torch import Tensor

from ..sparse_encode import shrink


def lista(drive: Tensor, lateral: Tensor, thresholds: Tensor) -> Tensor:
    z = shrink(drive, thresholds[0])
    for threshold in thresholds[1:]:
        z = shrink(drive.addmm(z, lateral), threshold)
    return z
