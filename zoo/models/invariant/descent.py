"""Coordinate descent under lateral inhibition: unit i's threshold is `alpha + sum_j S_ij |z_j|`."""

from typing import Any

import numba
import numpy as np

from zoo_kernels._threaded import threaded

SETTLED = 1e-4
ANNEALING = 6  # sweeps before those that are counted


@threaded
def descend(correlations: Any, gram: Any, S: Any, alpha: float, sweeps: int, codes: Any) -> None:
    """The first sweeps admit only the strongest units, so that the order of the units does not pick the winners."""
    for signal in numba.prange(len(codes)):
        z, pull = codes[signal], correlations[signal].copy()
        threshold, strongest = np.full_like(z, alpha), np.abs(pull).max()
        for sweep in range(ANNEALING + sweeps):
            entry, moved = strongest * 0.8 ** (sweep + 1) if sweep < ANNEALING else 0.0, 0.0
            for i in range(len(z)):
                u = pull[i] + gram[i, i] * z[i]
                if z[i] == 0 and abs(u) <= max(threshold[i], entry):
                    continue
                new = np.copysign(max(abs(u) - threshold[i], np.float32(0)), u) / gram[i, i]
                move, growth = new - z[i], abs(new) - abs(z[i])
                for j in range(len(z)):
                    pull[j] -= move * gram[i, j]
                    threshold[j] += growth * S[i, j]
                z[i], moved = new, max(moved, abs(move))
            if sweep >= ANNEALING and moved < SETTLED:
                break
