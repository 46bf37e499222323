"""Phase pooling then unpooling, forward plus backward."""

import math
from collections.abc import Iterator
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from zoo_kernels import phase_pool, phase_unpool
from zoo_kernels.phase_pool import reference

from .harness import Case, Work, assert_agree, compiled, with_gradients

Triple = tuple[int, int, int]
SHAPES: list[tuple[tuple[int, ...], Triple, Triple, float]] = [  # shape, window, stride, beta
    ((256, 64, 96, 96), (1, 2, 2), (1, 2, 2), 1.0),
    ((256, 64, 96, 96), (1, 4, 4), (1, 4, 4), 1.0),
    ((256, 64, 96, 96), (1, 2, 2), (1, 2, 2), math.inf),
    ((512, 64, 32, 32), (4, 4, 4), (4, 4, 4), 1.0),
    ((512, 64, 32, 32), (4, 4, 4), (2, 4, 4), 1.0),
    ((80, 37, 45, 61), (1, 3, 3), (1, 2, 2), 1.0),
    ((1, 32, 96, 96), (1, 2, 2), (1, 2, 2), math.inf),
]
CPU_BATCH_DIVISOR = 16


def cases(device: torch.device) -> Iterator[Case]:
    for (batch, *size), window, stride, beta in SHAPES:
        shape = (max(1, batch // CPU_BATCH_DIVISOR) if device.type == "cpu" else batch, *size)
        name = f"{shape}, window {window}" + (f", stride {stride}" if stride != window else "") + f", beta {beta:g}"
        yield Case("phase_pool", name, partial(work, device, shape, window, stride, beta))


def work(device: torch.device, shape: tuple[int, ...], window: Triple, stride: Triple, beta: float) -> Work:
    dtype = torch.bfloat16 if device.type == "cuda" else torch.float32
    x = torch.randn(shape, device=device, dtype=dtype).contiguous(memory_format=torch.channels_last)

    def ours(x: Tensor) -> Tensor:
        return phase_unpool(*phase_pool(x, window, stride, beta=beta), window, stride, size=shape[1:])

    def plain(x: Tensor) -> Tensor:
        what, where = reference.pool(x, window, stride, beta)
        return reference.unpool(what, where, window, stride, shape[1:])

    def switches(x: Tensor) -> Tensor:
        return F.max_unpool2d(*F.max_pool2d(x, window[1:], return_indices=True), window[1:], output_size=shape[2:])

    peers = {"reference": plain, "reference, compiled": compiled(plain)}
    if beta == math.inf:
        peers["max_unpool2d"] = switches
    return Work(
        with_gradients(compiled(ours) if x.is_cpu else ours, x),
        {name: with_gradients(peer, x) for name, peer in peers.items()},
        # A position on either side of a cell has another slope, so rounding moves a few gradients far.
        check=partial(assert_agree, tolerance=0.1 if dtype == torch.bfloat16 else 0.01),
        least_bytes=(4 if beta == math.inf else 5) * x.nbytes,  # soft pooling reads x again on the way back
        replay=True,
        note="Channels-last, in " + ("float32. Ours is compiled." if x.is_cpu else "bfloat16."),
    )
