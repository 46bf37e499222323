"""The encoders and decoders that learn to linearize: the talk's five, and one of this project's.

A code is (N, parts, C, H, W). After phase pooling, part 0 is the magnitudes and the others are the phases.
"""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from zoo.core.errors import ZooError
from zoo.core.settings import check_range
from zoo.models.swwae.layers import Convolution
from zoo_kernels import phase_pool, phase_unpool

FILTER = 9
DEEP_SIDE = 32
Window = tuple[int, int, int]


@dataclass(frozen=True, kw_only=True)
class LinearizerConfig:
    network: Literal["shallow-1", "shallow-2", "deep-1", "deep-2", "deep-3", "residual"]
    width: float = 1.0  # multiplies the numbers of maps and units
    depth: int = 2  # residual blocks in the residual network's decoder
    beta: float = 1.0  # of the phase pools' softmax
    curvature: float = 0.0  # lambda
    interpolation: float = 0.0  # weighs the error of the middle frame, decoded from the mean of the outer codes
    latent: int = 0  # dimensions of delta
    latent_form: Literal["talk", "step"] = "step"
    inner_steps: int = 4
    inner_rate: float = 0.2
    frame_side: int = 32  # frames are scaled down to this shorter side
    square: bool = True  # and cut to their central square
    stride: int = 1  # frames from one of a triplet to the next
    surprise: float = 0.0  # the chance that the third frame skips ahead or turns back

    def __post_init__(self) -> None:
        check_range(self, 0.01, 16, "width")
        check_range(self, 0, 1000, "beta", "curvature", "interpolation", "inner_rate")
        check_range(self, 0, 256, "latent", "depth")
        check_range(self, 1, 1000, "inner_steps", "stride")
        check_range(self, 8, 4096, "frame_side")
        check_range(self, 0, 1, "surprise")
        if self.is_deep and (self.frame_side, self.square) != (DEEP_SIDE, True):
            raise ZooError(f"{self.network} needs frame_side={DEEP_SIDE} and square=true")
        if self.network == "deep-1" and self.latent:
            raise ZooError("deep-1 extrapolates no code, so it can have no latent variable")

    @property
    def is_deep(self) -> bool:
        return self.network.startswith("deep")

    def maps(self, count: int, multiple: int = 1) -> int:
        return multiple * math.ceil(self.width * count / multiple)


class PhasePool(nn.Module):
    def __init__(self, window: Window, stride: Window, beta: float) -> None:
        super().__init__()
        self.window, self.stride, self.beta = window, stride, beta

    def forward(self, x: Tensor) -> Tensor:
        magnitudes, phases = phase_pool(x, self.window, self.stride, beta=self.beta)
        return torch.cat([magnitudes[:, None], phases], 1)

    def unpool(self, z: Tensor) -> Tensor:
        """A phase that was extrapolated past its window is clamped to it."""
        return phase_unpool(z[:, 0], z[:, 1:], self.window, self.stride)


class Network(nn.Module):
    """Frames are (N, 1, H, W), with sides that are multiples of `grain`."""

    grain = 4
    still_parts = 1  # of a code: those that are averaged, and not extrapolated
    moving_shape: tuple[int, ...]  # of the rest, with 1 for an axis that grows with the frame

    def encode(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def decode(self, z: Tensor) -> Tensor:
        raise NotImplementedError


class Shallow(Network):
    """One layer of 9x9 filters, pooled over 4 features and 4x4 pixels. In shallow-2 the pools share features."""

    def __init__(self, config: LinearizerConfig) -> None:
        super().__init__()
        maps, stride = config.maps(64, 4), 4 if config.network == "shallow-1" else 2
        self.encoder, self.decoder = Convolution(1, maps, FILTER, True), Convolution(maps, 1, FILTER, True)
        self.pool = PhasePool((4, 4, 4), (stride, 4, 4), config.beta)
        self.moving_shape = (3, (maps - 4) // stride + 1, 1, 1)

    def encode(self, x: Tensor) -> Tensor:
        return self.pool(self.encoder(x).relu())

    def decode(self, z: Tensor) -> Tensor:
        return self.decoder(self.pool.unpool(z))


class Deep(Network):
    """Two unpadded convolutions and a full layer, each way. Deep-1 decodes two codes, and deep-3 pools its code."""

    def __init__(self, config: LinearizerConfig) -> None:
        super().__init__()
        first, second, maps = config.maps(16), config.maps(32), config.maps(64)
        units, flat, pooled = 64 * maps, second * 16 * 16, config.network == "deep-3"
        self.encoder = nn.Sequential(
            *(nn.Conv2d(1, first, FILTER), nn.ReLU(), nn.Conv2d(first, second, FILTER), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(flat, units), nn.ReLU(), nn.Unflatten(1, (maps, 8, 8))),
        )
        self.pool = PhasePool((1, 8, 8), (1, 8, 8), config.beta) if pooled else None
        self.decoder = nn.Sequential(
            *(nn.Flatten(), nn.Linear(units * (1 + (config.network == "deep-1")), flat), nn.ReLU()),
            *(nn.Unflatten(1, (second, 16, 16)), nn.Conv2d(second, first, FILTER, padding=8), nn.ReLU()),
            nn.Conv2d(first, 1, FILTER, padding=8),
        )
        self.still_parts, self.moving_shape = (1, (2, maps, 1, 1)) if pooled else (0, (1, maps, 8, 8))

    def encode(self, x: Tensor) -> Tensor:
        return self.pool(self.encoder(x)) if self.pool else self.encoder(x)[:, None]

    def decode(self, z: Tensor) -> Tensor:
        return self.decoder(self.pool.unpool(z) if self.pool else z)


class Block(nn.Module):
    """It starts as the identity."""

    def __init__(self, maps: int) -> None:
        super().__init__()
        self.first, self.second = Convolution(maps, maps, 3, True), Convolution(maps, maps, 3, False)
        self.second.weight.data.mul_(0.1)

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x, relu=True), shortcut=x)


class Residual(Network):
    """Residual blocks on 2x2 blocks of pixels. It has no full layer to learn the training objects by heart.

    Half of its maps are averaged, as magnitudes are, and half are extrapolated, as phases are.
    """

    grain = 2

    def __init__(self, config: LinearizerConfig) -> None:
        super().__init__()
        maps = config.maps(32, 2)
        self.encoder = nn.Sequential(nn.Conv2d(1, maps, 6, 2, 2), Block(maps))
        self.decoder = nn.Sequential(*(Block(maps) for _ in range(config.depth)), nn.ConvTranspose2d(maps, 1, 4, 2, 1))
        self.moving_shape = (1, maps // 2, 1, 1)

    def encode(self, x: Tensor) -> Tensor:
        return self.encoder(x.to(memory_format=torch.channels_last)).unflatten(1, (2, -1))

    def decode(self, z: Tensor) -> Tensor:
        return self.decoder(z.flatten(1, 2).contiguous(memory_format=torch.channels_last))


def build_network(config: LinearizerConfig) -> Network:
    return {"shallow": Shallow, "deep": Deep, "residual": Residual}[config.network.partition("-")[0]](config)
