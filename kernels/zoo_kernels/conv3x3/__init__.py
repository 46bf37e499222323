"""A 3x3 convolution that does a quarter of the multiplications on a CPU."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .._dispatch import call, uses_numba
from .._windows import channels_innermost, empty_maps
from .matrices import INPUT, LANES, TILE

PLANES = len(INPUT) ** 2
CHUNK_TILES = 384  # transformed at a time, so that the planes stay in cache
LEAST_TILES = 32  # below this, transforming the filters costs more than it saves
LEAST_CHANNELS = 16


def conv3x3(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.conv2d(x, weight, bias, padding=1)` for `x` (N, C, H, W) and `weight` (K, C, 3, 3).

    Under `torch.compile` or `cpu_loops`, float32 batches on a CPU go through Winograd's algorithm, whose error is
    about 1e-5 of the output's scale, and come back channels-last. Everything else is `F.conv2d`.
    """
    if not _winograd_pays(x, weight):
        return F.conv2d(x, weight, bias, padding=1)
    y = call(_winograd, _convolve, x, weight)
    return y if bias is None else y + bias.view(-1, 1, 1)


def _winograd_pays(x: Tensor, weight: Tensor) -> bool:
    return (
        uses_numba(x, weight)
        and x.dim() == 4
        and weight.shape[1:] == (x.shape[1], 3, 3)
        and all(channels % LANES == 0 and channels >= LEAST_CHANNELS for channels in weight.shape[:2])
        and min(x.shape[2:]) >= 3
        and x.shape[0] * _tiles(*x.shape[2:]) >= LEAST_TILES
    )


def _tiles(height: int, width: int) -> int:
    return ((height + TILE - 1) // TILE) * ((width + TILE - 1) // TILE)


def _chunks(x: Tensor, weight: Tensor) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Runs of images from `x` (N, H, W, C), each with room for the planes of its inputs and outputs.

    A spare tile of zeros keeps the planes from lying a power of two apart, where they would
    evict each other from the cache.
    """
    tiles = _tiles(*x.shape[1:3])
    step = min(len(x), max(CHUNK_TILES // tiles, torch.get_num_threads()))
    rooms = [x.new_empty(PLANES * (step * tiles + 1), channels) for channels in weight.shape[:2]]
    for first in range(0, len(x), step):
        count = min(step, len(x) - first) * tiles + 1
        outputs, inputs = (room[: PLANES * count].view(PLANES, count, -1) for room in rooms)
        inputs[:, -1] = outputs[:, -1] = 0
        yield slice(first, first + step), inputs, outputs


def _filter_planes(weight: Tensor) -> Tensor:
    from .tiles import READ_FILTER, transform

    planes = weight.new_empty(PLANES, len(weight) + 1, weight.shape[1])
    transform(READ_FILTER, channels_innermost(weight), planes)
    return planes[:, :-1]


def _convolve(x: Tensor, weight: Tensor) -> Tensor:
    from .tiles import READ_INPUT, WRITE_OUTPUT, transform

    y, x, filters = _empty_output(x, weight), channels_innermost(x), _filter_planes(weight)
    for images, inputs, outputs in _chunks(x, weight):
        transform(READ_INPUT, x[images], inputs)
        torch.bmm(inputs, filters.mT, out=outputs)
        transform(WRITE_OUTPUT, channels_innermost(y[images]), outputs)
    return y


@torch.library.custom_op("zoo_kernels::winograd_backward", mutates_args=())
def _winograd_backward(y_grad: Tensor, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    from .tiles import ADD_INPUT_GRAD, READ_INPUT, READ_OUTPUT_GRAD, WRITE_FILTER_GRAD, transform

    x_grad, weight_grad = _empty_grads(y_grad, x, weight)
    x, y_grad, filters = channels_innermost(x), channels_innermost(y_grad), _filter_planes(weight)
    filters_grad = filters.new_empty(filters.shape)
    for images, inputs, outputs in _chunks(x, weight):
        transform(READ_INPUT, x[images], inputs)
        transform(READ_OUTPUT_GRAD, y_grad[images], outputs)
        filters_grad.baddbmm_(outputs.mT, inputs, beta=int(images.start > 0))
        torch.bmm(outputs, filters, out=inputs)
        transform(ADD_INPUT_GRAD, channels_innermost(x_grad[images]), inputs)
    transform(WRITE_FILTER_GRAD, channels_innermost(weight_grad), filters_grad)
    return x_grad, weight_grad


def _empty_output(x: Tensor, weight: Tensor) -> Tensor:
    return empty_maps(x, (x.shape[0], weight.shape[0], *x.shape[2:]), channels_last=True)


def _empty_grads(y_grad: Tensor, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    return empty_maps(x, x.shape, channels_last=True), empty_maps(x, weight.shape, channels_last=True)


def _save(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


_winograd = torch.library.custom_op("zoo_kernels::winograd", _convolve, mutates_args=())
_winograd.register_fake(_empty_output)
_winograd_backward.register_fake(_empty_grads)
_winograd.register_autograd(lambda ctx, grad: _winograd_backward(grad, *ctx.saved_tensors), setup_context=_save)
