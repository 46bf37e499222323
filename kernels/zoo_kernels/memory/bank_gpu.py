"""Launching the bank's Triton kernels. `bank_ops.py` names the terms."""

from typing import Any

import torch
import triton
from torch import Tensor

from . import bank_kernels
from .hop_gpu import REGISTERS

ROWS, SLOTS = 32, 32
NARROWEST = 64
PROGRAMS = 512  # a few for each multiprocessor
SHORTEST_SPAN = 256  # of slots, so that the spans' partial results stay smaller than the scores


def read(query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, scale: float) -> tuple[Tensor, ...]:
    tiles, spans, span = _split(len(query), len(keys))
    found = query.new_empty(spans, *query.shape, dtype=torch.float32)
    peaks, totals = found.new_empty(spans, len(query), 1), found.new_empty(spans, len(query), 1)
    _launch(bank_kernels.read_span, tiles * spans, (query, keys, values, mask), scale, found, peaks, totals, span)
    return found, peaks, totals


def read_backward(
    query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None,
    peak: Tensor, total: Tensor, g: Tensor, mean: Tensor, scale: float, keys_grad: Tensor, values_grad: Tensor,
) -> Tensor:  # fmt: skip
    """With a single tile of queries, one pass over the bank gives all three gradients."""
    tiles, spans, span = _split(len(query), len(keys))
    parts = g.new_empty(spans, *query.shape)
    inputs = (query, keys, values, mask, g)
    arguments = (scale, (peak, total, mean.contiguous()), keys_grad, values_grad)
    _launch(bank_kernels.span_backward, tiles * spans, inputs, *arguments, parts, span, ALL_ROWS=tiles == 1)
    if tiles > 1:
        _launch(bank_kernels.slots_backward, triton.cdiv(len(keys), SLOTS), inputs, *arguments)
    return parts.sum(0)


def _split(batch: int, slots: int) -> tuple[int, int, int]:
    """The number of tiles of queries, the number of spans of the bank, and the slots in a span."""
    tiles = triton.cdiv(batch, ROWS)
    span = max(triton.cdiv(slots, triton.cdiv(PROGRAMS, tiles) * SLOTS) * SLOTS, SHORTEST_SPAN)
    return tiles, triton.cdiv(slots, span), span


def _launch(kernel: Any, programs: int, strided: tuple[Any, ...], *arguments: Any, **options: Any) -> None:
    query, keys, values = strided[:3]
    # TF32 holds either half type exactly, and unlike float16 it has the range for a large bank's weights.
    halves = all(x.itemsize == 2 for x in (query, keys, values))
    with torch.cuda.device_of(query):
        kernel[(programs,)](
            *[None if x is None else (x, *x.stride()) for x in strided],
            *arguments,
            batch=len(query),
            slots=len(keys),
            width=query.shape[1],
            TILE=(ROWS, SLOTS, max(triton.next_power_of_2(query.shape[1]), NARROWEST)),
            PRECISION="tf32" if halves else "tf32x3",
            num_warps=8,
            num_stages=2,
            maxnreg=REGISTERS,
            **options,
        )
