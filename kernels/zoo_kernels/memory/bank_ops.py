"""One bank for all queries, as PyTorch operators.

A read also returns each row's highest score, `peak`, and `total = sum(exp(score - peak))`. From
those the gradient computes the weights again, a piece at a time. Derivatives treat `peak` as a constant.
"""

from typing import Any

import torch
from torch import Tensor

from .._dispatch import uses_numba, uses_triton
from .._operator import Operator
from . import bank_chunks
from .reference import precise

WIDEST = 128  # of the Triton kernels
NARROWEST = 16  # of the Numba loops, which write two vectors at a time
FEW_ROWS = 4


def on_triton(query: Tensor, keys: Tensor, values: Tensor) -> bool:
    return all(uses_triton(x) for x in (query, keys, values)) and query.shape[1] <= WIDEST


def on_numba(query: Tensor, keys: Tensor, values: Tensor) -> bool:
    return uses_numba(query, keys, values) and bool(query.shape[1] >= NARROWEST)


@Operator.named("bank_read")
def read(
    query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, scale: float, numba: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Backends give each span of the bank its own `sum(exp(score - peak) * values)`, `peak` and `total`."""
    founds, peaks, totals = _backend(query, keys, values, numba).read(query, keys, values, mask, scale)
    peak = peaks.amax(0)
    fades = (peaks - peak).exp()
    total = (totals * fades).sum(0)
    total.masked_fill_(total == 0, 1)  # a row with no slot in use
    return (founds * fades).sum(0) / total, peak, total


@Operator.named("bank_read_backward")
def read_backward(
    query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None,
    peak: Tensor, total: Tensor, g: Tensor, mean: Tensor, scale: float, numba: bool,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    """With `p` the weights, the scores' gradient is `p * (g . values - mean)`."""
    query_grad, *bank_grads = grads = _empty_gradients(query, keys, values)
    backend = _backend(query, keys, values, numba)
    query_grad.copy_(backend.read_backward(query, keys, values, mask, peak, total, g, mean, scale, *bank_grads))
    return grads


def _backend(query: Tensor, keys: Tensor, values: Tensor, numba: bool) -> Any:
    if on_triton(query, keys, values):
        from . import bank_gpu

        return bank_gpu
    if numba:
        from . import bank_cpu, bank_cpu_rows

        return bank_cpu_rows if len(query) <= FEW_ROWS else bank_cpu
    return bank_chunks


def _empty_outputs(query: Tensor, keys: Tensor, values: Tensor, *others: Any) -> tuple[Tensor, Tensor, Tensor]:
    result = query.new_empty(query.shape, dtype=precise(query, keys, values))
    return result, result.new_empty(query.shape[0], 1), result.new_empty(query.shape[0], 1)


def _empty_gradients(query: Tensor, keys: Tensor, values: Tensor, *others: Any) -> tuple[Tensor, Tensor, Tensor]:
    return query.new_empty(query.shape), keys.new_empty(keys.shape), values.new_empty(values.shape)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor, Tensor]) -> None:
    *tensors, ctx.scale, ctx.numba = inputs
    ctx.save_for_backward(*tensors, *output)
    ctx.mark_non_differentiable(output[1])


def _gradient(ctx: Any, g: Tensor, _: Tensor, total_grad: Tensor) -> tuple[Tensor | None, ...]:
    query, keys, values, mask, result, peak, total = ctx.saved_tensors
    mean = (g * result).sum(1, keepdim=True) - total_grad * total
    inputs = (query, keys, values, mask, peak, total, g, mean, ctx.scale)
    if torch.is_grad_enabled():
        return *bank_chunks.differentiable_backward(*inputs), None, None, None
    return *read_backward(*inputs, ctx.numba), None, None, None


read.register_fake(_empty_outputs)
read_backward.register_fake(_empty_gradients)
read.register_autograd(_gradient, setup_context=_save)
