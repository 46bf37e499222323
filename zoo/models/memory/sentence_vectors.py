"""`m_i = sum_j l_j * A x_ij + T(i)` for every table of every restart.

In PyTorch a vector for each word is stored, and then its gradient. On a CPU that is most of a training step, so
there a loop sums them in place.
"""

from typing import Any

import torch
from torch import Tensor

from zoo_kernels import Operator

NO_TIME = -1


def sentence_vectors(words: Tensor, times: Tensor, tables: Tensor, positions: Tensor, temporal: Tensor) -> Tensor:
    """
    Args:
        words: (N, J), with zeros after each sentence's end.
        times: (N,), rows of `temporal`, or NO_TIME.
        tables: (restarts, K, vocabulary, d).
        positions: (restarts, J, J, d): `l`, by the sentence's length less one and the word's place.
        temporal: (restarts, K, slots, d).

    Returns:
        (K, restarts, N, d).
    """
    in_bulk = torch.is_grad_enabled() or len(words) > 1000  # a few sentences do not wait for Numba to load
    looped = in_bulk and tables.device.type == "cpu" and tables.dtype == torch.float32
    return (_looped if looped else reference)(words, times, tables, positions, temporal)


def reference(words: Tensor, times: Tensor, tables: Tensor, positions: Tensor, temporal: Tensor) -> Tensor:
    present = words > 0
    weights = positions[:, present.sum(1) - 1] * present[..., None]
    vectors = (weights[:, None] * tables[:, :, words]).sum(3)
    return (vectors + temporal[:, :, times] * (times != NO_TIME)[:, None]).transpose(0, 1)


@Operator.named("sentence_vectors")
def _looped(words: Tensor, times: Tensor, tables: Tensor, positions: Tensor, temporal: Tensor) -> Tensor:
    from .sentence_loops import forward

    if len(words) and (
        words.min() < 0
        or words.max() >= tables.shape[2]
        or times.max() >= temporal.shape[2]
        or words.shape[1] > positions.shape[1]
    ):
        raise IndexError("a word, a time or a sentence's length is outside its table")  # the loops do not check
    vectors = _empty_vectors(words, times, tables)
    forward(*_arrays(words, times, tables, positions, temporal, vectors))
    return vectors


@Operator.named("sentence_vectors_backward")
def _backward(
    words: Tensor, times: Tensor, tables: Tensor, positions: Tensor, temporal: Tensor, grad: Tensor, learned: bool
) -> list[Tensor]:
    from .sentence_loops import backward

    grads = _zero_gradients(words, times, tables, positions, temporal)
    backward(*_arrays(words, times, tables, positions, grad, *grads), learned)
    return grads


def _arrays(*tensors: Tensor) -> list[Any]:
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


def _empty_vectors(words: Tensor, times: Tensor, tables: Tensor, *others: Any) -> Tensor:
    return tables.new_empty(tables.shape[1], tables.shape[0], words.shape[0], tables.shape[3])


def _zero_gradients(words: Tensor, times: Tensor, *others: Any) -> list[Tensor]:
    return [x.new_zeros(x.shape) for x in others[:3]]


def _gradient(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return None, None, *_backward(*ctx.saved_tensors, grad, ctx.needs_input_grad[3])


_looped.register_fake(_empty_vectors)
_backward.register_fake(_zero_gradients)
_looped.register_autograd(_gradient, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs))
