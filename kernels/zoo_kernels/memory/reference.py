"""The memory softmax in plain PyTorch: the specification, and the path for devices with no Triton.

Results are in float32 at least.
"""

import math
from itertools import pairwise

import torch
from torch import Tensor


def read(query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, scale: float) -> tuple[Tensor, Tensor]:
    dtype = precise(query, keys, values)
    query, keys, values = scale * query.to(dtype), keys.to(dtype), values.to(dtype)
    if mask is not None and keys.dim() == 2:
        keys, values, taint = quarantine(keys, values)
        return _attend(query, keys, values, mask, taint=taint)
    return _attend(query, _in_use(keys, mask), _in_use(values, mask), mask)


def hops(query: Tensor, memories: Tensor, mask: Tensor | None, softmax: bool) -> tuple[Tensor, Tensor]:
    dtype = precise(query, memories)
    query, weights = query.to(dtype), []
    for keys, values in pairwise(_in_use(memories.to(dtype), mask).unbind()):
        found, p = _attend(query, keys, values, mask, softmax)
        query = query + found
        weights.append(p)
    return query, torch.stack(weights)


def quarantine(keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Zero a bank's slots that hold NaN or inf, and give a term for their scores that is NaN.

    One row may use a slot that another masks. In a product with the weights, 0 * NaN would spoil both.
    """
    sound = keys.isfinite().all(1) & values.isfinite().all(1)
    return _in_use(keys, sound), _in_use(values, sound), torch.where(sound, 0, math.nan).to(keys.dtype)


def widest(first: Tensor, *others: Tensor) -> torch.dtype:
    return torch.promote_types(first.dtype, widest(*others)) if others else first.dtype


def precise(*tensors: Tensor) -> torch.dtype:
    return torch.promote_types(widest(*tensors), torch.float32)


def _in_use(memory: Tensor, mask: Tensor | None) -> Tensor:
    return memory if mask is None else torch.where(mask[..., None], memory, 0)


def _attend(
    query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, softmax: bool = True, taint: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    with torch.autocast(query.device.type, enabled=False):
        p = (query[:, None] @ keys.mT).squeeze(1)
        if taint is not None:
            p = p + taint
        if softmax:  # a finite floor, so that a row with no slot in use has finite gradients
            p = torch.softmax(p if mask is None else torch.where(mask, p, torch.finfo(p.dtype).min), 1)
        if mask is not None:
            p = torch.where(mask, p, 0)
        return (p[:, None] @ values).squeeze(1), p
