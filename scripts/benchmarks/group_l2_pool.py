"""Group L2 pooling, forward plus backward."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from zoo_kernels import group_l2_pool
from zoo_kernels.group_l2_pool import reference

from .harness import Case, Work, compiled, on_kernels, with_gradients

Triple = tuple[int, int, int]

# Batch on a GPU, batch on a CPU, (C, H, W), window, stride, form. The first three are the shapes tuned to.
SHAPES = [
    (32768, 4096, (1, 32, 32), (1, 6, 6), (1, 2, 2), "Gaussian torus"),
    (512, 128, (64, 32, 32), (4, 2, 2), (4, 2, 2), ""),
    (512, 64, (64, 32, 32), (4, 3, 3), (2, 2, 2), ""),
    (1, 1, (1, 202, 202), (1, 5, 5), (1, 1, 1), "Gaussian torus"),
    (37, 37, (30, 45, 51), (3, 3, 3), (3, 2, 2), "channels-last"),
    (5120, 1280, (64, 8, 8), (1, 2, 2), (1, 2, 2), ""),
]


def cases(device: torch.device) -> Iterator[Case]:
    for on_gpu, on_cpu, size, window, stride, form in SHAPES:
        shape = (on_gpu if device.type == "cuda" else on_cpu, *size)
        name = f"{shape}, window {window}, stride {stride}" + (f", {form}" if form else "")
        yield Case("group_l2_pool", name, partial(_work, shape, window, stride, form, device))


def _work(shape: tuple[int, ...], window: Triple, stride: Triple, form: str, device: torch.device) -> Work:
    x, weight, wrap = torch.randn(shape, device=device), None, form == "Gaussian torus"
    if form == "channels-last":
        x = x.contiguous(memory_format=torch.channels_last)
    if wrap:
        bell = torch.signal.windows.gaussian(window[2], std=window[2] / 4, device=device)
        weight = torch.outer(bell, bell)[None]
        textbook, best = _convolution(weight, stride[2]), _separable(bell, shape[2], stride[2])
        forms = {"eager textbook": textbook, "eager matmuls": best}
    else:
        textbook = partial(_average, window=window, stride=stride)
        best = partial(_blocks, window=window) if window == stride else textbook
        forms = {"eager textbook": textbook, "lp_pool": lambda x: F.lp_pool3d(x[:, None], 2, window, stride).squeeze(1)}
    forms["reference"] = lambda x: reference.pool(x, weight, window, stride, wrap, 0.0)
    forms["compiled PyTorch"] = compiled(best)

    def ours(x: Tensor) -> Tensor:
        return group_l2_pool(x, window, stride, weight=weight, wrap=wrap)

    return Work(
        with_gradients(on_kernels(ours), x),
        {name: with_gradients(function, x) for name, function in forms.items()},
        least_bytes=3 * x.nbytes + 2 * ours(x).nbytes,  # x twice and its gradient; y and its gradient
        replay=True,
    )


def _average(x: Tensor, window: Triple, stride: Triple) -> Tensor:
    return F.avg_pool3d(x.square()[:, None], window, stride, divisor_override=1).squeeze(1).sqrt()


def _blocks(x: Tensor, window: Triple) -> Tensor:
    """For windows that tile the maps."""
    blocks = x.unflatten(3, (-1, window[2])).unflatten(2, (-1, window[1])).unflatten(1, (-1, window[0]))
    return blocks.square().sum((2, 4, 6)).sqrt()


def _convolution(weight: Tensor, stride: int) -> Callable[[Tensor], Tensor]:
    overhang = weight.shape[-1] - stride
    return lambda x: F.conv2d(F.pad(x.square(), (0, overhang) * 2, "circular"), weight[None], stride=stride).sqrt()


def _separable(bell: Tensor, side: int, stride: int) -> Callable[[Tensor], Tensor]:
    """A Gaussian window factors, so its sums on a torus are two products with a circulant matrix."""
    band = torch.stack([F.pad(bell, (0, side - len(bell))).roll(start) for start in range(0, side, stride)])
    return lambda x: (band @ (x.square() @ band.T)).sqrt()
