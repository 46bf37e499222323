"""Keeping freed memory during long work on a CPU."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4  # from glibc's malloc.h
_users = 0


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


@contextmanager
def reusing_memory(device: torch.device) -> Iterator[None]:
    """By default glibc hands back every large tensor, and the next batch faults it in again, page by page."""
    global _users
    if device.type != "cpu" or (libc := _glibc()) is None:
        yield
        return
    libc.mallopt(M_MMAP_MAX, 0)
    libc.mallopt(M_TRIM_THRESHOLD, -1)
    _users += 1
    try:
        yield
    finally:
        _users -= 1
        if not _users:  # to the thresholds at which glibc's own adaptation ends
            libc.mallopt(M_MMAP_THRESHOLD, 32 * 2**20)
            libc.mallopt(M_MMAP_MAX, 65536)
            libc.mallopt(M_TRIM_THRESHOLD, 64 * 2**20)
