"""Float32 matrix products at the full width of a CPU's vectors."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

LEAST_MULTIPLICATIONS = 2**21  # below this, oneDNN's longer call costs more than it saves

_setting: Any = torch.backends.mkldnn
_one_owner = threading.Lock()


@cache
def _onednn_is_faster_and_exact() -> bool:
    """MKL gives AMD's CPUs half-width vectors, and oneDNN does not.

    PyTorch sends float32 products to oneDNN only with leave to round them to bfloat16, which takes AMX.
    """
    return torch.cpu._is_avx512_bf16_supported() and not torch.cpu._is_amx_tile_supported()


@contextmanager
def wide_products(multiplications: int) -> Iterator[None]:
    """Within this block, products of about this size take the faster of PyTorch's two libraries.

    The setting is the whole process's, so the thread that changed it is the one to put it back.
    """
    pays = not torch.compiler.is_compiling() and multiplications >= LEAST_MULTIPLICATIONS
    if not (pays and _onednn_is_faster_and_exact() and _one_owner.acquire(blocking=False)):
        yield
        return
    before, _setting.matmul.fp32_precision = _setting.matmul.fp32_precision, "bf16"
    try:
        yield
    finally:
        _setting.matmul.fp32_precision = before
        _one_owner.release()
