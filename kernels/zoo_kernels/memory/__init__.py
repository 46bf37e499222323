"""Reading a memory by content (Sukhbaatar, Szlam, Weston and Fergus 2015)."""

from typing import Literal, overload

import torch
from torch import Tensor

from .._dispatch import check_floats, uses_numba
from . import bank_chunks, bank_ops, hop_ops, reference


@overload
def memory_read(
    query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None,
    *, scale: float = 1.0, return_weights: Literal[False] = False,
) -> Tensor: ...  # fmt: skip
@overload
def memory_read(
    query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None,
    *, scale: float = 1.0, return_weights: Literal[True],
) -> tuple[Tensor, Tensor]: ...  # fmt: skip
def memory_read(
    query: Tensor,
    keys: Tensor,
    values: Tensor,
    mask: Tensor | None = None,
    *,
    scale: float = 1.0,
    return_weights: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """`softmax(scale * query . keys) @ values`.

    Args:
        query: (B, d).
        keys, values: (B, slots, d), a memory for each query; or (slots, d), one bank for all. A
            bank is read in pieces, so its scores are not stored whole unless they are asked for.
        mask: bool (B, slots), true where a slot is in use. A row with none in use reads zero.
            What lies in a masked slot, NaN included, reaches neither the result nor a gradient.
        scale: multiplies the scores. To learn one, multiply the query by it.
        return_weights: also return the softmax, (B, slots).

    Returns:
        (B, d), in the widest of the inputs' types. Sums are in float32 at least.
    """
    check_floats(query=query, keys=keys, values=values)
    _check_query(query)
    batch, width = query.shape
    if keys.dim() not in (2, 3) or keys.shape[-1] != width or (keys.dim() == 3 and keys.shape[0] != batch):
        raise ValueError(f"keys must have shape ({batch}, slots, {width}) or (slots, {width}), got {tuple(keys.shape)}")
    if values.shape != keys.shape:
        raise ValueError(f"values must have the shape of keys, {tuple(keys.shape)}, got {tuple(values.shape)}")
    _check_mask(mask, query, keys.shape[-2])
    if isinstance(scale, Tensor):
        raise TypeError("scale must be a number, got a tensor: multiply the query by it instead")

    dtype = reference.widest(query, keys, values)
    if keys.dim() == 2 and not return_weights and _reads_in_pieces(query, keys, values):
        numba = bank_ops.on_numba(query, keys, values)
        return bank_ops.read(query, keys, values, mask, float(scale), numba)[0].to(dtype)
    if keys.dim() == 3 and _uses_hop_kernels(query, keys, values):
        result, weights, _ = hop_ops.hops(query, keys, values, mask, float(scale), True)
        weights = weights.squeeze(0)
    else:
        result, weights = reference.read(query, keys, values, mask, scale)
    return (result.to(dtype), weights.to(dtype)) if return_weights else result.to(dtype)


@overload
def memory_hops(
    query: Tensor, memories: Tensor, mask: Tensor | None = None,
    *, softmax: bool = True, return_weights: Literal[False] = False,
) -> Tensor: ...  # fmt: skip
@overload
def memory_hops(
    query: Tensor, memories: Tensor, mask: Tensor | None = None,
    *, softmax: bool = True, return_weights: Literal[True],
) -> tuple[Tensor, Tensor]: ...  # fmt: skip
def memory_hops(
    query: Tensor, memories: Tensor, mask: Tensor | None = None, *, softmax: bool = True, return_weights: bool = False
) -> Tensor | tuple[Tensor, Tensor]:
    """Hop `k` adds `memory_read(query, memories[k], memories[k + 1], mask)` to the query.

    Args:
        query: (B, d).
        memories: (hops + 1, B, slots, d).
        mask: bool (B, slots), as for `memory_read`.
        softmax: if false the scores themselves are the weights: the paper's linear start.
        return_weights: also return each hop's weights, (hops, B, slots).

    Returns:
        The last query, (B, d), in the wider of the inputs' types. Between hops it is float32 at least.
    """
    check_floats(query=query, memories=memories)
    _check_query(query)
    batch, width = query.shape
    if memories.dim() != 4 or memories.shape[0] < 2 or memories.shape[1] != batch or memories.shape[3] != width:
        raise ValueError(
            f"memories must have shape (hops + 1, {batch}, slots, {width}) for one hop or more, "
            f"got {tuple(memories.shape)}"
        )
    _check_mask(mask, query, memories.shape[2])

    if _uses_hop_kernels(query, memories):
        result, weights, _ = hop_ops.hops(query, memories, None, mask, 1.0, softmax)
    else:
        result, weights = reference.hops(query, memories, mask, softmax)
    dtype = reference.widest(query, memories)
    return (result.to(dtype), weights.to(dtype)) if return_weights else result.to(dtype)


def _uses_hop_kernels(query: Tensor, *memories: Tensor) -> bool:
    return hop_ops.on_triton(query, *memories) or uses_numba(query, *memories)


def _reads_in_pieces(query: Tensor, keys: Tensor, values: Tensor) -> bool:
    """A bank that is a single piece goes to the reference, which need not compute its scores twice."""
    several = query.numel() > 0 and keys.shape[0] > bank_chunks.chunk_slots(query)
    return bank_ops.on_triton(query, keys, values) or several


def _check_query(query: Tensor) -> None:
    if query.dim() != 2:
        raise ValueError(f"query must have shape (B, d), got {tuple(query.shape)}")


def _check_mask(mask: Tensor | None, query: Tensor, slots: int) -> None:
    if mask is None:
        return
    if not isinstance(mask, Tensor) or mask.dtype != torch.bool:
        kind = mask.dtype if isinstance(mask, Tensor) else type(mask).__name__
        raise TypeError(f"mask must be a bool tensor, true where a slot is in use, got {kind}")
    if mask.shape != (query.shape[0], slots):
        raise ValueError(f"mask must have shape {(query.shape[0], slots)}, got {tuple(mask.shape)}")
    if mask.device != query.device:
        raise ValueError(f"tensors must be on one device, got query on {query.device}, mask on {mask.device}")
