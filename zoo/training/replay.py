"""A step of training as one CUDA graph. A small network's kernels take less time to run than to launch one by one."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

PLAIN_CALLS = 3  # for the optimisers to make their state, and the libraries to choose their kernels

Update = Callable[[Mapping[str, Tensor]], dict[str, Tensor]]


class Replayed:
    """`update`, recorded once its batches keep their shapes. A call overwrites the results of the one before."""

    def __init__(self, update: Update, device: torch.device) -> None:
        self.update, self.stream = update, torch.cuda.Stream(device)
        self.shapes: dict[str, Any] = {}
        self.calls = 0

    def __call__(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        if (shapes := {name: (x.shape, x.dtype) for name, x in batch.items()}) != self.shapes:
            self.shapes, self.calls, self.graph = shapes, 0, torch.cuda.CUDAGraph()
            self.inputs = {name: torch.empty_like(x) for name, x in batch.items()}
        for name, x in batch.items():
            self.inputs[name].copy_(x)
        self.calls += 1
        if self.calls <= PLAIN_CALLS:
            return self._plainly()
        with torch.cuda.device(self.stream.device):
            if self.calls == PLAIN_CALLS + 1:
                with torch.cuda.graph(self.graph, stream=self.stream, capture_error_mode="thread_local"):
                    self.outputs = self.update(self.inputs)
            self.graph.replay()
        return self.outputs

    def _plainly(self) -> dict[str, Tensor]:
        """On the recording's stream, since autograd and cuBLAS remember theirs."""
        caller = torch.cuda.current_stream(self.stream.device)
        self.stream.wait_stream(caller)
        with torch.cuda.stream(self.stream), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*capturable=True")  # they are about to be captured
            outputs = self.update(self.inputs)
        caller.wait_stream(self.stream)
        return outputs
