"""A kernel as a PyTorch operator, with a shorter way to it for plain eager code on a CPU."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn import Parameter


class Operator[T]:
    """A custom op's first call imports the compiler, which takes over a second, and each later one pays up to
    0.2 ms for its dispatch. So where nothing traces or transforms a call, it goes straight to the function.
    """

    def __init__(self, name: str, function: Callable[..., T], **options: Any) -> None:
        self.name, self.function = name, function
        self.op: Any = torch.library.custom_op(f"zoo_kernels::{name}", function, mutates_args=(), **options)
        self.recorded: Callable[..., T] = self.op

    @staticmethod
    def named[R](name: str) -> Callable[[Callable[..., R]], "Operator[R]"]:
        return partial(Operator, name)

    def register_fake(self, shapes: Callable[..., Any]) -> None:
        self.op.register_fake(shapes)

    def register_autograd(self, gradients: Callable[..., Any], setup_context: Callable[..., None]) -> None:
        def forward(ctx: Any, *inputs: Any) -> T:
            setup_context(ctx, inputs, output := self._run(inputs))
            return output

        self.op.register_autograd(gradients, setup_context=setup_context)
        methods = {"forward": staticmethod(forward), "backward": staticmethod(gradients)}
        self.recorded = type(self.name, (torch.autograd.Function,), methods).apply  # type: ignore[attr-defined]

    def __call__(self, *inputs: Any) -> T:
        tensors = [x for x in inputs if isinstance(x, Tensor)]
        if (
            torch.compiler.is_compiling()
            or torch.jit.is_tracing()
            or torch._C._len_torch_dispatch_stack()
            or torch._C._are_functorch_transforms_active()
            or forward_ad._current_level >= 0
            or any(type(x) not in (Tensor, Parameter) or not x.is_cpu for x in tensors)
            or torch.is_autocast_enabled("cpu")
        ):
            return self.op(*inputs)
        if torch.is_grad_enabled() and any(x.requires_grad for x in tensors):
            return self.recorded(*inputs)
        return self._run(inputs)

    def _run(self, inputs: tuple[Any, ...]) -> T:
        return self.function(*(x.detach() if isinstance(x, Tensor) and x.requires_grad else x for x in inputs))
