"""Convolutional LISTA whose thresholds follow the magnitudes around them."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .._dispatch import check_floats, uses_numba
from . import reference
from .reference import NEIGHBOURS

WIDTH = 16  # the loops take atoms and pools this many at a time


def conv_lista(
    y: Tensor,
    analysis: Tensor,
    synthesis: Tensor,
    gather: Tensor,
    spread: Tensor,
    offset: Tensor,
    scatter: Tensor,
    bias: Tensor,
    stride: int,
) -> Tensor:
    """The last `x` of `u = z + A_t'(y - x)`, `z = shrink(u, theta_t)`, `x = D_t z`, from zero.

    `theta = 2 sigmoid(scatter @ relu(spread * (gather @ |u|) + offset) + bias)`.

    Args:
        y: Grey images, `(N, H, W)`. The stride divides H and W.
        analysis, synthesis: A and D, `(steps, atoms, size, size)`. The size is an odd multiple of the stride.
        gather: `(steps, pools, atoms)`.
        spread: A filter for each pool, `(steps, pools, 3, 3)`.
        offset: `(steps, N, pools)`.
        scatter: `(steps, atoms, pools)`.
        bias: `(steps, atoms)`.
    """
    weights = {"analysis": analysis, "synthesis": synthesis, "gather": gather, "spread": spread}
    weights |= {"offset": offset, "scatter": scatter, "bias": bias}
    check_floats(y=y, **weights)
    _check_shapes(y, weights, stride)
    narrow = analysis.shape[-1] ** 2 < WIDTH or any(size % WIDTH for size in gather.shape[1:])
    if narrow or not uses_numba(y, *weights.values()):
        return reference.conv_lista(y, analysis, synthesis, gather, spread, offset, scatter, bias, stride)
    keep = torch.is_grad_enabled() and any(x.requires_grad for x in (y, *weights.values()))
    return _forward(y, list(weights.values()), stride, keep)[0]


def _check_shapes(y: Tensor, weights: dict[str, Tensor], stride: int) -> None:
    if y.ndim != 3 or weights["analysis"].ndim != 4 or stride < 1:
        raise ValueError(f"y needs 3 axes and analysis 4, got {tuple(y.shape)} and {tuple(weights['analysis'].shape)}")
    (steps, atoms, size, _), pools = weights["analysis"].shape, weights["offset"].shape[-1]
    if size % (2 * stride) != stride or y.shape[1] % stride or y.shape[2] % stride or not steps:
        raise ValueError(f"{steps} steps of filters of {size} do not fit {tuple(y.shape)} at stride {stride}")
    filters = atoms, size, size
    shapes = (
        filters,
        filters,
        (pools, atoms),
        (pools, NEIGHBOURS, NEIGHBOURS),
        (len(y), pools),
        (atoms, pools),
        (atoms,),
    )
    for (name, weight), shape in zip(weights.items(), shapes, strict=True):
        if weight.shape != (steps, *shape):
            raise ValueError(f"{name} must be {(steps, *shape)}, got {tuple(weight.shape)}")


def _matrices(weights: Sequence[Tensor], transposed: Sequence[int]) -> tuple[Any, ...]:
    flat = [x.flatten(2) if x.ndim == 4 else x for x in weights]
    return tuple((x.mT if i in transposed else x).detach().contiguous().numpy() for i, x in enumerate(flat))


def _border(weights: Sequence[Tensor], stride: int, sign: int = 1) -> list[int]:
    return [sign * (weights[0].shape[-1] - stride) // 2] * 4


def _empty_outputs(y: Tensor, weights: list[Tensor], stride: int, keep: bool) -> list[Tensor]:
    """The result, then what the gradient needs of each step: the residual, u, the sigmoid, the pools, the context."""
    (steps, pools, atoms), (height, width) = weights[2].shape, y.shape[1:]
    rows, columns, more = height // stride, width // stride, 2 * _border(weights, stride)[0]
    kept_rows = rows if keep else 1
    shapes = [(height + more, width + more), (rows, columns, atoms), (kept_rows, columns, atoms)]
    shapes += [(rows + 2, columns + 2, pools), (kept_rows, columns, pools)]
    return [y.new_empty(y.shape), *(y.new_empty(len(y), steps if keep else 1, *shape) for shape in shapes)]


@torch.library.custom_op("zoo_kernels::conv_lista", mutates_args=())
def _forward(y: Tensor, weights: list[Tensor], stride: int, keep: bool) -> list[Tensor]:
    from . import cpu

    out, *tape = _empty_outputs(y, weights, stride, keep)
    padded = F.pad(y, _border(weights, stride)).contiguous()
    x, z, side = torch.zeros_like(padded), torch.zeros_like(tape[1][:, 0]), (0,) * weights[0].shape[-1]
    tape[3].zero_()
    cpu.forward(padded, *_matrices(weights, (0, 2, 3, 5)), side, stride, x, z, *tape)
    return [out.copy_(F.pad(x, _border(weights, stride, -1))), *tape]


@torch.library.custom_op("zoo_kernels::conv_lista_backward", mutates_args=())
def _backward(grad: Tensor, weights: list[Tensor], tape: list[Tensor], stride: int) -> list[Tensor]:
    from . import cpu

    x_grad, side = F.pad(grad, _border(weights, stride)).contiguous(), (0,) * weights[0].shape[-1]
    A, D, gather, spread, _, scatter, bias = _matrices(weights, (1, 3))
    shapes = D.shape, D.shape, gather.shape, spread.shape, gather.shape[:2], gather.shape, bias.shape
    y_grad, grads = torch.zeros_like(x_grad), [grad.new_zeros(len(grad), *shape) for shape in shapes]
    cpu.backward(x_grad, A, D, gather, spread, scatter, side, stride, *tape, y_grad, *grads)
    A, D, gather, spread, _, scatter, bias = (x.sum(0) for x in grads)
    found = [F.pad(y_grad, _border(weights, stride, -1)), A.mT, D.mT, gather, spread.mT]
    found += [grads[4].movedim(0, 1), scatter.mT, bias]
    return [x.reshape(like.shape).contiguous() for x, like in zip(found, (grad, *weights), strict=True)]


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    ctx.stride = inputs[2]
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*inputs[1], *output[1:])


def _gradients(ctx: Any, grads: list[Tensor]) -> tuple[Any, ...]:
    saved = list(ctx.saved_tensors)
    y_grad, *weight_grads = _backward(grads[0], saved[:7], saved[7:], ctx.stride)
    return y_grad, weight_grads, None, None


_forward.register_fake(_empty_outputs)
_backward.register_fake(lambda grad, weights, *_: [x.new_empty(x.shape) for x in (grad, *weights)])
_forward.register_autograd(_gradients, setup_context=_save)
