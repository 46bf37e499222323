"""Two instructions that word2vec's loop needs beside those of `zoo_kernels._simd`."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from zoo_kernels._simd import LANES, intrinsic


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Ask for the cache line of `array[index]`, which will soon be written."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        data = context.make_array(array)(context, builder, values[0]).data
        address = builder.bitcast(builder.gep(data, [values[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, *map(cgutils.int32_t, (1, 3, 1))])  # to write, keep close, data

    return types.void(array, types.intp), emit


@intrinsic
def totals(_: Any, vectors: Any) -> Any:
    """The vector of the sums of eight vectors, in half the instructions of eight `total`s."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        def halves(a: Any, b: Any, lanes: list[int]) -> Any:
            return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(cgutils.int32_t, LANES), lanes))

        rest = cgutils.unpack_tuple(builder, values[0])
        neighbours = [0, 2, 8, 10, 4, 6, 12, 14]
        for lanes, gap in ((neighbours, 1), (neighbours, 1), ([0, 1, 2, 3, 8, 9, 10, 11], 4)):
            pairs = zip(rest[::2], rest[1::2], strict=True)
            rest = [builder.fadd(halves(a, b, lanes), halves(a, b, [i + gap for i in lanes])) for a, b in pairs]
        return rest[0]

    return vectors.dtype(vectors), emit
