"""Recovering planted sparse codes from fewer measurements: the benchmark of Chen, Liu, Wang and Yin (2018)."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from zoo.core.errors import ZooError
from zoo.core.model import Model
from zoo.core.results import attempts
from zoo.core.settings import check_range

from .constraints import random_atoms
from .encoders import ALISTA
from .image_model import scoring_generator
from .solvers import after, code_error, lasso_iterates

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SCORED_SIGNALS = 2000


@dataclass(frozen=True)
class PlantedConfig:
    features: int = 250
    atoms: int = 500
    density: float = 0.1
    depth: int = 16
    alpha: float = 0.1  # of ISTA and FISTA, and of the first thresholds

    def __post_init__(self) -> None:
        check_range(self, 1, 16384, "features", "atoms", "depth")
        check_range(self, 1e-4, 1, "density", "alpha")


class PlantedRecovery(Model):
    architecture = "alista"
    config_class = PlantedConfig
    summary = "ALISTA: two learned numbers a step recover a sparse code from its random projections."
    task = "feature-extraction"
    metrics: ClassVar = {
        "nmse": "Error to the planted code (dB)",
        "ista_nmse": "The same for ISTA with as many steps (dB)",
        "fista_nmse": "The same for FISTA (dB)",
    }
    usage = "y, z = model.plant(4)\nprint(abs(model.predict(y) - z.numpy()).max())"

    def __init__(self, config: PlantedConfig) -> None:
        super().__init__(config)
        self.encoder = ALISTA(config.features, config.atoms, config.depth)
        with torch.no_grad():
            self.encoder.start(random_atoms(config.atoms, config.features), config.alpha)

    def plant(self, count: int, generator: torch.Generator | None = None) -> tuple[Tensor, Tensor]:
        """Measurements, and the codes that they are of."""
        shape = count, self.config.atoms
        z = torch.randn(shape, generator=generator) * (torch.rand(shape, generator=generator) < self.config.density)
        return z.to(self.device) @ self.encoder.D, z.to(self.device)

    def forward(self, y: Tensor) -> Tensor:
        return self.encoder(y)

    def loss(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """In logarithms, since the error falls a millionfold as steps are added."""
        return {"log_error": ((self(batch["y"]) - batch["z"]).square().mean() + 1e-12).log()}

    def predict(self, measurements: np.ndarray | Tensor | str | os.PathLike[str]) -> np.ndarray:  # type: ignore[override]
        """Codes (..., atoms) from measurements (..., features), or from a .npy file of them."""
        try:
            loaded = np.load(measurements) if isinstance(measurements, str | os.PathLike) else measurements
            y = torch.as_tensor(loaded, dtype=torch.float32, device=self.device)
        except (OSError, EOFError, ValueError, TypeError) as error:
            raise ZooError(f"cannot read the measurements as an array of numbers: {error}") from None
        if y.shape[-1:] != (self.config.features,) or not y.isfinite().all():
            raise ZooError(f"measurements must be finite and (..., {self.config.features}), got {tuple(y.shape)}")
        with self.inference():
            return self(y.reshape(-1, y.shape[-1])).view(*y.shape[:-1], self.config.atoms).numpy(force=True)

    def predict_arguments(self, arguments: Sequence[str]) -> Iterator[tuple[str, Any]]:
        return attempts(arguments, self.predict)

    def evaluate(self, data: str | os.PathLike[str] | None = None) -> dict[str, float]:
        if data:
            raise ZooError("this model is scored on codes that it plants itself, and takes no data")
        with self.inference():
            y, z = self.plant(SCORED_SIGNALS, scoring_generator())
            ista, fista = (lasso_iterates(y, self.encoder.D, self.config.alpha, fast) for fast in (False, True))
            codes = self(y), after(self.config.depth, ista), after(self.config.depth, fista)
            return {name: decibels(code_error(found, z)) for name, found in zip(self.metrics, codes, strict=True)}

    def sample_outputs(self) -> tuple[float, ...]:
        return tuple(np.abs(self.predict(self.plant(4, scoring_generator())[0])).sum(1).tolist())

    def figure(self, inputs: Any = ()) -> "Figure":
        from .figures import recovery

        if inputs:
            raise ZooError("this model's figure is of codes that it plants itself, and takes no input")
        with self.inference():
            return recovery(self)


def decibels(percentage: float) -> float:
    return 10 * math.log10(max(percentage, 1e-30) / 100)
