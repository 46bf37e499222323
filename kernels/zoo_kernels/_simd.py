"""Short vectors for Numba.

The sparse solvers' inner loops are tens of elements long. LLVM's own vectoriser spends most of such a loop in
its scalar remainder, so the solvers pad their rows to whole vectors and spell the vectors out.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import extending, njit, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

LANES = 8
WIDEST = 16 if binding.get_host_cpu_features().get("avx512f") else LANES  # for loops that arithmetic bounds
FUSED = ("contract",)  # lets a product and a sum be one instruction
_TAYLOR = tuple(np.float32(1 / math.factorial(n)) for n in range(7, -1, -1))
_FLAGS = ("contract", "reassoc", "nsz")

# With no reference counts, a call or a slice is free. The price: compiled code cannot allocate.
_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": set(_FLAGS), "error_model": "numpy", "_nrt": False}
_NO_WRAPPERS: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
compiled: Callable[..., Any] = njit(cache=True, **_OPTIONS)
inner: Callable[..., Any] = njit(forceinline=True, **_OPTIONS, **_NO_WRAPPERS)
intrinsic: Callable[..., Any] = extending.intrinsic  # its stub counts the typing context as an argument


class Vector(types.Type):
    def __init__(self, dtype: types.Type) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, LANES))


def _address(context: Any, builder: Any, array: types.Array, values: Any) -> Any:
    data = context.make_array(array)(context, builder, values[0]).data
    pointer = context.get_value_type(Vector(array.dtype)).as_pointer()
    return builder.bitcast(builder.gep(data, [values[1]]), pointer)


def _shuffle(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(cgutils.int32_t, len(lanes)), lanes))


def splat(builder: Any, value: Any, lanes: int) -> Any:
    """Emit `value` in every lane."""
    empty = ir.VectorType(value.type, lanes)(ir.Undefined)
    return _shuffle(builder, builder.insert_element(empty, value, cgutils.int32_t(0)), [0] * lanes)


@intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    """`array[start : start + LANES]` of a contiguous row, unchecked."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, values), align=1)

    return Vector(array.dtype)(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, start: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, array, values), align=1)

    return types.void(array, types.intp, Vector(array.dtype)), emit


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Ask for the cache line at `offset` values into the array's memory. Past its end, nothing happens."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        data = context.make_array(array)(context, builder, values[0]).data
        kind = ir.FunctionType(ir.VoidType(), [data.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.gep(data, [values[1]]), *map(cgutils.int32_t, (0, 2, 1))])  # read, L2, data

    return types.void(array, types.intp), emit


@intrinsic
def full(_: Any, like: Any, value: Any) -> Any:
    """`value` in every lane, in the type of the array `like`."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return splat(builder, values[1], LANES)

    return Vector(like.dtype)(like, like.dtype), emit


def _reduction(combine: Callable[[Any, Any, Any], Any]) -> Any:
    @intrinsic
    def reduce(_: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            result, width = values[0], LANES
            while width := width // 2:
                result = combine(builder, result, _shuffle(builder, result, [i ^ width for i in range(LANES)]))
            return builder.extract_element(result, cgutils.int32_t(0))

        return vector.dtype(vector), emit

    return reduce


total = _reduction(lambda builder, a, b: builder.fadd(a, b))
largest = _reduction(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


@intrinsic
def if_greater(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then if a > b else otherwise`, lane by lane."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", values[0], values[1]), values[2], values[3])

    return a(a, a, a, a), emit


def _define(operation: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            return getattr(builder, instruction)(*values, flags=_FLAGS)

        return a(a, a), emit

    overload(operation)(lambda a, b: (lambda a, b: apply(a, b)) if isinstance(a, Vector) else None)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")


@inner
def maximum(a: Any, b: Any) -> Any:
    return if_greater(a, b, a, b)


@inner
def dot(a: Any, b: Any) -> Any:
    sums = full(a, 0)
    for i in range(0, len(a), LANES):
        sums = sums + load(a, i) * load(b, i)
    return total(sums)


@inner
def subtract_rows(out: Any, start: Any, table: Any, rows: Any, weights: Any, count: int) -> None:
    """`out = start - weights[:count] @ table[rows[:count]]`, four rows a pass.

    Up to the next multiple of four, the weights must be zero and the rows valid.
    """
    for k in range(0, max(count, 1), 4):
        a, b, c, d = table[rows[k]], table[rows[k + 1]], table[rows[k + 2]], table[rows[k + 3]]
        wa, wb = full(out, weights[k]), full(out, weights[k + 1])
        wc, wd = full(out, weights[k + 2]), full(out, weights[k + 3])
        source = out if k else start
        for i in range(0, len(out), LANES):
            store(
                out,
                i,
                load(source, i) - wa * load(a, i) - wb * load(b, i) - wc * load(c, i) - wd * load(d, i),
            )


@njit(cache=True, fastmath={"contract"}, forceinline=True)
def exp(x: Any) -> Any:
    """For x <= 0, to float32's precision: `2**n * exp(x - n ln 2)`. A call to libm would not vectorise."""
    shift = np.float32(1.5 * 2**23)  # adding it rounds to an integer, which lands in the low bits
    shifted = np.float32(x * np.float32(1 / math.log(2)) + shift)
    n = shifted - shift
    rest = x - n * np.float32(355 / 512) - n * np.float32(math.log(2) - 355 / 512)
    series = np.float32(0)
    for coefficient in _TAYLOR:
        series = series * rest + coefficient
    power = np.int32((shifted.view(np.int32) + 127) << 23).view(np.float32)
    return np.float32(0) if x < np.float32(-87) else series * power
