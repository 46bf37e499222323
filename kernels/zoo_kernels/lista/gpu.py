"""Pads the atoms to whole tiles, and launches the kernels. The results keep that padding."""

from typing import Any

import torch
import triton
from torch import Tensor
from torch.nn.functional import pad

from . import kernels

ROWS = 64


def _padded(x: Tensor, axes: int = 1) -> Tensor:
    return pad(x, (0, -x.shape[-1] % ROWS) * axes).contiguous()


def _launch(kernel: Any, first: Tensor, *arguments: Any) -> None:
    """Few signals go in narrow tiles, so that there are more programs."""
    signals, m = first.shape
    tile = 16 if signals <= 4096 else 32
    with torch.cuda.device_of(first):
        kernel[(triton.cdiv(signals, tile),)](first, *arguments, signals, m, ROWS=ROWS, SIGNALS=tile, num_stages=2)


def codes(drive: Tensor, lateral: Tensor, thresholds: Tensor, keep: bool) -> Tensor:
    """Step t is in slot `t % slots`: with `keep` there is one a step, and otherwise two."""
    drive, steps = _padded(drive), len(thresholds)
    z = drive.new_empty(steps if keep else 2, *drive.shape)
    _launch(kernels.lista_steps, drive, _padded(lateral.T, 2), _padded(thresholds), z, steps, len(z))
    return z


def gradients(z_grad: Tensor, lateral: Tensor, history: Tensor) -> Tensor:
    grads = torch.empty_like(history := _padded(history))
    _launch(kernels.lista_gradients, _padded(z_grad), _padded(lateral, 2), history, grads, len(history))
    return grads
