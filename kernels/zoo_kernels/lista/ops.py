"""The kernels and the CPU loop as one differentiable op, in float32."""

from typing import Any

import torch
from torch import Tensor

from .._dispatch import uses_triton
from .._gradients import differentiable_gradients
from .._operator import Operator
from . import reference


def lista(drive: Tensor, lateral: Tensor, thresholds: Tensor) -> Tensor:
    keep = torch.is_grad_enabled() and (drive.requires_grad or lateral.requires_grad or thresholds.requires_grad)
    return _steps(drive, lateral, thresholds, keep)[0]


def _empty_outputs(drive: Tensor, lateral: Tensor, thresholds: Tensor, keep: bool) -> tuple[Tensor, Tensor]:
    return drive.new_empty(drive.shape), drive.new_empty(len(thresholds) if keep else 0, *drive.shape)


@Operator.named("lista")
def _steps(drive: Tensor, lateral: Tensor, thresholds: Tensor, keep: bool) -> tuple[Tensor, Tensor]:
    """The last codes and, with `keep`, those of every step."""
    if uses_triton(drive):
        from .gpu import codes
    else:
        from .cpu import codes
    z, history = _empty_outputs(drive, lateral, thresholds, keep)
    found = codes(drive, lateral, thresholds, keep)[..., : drive.shape[1]]
    return z.copy_(found[(len(thresholds) - 1) % len(found)]), history.copy_(found) if keep else history


@Operator.named("lista_backward")
def _before_shrinkage(z_grad: Tensor, lateral: Tensor, history: Tensor) -> Tensor:
    """The gradient of each step's `drive + z @ lateral`."""
    grads = torch.empty_like(history)
    if uses_triton(z_grad):
        from .gpu import gradients

        return grads.copy_(gradients(z_grad, lateral, history)[..., : len(lateral)])
    for t in reversed(range(len(history))):
        torch.mul(grads[t + 1] @ lateral.T if t + 1 < len(history) else z_grad, history[t].sign().abs_(), out=grads[t])
    return grads


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*inputs[:3], output[1])


def _gradients(ctx: Any, z_grad: Tensor, _: None) -> tuple[Tensor | None, ...]:
    *inputs, history = ctx.saved_tensors
    if torch.is_grad_enabled():
        return *differentiable_gradients(reference.lista, inputs, z_grad), None
    grads = _before_shrinkage(z_grad, inputs[1], history)
    return grads.sum(0), history[:-1].flatten(0, 1).T @ grads[1:].flatten(0, 1), -(grads * history.sign()).sum(1), None


_steps.register_fake(_empty_outputs)
_before_shrinkage.register_fake(lambda z_grad, lateral, history: torch.empty_like(history))
_steps.register_autograd(_gradients, setup_context=_save)
