"""Launching the hops' Triton kernels. Inputs may have any strides; outputs are contiguous."""

from collections.abc import Sequence
from typing import Any

import torch
import triton
from torch import Tensor

from . import hop_kernels

TILE_ELEMENTS = 2048
NARROWEST = 32
REGISTERS = 255  # with no stated limit, ptxas spills a few to reach a round number


def hops(
    query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None,
    result: Tensor, weights: Tensor, queries: Tensor,
    scale: float, softmax: bool, add: bool,
) -> None:  # fmt: skip
    dense = (result, weights, queries, torch.empty_like(weights))
    _launch(hop_kernels.hop, (keys, values, mask, query), dense, scale, softmax, add)


def hops_backward(
    keys: Tensor, values: Tensor, mask: Tensor | None, weights: Tensor, queries: Tensor,
    result_grad: Tensor, weights_grad: Tensor | None, query_grad: Tensor, keys_grad: Tensor, values_grad: Tensor,
    scale: float, softmax: bool, add: bool,
) -> None:  # fmt: skip
    inputs = (keys, values, mask, result_grad, weights_grad, keys_grad, values_grad)
    dense = (query_grad, weights, queries, torch.empty_like(weights), torch.empty_like(weights))
    _launch(hop_kernels.hop_backward, inputs, dense, scale, softmax, add)


def _launch(
    kernel: Any, strided: Sequence[Any], dense: Sequence[Tensor], scale: float, softmax: bool, add: bool
) -> None:
    count, batch, slots, width = strided[0].shape
    padded = max(triton.next_power_of_2(width), NARROWEST)
    with torch.cuda.device_of(strided[0]):
        kernel[(batch,)](
            *[None if x is None else (x, *x.stride()) for x in strided],
            *dense,
            scale,
            count,
            slots,
            width,
            SOFTMAX=softmax,
            ADD=add,
            SLOTS=TILE_ELEMENTS // padded,
            WIDTH=padded,
            maxnreg=REGISTERS,
        )
