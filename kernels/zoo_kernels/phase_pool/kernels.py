# mypy: ignore-errors
"""Triton kernels for phase pooling. `gpu.py` describes their arguments.

The three pooled axes arrive in the order of memory, as (a, b, d) with d innermost, so one kernel
serves both layouts. A program takes a tile of (ROWS, RUN, CELLS): runs of windows that are
neighbours along d, and their cells along d. It loops over the windows' other cells: `STEPS` is how
many steps that takes, and how many are unrolled. Sums are in float32.
"""

import triton
import triton.language as tl

from .._tiles import at, tile_windows

NO_CELL = tl.constexpr(2**30)


@triton.jit
def _cells(step, maps, index, live, WINDOW: tl.constexpr, STRIDE: tl.constexpr, TILE: tl.constexpr):
    """The cells of one step of the loop: their pointers, which exist, and their places in the window."""
    CHUNKS: tl.constexpr = (WINDOW[2] + TILE[2] - 1) // TILE[2]
    i, j = step // CHUNKS // WINDOW[1], step // CHUNKS % WINDOW[1]
    k = step % CHUNKS * TILE[2] + tl.arange(0, TILE[2])[None, None, :]
    cell = (index[0], index[1] * STRIDE[0] + i, index[2] * STRIDE[1] + j, index[3] * STRIDE[2] + k)
    if WINDOW[2] % TILE[2] != 0:
        live = live & (k < WINDOW[2])
    return at(maps, cell), live, (i, j, k)


@triton.jit
def _coordinate(place, SIDE: tl.constexpr):
    return (2.0 * place - (SIDE - 1)) / max(SIDE - 1, 1)


@triton.jit
def _load(maps, index, live):
    return tl.load(at(maps, index), live, 0.0).to(tl.float32)


@triton.jit
def _load_axis(where, index, live, SLOT: tl.constexpr):
    value = tl.zeros(live.shape, tl.float32)
    if SLOT >= 0:
        value = tl.load(at(where, index) + tl.cast(where[5], tl.int64) * SLOT, live, 0.0).to(tl.float32)
    return value


@triton.jit
def _store_axis(where, index, live, value, SLOT: tl.constexpr):
    if SLOT >= 0:
        tl.store(at(where, index) + tl.cast(where[5], tl.int64) * SLOT, value, live)


@triton.jit
def _put(pointers, value, live, ADD: tl.constexpr):
    if ADD:
        value += tl.load(pointers, live, 0.0).to(tl.float32)
    tl.store(pointers, value, live)


@triton.jit
def _total(x):
    return tl.sum(x, 2, keep_dims=True)


@triton.jit
def _softmax(x, beta, index, live, WINDOW: tl.constexpr, STRIDE: tl.constexpr, TILE: tl.constexpr, STEPS: tl.constexpr):
    """Each window's peak and partition sum, its mean value less the peak, and its mean position."""
    zeros = tl.full((TILE[0], TILE[1], TILE[2]), 0.0, tl.float32)
    peaks = zeros - float("inf")
    for step in tl.range(STEPS[0], loop_unroll_factor=STEPS[1]):
        pointers, inside, _place = _cells(step, x, index, live, WINDOW, STRIDE, TILE)
        peaks = tl.maximum(peaks, tl.load(pointers, inside, -float("inf")).to(tl.float32))
    peak = tl.where(live, tl.max(peaks, 2, keep_dims=True), 0.0)
    total, mean, along_a, along_b, along_d = zeros, zeros, zeros, zeros, zeros
    for step in tl.range(STEPS[0], loop_unroll_factor=STEPS[1]):  # reads from the cache
        pointers, inside, place = _cells(step, x, index, live, WINDOW, STRIDE, TILE)
        value = tl.where(inside, tl.load(pointers, inside, 0.0).to(tl.float32) - peak, 0.0)
        weight = tl.where(inside, tl.exp(beta * value), 0.0)
        total += weight
        mean += weight * value
        along_a += weight * _coordinate(place[0], WINDOW[0])
        along_b += weight * _coordinate(place[1], WINDOW[1])
        along_d += weight * _coordinate(place[2], WINDOW[2])
    scale = 1.0 / tl.where(live, _total(total), 1.0)
    position = (_total(along_a) * scale, _total(along_b) * scale, _total(along_d) * scale)
    return peak, scale, _total(mean) * scale, position


@triton.jit
def soft_pool(
    x, what, where, beta, counts,
    WINDOW: tl.constexpr, STRIDE: tl.constexpr, SLOTS: tl.constexpr, TILE: tl.constexpr, STEPS: tl.constexpr,
):  # fmt: skip
    index, live = tile_windows(counts, TILE)
    peak, _scale, mean, position = _softmax(x, beta, index, live, WINDOW, STRIDE, TILE, STEPS)
    tl.store(at(what, index), peak + mean, live)
    for axis in tl.static_range(3):
        _store_axis(where, index, live, position[axis], SLOTS[axis])


@triton.jit
def soft_pool_backward(
    x, x_grad, what_grad, where_grad, beta, counts, ADD: tl.constexpr,
    WINDOW: tl.constexpr, STRIDE: tl.constexpr, SLOTS: tl.constexpr, TILE: tl.constexpr, STEPS: tl.constexpr,
):  # fmt: skip
    """With g and h the gradients of what and where: `p (g + beta (g (x - what) + h . (position - where)))`."""
    index, live = tile_windows(counts, TILE)
    peak, scale, mean, position = _softmax(x, beta, index, live, WINDOW, STRIDE, TILE, STEPS)
    g = _load(what_grad, index, live)
    h = (
        _load_axis(where_grad, index, live, SLOTS[0]),
        _load_axis(where_grad, index, live, SLOTS[1]),
        _load_axis(where_grad, index, live, SLOTS[2]),
    )
    for step in tl.range(STEPS[0], loop_unroll_factor=STEPS[1]):
        pointers, inside, place = _cells(step, x, index, live, WINDOW, STRIDE, TILE)
        value = tl.where(inside, tl.load(pointers, inside, 0.0).to(tl.float32) - peak, 0.0)
        pull = g * (value - mean)
        for axis in tl.static_range(3):
            if SLOTS[axis] >= 0:
                pull += h[axis] * (_coordinate(place[axis], WINDOW[axis]) - position[axis])
        targets = _cells(step, x_grad, index, live, WINDOW, STRIDE, TILE)[0]
        _put(targets, tl.exp(beta * value) * scale * (g + beta * pull), inside, ADD)


@triton.jit
def hard_pool(
    x, what, where, counts, ORDER: tl.constexpr,
    WINDOW: tl.constexpr, STRIDE: tl.constexpr, SLOTS: tl.constexpr, TILE: tl.constexpr, STEPS: tl.constexpr,
):  # fmt: skip
    """`ORDER` numbers the cells by features, rows and columns. The lowest number wins a tie."""
    index, live = tile_windows(counts, TILE)
    best = tl.full((TILE[0], TILE[1], TILE[2]), -float("inf"), tl.float32)
    first = tl.full((TILE[0], TILE[1], TILE[2]), NO_CELL, tl.int32)
    for step in tl.range(STEPS[0], loop_unroll_factor=STEPS[1]):
        pointers, inside, place = _cells(step, x, index, live, WINDOW, STRIDE, TILE)
        value = tl.load(pointers, inside, 0.0).to(tl.float32)
        number = place[0] * ORDER[0] + place[1] * ORDER[1] + place[2] * ORDER[2]
        number = tl.where(value != value, number - NO_CELL, number)  # NaN counts as inf, and comes before it
        value = tl.where(value != value, float("inf"), value)
        wins = inside & ((value > best) | ((value == best) & (number < first)))
        best, first = tl.where(wins, value, best), tl.where(wins, number, first)
    peak = tl.max(best, 2, keep_dims=True)
    winner = tl.min(tl.where(best == peak, first, NO_CELL), 2, keep_dims=True)
    tl.store(at(what, index), tl.where(winner < 0, float("nan"), peak), live)
    winner = tl.where(winner < 0, winner + NO_CELL, winner)
    for axis in tl.static_range(3):
        _store_axis(where, index, live, _coordinate(winner // ORDER[axis] % WINDOW[axis], WINDOW[axis]), SLOTS[axis])


@triton.jit
def _split(where, index, live, SLOT: tl.constexpr, SIDE: tl.constexpr, ROUNDING: tl.constexpr):
    """Along one axis: the cell at or below the position, the share of the next, and its slope."""
    HALF: tl.constexpr = (SIDE - 1) / 2
    coordinate = _load_axis(where, index, live, SLOT)
    position = (tl.where(coordinate < -1, -1.0, tl.where(coordinate > 1, 1.0, coordinate)) + 1) * HALF
    nearest = tl.floor(position + 0.5)
    position = tl.where(tl.abs(nearest - position) <= ROUNDING * HALF, nearest, position)
    below = tl.minimum(tl.floor(position), max(SIDE - 2, 0) * 1.0)
    return below, position - below, tl.where(tl.abs(coordinate) <= 1, HALF, 0.0)


@triton.jit
def _splits(where, index, live, SLOTS: tl.constexpr, WINDOW: tl.constexpr, ROUNDING: tl.constexpr):
    return (
        _split(where, index, live, SLOTS[0], WINDOW[0], ROUNDING),
        _split(where, index, live, SLOTS[1], WINDOW[1], ROUNDING),
        _split(where, index, live, SLOTS[2], WINDOW[2], ROUNDING),
    )


@triton.jit
def _share(split, place):
    """A cell's interpolation weight along one axis, and the sign of its slope."""
    lower, upper = (split[0] == place).to(tl.float32), (split[0] + 1 == place).to(tl.float32)
    return lower + (upper - lower) * split[1], upper - lower


@triton.jit
def unpool(
    y, what, where, counts, ADD: tl.constexpr, ROUNDING: tl.constexpr,
    WINDOW: tl.constexpr, STRIDE: tl.constexpr, SLOTS: tl.constexpr, TILE: tl.constexpr, STEPS: tl.constexpr,
):  # fmt: skip
    index, live = tile_windows(counts, TILE)
    amount = _load(what, index, live)
    splits = _splits(where, index, live, SLOTS, WINDOW, ROUNDING)
    for step in tl.range(STEPS[0], loop_unroll_factor=STEPS[1]):
        pointers, inside, place = _cells(step, y, index, live, WINDOW, STRIDE, TILE)
        value = tl.broadcast_to(amount, (TILE[0], TILE[1], TILE[2]))
        for axis in tl.static_range(3):
            if SLOTS[axis] >= 0:
                value *= _share(splits[axis], place[axis])[0]
        _put(pointers, value, inside, ADD)


@triton.jit
def unpool_backward(
    y_grad, what, where, what_grad, where_grad, counts, ROUNDING: tl.constexpr,
    WINDOW: tl.constexpr, STRIDE: tl.constexpr, SLOTS: tl.constexpr, TILE: tl.constexpr, STEPS: tl.constexpr,
):  # fmt: skip
    index, live = tile_windows(counts, TILE)
    splits = _splits(where, index, live, SLOTS, WINDOW, ROUNDING)
    zeros = tl.full((TILE[0], TILE[1], TILE[2]), 0.0, tl.float32)
    total, along_a, along_b, along_d = zeros, zeros, zeros, zeros
    for step in tl.range(STEPS[0], loop_unroll_factor=STEPS[1]):
        pointers, inside, place = _cells(step, y_grad, index, live, WINDOW, STRIDE, TILE)
        g = tl.load(pointers, inside, 0.0).to(tl.float32)
        u, du = _share(splits[0], place[0])
        v, dv = _share(splits[1], place[1])
        w, dw = _share(splits[2], place[2])
        total += g * u * v * w
        along_a += g * du * v * w
        along_b += g * u * dv * w
        along_d += g * u * v * dw
    tl.store(at(what_grad, index), _total(total), live)
    amount, slopes = _load(what, index, live), (along_a, along_b, along_d)
    for axis in tl.static_range(3):
        _store_axis(where_grad, index, live, amount * _total(slopes[axis]) * splits[axis][2], SLOTS[axis])
