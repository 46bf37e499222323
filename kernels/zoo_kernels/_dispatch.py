"""The choice between an op's Triton kernels and its PyTorch path."""

import os
import shutil
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor


def _triton_can_launch() -> bool:
    """Triton builds its launchers with a C compiler, against Python's headers."""
    if torch.version.hip:  # AMD's cards also go by "cuda", but the kernels use NVIDIA's options
        return False
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    return bool(find_spec("triton") and compiler) and Path(sysconfig.get_path("include"), "Python.h").exists()


# The tests add "cpu", so that Triton's interpreter runs the kernels behind the public functions.
TRITON_DEVICES = {"cuda"} if _triton_can_launch() else set()
TRITON_DTYPES = (torch.float32, torch.float16, torch.bfloat16)


def uses_triton(x: Tensor) -> bool:
    return x.device.type in TRITON_DEVICES and x.dtype in TRITON_DTYPES and x.numel() > 0


_loops_asked_for = False


@contextmanager
def cpu_loops(wanted: bool = True) -> Iterator[None]:
    """Within this block, eager code gets the CPU loops too, if `wanted`. It holds for the whole process."""
    global _loops_asked_for
    before, _loops_asked_for = _loops_asked_for, _loops_asked_for or wanted
    try:
        yield
    finally:
        _loops_asked_for = before


def _is_exporting() -> bool:
    """In torch 2.11 the public function is true in all compiled code."""
    return torch.compiler.is_exporting() and getattr(torch.compiler, "_is_exporting_flag", True)


def uses_numba(*tensors: Tensor) -> bool:
    """For the CPU loops that stand in for PyTorch's own ops.

    They take a second to load, so only compiled code and `cpu_loops` get them; an exported model
    does not, so that it runs without this package.
    """
    return (
        (torch.compiler.is_compiling() or _loops_asked_for)
        and not _is_exporting()
        and not torch.is_autocast_enabled("cpu")
        and all(x.device.type == "cpu" and x.dtype == torch.float32 and x.numel() > 0 for x in tensors)
    )


def check_floats(**tensors: Tensor) -> None:
    """Refuse what is not a floating-point tensor, and tensors on different devices."""
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor) or not tensor.is_floating_point():
            kind = tensor.dtype if isinstance(tensor, Tensor) else type(tensor).__name__
            raise TypeError(f"{name} must be a floating-point tensor, got {kind}")
    if len({tensor.device for tensor in tensors.values()}) > 1:
        places = ", ".join(f"{name} on {tensor.device}" for name, tensor in tensors.items())
        raise ValueError(f"tensors must be on one device, got {places}")
