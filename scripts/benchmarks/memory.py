"""The memory softmax, forward plus backward."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

from zoo_kernels import memory_hops, memory_read
from zoo_kernels.memory import reference

from .harness import Case, Work, compiled, on_kernels, with_gradients

# Hops, batch on a GPU, batch on a CPU, slots, width. The first two are the shapes tuned to.
HOPS = [(3, 32, 32, 50, 20), (3, 4096, 256, 320, 64), (2, 1, 1, 777, 100), (5, 321, 321, 53, 27)]
# Queries, slots on a GPU, slots on a CPU, width. The first is the shape tuned to.
BANKS = [(32, 2**20, 2**18, 128), (301, 300_007, 20_011, 48), (1, 4_000_037, 200_003, 64)]


def cases(device: torch.device) -> Iterator[Case]:
    for hops, on_gpu, on_cpu, slots, width in HOPS:
        shape = (on_gpu if device.type == "cuda" else on_cpu, slots, width)
        yield Case("memory", f"{hops} hops, {shape}, ragged", partial(_hops, hops, *shape, device))
    for batch, on_gpu, on_cpu, width in BANKS:
        shape = (on_gpu if device.type == "cuda" else on_cpu, width)
        yield Case("memory", f"batch {batch}, bank {shape}", partial(_bank, batch, *shape, device))


def _hops(hops: int, batch: int, slots: int, width: int, device: torch.device) -> Work:
    query = torch.randn(batch, width, device=device)
    memories = torch.randn(hops + 1, batch, slots, width, device=device) / math.sqrt(width)
    mask = torch.arange(slots, device=device) < torch.randint(1, slots + 1, (batch, 1), device=device)

    def chain(read: Callable[..., Tensor], query: Tensor, memories: Tensor) -> Tensor:
        for keys, values in pairwise(memories.unbind()):
            query = query + read(query, keys, values)
        return query

    def textbook(query: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        p = (query[:, None] @ keys.mT).squeeze(1).masked_fill(~mask, -math.inf).softmax(1)
        return (p[:, None] @ values).squeeze(1)

    def fusable(query: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        p = (keys * query[:, None]).sum(2).masked_fill(~mask, -math.inf).softmax(1)
        return (p[..., None] * values).sum(1)

    def sdpa(query: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        heads = (query[:, None, None], keys[:, None], values[:, None], mask[:, None, None])
        return F.scaled_dot_product_attention(*heads, scale=1.0).flatten(1)

    forms = {
        "eager textbook": partial(chain, textbook),
        "SDPA": partial(chain, sdpa),
        "reference": lambda query, memories: reference.hops(query, memories, mask, True)[0],
        "compiled PyTorch": compiled(partial(chain, fusable)),
    }
    return Work(
        with_gradients(on_kernels(lambda query, memories: memory_hops(query, memories, mask)), query, memories),
        {name: with_gradients(function, query, memories) for name, function in forms.items()},
        least_bytes=memories.nbytes * (2 * mask.float().mean().item() + 1),  # the slots in use twice, and the gradient
        replay=True,
    )


def _bank(batch: int, slots: int, width: int, device: torch.device) -> Work:
    query = torch.randn(batch, width, device=device) / math.sqrt(width)
    keys, values = torch.randn(2, slots, width, device=device)

    def textbook(query: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        return (query @ keys.T).softmax(1) @ values

    def sdpa(*inputs: Tensor) -> Tensor:
        return F.scaled_dot_product_attention(*(x[None, None] for x in inputs), scale=1.0).flatten(0, 2)

    forms = {
        "eager textbook": textbook,
        "SDPA": sdpa,
        "reference": lambda *inputs: reference.read(*inputs, None, 1.0)[0],
        "compiled PyTorch": compiled(textbook),
    }
    return Work(
        with_gradients(on_kernels(memory_read), query, keys, values),
        {name: with_gradients(function, query, keys, values) for name, function in forms.items()},
        least_bytes=6 * keys.nbytes,  # keys and values twice, and their gradients
        flops=12 * batch * slots * width,  # two products forward, four backward
        replay=True,
    )
