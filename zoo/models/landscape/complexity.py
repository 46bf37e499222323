"""How many critical points the spherical spin glass has at each energy (Auffinger, Ben Arous and Cerny 2013)."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq

from zoo.core.errors import ZooError


def threshold(degree: int) -> float:
    """E_inf. For large N, every critical point above `-E_inf` is a saddle of high index."""
    if degree < 2:
        raise ZooError(f"the degree must be at least 2, got {degree}")
    return 2 * math.sqrt((degree - 1) / degree)


def complexity(u: ArrayLike, index: int, degree: int) -> np.ndarray:
    """`Theta_k(u)`: about `exp(N Theta_k(u))` critical points of index k lie below u. It is flat above `-E_inf`."""
    E, H = threshold(degree), degree
    level = np.minimum(u, -E)
    root = np.sqrt((level - E) * (level + E))
    rate = -level / E**2 * root - np.log(root - level) + math.log(E)
    return math.log(H - 1) / 2 - (H - 2) * level**2 / (4 * (H - 1)) - (index + 1) * rate


def barrier(index: int, degree: int) -> float:
    """E_k: no critical point of index k lies below `-E_k`. `-E_0` is the ground state."""
    if degree == 2:  # a quadratic form, whose layers all meet at the edge of its spectrum
        return threshold(degree)
    return -brentq(complexity, -10 - degree, -threshold(degree), args=(index, degree))
