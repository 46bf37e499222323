# mypy: ignore-errors
"""Triton kernels for one bank and many queries. `bank_ops.py` names the terms.

The bank is split into spans. A program takes a tile of queries along one span, and the launcher
merges the spans. `TILE` is (queries, slots, width). An input is (pointer, strides); outputs are
contiguous. Sums are in float32 and offsets in int64. Addresses hoisted out of the long loops would
spill, hence `disable_licm`.
"""

import triton
import triton.language as tl

from .hop_kernels import LOWEST

COLUMNS = tl.constexpr(16)


@triton.jit
def _indices(start, COUNT: tl.constexpr):
    return start + tl.arange(0, COUNT).to(tl.int64)


@triton.jit
def _load(matrix, row, rows, column, columns):
    inside = (row < rows)[:, None] & (column < columns)[None, :]
    return tl.load(matrix[0] + (row[:, None] * matrix[1] + column[None, :] * matrix[2]), inside, 0).to(tl.float32)


@triton.jit
def _store(matrix, value, row, rows, d, width):
    tl.store(matrix + (row[:, None] * width + d[None, :]), value, (row < rows)[:, None] & (d < width)[None, :])


@triton.jit
def _assignment(span, batch, slots, TILE: tl.constexpr):
    """This program's queries, the number of its span, and that span's first slot and end."""
    tiles = tl.cdiv(batch, TILE[0])
    number = (tl.program_id(0) // tiles).to(tl.int64)
    row = _indices((tl.program_id(0) % tiles).to(tl.int64) * TILE[0], TILE[0])
    return row, number, number * span, tl.minimum(number * span + span, slots)


@triton.jit
def _products(a, row, batch, b, slot, slots, width, PRECISION: tl.constexpr):
    """`a[row] @ b[slot].T`, a few columns at a time: whole rows in float32 would spill."""
    products = tl.full((row.shape[0], slot.shape[0]), 0.0, tl.float32)
    for start in range(0, width, COLUMNS):
        d = _indices(start, COLUMNS)
        left, right = _load(a, row, batch, d, width), _load(b, slot, slots, d, width)
        products = tl.dot(left, tl.trans(right), products, input_precision=PRECISION)
    return products


@triton.jit
def _used(mask, row, batch, slot, slots):
    used = (row < batch)[:, None] & (slot < slots)[None, :]
    if mask is not None:
        used = _load(mask, row, batch, slot, slots) != 0
    return used


@triton.jit(do_not_specialize=["batch"])
def read_span(
    query, keys, values, mask, scale, founds, peaks, totals, span, batch, slots, width,
    TILE: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    row, number, first, end = _assignment(span, batch, slots, TILE)
    d = _indices(0, TILE[2])
    found = tl.full((TILE[0], TILE[2]), 0.0, tl.float32)
    peak, total = tl.full((TILE[0],), LOWEST, tl.float32), tl.full((TILE[0],), 0.0, tl.float32)
    for start in tl.range(first, end, TILE[1], disable_licm=True):
        slot = _indices(start, TILE[1])
        scores = scale * _products(query, row, batch, keys, slot, slots, width, PRECISION)
        v = _load(values, slot, slots, d, width)
        if mask is not None:  # as in `reference.quarantine`
            scores += tl.sum(tl.where(tl.abs(v) < float("inf"), 0.0, float("nan")), 1)[None, :]
            v = tl.where(tl.abs(v) < float("inf"), v, 0.0)
        scores = tl.where(_used(mask, row, batch, slot, slots), scores, -float("inf"))
        higher = tl.maximum(peak, tl.max(scores, 1))
        fade, p = tl.exp(peak - higher), tl.exp(scores - higher[:, None])
        found = tl.dot(p, v, found * fade[:, None], input_precision=PRECISION)
        peak, total = higher, total * fade + tl.sum(p, 1)
    _store(founds + number * batch * width, found, row, batch, d, width)
    tl.store(peaks + number * batch + row, peak, row < batch)
    tl.store(totals + number * batch + row, total, row < batch)


@triton.jit
def _weights_and_pull(inputs, mask, statistics, scale, row, batch, slot, slots, width, PRECISION: tl.constexpr):
    """A tile's weights, and the gradient of `query . keys`. `statistics` points to (peak, total, mean)."""
    query, keys, values, g = inputs
    used = _used(mask, row, batch, slot, slots)
    peak = tl.load(statistics[0] + row, row < batch, 0.0)[:, None]
    total = tl.load(statistics[1] + row, row < batch, 1.0)[:, None]
    mean = tl.load(statistics[2] + row, row < batch, 0.0)[:, None]
    scores = scale * _products(query, row, batch, keys, slot, slots, width, PRECISION)
    p = tl.where(used, tl.exp(tl.where(used, scores - peak, 0.0)) / total, 0.0)
    excess = _products(g, row, batch, values, slot, slots, width, PRECISION) - mean
    return p, scale * p * tl.where(used, excess, 0.0)


@triton.jit(do_not_specialize=["batch"])
def span_backward(
    query, keys, values, mask, g, scale, statistics, keys_grad, values_grad, query_grads, span,
    batch, slots, width, ALL_ROWS: tl.constexpr, TILE: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """A span's part of the queries' gradient; and, if this tile holds all the queries, the span's own."""
    row, number, first, end = _assignment(span, batch, slots, TILE)
    d, inputs = _indices(0, TILE[2]), (query, keys, values, g)
    q_grad = tl.full((TILE[0], TILE[2]), 0.0, tl.float32)
    for start in tl.range(first, end, TILE[1], disable_licm=True):
        slot = _indices(start, TILE[1])
        p, pull = _weights_and_pull(inputs, mask, statistics, scale, row, batch, slot, slots, width, PRECISION)
        k = _load(keys, slot, slots, d, width)
        if mask is not None:
            k = tl.where(tl.abs(k) < float("inf"), k, 0.0)
        q_grad = tl.dot(pull, k, q_grad, input_precision=PRECISION)
        if ALL_ROWS:
            for column in range(0, width, COLUMNS):
                some = _indices(column, COLUMNS)
                k_grad = tl.dot(tl.trans(pull), _load(query, row, batch, some, width), input_precision=PRECISION)
                _store(keys_grad, k_grad, slot, slots, some, width)
                v_grad = tl.dot(tl.trans(p), _load(g, row, batch, some, width), input_precision=PRECISION)
                _store(values_grad, v_grad, slot, slots, some, width)
    _store(query_grads + number * batch * width, q_grad, row, batch, d, width)


@triton.jit(do_not_specialize=["batch"])
def slots_backward(
    query, keys, values, mask, g, scale, statistics, keys_grad, values_grad,
    batch, slots, width, TILE: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """The gradients of a tile of slots, summed over all the queries."""
    slot = _indices(tl.program_id(0).to(tl.int64) * TILE[1], TILE[1])
    d, inputs = _indices(0, TILE[2]), (query, keys, values, g)
    k_grad, v_grad = tl.full((TILE[1], TILE[2]), 0.0, tl.float32), tl.full((TILE[1], TILE[2]), 0.0, tl.float32)
    for start in tl.range(0, batch, TILE[0], disable_licm=True):
        row = _indices(start, TILE[0])
        p, pull = _weights_and_pull(inputs, mask, statistics, scale, row, batch, slot, slots, width, PRECISION)
        k_grad = tl.dot(tl.trans(pull), _load(query, row, batch, d, width), k_grad, input_precision=PRECISION)
        v_grad = tl.dot(tl.trans(p), _load(g, row, batch, d, width), v_grad, input_precision=PRECISION)
    _store(keys_grad, k_grad, slot, slots, d, width)
    _store(values_grad, v_grad, slot, slots, d, width)
