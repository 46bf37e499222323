"""The kernels as PyTorch operators, with their shapes and gradients."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._dispatch import uses_triton
from .._gradients import differentiable_gradients
from .._operator import Operator
from .._windows import Ints, empty_maps, is_channels_last, pooled_size
from . import reference


def _backend(x: Tensor) -> Any:
    if uses_triton(x):
        from . import gpu

        return gpu
    from . import cpu

    return cpu


def _empty(like: Tensor, shape: Ints, dtype: torch.dtype | None = None) -> Tensor:
    """Triton's outputs keep their input's layout; the CPU loops write channels-last."""
    return empty_maps(like, shape, is_channels_last(like) or not uses_triton(like), dtype)


@Operator.named("phase_pool")
def pool(x: Tensor, window: Ints, stride: Ints, beta: float) -> tuple[Tensor, Tensor]:
    what, where = _pool_outputs(x, window, stride, beta)
    _backend(x).pool(x, what, where, window, stride, beta)
    return what, where


@Operator.named("phase_pool_backward")
def pool_backward(what_grad: Tensor, where_grad: Tensor, x: Tensor, window: Ints, stride: Ints, beta: float) -> Tensor:
    x_grad = _empty(x, x.shape)
    _backend(x).pool_backward(what_grad, where_grad, x, x_grad, window, stride, beta)
    return x_grad


@Operator.named("phase_unpool")
def unpool(what: Tensor, where: Tensor, window: Ints, stride: Ints, size: Ints) -> Tensor:
    y = _unpool_output(what, where, window, stride, size)
    _backend(what).unpool(what, where, y, window, stride)
    return y


@Operator.named("phase_unpool_backward")
def unpool_backward(y_grad: Tensor, what: Tensor, where: Tensor, window: Ints, stride: Ints) -> tuple[Tensor, Tensor]:
    grads = _unpool_grads(y_grad, what, where, window, stride)
    _backend(what).unpool_backward(y_grad, what, where, *grads, window, stride)
    return grads


def _pool_outputs(x: Tensor, window: Ints, stride: Ints, beta: float) -> tuple[Tensor, Tensor]:
    size, axes = pooled_size(x.shape[1:], window, stride), sum(k > 1 for k in window)
    return _empty(x, (x.shape[0], *size)), _empty(x, (x.shape[0], axes, *size))


def _unpool_output(what: Tensor, where: Tensor, window: Ints, stride: Ints, size: Ints) -> Tensor:
    # `where` carries the pooled input's layout, whichever way the `what` or its gradient came.
    return _empty(where, (what.shape[0], *size), what.dtype)


def _unpool_grads(y_grad: Tensor, what: Tensor, where: Tensor, window: Ints, stride: Ints) -> tuple[Tensor, Tensor]:
    return _empty(where, what.shape, what.dtype), _empty(where, where.shape)


def _save_for_pool(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    x, *ctx.options = inputs
    ctx.size = x.shape[1:]
    ctx.set_materialize_grads(ctx.options[2] != math.inf)  # an argmax has no gradient to fill with zeros
    ctx.save_for_backward(output[1] if ctx.options[2] == math.inf else x)


def _pool_gradient(ctx: Any, what_grad: Any, where_grad: Any) -> tuple[Tensor | None, ...]:
    (saved,), (window, stride, beta) = ctx.saved_tensors, ctx.options
    if beta == math.inf:  # the gradient goes back to where the maximum was
        x_grad = None if what_grad is None else unpool(what_grad, saved.detach(), window, stride, ctx.size)
    elif torch.is_grad_enabled():
        plain = partial(reference.pool, window=window, stride=stride, beta=beta)
        (x_grad,) = differentiable_gradients(plain, (saved,), (what_grad, where_grad))
    else:
        x_grad = pool_backward(what_grad, where_grad, saved, window, stride, beta)
    return x_grad, None, None, None


def _save_for_unpool(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    what, where, *ctx.options = inputs
    ctx.save_for_backward(what, where)


def _unpool_gradient(ctx: Any, y_grad: Tensor) -> tuple[Tensor | None, ...]:
    window, stride, size = ctx.options
    if torch.is_grad_enabled():
        plain = partial(reference.unpool, window=window, stride=stride, size=size)
        grads = differentiable_gradients(plain, ctx.saved_tensors, y_grad)
    else:
        grads = unpool_backward(y_grad, *ctx.saved_tensors, window, stride)
    return *grads, None, None, None


pool.register_fake(_pool_outputs)
pool_backward.register_fake(lambda what_grad, where_grad, x, *options: _empty(x, x.shape))
unpool.register_fake(_unpool_output)
unpool_backward.register_fake(_unpool_grads)
pool.register_autograd(_pool_gradient, setup_context=_save_for_pool)
unpool.register_autograd(_unpool_gradient, setup_context=_save_for_unpool)
