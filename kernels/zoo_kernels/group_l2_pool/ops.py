"""The kernels as PyTorch operators, with their shapes and gradients."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._dispatch import uses_triton
from .._gradients import differentiable_gradients
from .._operator import Operator
from .._windows import Ints, empty_maps, is_channels_last
from . import reference


@Operator.named("group_l2_pool")
def pool(x: Tensor, weight: Tensor | None, window: Ints, stride: Ints, wrap: bool, eps: float) -> Tensor:
    """The norms stay in float32, because the gradient divides by them."""
    y = _empty_norms(x, weight, window, stride, wrap, eps)
    _run("pool", (x, y), weight, window, stride, wrap, eps)
    return y


@Operator.named("group_l2_pool_backward")
def pool_backward(
    x: Tensor, y: Tensor, y_grad: Tensor, weight: Tensor | None, window: Ints, stride: Ints, wrap: bool
) -> Tensor:
    x_grad = _empty_gradient(x)
    _run("pool_backward", (x, y, y_grad, x_grad), weight, window, stride, wrap)
    return x_grad


def _run(name: str, maps: Sequence[Tensor], weight: Tensor | None, window: Ints, stride: Ints, *options: Any) -> None:
    """Backends see the three axes in the order of memory, as (a, b, d), so that one loop serves both layouts."""
    if is_channels_last(maps[0]):
        maps = [x.movedim(1, -1) for x in maps]
        weight = None if weight is None else weight.movedim(0, -1)
        window, stride = (*window[1:], window[0]), (*stride[1:], stride[0])
    weight = None if weight is None else weight.contiguous()
    if uses_triton(maps[0]):
        from . import gpu as backend
    else:
        from . import cpu as backend  # type: ignore[no-redef]
    getattr(backend, name)(*maps, weight, tuple(window), tuple(stride), *options)


def _empty_norms(x: Tensor, weight: Tensor | None, window: Ints, stride: Ints, wrap: bool, eps: float) -> Tensor:
    counts = reference.window_counts(x.shape[1:], window, stride, wrap)
    return empty_maps(x, (x.shape[0], *counts), is_channels_last(x), torch.float32)


def _empty_gradient(x: Tensor, *others: Any) -> Tensor:
    return empty_maps(x, x.shape, is_channels_last(x))


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, weight, *ctx.geometry, ctx.eps = inputs
    ctx.save_for_backward(x, output, weight)


def _gradient(ctx: Any, y_grad: Tensor) -> tuple[Tensor | None, ...]:
    (x, y, weight), (window, stride, wrap) = ctx.saved_tensors, ctx.geometry
    if torch.is_grad_enabled():
        (x_grad,) = differentiable_gradients(
            lambda x: reference.pool(x, weight, window, stride, wrap, ctx.eps), (x,), y_grad
        )
    else:
        x_grad = pool_backward(x, y, y_grad, weight, window, stride, wrap)
    return x_grad, None, None, None, None, None


pool.register_fake(_empty_norms)
pool_backward.register_fake(_empty_gradient)
pool.register_autograd(_gradient, setup_context=_save)
