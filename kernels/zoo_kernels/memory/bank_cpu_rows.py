"""A bank's online softmax on a CPU, for too few queries to fill a vector: each in turn visits a tile in cache."""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from .._matmul import product
from .._simd import exp
from .._threaded import threaded
from .hop_cpu import blend, match, vectorised

SLOTS = 48
ZERO = np.float32(0)


def read(query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, scale: float) -> tuple[Tensor, ...]:
    u, spans = (scale * query).contiguous(), torch.get_num_threads()
    found, total = u.new_zeros(spans, *u.shape), u.new_zeros(spans, len(u), 1)
    peak = torch.full_like(total, torch.finfo(u.dtype).min)
    _read(*dense(keys, values, mask), u, found, peak, total)
    return found, peak, total


def read_backward(
    query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None,
    peak: Tensor, total: Tensor, g: Tensor, mean: Tensor, scale: float, keys_grad: Tensor, values_grad: Tensor,
) -> Tensor:  # fmt: skip
    u_grads = g.new_zeros(torch.get_num_threads(), *g.shape)
    by_row = [x.contiguous() for x in (scale * query, g, peak, total, mean)]
    _read_backward(*dense(keys, values, mask), *by_row, u_grads, keys_grad, values_grad)
    return scale * u_grads.sum(0)


def dense(keys: Tensor, values: Tensor, mask: Tensor | None) -> tuple[Any, ...]:
    """The bank as the loops take it: no mask is one with no rows."""
    return keys.contiguous(), values.contiguous(), np.ones((0, 0), bool) if mask is None else mask.contiguous()


@vectorised
def _sum(x: Any) -> Any:
    total = ZERO
    for i in range(len(x)):
        total += x[i]
    return total


@threaded
def _read(keys: Any, values: Any, mask: Any, u: Any, founds: Any, peaks: Any, totals: Any) -> None:
    (spans, batch, width), slots = founds.shape, len(keys)
    for span in numba.prange(spans):
        p, some, everything = np.empty(SLOTS, np.float32), np.empty(width, np.float32), np.ones(SLOTS, np.bool_)
        found, peak, total = founds[span], peaks[span], totals[span]
        end = (np.int64(span) + 1) * slots // spans
        for start in range(np.int64(span) * slots // spans, end, SLOTS):
            count = min(SLOTS, end - start)
            for row in range(batch):
                used, higher = mask[row, start : start + count] if len(mask) else everything[:count], peak[row, 0]
                match(keys[start:], used, u[row], p)
                for slot in range(count):
                    higher = max(higher, p[slot]) if used[slot] else higher
                for slot in range(count):
                    weight = exp(p[slot] - higher)
                    p[slot] = weight if used[slot] else ZERO
                blend(values[start:], used, p, some)
                fade = exp(peak[row, 0] - higher)
                peak[row, 0], total[row, 0] = higher, total[row, 0] * fade + _sum(p[:count])
                for d in range(width):
                    found[row, d] = found[row, d] * fade + some[d]


@threaded
def _read_backward(
    keys: Any, values: Any, mask: Any, u: Any, g: Any, peak: Any, total: Any, mean: Any,
    u_grads: Any, keys_grad: Any, values_grad: Any,
) -> None:  # fmt: skip
    (spans, batch, width), slots = u_grads.shape, len(keys)
    for span in numba.prange(spans):
        p, score_grad = np.empty((batch, SLOTS), np.float32), np.empty((batch, SLOTS), np.float32)
        some, everything = np.empty(width, np.float32), np.ones(SLOTS, np.bool_)
        u_grad, end = u_grads[span], (np.int64(span) + 1) * slots // spans
        for start in range(np.int64(span) * slots // spans, end, SLOTS):
            stop = min(start + SLOTS, end)
            for row in range(batch):
                used = mask[row, start:stop] if len(mask) else everything[: stop - start]
                match(keys[start:], used, u[row], p[row])
                match(values[start:], used, g[row], score_grad[row])
                for slot in range(len(used)):
                    weight = exp(p[row, slot] - peak[row, 0]) / total[row, 0]
                    pull = weight * (score_grad[row, slot] - mean[row, 0])
                    p[row, slot], score_grad[row, slot] = (weight, pull) if used[slot] else (ZERO, ZERO)
                blend(keys[start:], used, score_grad[row], some)
                for d in range(width):
                    u_grad[row, d] += some[d]
            product(keys_grad[start:stop], score_grad.T, u, keys_grad[stop : stop + SLOTS])
            product(values_grad[start:stop], p.T, g, values_grad[stop : stop + SLOTS])
