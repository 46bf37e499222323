"""The unrolled steps of LISTA (Gregor and LeCun 2010)."""

from functools import reduce

import torch
from torch import Tensor

from .._dispatch import check_floats, uses_numba, uses_triton
from . import ops, reference


def lista(drive: Tensor, lateral: Tensor, thresholds: Tensor) -> Tensor:
    """`z <- shrink(drive + z @ lateral, thresholds[t])` from `z = 0`, for each row t of `thresholds`.

    Args:
        drive: `W y`, `(..., m)`.
        lateral: S, `(m, m)`.
        thresholds: `(steps, m)`, not negative.

    Returns:
        The last codes, `(..., m)`, in the widest of the inputs' types. The steps are in float32 at least.
    """
    check_floats(drive=drive, lateral=lateral, thresholds=thresholds)
    m = drive.shape[-1] if drive.ndim else 0
    if not m or lateral.shape != (m, m) or thresholds.shape[1:] != (m,) or not len(thresholds):
        raise ValueError(
            "drive must be (..., m), lateral (m, m) and thresholds (steps, m), with m and steps at least 1; got "
            f"{tuple(drive.shape)}, {tuple(lateral.shape)} and {tuple(thresholds.shape)}"
        )
    result_type = reduce(torch.promote_types, (drive.dtype, lateral.dtype, thresholds.dtype))
    inputs = [
        x.to(torch.promote_types(result_type, torch.float32)) for x in (drive.reshape(-1, m), lateral, thresholds)
    ]
    with torch.autocast(drive.device.type, enabled=False):
        path = ops if uses_triton(inputs[0]) or uses_numba(*inputs) else reference
        return path.lista(*inputs).view(drive.shape).to(result_type)
