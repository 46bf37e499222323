"""The cascade: a fine net on crops of the detector's features, round each joint's coarse peak."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .detector import STRIDE, DetectorConfig
from .heatmaps import crops, highest_cells, log_normalised
from .layers import Unit, upsampled

SPLIT = 2  # fine cells along a coarse one
FINE_STRIDE = STRIDE // SPLIT


class Cascade(nn.Module):
    """All joints share it, but for the last 1x1 layer. It corrects the coarse map, which it starts by repeating."""

    def __init__(self, config: DetectorConfig, joints: int, maps: int, side: int, late_stride: int) -> None:
        super().__init__()
        self.side, self.factor = side, late_stride // STRIDE
        self.early, self.late = Unit(config.early_maps, maps, 1), Unit(config.bank_maps, maps, 1, relu=False)
        self.shared = nn.Sequential(Unit(maps, maps), Unit(maps, maps), nn.Dropout2d(config.spatial_dropout))
        self.last = nn.Parameter(torch.zeros(joints, maps, SPLIT**2))

    def origins(self, log_maps: Tensor) -> Tensor:
        """The first cell (N, J, 2) of a crop round each peak, moved as far as it takes to lie inside the map."""
        corner = (highest_cells(log_maps) - self.side // 2).clamp(min=0)
        return torch.minimum(corner, corner.new_tensor(log_maps.shape[:1:-1]) - self.side)

    def forward(self, log_maps: Tensor, early: Tensor, late: Tensor, origins: Tensor) -> Tensor:
        """Log probabilities (N, J, 2 side, 2 side) over each crop."""
        count, joints = log_maps.shape[:2]
        features = self.early(early, upsampled(self.late(late), early, self.factor))
        x = self.shared(crops(features, origins, self.side).flatten(0, 1).permute(0, 3, 1, 2))
        x = torch.einsum("njchw,jcs->njshw", x.unflatten(0, (count, joints)), self.last)
        coarse = crops(log_maps.flatten(0, 1)[:, None], origins.view(-1, 1, 2), self.side).view(count, joints, -1)
        coarse = F.interpolate(coarse.unflatten(2, (self.side, -1)), scale_factor=SPLIT, mode="bilinear")
        return log_normalised(coarse + F.pixel_shuffle(x, SPLIT)[:, :, 0])
