from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from zoo.core.errors import ZooError
from zoo.core.settings import check_range

from .objective import Game


@dataclass(frozen=True, kw_only=True)
class LAPGANConfig:
    labels: tuple[str, ...] = ()  # none is an unconditional model
    sizes: tuple[int, ...] = (16, 32)  # coarsest first; one size is a plain GAN
    widths: tuple[int, ...] = (64, 32)  # of each level's finest maps; they double as the side halves
    depth: int = 3  # convolutions on a level's finest maps
    noise: int = 48  # dimensions of the coarsest level's z
    corruption: float = 0.3  # the most noise on the coarse images that a finer level learns from; the paper has none
    residual_weight: float = 1000.0  # of a finer level's L1 error; the paper has none
    game: Game = "hinge"
    spectral_norm: bool = False  # of the discriminators; it steadies a long run, and slows a short one
    class_weight: float = 2.0  # of the discriminator's classifier in the generator's loss, by the end
    features: Literal["dinov2", "pixels"] = "dinov2"  # on which the Frechet distance is measured

    def __post_init__(self) -> None:
        if not self.sizes or not all(a < b for a, b in pairwise((1, *self.sizes, 1025))):
            raise ZooError(f"sizes must rise, from 2 to at most 1024, got {list(self.sizes)}")
        if len(self.widths) != len(self.sizes) or min(self.widths) < 1:
            raise ZooError(f"widths needs a positive number for each of the sizes {self.sizes}, got {self.widths}")
        check_range(self, 1, 64, "depth")
        check_range(self, 1, 4096, "noise")
        check_range(self, 0, 10**6, "class_weight", "corruption", "residual_weight")

    @property
    def classes(self) -> int:
        return max(1, len(self.labels))
