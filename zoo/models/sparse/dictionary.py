"""Sparse coding (Olshausen and Field 1997): `E(y, z) = 0.5 |y - D z|^2 + alpha |z|_1`, minimised over z."""

from typing import TYPE_CHECKING, Any, ClassVar

from torch import Tensor

from .coder import CoderConfig, PatchCoder
from .constraints import along_unit, random_atoms, unit_rows
from .penalties import L1, half_square
from .photos import Photos

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SCORED_PATCHES = 20_000


class SparseCoding(PatchCoder):
    architecture = "sparse-coding"
    config_class: ClassVar[type] = CoderConfig
    summary = "A dictionary for whitened patches of photos. Its codes are exact solutions of the lasso."
    metrics: ClassVar = {
        "objective": "Energy of a patch at its best code",
        "active_atoms": "Atoms in a code",
        "explained": "Variance explained (%)",
    }

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.dictionary = random_atoms(config.atoms, config.components)
        self.penalty: Any = L1()

    def infer(self, y: Tensor) -> Tensor:
        """The codes of least energy."""
        return self.penalty.infer(y, self.dictionary, self.config.alpha)

    def encode(self, y: Tensor) -> Tensor:
        return self.infer(y)

    def energy(self, y: Tensor, z: Tensor) -> dict[str, Tensor]:
        misfit = half_square(y - z @ along_unit(self.dictionary))
        return {"reconstruction": misfit, "penalty": self.config.alpha * self.penalty(z).mean()}

    def training_batch(self, y: Tensor) -> dict[str, Tensor]:
        return {"y": y, "z": self.infer(y)}

    def loss(self, batch: Any) -> dict[str, Tensor]:
        return self.energy(batch["y"], batch["z"])

    def after_step(self) -> None:
        unit_rows(self.dictionary)

    def score(self, photos: Photos) -> dict[str, float]:
        y = self.signals(photos, SCORED_PATCHES)
        energy = self.energy(y, z := self.infer(y))
        return {
            "objective": (energy["reconstruction"] + energy["penalty"]).item(),
            "active_atoms": z.count_nonzero().item() / len(z),
            "explained": 100 * (1 - energy["reconstruction"] / half_square(y)).item(),
        }

    def draw(self, photos: Photos) -> "Figure":
        from .figures import atoms_and_solvers

        return atoms_and_solvers(self, photos)
