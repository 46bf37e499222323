"""Where to run, and whether to compile."""

import logging
from functools import cache

import torch

from .errors import ZooError

log = logging.getLogger(__name__)


def choose_device(name: str | torch.device | None) -> torch.device:
    """The device named or, for None, the best that there is."""
    if name is None:
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        torch.empty(0, device=name)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ZooError(f"cannot use the device {name!r}: {str(error).splitlines()[0][:200]}") from None
    return torch.device(name)


def sent(x: torch.Tensor, device: torch.device) -> torch.Tensor:
    """`x.to(device)`, without waiting for a GPU to finish its earlier work."""
    return x.pin_memory().to(device, non_blocking=True) if device.type == "cuda" and x.is_cpu else x.to(device)


@cache
def compile_backend(device: torch.device) -> str:
    """Inductor needs a compiler and Python's headers, and trying is the one sure test for them.

    Without it, a traced graph still runs this project's kernels.
    """
    try:
        torch.compile(lambda x: x + 1, fullgraph=True)(torch.zeros(8, device=device))
    except Exception as error:
        log.warning("compiling without Inductor: %s", str(error).strip().splitlines()[0])
        return "aot_eager"
    return "inductor"
