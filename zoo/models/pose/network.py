"""Detector, spatial model and cascade as one net (Tompson et al. 2014 and 2015)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from zoo.core.errors import ZooError
from zoo.core.settings import check_range

from .cascade import FINE_STRIDE, Cascade
from .detector import STRIDE, Detector, DetectorConfig
from .heatmaps import heat_loss, likeliest, log_heat, log_normalised, mass_near, to_cells
from .skeleton import JOINTS, MIRRORED
from .spatial import SpatialModel

BLUR = 4.0  # pixels
NEAR = 1 / 16  # of the window: a fifth of the torso of a person who fills it


@dataclass(frozen=True, kw_only=True)
class PoseConfig(DetectorConfig):
    radius: int = 13  # the largest displacement that the spatial model knows, in cells; 0 leaves it out
    fine_maps: int = 32  # of the cascade; 0 leaves it out
    fine_side: int = 7  # of its crops, in cells
    fine_weight: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, 0, 256, "radius", "fine_maps", "fine_weight")
        check_range(self, 3, self.size // STRIDE, *["fine_side"] * bool(self.fine_maps))


class Estimate(NamedTuple):
    joints: Tensor  # (N, 14, 2), in pixels
    scores: Tensor  # (N, 14): the belief that the joint lies near there
    detected: Tensor  # (N, 14, H / 4, W / 4): the detector's log probabilities
    believed: Tensor  # the same, after the spatial model


class PoseNetwork(nn.Module):
    def __init__(self, config: PoseConfig) -> None:
        super().__init__()
        self.config, joints = config, len(JOINTS)
        self.detector = Detector(config, joints)
        self.spatial = SpatialModel(joints, config.radius) if config.radius else None
        stride = self.detector.banks.stride
        self.cascade = Cascade(config, joints, config.fine_maps, config.fine_side, stride) if config.fine_maps else None

    def loss(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        config, joints = self.config, batch["joints"]
        outputs, early, late = self.detector(batch["pixels"])
        maps, cells = log_heat(outputs, config.criterion), to_cells(joints, STRIDE)
        if self.spatial:
            maps = self.spatial(maps)
            terms = {"coarse": heat_loss(maps, cells, config.sigma)}
        else:
            terms = {"coarse": heat_loss(outputs, cells, config.sigma, config.criterion)}
        if self.cascade:
            origins = self.cascade.origins(maps)
            fine_cells = to_cells(joints - STRIDE * origins, FINE_STRIDE)
            fine = self.cascade(maps, early, late, origins)
            terms["fine"] = config.fine_weight * heat_loss(fine, fine_cells, config.sigma)
        return terms

    def forward(self, pixels: Tensor, *, mirror: bool = True, refine: bool = True) -> Estimate:
        """The pose in each of `pixels` (N, 3, H, W). `mirror` averages in the mirror image's maps; `refine` is the
        cascade."""
        if pixels.dim() != 4 or pixels.shape[1] != 3 or not pixels.is_floating_point() or not self._fits(pixels):
            raise ZooError(
                f"expected float pixels (N, 3, H, W) in [0, 1], with sides that are multiples of 16 and at least "
                f"{self._least_side}, got {pixels.dtype} {tuple(pixels.shape)}; `predict` takes photos as they are"
            )
        outputs, early, late = self.detector(torch.cat([pixels, pixels.flip(3)]) if mirror else pixels)
        merged = _averaged if mirror else lambda maps: maps
        detected = merged(log_heat(outputs, self.config.criterion))
        views = believed = self.spatial(detected) if self.spatial else detected
        if self.cascade and refine:
            origins = both = self.cascade.origins(believed)
            if mirror:
                views = torch.cat([believed, believed[:, MIRRORED].flip(3)])
                x, y = origins[:, MIRRORED].unbind(2)
                both = torch.cat([origins, torch.stack([believed.shape[3] - self.cascade.side - x, y], 2)])
            joints = STRIDE * origins + likeliest(merged(self.cascade(views, early, late, both)), FINE_STRIDE, BLUR)
        else:
            joints = likeliest(believed, STRIDE, BLUR)
        scores = mass_near(believed, to_cells(joints, STRIDE), NEAR * self.config.size / STRIDE)
        return Estimate(joints, scores, detected, believed)

    @property
    def _least_side(self) -> int:
        return STRIDE * self.cascade.side if self.cascade else 16

    def _fits(self, pixels: Tensor) -> bool:
        return all(side % 16 == 0 and side >= self._least_side for side in pixels.shape[2:])


def _averaged(log_maps: Tensor) -> Tensor:
    """The second half of the batch is the first's mirror image, in which left and right change places."""
    plain, mirrored = log_maps.chunk(2)
    return log_normalised((plain + mirrored[:, MIRRORED].flip(3)) / 2)
