"""A bank's online softmax in PyTorch, a chunk of slots at a time. `bank_ops.py` names the terms."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from .reference import precise, quarantine

CPU_ELEMENTS = 2**19  # in a chunk's scores and keys: they stay in cache
DEVICE_ELEMENTS = 2**24  # enough work to hide the launches
FEWEST_SLOTS = 256


def chunk_slots(query: Tensor) -> int:
    elements = CPU_ELEMENTS if query.device.type == "cpu" else DEVICE_ELEMENTS
    return max(elements // (query.shape[0] + query.shape[1]), FEWEST_SLOTS)


def read(query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, scale: float) -> tuple[Tensor, ...]:
    u = scale * query.to(precise(query, keys, values))
    found, total = u.new_zeros(u.shape), u.new_zeros(len(u), 1)
    peak = torch.full_like(total, torch.finfo(u.dtype).min)
    with torch.autocast(u.device.type, enabled=False):
        for chunk in _chunks(u, keys, values, mask):
            scores, _, some_values = _scores(u, *chunk)
            higher = torch.maximum(peak, scores.amax(1, keepdim=True))
            fade, p = (peak - higher).exp_(), scores.sub_(higher).exp_()
            found.mul_(fade).addmm_(p, some_values)
            peak, total = higher, torch.addcmul(p.sum(1, keepdim=True), total, fade)
    return found[None], peak[None], total[None]


def read_backward(
    query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None,
    peak: Tensor, total: Tensor, g: Tensor, mean: Tensor, scale: float, keys_grad: Tensor, values_grad: Tensor,
) -> Tensor:  # fmt: skip
    u, g = scale * query.to(g.dtype), g.contiguous()
    u_grad = torch.zeros_like(g)
    for *chunk, keys_out, values_out in _chunks(u, keys, values, mask, keys_grad, values_grad):
        direct = keys_out.dtype == values_out.dtype == u.dtype
        outs = (keys_out, values_out) if direct else ()
        part, some_keys_grad, some_values_grad = _gradients(u, peak, total, g, mean, *chunk, *outs)
        u_grad += part
        if not direct:
            keys_out.copy_(some_keys_grad)
            values_out.copy_(some_values_grad)
    return scale * u_grad


def differentiable_backward(
    query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None,
    peak: Tensor, total: Tensor, g: Tensor, mean: Tensor, scale: float,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    """For `create_graph=True`. Checkpoints keep each chunk's scores out of the graph."""
    u = scale * query.to(g.dtype)
    u_grad, keys_grads, values_grads = torch.zeros_like(u), [], []
    for chunk in _chunks(u, keys, values, mask):
        part, keys_grad, values_grad = checkpoint(
            _gradients, u, peak, total, g, mean, *chunk, use_reentrant=False, preserve_rng_state=False
        )
        u_grad = u_grad + part
        keys_grads.append(keys_grad.to(keys.dtype))
        values_grads.append(values_grad.to(values.dtype))
    return (scale * u_grad).to(query.dtype), torch.cat(keys_grads), torch.cat(values_grads)


def _chunks(
    query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, *others: Tensor
) -> Iterator[tuple[Any, ...]]:
    size = chunk_slots(query)
    some_keys = keys.split(size)
    masks = [None] * len(some_keys) if mask is None else mask.split(size, 1)
    return zip(some_keys, values.split(size), masks, *(x.split(size) for x in others), strict=True)


def _scores(u: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    """A chunk's scores, and its keys and values made fit to multiply by weights."""
    keys, values = keys.to(u.dtype), values.to(u.dtype)
    if mask is None:
        return u @ keys.T, keys, values
    if (keys.sum() + values.sum()).isfinite():
        return torch.where(mask, u @ keys.T, -math.inf), keys, values
    keys, values, taint = quarantine(keys, values)
    return torch.where(mask, u @ keys.T + taint, -math.inf), keys, values


def _gradients(
    u: Tensor, peak: Tensor, total: Tensor, g: Tensor, mean: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None,
    keys_out: Tensor | None = None, values_out: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    """A chunk's part of the gradients of the scaled query, the keys and the values."""
    with torch.autocast(u.device.type, enabled=False):
        scores, keys, values = _scores(u, keys, values, mask)
        p, excess = scores.sub_(peak).exp_() / total, (g @ values.T).sub_(mean)
        if mask is not None:
            p, excess = torch.where(mask, p, 0), torch.where(mask, excess, 0)
        score_grad = p * excess
        return score_grad @ keys, torch.mm(score_grad.T, u, out=keys_out), torch.mm(p.T, g, out=values_out)
