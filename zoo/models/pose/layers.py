"""Convolutions with batch norm, laid out as a ResNet's are."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zoo_kernels import batch_norm_relu, conv3x3

WIDE = 48  # maps; on fewer, PyTorch's own ops are as fast as the CPU loops, or faster


class Unit(nn.Module):
    """Convolution, batch norm, an optional shortcut, ReLU. Out of training, the norm is folded into the filters."""

    def __init__(self, inputs: int, outputs: int, size: int = 3, stride: int = 1, relu: bool = True) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
        self.normalization, self.relu = nn.BatchNorm2d(outputs), relu
        self.wide = min(inputs, outputs) >= WIDE

    def forward(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        norm, filters = self.normalization, self.convolution.weight
        if norm.training:
            y = self._convolve(x, filters)
            if self.relu and self.wide:
                return batch_norm_relu(y, norm, shortcut)
            y = norm(y)
        else:
            assert norm.running_mean is not None and norm.running_var is not None
            gain = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
            y = self._convolve(x, filters * gain.view(-1, 1, 1, 1), norm.bias - gain * norm.running_mean)
        y = y if shortcut is None else y.add_(shortcut)
        return y.relu_() if self.relu else y

    def _convolve(self, x: Tensor, filters: Tensor, bias: Tensor | None = None) -> Tensor:
        layer = self.convolution
        if self.wide and layer.kernel_size == (3, 3) and layer.stride == (1, 1):
            return conv3x3(x, filters, bias)
        if layer.kernel_size == (1, 1):  # strided, on few channels-last maps, oneDNN's gradient corrupts the heap
            return F.conv2d(x[:, :, :: layer.stride[0], :: layer.stride[1]], filters, bias)
        return F.conv2d(x, filters, bias, layer.stride, layer.padding)


class Block(nn.Module):
    """Two 3x3 convolutions beside a shortcut (He, Zhang, Ren and Sun, 2016)."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.layer = nn.ModuleList([Unit(inputs, outputs, stride=stride), Unit(outputs, outputs)])
        same = inputs == outputs and stride == 1
        self.shortcut = nn.Identity() if same else Unit(inputs, outputs, 1, stride, relu=False)

    def forward(self, x: Tensor) -> Tensor:
        first, second = self.layer
        return second(first(x), self.shortcut(x))


class Freezable(nn.Module):
    """Its batch norms keep their statistics for as long as their weights take no gradient."""

    def train(self, mode: bool = True) -> "Freezable":
        super().train(mode)
        for module in self.modules():
            if isinstance(module, nn.BatchNorm2d | nn.Dropout2d) and not self._learns(module):
                module.eval()
        return self

    def _learns(self, module: nn.Module) -> bool:
        weights = list(module.parameters()) or self.parameters()  # dropout follows the whole
        return any(weight.requires_grad for weight in weights)


def upsampled(x: Tensor, like: Tensor, factor: int = 2) -> Tensor:
    return F.interpolate(x, scale_factor=factor)[:, :, : like.shape[2], : like.shape[3]]
