"""Batch norm, a shortcut and ReLU, fused for compiled training on a CPU."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .._dispatch import uses_numba
from .._windows import channels_innermost, empty_maps

LEAST_VALUES, LEAST_CHANNELS = 2**20, 48  # below either, PyTorch's own ops are as fast
ROW = 256  # values, at least: LLVM leaves a shorter loop mostly to its scalar remainder


def batch_norm_relu(x: Tensor, norm: nn.Module, shortcut: Tensor | None = None) -> Tensor:
    """`relu(norm(x) + shortcut)` for `x` (N, C, H, W), updating the running statistics as `norm` would."""
    if not (_fusable(norm, x) and uses_numba(x) and (shortcut is None or shortcut.shape == x.shape)):
        y = norm(x) if shortcut is None else norm(x) + shortcut
        return F.relu(y, inplace=isinstance(norm, nn.BatchNorm2d))  # whose gradient does not read its output
    module: Any = norm
    y, mean, variance = _forward(x, shortcut, module.weight, module.bias, module.eps)
    with torch.no_grad():
        count = x.numel() // x.shape[1]
        module.running_mean.lerp_(mean, module.momentum)
        module.running_var.lerp_(variance * (count / (count - 1)), module.momentum)
        module.num_batches_tracked.add_(1)
    return y


def _fusable(norm: nn.Module, x: Tensor) -> bool:
    return (
        type(norm) is nn.BatchNorm2d
        and norm.training
        and norm.affine
        and norm.track_running_stats
        and norm.momentum is not None
        and x.dim() == 4
        and x.numel() > x.shape[1] == norm.num_features
        and x.numel() >= LEAST_VALUES
        and x.shape[1] >= LEAST_CHANNELS
    )


def _cells_in_a_row(x: Tensor) -> int:
    cells, wanted = x.shape[2] * x.shape[3], -(-ROW // x.shape[1])
    return next((count for count in range(wanted, 8 * wanted) if cells % count == 0), x.shape[3])


def _rows(x: Tensor) -> Tensor:
    return channels_innermost(x).view(len(x), -1, _cells_in_a_row(x) * x.shape[1])


def _repeated(x: Tensor, *statistics: Tensor) -> Tensor:
    return torch.stack(statistics).repeat(1, _cells_in_a_row(x))


@torch.library.custom_op("zoo_kernels::batch_norm_relu", mutates_args=())
def _forward(
    x: Tensor, shortcut: Tensor | None, weight: Tensor, bias: Tensor, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    from . import cpu

    rows, y = _rows(x), _empty_like(x)
    parts = x.new_zeros(2, len(x), rows.shape[2])
    cpu.moments(rows, *parts)
    means, variances = parts.view(2, -1, len(weight))
    mean = means.mean(0)
    variance = (variances + (means - mean).square()).mean(0)
    skip = rows[:0] if shortcut is None else _rows(shortcut)
    cpu.activate(rows, skip, _repeated(x, mean, weight * torch.rsqrt(variance + eps), bias), _rows(y))
    return y, mean, variance


@torch.library.custom_op("zoo_kernels::batch_norm_relu_backward", mutates_args=())
def _backward(
    y_grad: Tensor, x: Tensor, y: Tensor, weight: Tensor, mean: Tensor, inverse_std: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The gradients of the input, the shortcut, the weight and the bias."""
    from . import cpu

    rows, x_grad, gated = _rows(x), _empty_like(x), _empty_like(x)
    parts = x.new_zeros(2, len(x), rows.shape[2])
    cpu.gate_and_sum(_rows(y_grad), rows, _rows(y), _repeated(x, mean)[0], _rows(gated), *parts)
    sums, products = parts.view(2, -1, len(weight))
    bias_grad, weight_grad, count = sums.sum(0), products.sum(0) * inverse_std, x.numel() // len(weight)
    statistics = _repeated(x, mean, weight * inverse_std, bias_grad / count, weight_grad * inverse_std / count)
    cpu.input_gradient(_rows(gated), rows, statistics, _rows(x_grad))
    return x_grad, gated, weight_grad, bias_grad


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor, Tensor]) -> None:
    x, shortcut, weight, _, ctx.eps = inputs
    ctx.has_shortcut = shortcut is not None
    ctx.save_for_backward(x, weight, *output)


def _gradient(ctx: Any, y_grad: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
    x, weight, y, mean, variance = ctx.saved_tensors
    x_grad, gated, *parameter_grads = _backward(y_grad, x, y, weight, mean, torch.rsqrt(variance + ctx.eps))
    return x_grad, gated if ctx.has_shortcut else None, *parameter_grads, None


def _empty_like(x: Tensor) -> Tensor:
    return empty_maps(x, x.shape, channels_last=True) if x.dim() == 4 else x.new_empty(x.shape)


_forward.register_fake(lambda x, shortcut, weight, *_: tuple(map(_empty_like, (x, weight, weight))))
_backward.register_fake(lambda y_grad, x, y, weight, *_: tuple(map(_empty_like, (x, x, weight, weight))))
_forward.register_autograd(_gradient, setup_context=_save)
