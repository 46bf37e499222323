"""Batch norm, a shortcut or a pool, and ReLU, fused for training on a CPU."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .._dispatch import uses_numba
from .._operator import Operator
from .._windows import channels_innermost, empty_maps

LEAST_VALUES, LEAST_POOLED_VALUES = 2**20, 2**19  # below these, PyTorch's own ops are as fast
CHANNEL_STEP = 8


def batch_norm_relu(x: Tensor, norm: nn.Module, shortcut: Tensor | None = None) -> Tensor:
    """`relu(norm(x) + shortcut)` for `x` (N, C, H, W), updating the running statistics as `norm` would."""
    if not (_fusable(norm, x, LEAST_VALUES) and (shortcut is None or _like(shortcut, x))):
        y = norm(x) if shortcut is None else norm(x) + shortcut
        return F.relu(y, inplace=isinstance(norm, nn.BatchNorm2d))  # whose gradient does not read its output
    return _fused(x, norm, shortcut, False)


def batch_norm_pool_relu(x: Tensor, norm: nn.Module) -> Tensor:
    """`relu(max_pool2d(norm(x), 2, ceil_mode=True))`. The loops normalise only what the pool chooses."""
    if not (_fusable(norm, x, LEAST_POOLED_VALUES) and x.shape[2] % 2 == x.shape[3] % 2 == 0):
        return F.max_pool2d(norm(x), 2, ceil_mode=True).relu()
    return _fused(x, norm, None, True)


def _fused(x: Tensor, norm: Any, shortcut: Tensor | None, pool: bool) -> Tensor:
    y, _, statistics = _forward(x, shortcut, norm.weight, norm.bias, float(norm.eps), pool)
    with torch.no_grad():
        count = x.numel() // x.shape[1]
        norm.running_mean.lerp_(statistics[0], norm.momentum)
        norm.running_var.lerp_(statistics[1] * (count / (count - 1)), norm.momentum)
        norm.num_batches_tracked.add_(1)
    return y


def _fusable(norm: Any, x: Tensor, least: int) -> bool:
    return (
        type(norm) is nn.BatchNorm2d
        and norm.training
        and norm.affine
        and norm.track_running_stats
        and norm.momentum is not None
        and uses_numba(x, norm.weight)
        and x.dim() == 4
        and x.numel() > x.shape[1] == norm.num_features
        and x.shape[1] % CHANNEL_STEP == 0
        and x.numel() >= least
    )


def _like(shortcut: Tensor, x: Tensor) -> bool:
    return shortcut.shape == x.shape and uses_numba(shortcut)


def _lines(x: Tensor | None) -> np.ndarray:
    from .cpu import NO_MAPS

    if x is None or not x.numel():
        return NO_MAPS
    return channels_innermost(x.detach()).numpy().reshape(len(x), x.shape[2], -1)


@Operator.named("batch_norm_relu")
def _forward(
    x: Tensor, shortcut: Tensor | None, weight: Tensor, bias: Tensor, eps: float, pool: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The output, the inputs that a pool chose, and the batch's mean, variance, gain and bias."""
    from .cpu import forward

    y, chosen, statistics = outputs = _empty_outputs(x, shortcut, weight, bias, eps, pool)
    forward(
        _lines(x), _lines(shortcut), weight.contiguous(), bias.contiguous(), eps, _lines(y), _lines(chosen), statistics
    )
    return outputs


@Operator.named("batch_norm_relu_backward")
def _backward(
    y_grad: Tensor, x: Tensor, chosen: Tensor, y: Tensor | None, statistics: Tensor, eps: float
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The gradients of the input, the shortcut, the weight and the bias."""
    from .cpu import backward

    grads = _empty_grads(y_grad, x, chosen, y)
    backward(*map(_lines, (y_grad, x, chosen, y, *grads[:2])), statistics, eps, *grads[2:])
    return grads


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    (x, shortcut, *_, ctx.eps, _), (y, chosen, statistics) = inputs, output
    ctx.mark_non_differentiable(chosen, statistics)
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(x, chosen, None if shortcut is None else y, statistics)


def _gradient(ctx: Any, y_grad: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
    if y_grad is None:
        return (None,) * 6
    x_grad, gated, weight_grad, bias_grad = _backward(y_grad, *ctx.saved_tensors, ctx.eps)
    return x_grad, gated if ctx.needs_input_grad[1] else None, weight_grad, bias_grad, None, None


def _empty_outputs(
    x: Tensor, shortcut: Tensor | None, weight: Tensor, bias: Tensor, eps: float, pool: bool
) -> tuple[Tensor, Tensor, Tensor]:
    images, channels, height, width = x.shape
    shape = (images, channels, height // 2, width // 2) if pool else x.shape
    return empty_maps(x, shape, True), empty_maps(x, shape, True) if pool else x.new_empty(0), x.new_empty(4, channels)


def _empty_grads(y_grad: Tensor, x: Tensor, chosen: Tensor, y: Tensor | None, *_: Any) -> tuple[Any, ...]:
    gated = x.new_empty(0) if y is None else empty_maps(x, x.shape, True)
    return empty_maps(x, x.shape, True), gated, x.new_empty(x.shape[1]), x.new_empty(x.shape[1])


_forward.register_fake(_empty_outputs)
_backward.register_fake(_empty_grads)
_forward.register_autograd(_gradient, setup_context=_save)
