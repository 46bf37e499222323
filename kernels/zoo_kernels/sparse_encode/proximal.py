"""All of an ISTA or FISTA step but its two products, in one Numba pass over each code."""

import numpy as np
from numpy import ndarray

from .._simd import compiled


@compiled
def step(
    z: ndarray,
    v: ndarray,
    t: ndarray,
    y: ndarray,
    alpha: ndarray,
    threshold: ndarray,
    positive: bool,
    accelerate: bool,
) -> None:
    """Update `z`, `v` and `t` in place from `y`, the gradient step from `v`, which is overwritten.

    `threshold` has one entry a group, and is multiplied by each signal's `alpha`.
    """
    zero, m = z.dtype.type(0), z.shape[1]
    floor, size = z.dtype.type(0 if positive else -np.inf), m // len(threshold)
    for signal in range(len(z)):
        code, point, new, weight = z[signal], v[signal], y[signal], alpha[signal, 0]
        if size == 1:
            for j in range(m):
                value, bound = max(new[j], floor), weight * threshold[j]
                new[j] = value - min(max(value, -bound), bound)
        else:
            for group in range(len(threshold)):
                members, squares = new[group * size : (group + 1) * size], zero
                for j in range(size):
                    members[j] = max(members[j], floor)
                    squares += members[j] * members[j]
                bound = weight * threshold[group]
                kept = 1 - bound / np.sqrt(squares) if squares > bound * bound else zero
                for j in range(size):
                    members[j] *= kept
        uphill = zero
        for j in range(m):
            uphill += (point[j] - new[j]) * (new[j] - code[j])
        beta, t_next = zero, 1.0
        if accelerate and uphill <= 0:
            t_next = 0.5 + np.sqrt(0.25 + t[signal, 0] ** 2)
            beta = z.dtype.type((t[signal, 0] - 1) / t_next)
        t[signal, 0] = t_next
        for j in range(m):
            code[j], point[j] = new[j], new[j] + beta * (new[j] - code[j])
