"""A matrix product for Numba, on operands that fit a core's cache and so need no packing."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from ._simd import FUSED, LANES, WIDEST, compiled, intrinsic, prefetch, splat

ROWS = 8 if WIDEST > LANES else 6  # of a block, whose sums take most of the registers
COLUMNS = 2 * WIDEST
CACHE_LINE = 16  # in float32


def _block(columns: int) -> Callable[..., None]:
    """The product for `out[i : i + ROWS, j : j + columns]`. A row past the last is the last again."""
    vector = ir.VectorType(ir.FloatType(), columns)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        out, a, b = (
            (kind, context.make_array(kind)(context, builder, x))
            for kind, x in zip(signature.args[:3], values[:3], strict=True)
        )
        i, j, add = values[3:]

        def cell(matrix: Any, *index: ir.Value) -> ir.Value:
            return cgutils.get_item_pointer(context, builder, matrix[0], matrix[1], index)

        def run(matrix: Any, row: ir.Value) -> ir.Value:
            return builder.bitcast(cell(matrix, row, j), vector.as_pointer())

        last = builder.sub(builder.extract_value(out[1].shape, 0), i.type(1))
        rows = [builder.add(i, i.type(row)) for row in range(ROWS)]
        rows = [builder.select(builder.icmp_signed("<", row, last), row, last) for row in rows]
        sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in rows]
        with builder.if_then(add):
            for row, total in zip(rows, sums, strict=True):
                builder.store(builder.load(run(out, row), align=4), total)
        with cgutils.for_range(builder, builder.extract_value(b[1].shape, 0)) as k:
            right = builder.load(run(b, k.index), align=4)
            for row, total in zip(rows, sums, strict=True):
                term = builder.fmul(splat(builder, builder.load(cell(a, row, k.index)), columns), right, flags=FUSED)
                builder.store(builder.fadd(builder.load(total), term, flags=FUSED), total)
        for row, total in zip(rows, sums, strict=True):
            builder.store(builder.load(total), run(out, row), align=4)

    @intrinsic
    def block(_: Any, out: Any, a: Any, b: Any, i: Any, j: Any, add: Any) -> Any:
        return types.void(out, a, b, types.intp, types.intp, types.boolean), emit

    return block


_two_vectors, _one_vector, _narrow = map(_block, (COLUMNS, WIDEST, LANES))


@compiled
def product(out: Any, a: Any, b: Any, ahead: Any, add: bool = False) -> None:
    """`out = a[:, : len(b)] @ b` in float32, for at least `LANES` columns; with `add`, `+=`, for a multiple of that.

    The rows of `out` and `b` are contiguous. Meanwhile `ahead`, which the caller needs next, is fetched from memory.
    """
    rows, columns = out.shape
    fetched, share = 0, ahead.size // (-(-rows // ROWS) * -(-columns // COLUMNS)) + 1
    for i in range(0, rows, ROWS):
        j = 0
        while j < columns:
            for offset in range(fetched, min(fetched + share, ahead.size), CACHE_LINE):
                prefetch(ahead, offset)
            fetched += share
            if j + COLUMNS <= columns:
                _two_vectors(out, a, b, i, j, add)
                j += COLUMNS
            elif j + WIDEST <= columns:
                _one_vector(out, a, b, i, j, add)
                j += WIDEST
            else:
                _narrow(out, a, b, i, min(j, columns - LANES), add)
                j += LANES
