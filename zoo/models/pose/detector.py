"""The part detector: banks at three resolutions, added, then 1x1 convolutions to one heat map a joint."""

from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zoo.core.errors import ZooError
from zoo.core.settings import check_range
from zoo.data.images import IMAGENET_MEAN, IMAGENET_STD
from zoo.models.swwae.layers import Fused, max_pool

from .heatmaps import Criterion
from .layers import Block, Freezable, ReluPool, Unit, upsampled

STRIDE = 4  # pixels to a heat map's cell


@dataclass(frozen=True, kw_only=True)
class DetectorConfig:
    size: int  # of the window that the net sees
    banks: Literal["pyramid", "residual"]
    levels: int = 3
    early_maps: int = 64  # at a quarter of the resolution
    bank_maps: int = 96
    hidden_maps: int = 128  # between the 1x1 convolutions
    blocks: int = 2  # in each stage of the residual trunk
    filters: tuple[int, int, int] = (5, 5, 9)  # of a pyramid's bank
    spatial_dropout: float = 0.05
    criterion: Criterion = "cross-entropy"
    sigma: float = 1.0  # of the target, in cells

    def __post_init__(self) -> None:
        check_range(self, 16, 1024, "size")
        check_range(self, 1, 4, "levels", "blocks")
        check_range(self, 4, 2048, "early_maps", "bank_maps", "hidden_maps")
        check_range(self, 0, 0.9, "spatial_dropout")
        check_range(self, 0.25, 8, "sigma")
        if self.size % 16 or not all(size > 0 and size % 2 for size in self.filters):
            raise ZooError(f"size must be a multiple of 16 and filters odd, got {self.size} and {self.filters}")


def contrast_normalised(x: Tensor, radius: int = 4) -> Tensor:
    """Less the local mean, over the local deviation where that exceeds its own mean (Jarrett et al. 2009)."""

    def blur(side: int) -> Tensor:  # as a matrix, whose rows sum to 1 at the edges too
        steps = torch.arange(side, device=x.device)
        squares = (steps - steps[:, None]).square()
        return (squares * (-2 / radius**2)).masked_fill(squares > radius**2, -torch.inf).softmax(1).to(x.dtype)

    down = blur(x.shape[2])
    across = (down if x.shape[2] == x.shape[3] else blur(x.shape[3])).T
    centred = x - down @ x @ across
    deviation = (down @ centred.square().mean(1, keepdim=True) @ across).sqrt()
    return centred / torch.maximum(deviation, deviation.mean((2, 3), keepdim=True)).clamp(min=1e-3)


class PyramidBanks(nn.Module):
    """The paper's: a bank for each level of a contrast-normalised image pyramid."""

    stride = STRIDE

    def __init__(self, config: DetectorConfig, channels: int) -> None:
        super().__init__()
        (first, second, third), maps = config.filters, config.early_maps
        self.early = nn.ModuleList(
            Fused(
                Unit(channels, maps // 2, first, relu=False),
                ReluPool(),
                Unit(maps // 2, maps, second, relu=False),
                ReluPool(),
            )
            for _ in range(config.levels)
        )
        self.late = nn.ModuleList(Unit(maps, config.bank_maps, third) for _ in range(config.levels))

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        pyramid = map(contrast_normalised, [pixels, *(F.avg_pool2d(pixels, 2**k) for k in range(1, len(self.early)))])
        early = [
            bank(image.to(memory_format=torch.channels_last)) for bank, image in zip(self.early, pyramid, strict=True)
        ]
        total, *coarser = (bank(x) for bank, x in zip(self.late, early, strict=True))
        for level, x in enumerate(coarser, 1):
            total = total + upsampled(x, total, 2**level)
        return early[0], total


class ResidualBanks(nn.Module):
    """The first two stages of a ResNet, then a bank for each level of a pyramid of their features.

    The coarsest bank sees the whole body in full detail, which telling left from right needs.
    """

    stride = 2 * STRIDE

    def __init__(self, config: DetectorConfig, channels: int) -> None:
        super().__init__()
        early, maps = config.early_maps, config.bank_maps
        self.stem = Unit(channels, early, 7, stride=2)
        self.first = nn.Sequential(*(Block(early, early) for _ in range(config.blocks)))
        self.second = nn.Sequential(
            Block(early, 2 * early, stride=2), *(Block(2 * early, 2 * early) for _ in range(config.blocks - 1))
        )
        self.narrow = Unit(2 * early, maps, 1)
        self.down = nn.ModuleList(Block(maps, maps) for _ in range(config.levels - 1))
        self.up = nn.ModuleList([Block(maps, maps), *(Unit(maps, maps) for _ in range(config.levels - 2))])

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        mean, deviation = (
            pixels.new_tensor(x[: pixels.shape[1]]).view(-1, 1, 1) for x in (IMAGENET_MEAN, IMAGENET_STD)
        )
        x = ((pixels - mean) / deviation).contiguous(memory_format=torch.channels_last)
        early = self.first(F.max_pool2d(self.stem(x), 3, 2, 1))
        levels = [self.narrow(self.second(early))]
        for bank in self.down:
            levels.append(bank(max_pool(levels[-1])))
        x = levels.pop()
        for bank in reversed(self.up):
            x = bank(levels[-1] + upsampled(x, levels.pop()) if levels else x)
        return early, x


def banks_for(config: DetectorConfig, channels: int) -> PyramidBanks | ResidualBanks:
    return PyramidBanks(config, channels) if config.banks == "pyramid" else ResidualBanks(config, channels)


class Detector(Freezable):
    def __init__(self, config: DetectorConfig, joints: int, channels: int = 3) -> None:
        super().__init__()
        self.banks = banks_for(config, channels)
        split = self.banks.stride // STRIDE  # a coarser feature speaks for several cells
        self.head = nn.Sequential(
            nn.Dropout2d(config.spatial_dropout),  # neighbours are so alike that only dropping whole maps regularises
            Unit(config.bank_maps, config.hidden_maps, 1),
            nn.Conv2d(config.hidden_maps, joints * split**2, 1),
            nn.PixelShuffle(split),
        )

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The heat maps (N, J, H / 4, W / 4), and the early and late features that they came from."""
        early, late = self.banks(pixels)
        return self.head(late).contiguous(), early, late
