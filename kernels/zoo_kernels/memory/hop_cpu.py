"""Memories with one query each, for float32 on a CPU. A row stays in cache through all its hops."""

from typing import Any

import numba
import numpy as np
from torch import Tensor

from .._threaded import threaded

ZERO = np.float32(0)
# Sums may be reordered, so that they vectorise; NaN and inf keep their meaning.
vectorised = numba.njit(cache=True, fastmath={"reassoc", "contract"})


def hops(
    query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None,
    result: Tensor, weights: Tensor, queries: Tensor,
    scale: float, softmax: bool, add: bool,
) -> None:  # fmt: skip
    _hops(*_dense(keys, values, mask), query.contiguous(), result, weights, queries, np.float32(scale), softmax, add)


def hops_backward(
    keys: Tensor, values: Tensor, mask: Tensor | None, weights: Tensor, queries: Tensor,
    result_grad: Tensor, weights_grad: Tensor | None, query_grad: Tensor, keys_grad: Tensor, values_grad: Tensor,
    scale: float, softmax: bool, add: bool,
) -> None:  # fmt: skip
    given = np.zeros(weights.shape, np.float32) if weights_grad is None else weights_grad.contiguous()
    grads = (result_grad.contiguous(), given, query_grad, keys_grad, values_grad)
    _hops_backward(*_dense(keys, values, mask), weights, queries, *grads, np.float32(scale), softmax, add)


def _dense(keys: Tensor, values: Tensor, mask: Tensor | None) -> tuple[Any, ...]:
    return keys.contiguous(), values.contiguous(), np.ones(keys.shape[1:3], bool) if mask is None else mask.contiguous()


@vectorised
def match(memory: Any, used: Any, vector: Any, out: Any) -> None:
    """`out = memory @ vector`, and zero in masked slots."""
    for slot in range(len(used)):
        total = ZERO
        if used[slot]:
            for d in range(len(vector)):
                total += memory[slot, d] * vector[d]
        out[slot] = total


@vectorised
def blend(memory: Any, used: Any, p: Any, out: Any) -> None:
    """`out = p @ memory`, over the slots in use."""
    out[:] = ZERO
    for slot in range(len(used)):
        if used[slot]:
            weight = p[slot]
            for d in range(len(out)):
                out[d] += weight * memory[slot, d]


@vectorised
def _outer_sum(used: Any, p: Any, g: Any, q: Any, u: Any, out: Any) -> None:
    """`out = outer(p, g) + outer(q, u)`, and zero in masked slots."""
    for slot in range(len(used)):
        first, second, in_use = p[slot], q[slot], used[slot]
        for d in range(len(g)):
            value = first * g[d] + second * u[d]
            out[slot, d] = value if in_use else ZERO


@numba.njit(cache=True, error_model="numpy")
def _softmax(p: Any, used: Any) -> None:
    peak, total = np.float32(-np.inf), 0.0
    for slot in range(len(used)):
        if used[slot] and p[slot] > peak:
            peak = p[slot]
    for slot in range(len(used)):
        if used[slot]:
            p[slot] = np.exp(p[slot] - peak)
            total += p[slot]
    for slot in range(len(used)):
        p[slot] = p[slot] / np.float32(total) if used[slot] else ZERO


@threaded
def _hops(
    keys: Any, values: Any, mask: Any, query: Any, result: Any, weights: Any, queries: Any,
    scale: Any, softmax: bool, add: bool,
) -> None:  # fmt: skip
    count, batch, _, width = keys.shape
    for row in numba.prange(batch):
        u, used, found = result[row], mask[row], np.empty(width, np.float32)
        for d in range(width):
            u[d] = query[row, d]
        for k in range(count):
            for d in range(width):
                queries[k, row, d] = scale * u[d]
            match(keys[k, row], used, queries[k, row], weights[k, row])
            if softmax:
                _softmax(weights[k, row], used)
            blend(values[k, row], used, weights[k, row], found)
            for d in range(width):
                u[d] = u[d] + found[d] if add else found[d]


@threaded
def _hops_backward(
    keys: Any, values: Any, mask: Any, weights: Any, queries: Any,
    result_grad: Any, weights_grad: Any, query_grad: Any, keys_grad: Any, values_grad: Any,
    scale: Any, softmax: bool, add: bool,
) -> None:  # fmt: skip
    """One hop's values are the next one's keys. Both parts of their gradient go out in one write."""
    count, batch, slots, width = keys.shape
    for row in numba.prange(batch):
        g, used = query_grad[row], mask[row]
        score_grad, pull, nothing = (
            np.zeros(slots, np.float32),
            np.empty(width, np.float32),
            np.zeros(width, np.float32),
        )
        for d in range(width):
            g[d] = result_grad[row, d]
        for k in range(count - 1, -1, -1):
            p, next_query = weights[k, row], queries[k + 1, row] if k + 1 < count else nothing
            _outer_sum(used, p, g, score_grad, next_query, values_grad[k, row])
            match(values[k, row], used, g, score_grad)
            mean = 0.0
            for slot in range(slots):
                score_grad[slot] += weights_grad[k, row, slot] if used[slot] else ZERO
                mean += p[slot] * score_grad[slot]
            if softmax:
                for slot in range(slots):
                    score_grad[slot] = p[slot] * (score_grad[slot] - np.float32(mean))
            blend(keys[k, row], used, score_grad, pull)
            for d in range(width):
                g[d] = g[d] + scale * pull[d] if add else scale * pull[d]
        _outer_sum(used, score_grad, queries[0, row], score_grad, nothing, keys_grad[0, row])
