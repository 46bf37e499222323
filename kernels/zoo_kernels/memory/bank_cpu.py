"""A bank's online softmax for float32 on a CPU, a span of slots a thread. `bank_ops.py` names the terms.

The gradient takes one matrix product more than a softmax that stores its scores. To win that back, a
tile stays in cache from its first product to its last. Queries lie along the vectors' lanes, so the
bank is read where it lies, a number at a time, and never packed.
"""

import math
from typing import Any

import numba
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .._threaded import threaded
from ..sparse_encode.simd import LANES, compiled, full, inner, load, store
from . import bank_chunks

SLOTS = 48
COLUMNS = 2 * LANES
LOWEST = np.finfo(np.float32).min
TAYLOR = tuple(np.float32(1 / math.factorial(n)) for n in range(7, -1, -1))


def read(query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, scale: float) -> tuple[Tensor, ...]:
    u, spans = _in_lanes(scale * query), torch.get_num_threads()
    found, total = u.new_zeros(spans, *u.shape), u.new_zeros(spans, 1, u.shape[1])
    peak = torch.full_like(total, float(LOWEST))
    _read(*_dense(keys, values, mask), u, found, peak, total)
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
    _read_backward(*_dense(keys, values, mask), u, g_share, *in_lanes, u_grad, keys_grad, values_grad)
    query_grad = scale * u_grad.sum(0).T[: len(query)]
    if mask is not None and not query_grad.isfinite().all():
        return bank_chunks.read_backward(query, keys, values, mask, peak, total, g, mean, scale, keys_grad, values_grad)
    return query_grad


def _in_lanes(x: Tensor) -> Tensor:
    """(B, n) as (n, B), with B padded to whole blocks of columns."""
    return F.pad(x.T, (0, -len(x) % COLUMNS)).contiguous()


def _dense(keys: Tensor, values: Tensor, mask: Tensor | None) -> tuple[Any, ...]:
    return keys.contiguous(), values.contiguous(), np.ones((0, 0), bool) if mask is None else mask.contiguous()


@inner
def _add(sums: Any, factor: Any, row: Any, j: int) -> Any:
    return sums[0] + full(row, factor) * load(row, j), sums[1] + full(row, factor) * load(row, j + LANES)


@inner
def _end(row: Any, j: int, sums: Any) -> None:
    store(row, j, sums[0])
    store(row, j + LANES, sums[1])


@compiled
def _product(out: Any, a: Any, b: Any) -> None:
    """`out = a[:, : len(b)] @ b`, six rows and two vectors at a time. The last rows and columns overlap."""
    last, columns = out.shape[0] - 1, out.shape[1]
    for i0 in range(0, last + 1, 6):
        i1, i2, i3, i4, i5 = (
            min(i0 + 1, last),
            min(i0 + 2, last),
            min(i0 + 3, last),
            min(i0 + 4, last),
            min(i0 + 5, last),
        )
        for start in range(0, columns, COLUMNS):
            j = min(start, columns - COLUMNS)
            s0 = s1 = s2 = s3 = s4 = s5 = full(out, 0), full(out, 0)
            for k in range(len(b)):
                s0, s1, s2 = _add(s0, a[i0, k], b[k], j), _add(s1, a[i1, k], b[k], j), _add(s2, a[i2, k], b[k], j)
                s3, s4, s5 = _add(s3, a[i3, k], b[k], j), _add(s4, a[i4, k], b[k], j), _add(s5, a[i5, k], b[k], j)
            _end(out[i0], j, s0)
            _end(out[i1], j, s1)
            _end(out[i2], j, s2)
            _end(out[i3], j, s3)
            _end(out[i4], j, s4)
            _end(out[i5], j, s5)


@numba.njit(cache=True, fastmath={"contract"}, forceinline=True)
def _exp(x: Any) -> Any:
    """For x <= 0, to float32's precision: `2**n * exp(x - n ln 2)`. A call to libm would not vectorise."""
    shift = np.float32(1.5 * 2**23)  # adding it rounds to an integer, which lands in the low bits
    shifted = np.float32(x * np.float32(1 / math.log(2)) + shift)
    n = shifted - shift
    rest = x - n * np.float32(355 / 512) - n * np.float32(math.log(2) - 355 / 512)
    series = np.float32(0)
    for coefficient in TAYLOR:
        series = series * rest + coefficient
    power = np.int32((shifted.view(np.int32) + 127) << 23).view(np.float32)
    return np.float32(0) if x < np.float32(-87) else series * power


@compiled
def _score(scores: Any, keys: Any, u: Any, mask: Any, start: int) -> None:
    _product(scores, keys, u)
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
            _score(p, keys[start:stop], u, mask, start)
            for row in range(lanes):
                higher[row], some_total[row] = peak[row], 0
            for slot in range(len(p)):
                for row in range(lanes):
                    higher[row] = max(higher[row], p[slot, row])
            for slot in range(len(p)):
                for row in range(lanes):
                    p[slot, row] = _exp(p[slot, row] - higher[row])
                    some_total[row] += p[slot, row]
            for row in range(lanes):
                fade[row] = _exp(peak[row] - higher[row])
                peak[row], total[row] = higher[row], total[row] * fade[row] + some_total[row]
            _product(some, values[start:stop].T, p)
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
            _score(p, keys[start:stop], u_lanes, mask, start)
            _product(score_grad, values[start:stop], g_lanes)
            for slot in range(len(p)):
                for row in range(lanes):
                    p[slot, row] = _exp(p[slot, row] - peak[0, row])
                    score_grad[slot, row] = p[slot, row] * (score_grad[slot, row] - mean[0, row])
            _product(keys_grad[start:stop], score_grad, u)
            _product(values_grad[start:stop], p, g)
            _product(some, keys[start:stop].T, score_grad)
            for d in range(width):
                for row in range(lanes):
                    u_grad[d, row] += some[d, row]
