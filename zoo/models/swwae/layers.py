"""The parts of a SWWAE: convolutions, residual blocks and what-where pooling."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial, reduce
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zoo_kernels import batch_norm_relu, conv3x3, phase_pool, phase_unpool

from .config import SWWAEConfig

FOLDING_VALUES = 2**15  # the norm of so many takes as long as the small ops that fold it
STRIDED_VALUES = 2**15  # likewise for a pool


class Convolution(nn.Conv2d):
    """A convolution that keeps the map's size, but for its stride."""

    def __init__(self, inputs: int, outputs: int, size: int, bias: bool, stride: int = 1) -> None:
        super().__init__(inputs, outputs, size, stride, size // 2, bias=bias)

    def forward(self, x: Tensor, shortcut: Tensor | None = None, relu: bool = False) -> Tensor:
        return self.convolve(x, self.weight, self.bias, shortcut, relu)

    def convolve(
        self, x: Tensor, filters: Tensor, bias: Tensor | None = None, shortcut: Tensor | None = None, relu: bool = False
    ) -> Tensor:
        if self.kernel_size == (3, 3) and self.stride == (1, 1):
            return conv3x3(x, filters, bias, shortcut=shortcut, relu=relu)
        if self.kernel_size == (1, 1):  # strided, on few channels-last maps, oneDNN's gradient corrupts the heap
            return _ended(F.conv2d(x[:, :, :: self.stride[0], :: self.stride[1]], filters, bias), shortcut, relu)
        return _ended(F.conv2d(x, filters, bias, self.stride, self.padding), shortcut, relu)


def _ended(y: Tensor, shortcut: Tensor | None, relu: bool) -> Tensor:
    y = y if shortcut is None else y.add_(shortcut)
    return y.relu_() if relu else y


def fixed_norm(x: Tensor, norm: Any) -> Tensor:
    """A batch norm in eval mode, less the module's checks, which take as long as it does on one small image."""
    return torch.batch_norm(x, norm.weight, norm.bias, norm.running_mean, norm.running_var, False, 0, norm.eps, True)


def normalised(
    x: Tensor,
    convolution: Convolution,
    norm: Any,
    shortcut: Tensor | None = None,
    relu: bool = True,
    *,
    bias: Tensor | None = None,
) -> Tensor:
    """`relu(norm(convolution(x) + bias) + shortcut)`. The convolution has no bias of its own if there is a norm.

    A fixed norm is folded into the filters, where they are smaller than the maps.
    """
    if isinstance(norm, nn.Identity) and bias is None:
        return convolution(x, shortcut, relu)
    filters = convolution.weight
    if not isinstance(norm, nn.BatchNorm2d) or norm.training:
        y = convolution.convolve(x, filters, bias)
        return batch_norm_relu(y, norm, shortcut) if relu else _ended(norm(y), shortcut, False)
    if not torch.compiler.is_compiling() and x.numel() // x.shape[1] * len(filters) < filters.numel() + FOLDING_VALUES:
        return _ended(fixed_norm(convolution.convolve(x, filters, bias), norm), shortcut, relu)
    fixed: Any = norm
    gain = fixed.weight * (fixed.running_var + fixed.eps).rsqrt_()
    shift = fixed.bias.addcmul(gain, fixed.running_mean if bias is None else fixed.running_mean - bias, value=-1)
    return convolution.convolve(x, filters * gain.view(-1, 1, 1, 1), shift, shortcut, relu)


class Activation(nn.Module):
    """Optional batch norm, then ReLU, after adding a shortcut if there is one."""

    follows = Convolution

    def __init__(self, maps: int, batch_norm: bool, dropout: float = 0.0) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2d(maps) if batch_norm else nn.Identity()
        self.dropout = dropout

    def forward(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        norm: Any = self.norm
        if shortcut is None and not norm.training and isinstance(norm, nn.BatchNorm2d):
            return self._dropped(fixed_norm(x, norm).relu_())
        return self._dropped(batch_norm_relu(x, norm, shortcut))

    def after(self, convolution: Convolution, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        return self._dropped(normalised(x, convolution, self.norm, shortcut))

    def _dropped(self, x: Tensor) -> Tensor:
        return F.dropout(x, self.dropout) if self.training and self.dropout else x


def fused(layers: Iterable[Any]) -> Iterator[tuple[nn.Module, Callable[[Tensor], Tensor]]]:
    """Each step's first layer, and the step. A layer that `follows` the one before runs both, in its `after`."""
    waiting = list(layers)
    while waiting:
        layer = waiting.pop(0)
        joined = waiting and isinstance(layer, getattr(type(waiting[0]), "follows", ()))
        yield layer, partial(waiting.pop(0).after, layer) if joined else layer


class Fused(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        for _, step in fused(self):
            x = step(x)
        return x


def convolution(inputs: int, outputs: int, size: int, batch_norm: bool, dropout: float = 0.0) -> list[nn.Module]:
    return [Convolution(inputs, outputs, size, bias=not batch_norm), Activation(outputs, batch_norm, dropout)]


class Residual(nn.ModuleList):
    def __init__(self, maps: int, size: int, batch_norm: bool, dropout: float) -> None:
        super().__init__(layer for _ in range(2) for layer in convolution(maps, maps, size, batch_norm, dropout))

    def forward(self, x: Tensor) -> Tensor:
        layers: Any = self
        first, activate, second, activate_sum = layers
        return activate_sum.after(second, activate.after(first, x), x)


def max_pool(x: Tensor, k: int = 2, part_windows: bool = True) -> Tensor:
    """On a CPU, PyTorch's pool takes longer to find the where, which only a gradient needs."""
    plain = x.requires_grad or torch.compiler.is_compiling() or not x.is_cpu or x.numel() < STRIDED_VALUES
    if plain or x.shape[2] % k or x.shape[3] % k:
        return F.max_pool2d(x, k, ceil_mode=part_windows)
    rows = reduce(torch.maximum, x.unflatten(2, (-1, k)).unbind(3))
    return reduce(torch.maximum, rows.unflatten(3, (-1, k)).unbind(4))


class MaxPool(nn.MaxPool2d):
    def __init__(self, part_windows: bool = True) -> None:
        super().__init__(2, ceil_mode=part_windows)

    def forward(self, x: Tensor) -> Tensor:
        return max_pool(x, 2, self.ceil_mode)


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
        """For a classifier alone."""
        return max_pool(x, self.window) if self.beta == math.inf and x.is_cpu else self(x)[0]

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
