"""A small matrix product for Numba, with the next operand fetched meanwhile."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from .._simd import LANES, compiled, full, inner, intrinsic, load, store

COLUMNS = 2 * LANES
CACHE_LINE = 16  # in float32


@intrinsic
def _prefetch(_: Any, array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        data = context.make_array(array)(context, builder, values[0]).data
        kind = ir.FunctionType(ir.VoidType(), [data.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.gep(data, [values[1]]), *map(cgutils.int32_t, (0, 2, 1))])  # read, L2, data

    return types.void(array, types.intp), emit


@inner
def _add(sums: Any, factor: Any, row: Any, j: int) -> Any:
    return sums[0] + full(row, factor) * load(row, j), sums[1] + full(row, factor) * load(row, j + LANES)


@inner
def _end(row: Any, j: int, sums: Any) -> None:
    store(row, j, sums[0])
    store(row, j + LANES, sums[1])


@compiled
def product(out: Any, a: Any, b: Any, ahead: Any) -> None:
    """`out = a[:, : len(b)] @ b`, six rows and two vectors at a time. The last rows and columns overlap.

    Meanwhile `ahead`, which the caller needs next, is fetched from memory.
    """
    last, columns = out.shape[0] - 1, out.shape[1]
    fetched, share = 0, ahead.size // ((last // 6 + 1) * (columns // COLUMNS)) + 1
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
            for offset in range(fetched, min(fetched + share, ahead.size), CACHE_LINE):
                _prefetch(ahead, offset)
            fetched += share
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
