"""A 3x3 convolution that does a quarter of the multiplications on a CPU."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .._dispatch import uses_numba
from .._operator import Operator
from .._products import wide_products
from .._windows import channels_innermost, empty_maps
from .matrices import PLANES, TILE

LEAST_SHARE = 16  # tiles that are worth a thread
# What the transforms cost, in multiply-adds: for each pair of channels on each thread, and each channel of a tile.
FILTER_COST, TILE_COST = 2500, 800
THREADS = torch.get_num_threads()  # which the compiler cannot ask for
CHANNEL_STEP = 8
LEAST_ONEDNN_PRODUCTS = 2**23  # of one image, to repay reordering the filters


def conv3x3(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *, shortcut: Tensor | None = None, relu: bool = False
) -> Tensor:
    """`F.conv2d(x, weight, bias, padding=1)` for `x` (N, C, H, W) and `weight` (K, C, 3, 3), plus `shortcut`, and ReLU.

    `bias` is (K,), or (N, K) with a row for each image. Under `torch.compile` or `cpu_loops`, float32 batches on a CPU
    go through Winograd's algorithm, whose error is about 1e-5 of the output's scale, and come back channels-last.
    """
    if _loops_take(x, weight, bias, shortcut) and _winograd_pays(x, weight):
        return _winograd(x, weight, bias, shortcut, relu)
    if bias is None or bias.dim() == 1:
        y = _direct(x, weight, bias)
    else:
        y = _direct(x, weight, bias[0]) if len(bias) == 1 else _direct(x, weight, None).add_(bias[:, :, None, None])
    y = y if shortcut is None else y.add_(shortcut)
    return y.relu_() if relu else y


def _direct(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`F.conv2d` unfolds one small image for a matrix product, after copying the filters to the image's layout."""
    if _one_image(x, weight):
        (_, inputs, height, width), outputs = x.shape, weight.shape[0]
        products = 9 * inputs * outputs * height * width
        if height * width <= outputs and weight.is_contiguous():  # the image is the less to copy
            with wide_products(products):
                y = F.conv2d(x.contiguous(), weight, bias, padding=1)
            return y if x.is_contiguous() else y.contiguous(memory_format=torch.channels_last)
        if products >= LEAST_ONEDNN_PRODUCTS and torch.backends.mkldnn.is_available():
            return torch.mkldnn_convolution(x, weight, bias, (1, 1), (1, 1), (1, 1), 1)
    return F.conv2d(x, weight, bias, padding=1)


def _one_image(x: Tensor, weight: Tensor) -> bool:
    return (
        not (torch.is_grad_enabled() or torch.compiler.is_compiling() or torch.jit.is_tracing())
        and x.shape[:-2] == (1, weight.shape[1])
        and x.is_cpu
        and x.dtype == weight.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
    )


def _loops_take(x: Tensor, weight: Tensor, bias: Tensor | None, shortcut: Tensor | None) -> bool:
    return (
        uses_numba(x, weight)
        and x.dim() == 4
        and weight.shape[1:] == (x.shape[1], 3, 3)
        and all(channels % CHANNEL_STEP == 0 for channels in weight.shape[:2])
        and (bias is None or (uses_numba(bias) and bias.shape in (weight.shape[:1], (x.shape[0], weight.shape[0]))))
        and (shortcut is None or (uses_numba(shortcut) and shortcut.shape == _output_shape(x, weight)))
    )


def _winograd_pays(x: Tensor, weight: Tensor) -> bool:
    (images, inputs, height, width), outputs = x.shape, weight.shape[0]
    tiles, filters = images * _tiles(height, width), FILTER_COST * THREADS
    if torch.is_grad_enabled():
        if 2 * images < THREADS:  # the gradient shares out whole images
            return False
        filters //= 2  # oneDNN's gradients cost more to set up
    saved = 9 * images * height * width - PLANES * tiles - filters
    return saved * inputs * outputs > TILE_COST * tiles * (inputs + outputs)


def _tiles(height: int, width: int) -> int:
    return ((height + TILE - 1) // TILE) * ((width + TILE - 1) // TILE)


def _workers(x: Tensor) -> int:
    return min(torch.get_num_threads(), -(-x.shape[0] * _tiles(*x.shape[2:]) // LEAST_SHARE))


@Operator.named("winograd")
def _winograd(x: Tensor, weight: Tensor, bias: Tensor | None, shortcut: Tensor | None, relu: bool) -> Tensor:
    from .tiles import NO_SHORTCUT, convolve

    y = _empty_output(x, weight)
    convolve(
        channels_innermost(x),
        weight.permute(1, 2, 3, 0).contiguous(),
        np.zeros((1, weight.shape[0]), np.float32) if bias is None else bias.contiguous().view(-1, weight.shape[0]),
        NO_SHORTCUT if shortcut is None else channels_innermost(shortcut),
        np.float32(0 if relu else -np.inf),
        channels_innermost(y),
        _workers(x),
    )
    return y


@Operator.named("winograd_backward")
def _winograd_backward(y_grad: Tensor, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    from .tiles import convolve_back

    *grads, bias_grad = _empty_grads(y_grad, x, weight)
    convolve_back(*map(channels_innermost, (y_grad, x, weight, *grads)), bias_grad, min(x.shape[0], _workers(x)))
    return grads[0], grads[1], bias_grad


def _output_shape(x: Tensor, weight: Tensor) -> tuple[int, ...]:
    return x.shape[0], weight.shape[0], *x.shape[2:]


def _empty_output(x: Tensor, weight: Tensor, *_: Any) -> Tensor:
    return empty_maps(x, _output_shape(x, weight), channels_last=True)


def _empty_grads(y_grad: Tensor, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return empty_maps(x, x.shape, True), empty_maps(x, weight.shape, True), x.new_empty(weight.shape[0])


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, weight, bias, _, relu = inputs
    ctx.bias_by_image = bias is not None and bias.dim() == 2
    ctx.save_for_backward(x, weight, output if relu else None)


def _gradients(ctx: Any, y_grad: Tensor) -> tuple[Tensor | None, ...]:
    (x, weight, y), (_, learns, biased, added, _) = ctx.saved_tensors, ctx.needs_input_grad
    y_grad = y_grad.contiguous(memory_format=torch.channels_last)
    y_grad = y_grad if y is None else torch.ops.aten.threshold_backward(y_grad, y, 0)
    if learns or biased:
        x_grad, weight_grad, bias_grad = _winograd_backward(y_grad, x, weight)
    else:  # the adjoint is a convolution too
        x_grad, weight_grad = _winograd(y_grad, weight.flip(2, 3).transpose(0, 1), None, None, False), None
    if biased and ctx.bias_by_image:
        bias_grad = y_grad.sum((2, 3))
    return x_grad, weight_grad, bias_grad if biased else None, y_grad if added else None, None


_winograd.register_fake(_empty_output)
_winograd_backward.register_fake(_empty_grads)
_winograd.register_autograd(_gradients, setup_context=_save)
