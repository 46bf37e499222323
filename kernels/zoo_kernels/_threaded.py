"""Numba loops that run between PyTorch's ops, on PyTorch's threads."""

import threading
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numba
import torch
from llvmlite import binding, ir
from numba.core import cgutils
from numba.extending import intrinsic
from torch import Tensor

_one_caller = threading.Lock()  # Numba's fallback threading layer aborts on two callers
_linked: dict[str, Any] = {}  # keeps their code alive


def linked(*kinds: Any) -> Callable[[Any], Any]:
    """Compile a long step of a threaded loop, which then calls it by name. It must neither allocate nor raise.

    Numba would otherwise copy the step into the loop, and compile it four times over.
    """

    def link(step: Any) -> Any:
        name = f"{step.__module__}.{step.__name__}"
        _linked[name] = numba.cfunc(numba.void(*kinds), cache=True, error_model="numpy", _nrt=False)(step)  # type: ignore[call-arg]
        binding.add_symbol(name, _linked[name].address)

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            arguments = cgutils.unpack_tuple(builder, values[0])
            kind = ir.FunctionType(context.get_value_type(numba.void), [argument.type for argument in arguments])
            return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)

        @intrinsic
        def call(_: Any, *given: Any) -> Any:
            return (numba.void(numba.types.StarArgTuple.from_types(given)), emit) if given == kinds else None

        return call

    return link


def floats(axes: int) -> Any:
    """For `linked`: a contiguous float32 array."""
    return numba.types.Array(numba.float32, axes, "C")


def threaded(loop: Any) -> Callable[..., None]:
    """Compile a `numba.prange` loop, cached on disk. Tensors reach it as arrays.

    `prange` shares PyTorch's OpenMP threads, where a pool of our own would compete with their
    spinning. A forked DataLoader worker, which OpenMP would abort, has one thread and stays serial.
    """
    twin = FunctionType(loop.__code__, loop.__globals__)
    twin.__qualname__ = f"{loop.__qualname__}_parallel"  # the cache tells functions apart by name
    serial = numba.njit(loop, cache=True, nogil=True, error_model="numpy")
    parallel = numba.njit(twin, cache=True, parallel=True, error_model="numpy")

    def run(*arguments: Any) -> None:
        arrays = [x.detach().numpy() if isinstance(x, Tensor) else x for x in arguments]
        if (threads := torch.get_num_threads()) == 1:
            return serial(*arrays)
        with _one_caller:
            numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
            return parallel(*arrays)

    return run
