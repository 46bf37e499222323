"""Sparse coding with lateral inhibition (Gregor, Szlam and LeCun 2011)."""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from torch import Tensor, nn

from zoo.core.errors import ZooError
from zoo.core.settings import check_range
from zoo.models.sparse.coder import CoderConfig
from zoo.models.sparse.dictionary import SparseCoding
from zoo_kernels import Operator

from .layouts import Layout, torus_layout, tree_layout
from .measured import METRICS, Mapped


@dataclass(frozen=True)
class InhibitionConfig(CoderConfig):
    structure: Literal["ring", "tree"] = "ring"
    inhibition: float = 0.15  # S within the ring, or between the tree's furthest units
    radii: tuple[float, float] = (2.5, 10.0)  # of the ring
    sweeps: int = 10  # of coordinate descent, at most

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, 0, 1e6, "inhibition")
        check_range(self, 1, 10_000, "sweeps")
        check_range(self, 4, 4096, "atoms")
        if self.structure == "ring" and (
            math.isqrt(self.atoms) ** 2 != self.atoms or not 0 < self.radii[0] <= self.radii[1]
        ):
            raise ZooError(f"a ring needs a square number of atoms and 0 < r1 <= r2, got {self.atoms} and {self.radii}")

    def layout(self) -> Layout:
        return torus_layout(math.isqrt(self.atoms)) if self.structure == "ring" else tree_layout(self.atoms)


class Inhibition(nn.Module):
    """`0.5 |z|' S |z|`."""

    S: Tensor

    def __init__(self, config: InhibitionConfig) -> None:
        super().__init__()
        distances, (inner, outer) = config.layout().distances, config.radii
        if config.structure == "ring":
            shape = ((distances >= inner) & (distances <= outer)).float()
        else:
            shape = (distances - 1).relu() / (distances.max() - 1)
        self.register_buffer("S", config.inhibition * shape, persistent=False)

    def forward(self, z: Tensor) -> Tensor:
        return 0.5 * (z.abs() @ self.S * z.abs()).sum(-1)


class LateralInhibition(Mapped, SparseCoding):
    """`E = 0.5 |y - D z|^2 + alpha |z|_1 + 0.5 |z|' S |z|`. Units that are active together move to where S is zero."""

    architecture = "lateral-inhibition"
    config_class: ClassVar[type] = InhibitionConfig
    summary = "Sparse coding in which distant units inhibit each other, so that the atoms form an ordered map."
    metrics: ClassVar[dict[str, str]] = METRICS

    def __init__(self, config: InhibitionConfig) -> None:
        super().__init__(config)
        self.inhibition = Inhibition(config)

    def layout(self) -> Layout:
        return self.config.layout()

    def infer(self, y: Tensor) -> Tensor:
        """A local minimum, since the energy is not convex. It has no gradient."""
        D = self.dictionary.detach()
        return _op(y.detach() @ D.T, D @ D.T, self.inhibition.S, self.config.alpha, self.config.sweeps)

    def energy(self, y: Tensor, z: Tensor) -> dict[str, Tensor]:
        return super().energy(y, z) | {"inhibition": self.inhibition(z).mean()}


def _descend(correlations: Tensor, gram: Tensor, S: Tensor, alpha: float, sweeps: int) -> Tensor:
    """Each unit waits for the one before, which suits a CPU whatever the device."""
    from .descent import descend

    z, arrays = torch.zeros(correlations.shape), (x.float().cpu().contiguous() for x in (correlations, gram, S))
    descend(*arrays, alpha, sweeps, z)
    return z.to(correlations)


_op = Operator("inhibited_codes", _descend)
_op.register_fake(lambda correlations, *_: correlations.new_empty(correlations.shape))
