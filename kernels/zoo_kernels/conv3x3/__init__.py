"""A 3x3 convolution that does a quarter of the multiplications on a CPU."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .._dispatch import call, uses_numba
from .._windows import channels_innermost, empty_maps
from .matrices import INPUT, TILE

PLANES = len(INPUT) ** 2
CHUNK_VALUES = 2**14  # of a plane, for each thread at a time, so that the planes stay in cache
LEAST_TILES = 32  # below this, transforming the filters costs more than it saves
# Input times output channels. With fewer, the transforms take longer than the products save.
LEAST_PAIRS, LEAST_PAIRS_WITH_GRADIENTS = 24 * 32, 32 * 64
LEAST_WORK = 2**18  # tiles times those pairs
CHANNEL_STEP = 8
LEAST_ONEDNN_PRODUCTS = 2**23  # of one image, to repay reordering the filters


def conv3x3(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.conv2d(x, weight, bias, padding=1)` for `x` (N, C, H, W) and `weight` (K, C, 3, 3).

    Under `torch.compile` or `cpu_loops`, float32 batches on a CPU go through Winograd's algorithm, whose error is
    about 1e-5 of the output's scale, and come back channels-last. Everything else is `F.conv2d`.
    """
    if not _winograd_pays(x, weight):
        if _one_small_image(x, weight):
            return torch.mkldnn_convolution(x, weight, bias, (1, 1), (1, 1), (1, 1), 1)
        return F.conv2d(x, weight, bias, padding=1)
    y = call(_winograd, _convolve, x, weight)
    if bias is None:
        return y
    return y + bias.view(-1, 1, 1) if torch.is_grad_enabled() else y.add_(bias.view(-1, 1, 1))


def _one_small_image(x: Tensor, weight: Tensor) -> bool:
    """For which `F.conv2d` would pass over oneDNN, and unfold the image for a slower matrix product."""
    return (
        not (torch.compiler.is_compiling() or torch.jit.is_tracing())
        and x.numel() * len(weight) * 9 >= LEAST_ONEDNN_PRODUCTS
        and x.shape[:-2] == (1, weight.shape[1])
        and x.is_cpu
        and x.dtype == weight.dtype == torch.float32
        and not (torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"))
        and torch.backends.mkldnn.is_available()
    )


def _winograd_pays(x: Tensor, weight: Tensor) -> bool:
    if not (uses_numba(x, weight) and x.dim() == 4 and weight.shape[1:] == (x.shape[1], 3, 3)):
        return False
    tiles, pairs = x.shape[0] * _tiles(*x.shape[2:]), weight.shape[0] * weight.shape[1]
    return (
        all(channels % CHANNEL_STEP == 0 for channels in weight.shape[:2])
        and min(x.shape[2:]) >= 3
        and tiles >= LEAST_TILES
        and pairs >= (LEAST_PAIRS_WITH_GRADIENTS if torch.is_grad_enabled() else LEAST_PAIRS)
        and tiles * pairs >= LEAST_WORK
    )


def _tiles(height: int, width: int) -> int:
    return ((height + TILE - 1) // TILE) * ((width + TILE - 1) // TILE)


def _planes(like: Tensor, tiles: int, channels: int) -> Tensor:
    """A spare tile keeps the planes from lying a power of two apart, where they would evict each other from cache."""
    return like.new_empty(PLANES, tiles + 1, channels)


def _chunks(x: Tensor, weight: Tensor) -> Iterator[tuple[slice, int, Tensor, Tensor]]:
    """Runs of images from `x` (N, H, W, C), each with its tiles' count and room for the planes that go in and out."""
    tiles, threads = _tiles(*x.shape[1:3]), torch.get_num_threads()
    step = min(len(x), threads * max(CHUNK_VALUES // (tiles * sum(weight.shape[:2])), -(-LEAST_TILES // tiles)))
    outputs, inputs = (_planes(x, step * tiles, channels) for channels in weight.shape[:2])
    for first in range(0, len(x), step):
        yield slice(first, first + step), min(step, len(x) - first) * tiles, inputs, outputs


def _filter_planes(weight: Tensor) -> Tensor:
    from .tiles import READ_FILTER, transform

    transform(READ_FILTER, channels_innermost(weight), planes := _planes(weight, *weight.shape[:2]))
    return planes


def _convolve(x: Tensor, weight: Tensor) -> Tensor:
    from .tiles import READ_INPUT, WRITE_OUTPUT, multiply, transform

    y, filters = _empty_output(x, weight), _filter_planes(weight.transpose(0, 1))
    x, target = channels_innermost(x), channels_innermost(y)
    for images, tiles, inputs, outputs in _chunks(x, weight):
        transform(READ_INPUT, x[images], inputs)
        multiply(inputs, filters, outputs, tiles)
        transform(WRITE_OUTPUT, target[images], outputs)
    return y


@torch.library.custom_op("zoo_kernels::winograd_backward", mutates_args=())
def _winograd_backward(y_grad: Tensor, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    from .tiles import ADD_INPUT_GRAD, READ_INPUT, READ_OUTPUT_GRAD, WRITE_FILTER_GRAD, multiply_back, transform

    (x_grad, weight_grad), filters = _empty_grads(y_grad, x, weight), _filter_planes(weight)
    x, y_grad, target, filters_grad = *map(channels_innermost, (x, y_grad, x_grad)), torch.empty_like(filters)
    for images, tiles, inputs, outputs in _chunks(x, weight):
        transform(READ_INPUT, x[images], inputs)
        transform(READ_OUTPUT_GRAD, y_grad[images], outputs)
        multiply_back(inputs, filters, outputs, tiles, filters_grad, images.start > 0)
        transform(ADD_INPUT_GRAD, target[images], inputs)
    transform(WRITE_FILTER_GRAD, channels_innermost(weight_grad), filters_grad)
    return x_grad, weight_grad


def _empty_output(x: Tensor, weight: Tensor) -> Tensor:
    return empty_maps(x, (x.shape[0], weight.shape[0], *x.shape[2:]), channels_last=True)


def _empty_grads(y_grad: Tensor, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    return empty_maps(x, x.shape, channels_last=True), empty_maps(x, weight.shape, channels_last=True)


def _save(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _gradients(ctx: Any, y_grad: Tensor) -> tuple[Tensor, Tensor | None]:
    x, weight = ctx.saved_tensors
    if ctx.needs_input_grad[1]:
        return _winograd_backward(y_grad, x, weight)
    return _winograd(y_grad, weight.flip(2, 3).transpose(0, 1)), None  # the adjoint is a convolution too


_winograd = torch.library.custom_op("zoo_kernels::winograd", _convolve, mutates_args=())
_winograd.register_fake(_empty_output)
_winograd_backward.register_fake(_empty_grads)
_winograd.register_autograd(_gradients, setup_context=_save)
