"""Convolutions with batch norm, laid out as a ResNet's are."""

import torch.nn.functional as F
from torch import Tensor, nn

from zoo.models.swwae.layers import Convolution, MaxPool, normalised
from zoo_kernels import batch_norm_pool_relu


class Unit(nn.Module):
    """Convolution, batch norm, an optional shortcut, ReLU."""

    def __init__(self, inputs: int, outputs: int, size: int = 3, stride: int = 1, relu: bool = True) -> None:
        super().__init__()
        self.convolution = Convolution(inputs, outputs, size, bias=False, stride=stride)
        self.normalization, self.relu = nn.BatchNorm2d(outputs), relu

    def forward(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        return normalised(x, self.convolution, self.normalization, shortcut, self.relu)


class ReluPool(MaxPool):
    """ReLU and then the pool, in the other order, which gives the same for a quarter of the work."""

    follows = Unit

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).relu()

    def after(self, unit: Unit, x: Tensor) -> Tensor:
        norm = unit.normalization
        return batch_norm_pool_relu(unit.convolution(x), norm) if norm.training else self.forward(unit(x))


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
