"""LISTA's steps on a CPU. Codes are sparse, so a step adds only the rows of S that its active atoms name."""

from typing import Any

import numba
import numpy as np
from torch import Tensor
from torch.nn.functional import pad

from .._simd import LANES, inner, subtract_rows
from .._threaded import threaded

BLOCK = 64  # signals that share scratch space


@inner
def _shrink(z: Any, u: Any, threshold: Any) -> None:
    for k in range(len(z)):
        z[k] = u[k] - min(max(u[k], -threshold[k]), threshold[k])


@inner
def _list_active(rows: Any, weights: Any, z: Any) -> int:
    count = 0
    for k in range(len(z)):
        rows[count], weights[count] = k, -z[k]
        count += z[k] != 0
    for k in range(count, count + 4):
        rows[k], weights[k] = 0, 0
    return count


@threaded
def _steps(drive: Any, lateral: Any, thresholds: Any, z: Any) -> None:
    signals, m = drive.shape
    for block in numba.prange((signals + BLOCK - 1) // BLOCK):
        u, weights, rows = np.empty(m, np.float32), np.empty(m + 4, np.float32), np.empty(m + 4, np.uintp)
        for signal in range(block * BLOCK, min(signals, (block + 1) * BLOCK)):
            _shrink(z[0, signal], drive[signal], thresholds[0])
            for t in range(1, len(thresholds)):
                count = _list_active(rows, weights, z[(t - 1) % len(z), signal])
                subtract_rows(u, drive[signal], lateral, rows, weights, count)
                _shrink(z[t % len(z), signal], u, thresholds[t])


def codes(drive: Tensor, lateral: Tensor, thresholds: Tensor, keep: bool) -> Tensor:
    """With `keep`, a slot for each step, and otherwise one. The atoms are padded to whole vectors."""
    more = (0, -len(lateral) % LANES)
    inputs = [(pad(x, more) if more[1] else x).contiguous() for x in (drive, lateral, thresholds)]
    inputs[1] = pad(inputs[1], (0, 0, *more))  # NaN in a signal makes its padding active too
    _steps(*inputs, z := drive.new_empty(len(thresholds) if keep else 1, *inputs[0].shape))
    return z
