"""Memories with one query each, as PyTorch operators.

One pair of kernels serves both functions. With `values`, they make one read. Without, `keys` is the
chain of `memory_hops`, and each read is added to the query.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._dispatch import uses_triton
from .._gradients import differentiable_gradients
from .._operator import Operator
from . import reference

WIDEST = 1024
FEW_ROWS, MANY_SLOTS = 64, 4096


def on_triton(query: Tensor, *memories: Tensor) -> bool:
    """A program takes one row, so a few long rows would leave most of a GPU idle."""
    idle = query.shape[0] < FEW_ROWS and memories[0].shape[-2] > MANY_SLOTS
    return all(uses_triton(x) for x in (query, *memories)) and query.shape[1] <= WIDEST and not idle


@Operator.named("memory_hops")
def hops(
    query: Tensor, keys: Tensor, values: Tensor | None, mask: Tensor | None, scale: float, softmax: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """In float32: the result, each hop's weights, and each hop's query times `scale`."""
    outputs = _empty_outputs(query, keys, values)
    _backend(query).hops(query, *_by_hop(keys, values), mask, *outputs, scale, softmax, values is None)
    return outputs


@Operator.named("memory_hops_backward")
def hops_backward(
    query: Tensor,
    keys: Tensor,
    values: Tensor | None,
    mask: Tensor | None,
    weights: Tensor,
    queries: Tensor,
    result_grad: Tensor,
    weights_grad: Tensor | None,
    scale: float,
    softmax: bool,
) -> list[Tensor]:
    query_grad, *memory_grads = grads = _empty_gradients(query, keys, values)
    inputs = (*_by_hop(keys, values), mask, weights, queries, result_grad, weights_grad)
    _backend(query).hops_backward(*inputs, query_grad, *_by_hop(*memory_grads), scale, softmax, values is None)
    return grads


def _backend(query: Tensor) -> Any:
    if uses_triton(query):
        from . import hop_gpu

        return hop_gpu
    from . import hop_cpu

    return hop_cpu


def _by_hop(keys: Tensor, values: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Keys and values as views of shape (hops, B, slots, d)."""
    return (keys[:-1], keys[1:]) if values is None else (keys[None], values[None])


def _empty_outputs(query: Tensor, keys: Tensor, values: Tensor | None, *others: Any) -> tuple[Tensor, Tensor, Tensor]:
    count, (batch, slots, width) = keys.shape[0] - 1 if values is None else 1, keys.shape[-3:]
    result = query.new_empty(batch, width, dtype=torch.float32)
    return result, result.new_empty(count, batch, slots), result.new_empty(count, batch, width)


def _empty_gradients(query: Tensor, keys: Tensor, values: Tensor | None, *others: Any) -> list[Tensor]:
    return [x.new_empty(x.shape) for x in (query, keys, values) if x is not None]


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor, Tensor]) -> None:
    *tensors, ctx.scale, ctx.softmax = inputs
    ctx.save_for_backward(*tensors, *output[1:])
    ctx.mark_non_differentiable(output[2])
    ctx.set_materialize_grads(False)


def _gradient(ctx: Any, result_grad: Tensor | None, weights_grad: Tensor | None, _: Any) -> tuple[Tensor | None, ...]:
    query, keys, values, mask, weights, queries = saved = ctx.saved_tensors
    if result_grad is None:
        result_grad = queries.new_zeros(query.shape)
    if not torch.is_grad_enabled():
        grads = hops_backward(*saved, result_grad, weights_grad, ctx.scale, ctx.softmax)
        return *grads, *[None] * (6 - len(grads))
    if weights_grad is None:
        weights_grad = torch.zeros_like(weights)
    if values is None:
        chain = partial(reference.hops, mask=mask, softmax=ctx.softmax)
        return *differentiable_gradients(chain, (query, keys), (result_grad, weights_grad)), None, None, None, None
    read = partial(reference.read, mask=mask, scale=ctx.scale)
    return *differentiable_gradients(read, (query, keys, values), (result_grad, weights_grad[0])), None, None, None


hops.register_fake(_empty_outputs)
hops_backward.register_fake(_empty_gradients)
hops.register_autograd(_gradient, setup_context=_save)
