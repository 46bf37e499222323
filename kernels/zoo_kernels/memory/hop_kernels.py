# mypy: ignore-errors
"""Triton kernels for memories with one query each. A program takes one row through all its hops.

A hop is a pass over the keys and a pass over the values, in tiles of (SLOTS, WIDTH); masked slots
are not loaded. One number a slot goes from pass to pass through global memory, behind a barrier.
A strided tensor is (pointer, strides). Sums are in float32 and offsets in int64.
"""

import triton
import triton.language as tl

LOWEST = tl.constexpr(-3.4028234663852886e38)


@triton.jit
def _slots(start, mask, row, slots, SLOTS: tl.constexpr):
    """A tile's slots, which of them exist, and which are in use."""
    slot = start + tl.arange(0, SLOTS).to(tl.int64)
    used = slot < slots
    if mask is not None:
        used &= tl.load(mask[0] + row * mask[1] + slot * mask[2], used, 0) != 0
    return slot, slot < slots, used


@triton.jit
def _at(memory, k, row, slot, d):
    return memory[0] + (k * memory[1] + row * memory[2]) + (slot[:, None] * memory[3] + d[None, :] * memory[4])


@triton.jit
def _load(memory, k, row, slot, used, d, width):
    return tl.load(_at(memory, k, row, slot, d), used[:, None] & (d < width)[None, :], 0.0).to(tl.float32)


@triton.jit(do_not_specialize=["hops"])
def hop(
    keys, values, mask, query, result, weights, queries, scores, scale, hops, slots, width,
    SOFTMAX: tl.constexpr, ADD: tl.constexpr, SLOTS: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    row, d = tl.program_id(0).to(tl.int64), tl.arange(0, WIDTH).to(tl.int64)
    u = tl.load(query[0] + row * query[1] + d * query[2], d < width, 0.0).to(tl.float32)
    for step in range(hops):
        k = tl.cast(step, tl.int64)
        line = k * tl.num_programs(0) + row
        tl.store(queries + line * width + d, scale * u, d < width)

        peaks, totals = tl.full((SLOTS,), LOWEST, tl.float32), tl.zeros((SLOTS,), tl.float32)
        for start in range(0, slots, SLOTS):
            slot, exists, used = _slots(start, mask, row, slots, SLOTS)
            score = tl.sum(_load(keys, k, row, slot, used, d, width) * (scale * u)[None, :], 1)
            tl.store(scores + line * slots + slot, score, used)
            if SOFTMAX:
                score = tl.where(used, score, -float("inf"))
                higher = tl.maximum(peaks, score)
                totals = totals * tl.exp(peaks - higher) + tl.exp(score - higher)
                peaks = higher
        peak = tl.max(peaks, 0)
        total = tl.sum(totals * tl.exp(peaks - peak), 0)
        tl.debug_barrier()

        found = tl.zeros((SLOTS, WIDTH), tl.float32)
        for start in range(0, slots, SLOTS):
            slot, exists, used = _slots(start, mask, row, slots, SLOTS)
            p = tl.load(scores + line * slots + slot, used, 0.0)
            if SOFTMAX:
                p = tl.exp(tl.where(used, p - peak, -float("inf"))) / tl.where(used, total, 1.0)
            tl.store(weights + line * slots + slot, p, exists)
            found += p[:, None] * _load(values, k, row, slot, used, d, width)
        u = u + tl.sum(found, 0) if ADD else tl.sum(found, 0)
    tl.store(result + row * width + d, u, d < width)


@triton.jit(do_not_specialize=["hops"])
def hop_backward(
    keys, values, mask, result_grad, weights_grad, keys_grad, values_grad,
    query_grad, weights, queries, p_grads, score_grads, scale, hops, slots, width,
    SOFTMAX: tl.constexpr, ADD: tl.constexpr, SLOTS: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    """One hop's values are the next one's keys. Both parts of their gradient go out in one write."""
    row, d = tl.program_id(0).to(tl.int64), tl.arange(0, WIDTH).to(tl.int64)
    g = tl.load(result_grad[0] + row * result_grad[1] + d * result_grad[2], d < width, 0.0)
    next_query = tl.zeros((WIDTH,), tl.float32)
    for step in range(hops):
        k = tl.cast(hops - 1 - step, tl.int64)
        line = k * tl.num_programs(0) + row

        means = tl.zeros((SLOTS,), tl.float32)
        for start in range(0, slots, SLOTS):
            slot, exists, used = _slots(start, mask, row, slots, SLOTS)
            p = tl.load(weights + line * slots + slot, used, 0.0)
            p_grad = tl.sum(_load(values, k, row, slot, used, d, width) * g[None, :], 1)
            if weights_grad is not None:
                given = weights_grad[0] + k * weights_grad[1] + row * weights_grad[2] + slot * weights_grad[3]
                p_grad += tl.load(given, used, 0.0)
            tl.store(p_grads + line * slots + slot, p_grad, used)
            means += p * p_grad
            as_key = tl.zeros((SLOTS,), tl.float32)
            if step > 0:
                as_key = tl.load(score_grads + (line + tl.num_programs(0)) * slots + slot, used, 0.0)
            grad = tl.where(used[:, None], p[:, None] * g[None, :] + as_key[:, None] * next_query[None, :], 0.0)
            tl.store(_at(values_grad, k, row, slot, d), grad, exists[:, None] & (d < width)[None, :])
        mean = tl.sum(means, 0)
        tl.debug_barrier()

        u = tl.load(queries + line * width + d, d < width, 0.0)
        pull = tl.zeros((SLOTS, WIDTH), tl.float32)
        for start in range(0, slots, SLOTS):
            slot, exists, used = _slots(start, mask, row, slots, SLOTS)
            score_grad = tl.load(p_grads + line * slots + slot, used, 0.0)
            if SOFTMAX:
                score_grad = tl.load(weights + line * slots + slot, used, 0.0) * tl.where(used, score_grad - mean, 0.0)
            tl.store(score_grads + line * slots + slot, score_grad, used)
            pull += score_grad[:, None] * _load(keys, k, row, slot, used, d, width)
            if k == 0:
                grad = tl.where(used[:, None], score_grad[:, None] * u[None, :], 0.0)
                tl.store(_at(keys_grad, k, row, slot, d), grad, exists[:, None] & (d < width)[None, :])
        tl.debug_barrier()
        g = g + scale * tl.sum(pull, 0) if ADD else scale * tl.sum(pull, 0)
        next_query = u
    tl.store(query_grad + row * width + d, g, d < width)
