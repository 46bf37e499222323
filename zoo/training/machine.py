"""Setting up the process for training, and putting it back afterwards."""

import atexit
import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist
from accelerate import Accelerator
from accelerate.state import AcceleratorState

from zoo.core.devices import choose_device


def own_device(name: str | torch.device | None) -> torch.device:
    """Under `torchrun`, each process takes the GPU of its rank."""
    device = choose_device(name)
    if device.type == "cuda" and "LOCAL_RANK" in os.environ:
        return torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    return device


@contextmanager
def accelerator_for(device: torch.device, mixed_precision: bool) -> Iterator[Accelerator]:
    precision = "no"
    if mixed_precision and device.type == "cuda":
        precision = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    accelerator = Accelerator(
        cpu=device.type == "cpu",
        mixed_precision=precision,
        device_placement=False,
    )
    try:
        yield accelerator
    finally:  # accelerate's state is global, and would refuse a later run on another device
        AcceleratorState._reset_state(reset_partial_state=True)


@atexit.register
def _leave_process_group() -> None:
    if dist.is_available() and dist.is_initialized():
        dist.destroy_process_group()
