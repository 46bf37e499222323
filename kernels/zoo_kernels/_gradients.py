from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


def differentiable_gradients(
    reference: Callable[..., Any], inputs: Sequence[Tensor], output_grads: Any
) -> tuple[Tensor, ...]:
    """An op's gradients through its PyTorch reference, for `create_graph=True`: kernels have none of their own."""
    return torch.func.vjp(reference, *inputs)[1](output_grads)
