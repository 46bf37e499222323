"""Inference in the what-where model, by turns in h and `u = c * s`, whose penalty is `alpha |u| / c`."""

from typing import Any

import numba
import numpy as np

from zoo_kernels._threaded import threaded

OPEN_ROUNDS = 3  # before h moves: a gate that has shut stays shut
LEAST_WHAT = 1e-6


@threaded
def descend(
    pulls: Any, gram: Any, A: Any, alpha: float, beta: float, least_gate: float, rounds: int, whats: Any, codes: Any
) -> None:
    """A round is a sweep of coordinate descent on each frame's u, then the step on h that minimises a bound on E.

    `pulls` starts as `D'y` and stays `D'(y - D u)`; `whats` starts as the first h, and `codes` as zero.
    """
    cells, atoms = A.shape
    for clip in numba.prange(len(codes)):
        h, c, sizes = whats[clip], np.empty(atoms, np.float32), np.empty(atoms, np.float32)
        for done in range(rounds):
            c[:], sizes[:] = least_gate, 0
            for k in range(cells):
                for i in range(atoms):
                    c[i] += h[k] * A[k, i]
            for frame in range(codes.shape[1]):
                u, pull = codes[clip, frame], pulls[clip, frame]
                for i in range(atoms):
                    free = pull[i] + gram[i, i] * u[i]
                    if u[i] == 0 and abs(free) * c[i] <= alpha:
                        continue
                    new = np.float32(np.copysign(max(abs(free) - alpha / c[i], 0), free) / gram[i, i])
                    move, u[i] = new - u[i], new
                    for j in range(atoms):
                        pull[j] -= move * gram[i, j]
                    sizes[i] += abs(new) / c[i] ** 2
            if done >= OPEN_ROUNDS:
                active = np.flatnonzero(sizes)
                for k in range(cells):
                    demand = 0.0
                    for atom in active:
                        demand += A[k, atom] * sizes[atom]
                    h[k] = h[k] * np.sqrt(alpha / beta * demand) + LEAST_WHAT
