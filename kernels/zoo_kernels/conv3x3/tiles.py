"""Winograd's steps on a CPU: `M @ tile @ M.T` for a vector of channels at a time, and the planes' products."""

from collections.abc import Callable
from functools import reduce
from itertools import product
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from .. import _matmul
from .._simd import FUSED, LANES, WIDEST, inner, splat
from .._threaded import floats, linked, threaded
from .matrices import FILTER, INPUT, OUTPUT, PLANES, SUM_PLANE, TILE

Matrix = list[list[float]]
RUN = 64  # tiles that a worker takes through all the steps while they are in its cache
MAPS = floats(4)
NO_SHORTCUT = np.empty((0, 0, 0, 0), np.float32)


def _sandwich(builder: ir.IRBuilder, matrix: Matrix, tile: list[list[ir.Value]]) -> list[list[ir.Value]]:
    """Emit `matrix @ tile @ matrix.T`, leaving out the matrix's zeros."""

    def dot(row: list[float], vectors: list[ir.Value]) -> ir.Value:
        pairs = [(v.type([float(c)] * v.type.count), v) for c, v in zip(row, vectors, strict=True) if c]
        terms = [builder.fmul(c, v, flags=FUSED) for c, v in pairs]
        return reduce(lambda a, b: builder.fadd(a, b, flags=FUSED), terms)

    for _ in range(2):
        tile = [[dot(row, vectors) for vectors in tile] for row in matrix]
    return tile


def _tile_transform(matrix: Matrix, *, to_planes: bool) -> Callable[..., None]:
    """Move one tile between `image[n, y:, x:]` and `planes[:, t]`, through `matrix`.

    Written as vector instructions, since LLVM will not vectorise a loop with 72 strided streams.
    Cells outside the image read as zero and are not written. `ending` is () or (bias, shortcut, floor), which makes
    what is written `max(value + bias + shortcut, floor)`. An empty shortcut is none.
    """
    side = len(matrix[0]) if to_planes else len(matrix)
    overlaps = side > TILE

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        channels = builder.extract_value(context.make_array(signature.args[0])(context, builder, args[0]).shape, 3)
        start = channels.type(0)
        for lanes in dict.fromkeys((WIDEST, LANES)):
            stop = builder.and_(channels, channels.type(-lanes))
            with cgutils.for_range_slice(builder, start, stop, channels.type(lanes)) as (c, _):
                emit_run(context, builder, signature, args, c, ir.VectorType(ir.FloatType(), lanes))
            start = stop

    def emit_run(context: Any, builder: ir.IRBuilder, signature: Any, args: Any, c: ir.Value, vector: Any) -> None:
        image, planes = (context.make_array(signature.args[i])(context, builder, args[i]) for i in (0, 1))
        n, y, x, t, ending = args[2:]
        outside, nothing = (cgutils.alloca_once_value(builder, vector(None)) for _ in range(2))

        def pointer(kind: Any, array: Any, *index: ir.Value) -> ir.Value:
            cell = cgutils.get_item_pointer(context, builder, kind, array, index)
            return builder.bitcast(cell, vector.as_pointer())

        def pixel(i: int, j: int, array: Any = image, otherwise: ir.Value = outside) -> ir.Value:
            _, height, width, _ = cgutils.unpack_tuple(builder, array.shape)
            row, column = builder.add(y, y.type(i)), builder.add(x, x.type(j))
            inside = builder.and_(builder.icmp_unsigned("<", row, height), builder.icmp_unsigned("<", column, width))
            return builder.select(inside, pointer(signature.args[0], array, n, row, column, c), otherwise)

        def ended(value: ir.Value, i: int, j: int) -> ir.Value:
            kinds, (*arrays, floor) = signature.args[-1], cgutils.unpack_tuple(builder, ending)
            bias, shortcut = (context.make_array(kinds[k])(context, builder, arrays[k]) for k in range(2))
            for term in pointer(kinds[0], bias, c), pixel(i, j, shortcut, nothing):
                value = builder.fadd(value, builder.load(term, align=4))
            floor = splat(builder, floor, vector.count)
            return builder.select(builder.fcmp_ordered("<", value, floor), floor, value)

        def plane(i: int, j: int) -> ir.Value:
            return pointer(signature.args[1], planes, t.type(i * len(INPUT) + j), t, c)

        source, target = (pixel, plane) if to_planes else (plane, pixel)
        cells = range(len(matrix[0]))
        tile = _sandwich(builder, matrix, [[builder.load(source(i, j), align=4) for j in cells] for i in cells])
        for i, j in product(range(len(matrix)), repeat=2):
            value, cell = tile[i][j], target(i, j)
            if overlaps and not to_planes:
                value = builder.fadd(value, builder.load(cell, align=4))
            builder.store(ended(value, i, j) if len(signature.args[-1]) else value, cell, align=4)

    @intrinsic
    def transform(_: Any, image: Any, planes: Any, n: Any, y: Any, x: Any, t: Any, ending: Any) -> Any:
        return numba.void(image, planes, *[numba.intp] * 4, ending), emit

    return transform


def _transposed(matrix: Matrix) -> Matrix:
    return [list(column) for column in zip(*matrix, strict=True)]


_input = _tile_transform(INPUT, to_planes=True)
_input_adjoint = _tile_transform(_transposed(INPUT), to_planes=False)
_output = _tile_transform(OUTPUT, to_planes=False)
_output_adjoint = _tile_transform(_transposed(OUTPUT), to_planes=True)
_filter = _tile_transform(FILTER, to_planes=True)
_filter_adjoint = _tile_transform(_transposed(FILTER), to_planes=False)


@numba.njit(cache=True)
def _planes(count: int, rows: int, channels: int) -> Any:
    """They start on a cache line. A spare row keeps them from lying a power of two apart and evicting each other."""
    size = count * PLANES * (rows + 1) * channels
    room = np.empty(size + _matmul.CACHE_LINE, np.float32)
    start = -numba.intp(room.ctypes.data) // room.itemsize % _matmul.CACHE_LINE
    return room[start : start + size].reshape(count, PLANES, rows + 1, channels)


@inner
def _tiles_of_one(images: Any) -> int:
    return -(-images.shape[1] // TILE) * -(-images.shape[2] // TILE)


@inner
def _corner(images: Any, tile: int) -> tuple[int, int, int]:
    n, within = divmod(tile, _tiles_of_one(images))
    row, column = divmod(within, -(-images.shape[2] // TILE))
    return n, row * TILE, column * TILE


@numba.njit(inline="always")
def _piece(values: Any, tiles: int, first: int, piece: int, pieces: int) -> Any:
    """One of `pieces` of the memory about the run of tiles from `first`, for a product to fetch while it works."""
    each = len(values) / tiles
    start, length = int(first * each), int(RUN * each) // pieces + 1
    return values[start + piece * length : start + (piece + 1) * length]


@linked(MAPS, floats(3), numba.intp)
def _transform_filter(filters: Any, planes: Any, k: int) -> None:
    """A bank of filters is a batch of 3x3 images, with one tile each."""
    _filter(filters, planes, k, 0, 0, k, ())


@linked(MAPS, floats(3), floats(2), MAPS, numba.float32, MAPS, floats(3), floats(3), numba.intp, numba.intp)
def _convolve_tiles(
    x: Any, filters: Any, bias: Any, shortcut: Any, floor: Any, y: Any, ins: Any, outs: Any, start: int, stop: int
) -> None:
    sources, targets, added = x.reshape(-1), y.reshape(-1), shortcut.reshape(-1)
    tiles, streams = len(x) * _tiles_of_one(x), 3 if len(added) else 2
    for first in range(start, stop, RUN):
        count = min(RUN, stop - first)
        for t in range(count):
            n, row, column = _corner(x, first + t)
            _input(x, ins, n, row - 1, column - 1, t, ())
        for p in range(PLANES):
            values, tile = ((sources, first + RUN), (targets, first), (added, first))[p % streams]
            ahead = _piece(values, tiles, tile, p // streams, PLANES // streams)
            _matmul.product(outs[p][:count], ins[p], filters[p][:-1], ahead)
        for t in range(count):
            n, row, column = _corner(x, first + t)
            _output(y, outs, n, row, column, t, (bias[n % len(bias)], shortcut, floor))


@linked(MAPS, MAPS, floats(3), MAPS, floats(3), floats(3), floats(3), numba.intp, numba.intp)
def _convolve_tiles_back(
    y_grad: Any, x: Any, filters: Any, x_grad: Any, sums: Any, ins: Any, outs: Any, start: int, stop: int
) -> None:
    """The bias's gradient is left in the first spare row of `outs`."""
    sources, upstream, targets = x.reshape(-1), y_grad.reshape(-1), x_grad.reshape(-1)
    tiles, bias_grad = len(x) * _tiles_of_one(x), outs[0, RUN]
    bias_grad[:] = 0
    for first in range(start, stop, RUN):
        count = min(RUN, stop - first)
        for t in range(count):
            n, row, column = _corner(x, first + t)
            _input(x, ins, n, row - 1, column - 1, t, ())
            _output_adjoint(y_grad, outs, n, row, column, t, ())
            for k in range(len(bias_grad)):
                bias_grad[k] += outs[SUM_PLANE, t, k]
        for p in range(PLANES):
            seen, errors = ins[p][:count], outs[p][:count]
            ahead = _piece(upstream, tiles, first + RUN, p, PLANES)
            _matmul.product(sums[p][:-1], errors.T, seen, ahead, first > start)
            values, tile = (sources, first + RUN) if p % 2 else (targets, first)
            _matmul.product(seen, errors, filters[p][:-1], _piece(values, tiles, tile, p // 2, PLANES // 2))
        for t in range(count):
            n, row, column = _corner(x, first + t)
            if row == column == 0:
                x_grad[n] = 0
            _input_adjoint(x_grad, ins, n, row - 1, column - 1, t, ())


@linked(floats(4), floats(4), MAPS, floats(1), numba.intp)
def _gather_filter(parts: Any, outs: Any, filters_grad: Any, bias_grad: Any, k: int) -> None:
    """Sums the workers' gradients of one filter."""
    bias_grad[k] = outs[0, 0, RUN, k]
    for worker in range(1, len(parts)):
        bias_grad[k] += outs[worker, 0, RUN, k]
        for p in range(PLANES):
            total, part = parts[0, p, k], parts[worker, p, k]
            for c in range(len(total)):
                total[c] += part[c]
    _filter_adjoint(filters_grad, parts[0], k, 0, 0, k, ())


@threaded
def convolve(x: Any, filters: Any, bias: Any, shortcut: Any, floor: Any, y: Any, workers: int) -> None:
    """From `x` (N, H, W, C) through `filters` (C, 3, 3, K) to `y`. `bias` is (1, K) or (N, K)."""
    planes, tiles = _planes(1, len(filters), y.shape[3])[0], len(x) * _tiles_of_one(x)
    ins, outs = _planes(workers, RUN, x.shape[3]), _planes(workers, RUN, y.shape[3])
    for c in numba.prange(len(filters)):
        _transform_filter(filters, planes, numba.intp(c))
    for w in numba.prange(workers):
        start, stop = numba.intp(w) * tiles // workers, (numba.intp(w) + 1) * tiles // workers
        _convolve_tiles(x, planes, bias, shortcut, floor, y, ins[w], outs[w], start, stop)


@threaded
def convolve_back(
    y_grad: Any, x: Any, filters: Any, x_grad: Any, filters_grad: Any, bias_grad: Any, workers: int
) -> None:
    """For `filters` (K, 3, 3, C). A worker's share is of whole images, since input tiles overlap."""
    planes, parts = _planes(1, len(filters), x.shape[3])[0], _planes(workers, len(filters), x.shape[3])
    ins, outs, each = _planes(workers, RUN, x.shape[3]), _planes(workers, RUN, len(filters)), _tiles_of_one(x)
    for k in numba.prange(len(filters)):
        _transform_filter(filters, planes, numba.intp(k))
    for w in numba.prange(workers):
        start, stop = numba.intp(w) * len(x) // workers * each, (numba.intp(w) + 1) * len(x) // workers * each
        _convolve_tiles_back(y_grad, x, planes, x_grad, parts[w], ins[w], outs[w], start, stop)
    for k in numba.prange(len(filters)):
        _gather_filter(parts, outs, filters_grad, bias_grad, numba.intp(k))
