"""The parts of a SWWAE: convolutions, residual blocks and what-where pooling."""

import math
from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zoo_kernels import batch_norm_relu, conv3x3, phase_pool, phase_unpool

from .config import SWWAEConfig


class Convolution(nn.Conv2d):
    """A convolution that keeps the map's size."""

    def __init__(self, inputs: int, outputs: int, size: int, bias: bool) -> None:
        super().__init__(inputs, outputs, size, padding=size // 2, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        return conv3x3(x, self.weight, self.bias) if self.kernel_size == (3, 3) else super().forward(x)


class Activation(nn.Module):
    """Optional batch norm, then ReLU, after adding a shortcut if there is one."""

    def __init__(self, maps: int, batch_norm: bool, dropout: float = 0.0) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2d(maps) if batch_norm else nn.Identity()
        self.dropout = nn.Dropout(dropout) if dropout else nn.Identity()

    def forward(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        return self.dropout(batch_norm_relu(x, self.norm, shortcut))


def convolution(inputs: int, outputs: int, size: int, batch_norm: bool, dropout: float = 0.0) -> list[nn.Module]:
    return [Convolution(inputs, outputs, size, bias=not batch_norm), Activation(outputs, batch_norm, dropout)]


class Residual(nn.ModuleList):
    def __init__(self, maps: int, size: int, batch_norm: bool, dropout: float) -> None:
        super().__init__(layer for _ in range(2) for layer in convolution(maps, maps, size, batch_norm, dropout))

    def forward(self, x: Tensor) -> Tensor:
        first, activate, second, activate_sum = self
        return activate_sum(second(activate(first(x))), x)


class WhatWhere(nn.Module):
    """Pooling on the way up, and the unpooling that undoes it on the way down."""

    def __init__(self, window: int, config: SWWAEConfig) -> None:
        super().__init__()
        self.window, self.mode = window, config.unpool
        self.beta = math.inf if config.beta is None else config.beta

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        rows, columns = (-side % self.window for side in x.shape[2:])
        if rows or columns:  # part windows count, so that no edge is lost and no map is too small
            x = F.pad(x, (0, columns, 0, rows), value=-math.inf if self.beta == math.inf else 0.0)
        what, where = phase_pool(x, self.window, beta=self.beta)
        if self.mode == "switches":
            where = phase_pool(x, self.window, beta=math.inf)[1]
        elif self.mode == "mask":
            where = self._softmax(x, where)
        return what, where

    def what(self, x: Tensor) -> Tensor:
        """For a classifier alone. On a CPU, finding the where would take longer than the maximum."""
        k = self.window
        if self.beta != math.inf or not x.is_cpu:
            return self(x)[0]
        if x.requires_grad or torch.compiler.is_compiling() or x.shape[2] % k or x.shape[3] % k:
            return F.max_pool2d(x, k, ceil_mode=True)  # which finds it all the same, for the gradient
        rows = reduce(torch.maximum, x.unflatten(2, (-1, k)).unbind(3))
        return reduce(torch.maximum, rows.unflatten(3, (-1, k)).unbind(4))

    def unpool(self, what: Tensor, where: Tensor) -> Tensor:
        if self.mode == "upsample":
            return self._upsample(what)
        if self.mode == "mask":
            return self._upsample(what) * where
        return phase_unpool(what, where, self.window)

    def _upsample(self, x: Tensor) -> Tensor:
        return F.interpolate(x, scale_factor=self.window)

    def _softmax(self, x: Tensor, where: Tensor) -> Tensor:
        """The pool's weights, at the size of the map."""
        if self.beta == math.inf:
            return phase_unpool(torch.ones_like(where[:, 0]), where, self.window)
        weights = torch.exp(self.beta * (x - self._upsample(F.max_pool2d(x.detach(), self.window))))
        return weights / self._upsample(F.avg_pool2d(weights, self.window, divisor_override=1))
