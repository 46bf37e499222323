"""Comparing an op with its reference."""

import torch
from torch.testing import assert_close

TOLERANCE = {torch.float32: 2e-5, torch.float16: 3e-3, torch.bfloat16: 2e-2}
LAYOUTS = {
    "contiguous": lambda x: x,
    "channels last": lambda x: x.movedim(-3, -1).contiguous().movedim(-1, -3),
    "transposed": lambda x: x.mT.contiguous().mT,
    "sliced": lambda x: x.repeat_interleave(2, -1)[..., 1::2],
}


def assert_near(actual, expected, dtype=torch.float32):
    scale = max(1.0, expected.abs().max().item()) if expected.numel() else 1.0
    assert_close(actual.cpu().double(), expected.double(), atol=TOLERANCE[dtype] * scale, rtol=0)


def outputs_and_gradients(function, *inputs):
    """Under fixed upstream gradients that every type holds exactly."""
    inputs = [x.detach().requires_grad_() for x in inputs]
    outputs = function(*inputs)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    upstream = [(torch.arange(y.numel()) * 7 % 9 - 4).view(y.shape).to(y) / 4 for y in outputs]
    loss = sum((y * g).sum() for y, g in zip(outputs, upstream, strict=True))
    return *outputs, *torch.autograd.grad(loss, inputs, materialize_grads=True)
