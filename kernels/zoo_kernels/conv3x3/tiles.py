"""Winograd's steps on a CPU: `M @ tile @ M.T` for a vector of channels at a time, and the planes' products."""

from collections.abc import Callable
from functools import reduce
from itertools import product
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from .. import _matmul
from .._simd import FUSED, LANES, WIDEST
from .._threaded import threaded
from .matrices import FILTER, INPUT, OUTPUT, TILE

Matrix = list[list[float]]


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
    Cells outside the image read as zero and are not written.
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
        n, y, x, t = args[2:]
        _, height, width, _ = cgutils.unpack_tuple(builder, image.shape)
        outside = cgutils.alloca_once_value(builder, vector(None))

        def pointer(kind: Any, array: Any, *index: ir.Value) -> ir.Value:
            cell = cgutils.get_item_pointer(context, builder, kind, array, index)
            return builder.bitcast(cell, vector.as_pointer())

        def pixel(i: int, j: int) -> ir.Value:
            row, column = builder.add(y, y.type(i)), builder.add(x, x.type(j))
            inside = builder.and_(builder.icmp_unsigned("<", row, height), builder.icmp_unsigned("<", column, width))
            return builder.select(inside, pointer(signature.args[0], image, n, row, column, c), outside)

        def plane(i: int, j: int) -> ir.Value:
            return pointer(signature.args[1], planes, t.type(i * len(INPUT) + j), t, c)

        source, target = (pixel, plane) if to_planes else (plane, pixel)
        cells = range(len(matrix[0]))
        tile = _sandwich(builder, matrix, [[builder.load(source(i, j), align=4) for j in cells] for i in cells])
        for i, j in product(range(len(matrix)), repeat=2):
            value, cell = tile[i][j], target(i, j)
            if overlaps and not to_planes:
                value = builder.fadd(value, builder.load(cell, align=4))
            builder.store(value, cell, align=4)

    @intrinsic
    def transform(_: Any, image: Any, planes: Any, n: Any, y: Any, x: Any, t: Any) -> Any:
        return numba.void(image, planes, *[numba.intp] * 4), emit

    return transform


def _transposed(matrix: Matrix) -> Matrix:
    return [list(column) for column in zip(*matrix, strict=True)]


_input = _tile_transform(INPUT, to_planes=True)
_input_adjoint = _tile_transform(_transposed(INPUT), to_planes=False)
_output = _tile_transform(OUTPUT, to_planes=False)
_output_adjoint = _tile_transform(_transposed(OUTPUT), to_planes=True)
_filter = _tile_transform(FILTER, to_planes=True)
_filter_adjoint = _tile_transform(_transposed(FILTER), to_planes=False)
READ_INPUT, ADD_INPUT_GRAD, WRITE_OUTPUT, READ_OUTPUT_GRAD, READ_FILTER, WRITE_FILTER_GRAD = range(6)


@threaded
def transform(step: int, image: Any, planes: Any) -> None:
    """One of the six transforms between `image` (N, H, W, C) and `planes` (36, tiles, C).

    A bank of filters is a batch of 3x3 images, with one tile each.
    """
    images, height, width, _ = image.shape
    rows, columns = (height + TILE - 1) // TILE, (width + TILE - 1) // TILE
    for n in numba.prange(images):
        if step == ADD_INPUT_GRAD:
            image[n] = 0
        for tile in range(rows * columns):
            y, x, t = tile // columns * TILE, tile % columns * TILE, numba.intp(n) * rows * columns + tile
            if step == READ_INPUT:
                _input(image, planes, n, y - 1, x - 1, t)
            elif step == ADD_INPUT_GRAD:
                _input_adjoint(image, planes, n, y - 1, x - 1, t)
            elif step == WRITE_OUTPUT:
                _output(image, planes, n, y, x, t)
            elif step == READ_OUTPUT_GRAD:
                _output_adjoint(image, planes, n, y, x, t)
            elif step == READ_FILTER:
                _filter(image, planes, n, y, x, t)
            else:
                _filter_adjoint(image, planes, n, y, x, t)


@threaded
def multiply(inputs: Any, filters: Any, outputs: Any, tiles: int) -> None:
    """`outputs = inputs @ filters` in each plane, for its first `tiles`."""
    for p in numba.prange(len(inputs)):
        _matmul.product(outputs[p][:tiles], inputs[p], filters[p][:-1], inputs[min(p + 1, len(inputs) - 1)][:tiles])


@threaded
def multiply_back(inputs: Any, filters: Any, outputs: Any, tiles: int, filters_grad: Any, add: bool) -> None:
    """With the gradient in `outputs`: add the filters' to `filters_grad`, and put the inputs' in their place."""
    for p in numba.prange(len(inputs)):
        x, y, after = inputs[p][:tiles], outputs[p][:tiles], min(p + 1, len(inputs) - 1)
        _matmul.product(filters_grad[p][:-1], y.T, x, outputs[after][:tiles], add)
        _matmul.product(x, y, filters[p][:-1], inputs[after][:tiles])
