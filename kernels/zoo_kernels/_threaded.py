"""Numba loops that run between PyTorch's ops, on PyTorch's threads."""

import threading
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numba
import torch
from torch import Tensor

_one_caller = threading.Lock()  # Numba's fallback threading layer aborts on two callers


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
