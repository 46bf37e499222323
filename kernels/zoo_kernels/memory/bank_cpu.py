"""A bank's online softmax for float32 on a CPU, a span of slots a thread. `bank_ops.py` names the terms.

The gradient takes one matrix product more than a softmax that stores its scores. To win that back, a
tile stays in cache from its first product to its last. Queries lie along the vectors' lanes, so the
bank is read where it lies, a number at a time, and never packed.
"""

from typing import Any

import numba
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .._matmul import product
from .._simd import compiled, exp
from .._threaded import threaded
from . import bank_chunks
from .bank_cpu_rows import SLOTS, dense

QUERY_BLOCK = 16


def read(query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, scale: float) -> tuple[Tensor, ...]:
    u, spans = _in_lanes(scale * query), torch.get_num_threads()
    found, total = u.new_zeros(spans, *u.shape), u.new_zeros(spans, 1, u.shape[1])
    peak = torch.full_like(total, torch.finfo(u.dtype).min)
    _read(*dense(keys, values, mask), u, found, peak, total)
    if mask is not None and not found.isfinite().all():  # perhaps from a masked slot
        return bank_chunks.read(query, keys, values, mask, scale)
    return tuple(x.mT[:, : len(query)].contiguous() for x in (found, peak, total))


def read_backward(
    query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None,
    peak: Tensor, total: Tensor, g: Tensor, mean: Tensor, scale: float, keys_grad: Tensor, values_grad: Tensor,
) -> Tensor:  # fmt: skip
    u, g_share = (scale * query).contiguous(), (g / total).contiguous()
    in_lanes = [_in_lanes(x) for x in (u, g_share, peak, mean / total)]
    u_grad = u.new_zeros(torch.get_num_threads(), *in_lanes[0].shape)
    _read_backward(*dense(keys, values, mask), u, g_share, *in_lanes, u_grad, keys_grad, values_grad)
    query_grad = scale * u_grad.sum(0).T[: len(query)]
    if mask is not None and not query_grad.isfinite().all():
        return bank_chunks.read_backward(query, keys, values, mask, peak, total, g, mean, scale, keys_grad, values_grad)
    return query_grad


def _in_lanes(x: Tensor) -> Tensor:
    """(B, n) as (n, B), with B padded to whole blocks of columns."""
    return F.pad(x.T, (0, -len(x) % QUERY_BLOCK)).contiguous()


@compiled
def _hide(scores: Any, mask: Any, start: int) -> None:
    for row in range(len(mask)):
        used = mask[row, start:]
        for slot in range(len(scores)):
            scores[slot, row] += np.float32(0) if used[slot] else np.float32(-np.inf)


@threaded
def _read(keys: Any, values: Any, mask: Any, u: Any, founds: Any, peaks: Any, totals: Any) -> None:
    (spans, width, lanes), slots = founds.shape, len(keys)
    for span in numba.prange(spans):
        tile, higher, fade = (
            np.empty((SLOTS, lanes), np.float32),
            np.empty(lanes, np.float32),
            np.empty(lanes, np.float32),
        )
        some, some_total = np.empty((width, lanes), np.float32), np.empty(lanes, np.float32)
        found, peak, total = founds[span], peaks[span, 0], totals[span, 0]
        end = (np.int64(span) + 1) * slots // spans
        for start in range(np.int64(span) * slots // spans, end, SLOTS):
            stop = min(start + SLOTS, end)
            p = tile[: stop - start]
            product(p, keys[start:stop], u, values[start:stop])
            _hide(p, mask, start)
            for row in range(lanes):
                higher[row], some_total[row] = peak[row], 0
            for slot in range(len(p)):
                for row in range(lanes):
                    higher[row] = max(higher[row], p[slot, row])
            for slot in range(len(p)):
                for row in range(lanes):
                    p[slot, row] = exp(p[slot, row] - higher[row])
                    some_total[row] += p[slot, row]
            for row in range(lanes):
                fade[row] = exp(peak[row] - higher[row])
                peak[row], total[row] = higher[row], total[row] * fade[row] + some_total[row]
            product(some, values[start:stop].T, p, keys[stop : stop + SLOTS])
            for d in range(width):
                for row in range(lanes):
                    found[d, row] = found[d, row] * fade[row] + some[d, row]


@threaded
def _read_backward(
    keys: Any, values: Any, mask: Any, u: Any, g: Any, u_lanes: Any, g_lanes: Any, peak: Any, mean: Any,
    u_grads: Any, keys_grad: Any, values_grad: Any,
) -> None:  # fmt: skip
    """`g` and `mean` come divided by `total`, so the weights need not be."""
    (spans, width, lanes), slots = u_grads.shape, len(keys)
    for span in numba.prange(spans):
        tiles, some = np.empty((2, SLOTS, lanes), np.float32), np.empty((width, lanes), np.float32)
        u_grad, end = u_grads[span], (np.int64(span) + 1) * slots // spans
        for start in range(np.int64(span) * slots // spans, end, SLOTS):
            stop = min(start + SLOTS, end)
            p, score_grad = tiles[0][: stop - start], tiles[1][: stop - start]
            product(p, keys[start:stop], u_lanes, values[start:stop])
            _hide(p, mask, start)
            product(score_grad, values[start:stop], g_lanes, keys_grad[start:stop])
            for slot in range(len(p)):
                for row in range(lanes):
                    p[slot, row] = exp(p[slot, row] - peak[0, row])
                    score_grad[slot, row] = p[slot, row] * (score_grad[slot, row] - mean[0, row])
            product(keys_grad[start:stop], score_grad, u, values_grad[start:stop])
            product(values_grad[start:stop], p, g, keys[stop : stop + SLOTS])
            product(some, keys[start:stop].T, score_grad, keys[:0])
            for d in range(width):
                for row in range(lanes):
                    u_grad[d, row] += some[d, row]
