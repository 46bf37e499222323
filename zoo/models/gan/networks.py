"""A level's generator and discriminator.

Both work on 2x2 blocks of pixels, so that their finest maps have half the level's side and a quarter of the cost.
`classes` is (N, classes): one-hot rows, or any mixture.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from zoo.models.swwae.layers import Activation, Convolution, normalised

from .config import LAPGANConfig

COLOURS = 3
LEAST_SIDE = 4
MOST_MAPS = 512
RESIDUAL_SCALE = 0.25  # about the spread of a residual, for images in [-1, 1]


def stages(config: LAPGANConfig, level: int) -> list[tuple[int, int]]:
    """The side and the number of the maps at each resolution, finest first."""
    shapes = [((config.sizes[level] + 1) // 2, config.widths[level])]
    while shapes[-1][0] > LEAST_SIDE:
        side, maps = shapes[-1]
        shapes.append(((side + 1) // 2, min(2 * maps, MOST_MAPS)))
    return shapes


def to_blocks(images: Tensor) -> Tensor:
    rows, columns = images.shape[2] % 2, images.shape[3] % 2
    even = F.pad(images, (0, columns, 0, rows)) if rows or columns else images
    return F.pixel_unshuffle(even, 2).contiguous(memory_format=torch.channels_last)


def from_blocks(blocks: Tensor, height: int, width: int) -> Tensor:
    return F.pixel_shuffle(blocks, 2)[:, :, :height, :width]


def block_output(maps: int) -> Convolution:
    """The four pixels of a block start equal, so that there is no chequerboard to unlearn (Aitken et al. 2017)."""
    layer = Convolution(maps, 4 * COLOURS, 3, bias=True)
    for values in layer.parameters():
        values.data.copy_(values.data[::4].repeat_interleave(4, 0))
    return layer


class Conditioned(nn.Module):
    """A convolution whose bias is a linear function of the condition, then batch norm and ReLU."""

    def __init__(self, inputs: int, outputs: int, conditions: int) -> None:
        super().__init__()
        self.convolution, self.activation = Convolution(inputs, outputs, 3, bias=False), Activation(outputs, True)
        self.bias = nn.Linear(conditions, outputs, bias=False)

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        return normalised(x, self.convolution, self.activation.norm, bias=F.linear(condition, self.bias.weight))


class Generator(nn.Module):
    """The coarsest level: `I = G(z, class)`, for z (N, noise)."""

    def __init__(self, config: LAPGANConfig) -> None:
        super().__init__()
        self.size, conditions = config.sizes[0], config.noise + config.classes
        *finer, (side, maps) = stages(config, 0)
        shapes = [(side, maps), *reversed(finer)]
        self.shapes = shapes[:-1] + shapes[-1:] * (config.depth - 1)
        self.start, self.activation = nn.Linear(conditions, side * side * maps, bias=False), Activation(maps, True)
        self.first = side
        self.layers = nn.ModuleList()
        for _, outputs in self.shapes:
            self.layers.append(Conditioned(maps, outputs, conditions))
            maps = outputs
        self.out = block_output(maps)

    def forward(self, z: Tensor, classes: Tensor) -> Tensor:
        condition = torch.cat([z, classes], 1)
        x = self.activation(self.start(condition).unflatten(1, (self.first, self.first, -1)).movedim(3, 1))
        for layer, (side, _) in zip(self.layers, self.shapes, strict=True):
            x = layer(x if x.shape[2] == side else F.interpolate(x, side), condition)
        return from_blocks(self.out(x), self.size, self.size)


class Refiner(nn.Module):
    """A finer level: `h = G(z, l, class)`, where z is one more plane beside l. It takes images of any size."""

    def __init__(self, config: LAPGANConfig, level: int) -> None:
        super().__init__()
        maps = config.widths[level]
        inputs = [4 * (COLOURS + 1)] + [maps] * (config.depth - 1)
        self.layers = nn.ModuleList(Conditioned(count, maps, config.classes) for count in inputs)
        self.out = block_output(maps)

    def forward(self, z: Tensor, classes: Tensor, low: Tensor) -> Tensor:
        x = to_blocks(torch.cat([low / RESIDUAL_SCALE, z], 1))
        for layer in self.layers:
            x = layer(x, classes)
        return RESIDUAL_SCALE * from_blocks(self.out(x), *low.shape[2:])


class Discriminator(nn.Module):
    """`D(I, class)` or `D(h, l, class)`: a logit by projection (Miyato and Koyama 2018), and the classes' logits."""

    def __init__(self, config: LAPGANConfig, level: int) -> None:
        super().__init__()
        normed: Callable[[nn.Module], nn.Module] = spectral_norm if config.spectral_norm else lambda layer: layer
        self.layers, inputs = nn.Sequential(), 4 * COLOURS * (2 if level else 1)
        for stage, (side, maps) in enumerate(stages(config, level)):  # noqa: B007 (the last side is read below)
            self.layers.extend([nn.AvgPool2d(2, ceil_mode=True)] if stage else [])
            for _ in range(1 if stage else config.depth - 1):
                self.layers.extend([normed(Convolution(inputs, maps, 3, bias=True)), nn.LeakyReLU(0.2, True)])
                inputs = maps
        self.real = normed(nn.Linear(side * side * inputs, 1 + config.classes, bias=False))
        self.which = nn.Linear(side * side * inputs, config.classes)

    def forward(self, images: Tensor, classes: Tensor, low: Tensor | None = None) -> tuple[Tensor, Tensor]:
        x = 2 * images if low is None else torch.cat([images / RESIDUAL_SCALE, 2 * low], 1)
        features = self.layers(to_blocks(x)).movedim(1, 3).flatten(1)
        real = self.real(features)
        return real[:, 0] + (real[:, 1:] * classes).sum(1), self.which(features)
