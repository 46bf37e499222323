"""An energy over a user's vectors, as an anomaly score."""

import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from zoo.core.errors import ZooError
from zoo.core.model import Model
from zoo.core.results import Ranking, attempts, ranking
from zoo.data.datasets import locate

from .methods import METHODS, DetectorConfig
from .points import auc, spiral_points
from .seeded import SCORING_SEED, seeded
from .vectors import read_vectors

if TYPE_CHECKING:
    from matplotlib.figure import Figure

VALUES_A_BATCH = 2**19
SCORED_POINTS = 5000
FARTHEST = 1e6  # deviations; squares stay finite within it


class Detector(Model):
    """`net` is the energy of standardised vectors: the method's own, or the user's."""

    architecture = "energy-detector"
    config_class = DetectorConfig
    config: DetectorConfig
    summary = "An energy that is low on the vectors that it was trained on and higher elsewhere: an anomaly score."
    task = "tabular-classification"
    metrics: ClassVar = {
        "auc_uniform": "AUC against uniform points in the data's box",
        "auc_shuffled": "AUC against the rows with each column shuffled",
    }
    usage = 'print(model.energy("rows.csv"))  # one number a row; higher is more anomalous'
    commands = ("outliers",)
    score_format = ".4g"
    mean: Tensor
    deviation: Tensor

    def __init__(self, config: DetectorConfig, net: nn.Module | None = None) -> None:
        super().__init__(config)
        self.net, self.foreign = METHODS[config.method].energy(config) if net is None else net, net is not None
        # In double precision, or a column such as a timestamp would lose its variation to its offset.
        self.register_buffer("mean", torch.zeros(config.dimensions, dtype=torch.float64))
        self.register_buffer("deviation", torch.ones(config.dimensions, dtype=torch.float64))

    def standardise(self, x: Tensor) -> Tensor:
        return ((x - self.mean) / self.deviation).clamp(-FARTHEST, FARTHEST).float()

    def forward(self, x: Tensor) -> Tensor:
        return self.net(self.standardise(x))

    def energy(self, x: Any) -> np.ndarray:
        """One number for each row of an array, a tensor, a data frame, or a .npy or .csv file."""
        rows = torch.from_numpy(self.rows(x))
        size = max(16, VALUES_A_BATCH // max(self.config.width, self.config.units * min(self.config.dimensions, 8)))
        with self.inference():
            return torch.cat([self(batch.to(self.device)).cpu() for batch in rows.split(size)]).numpy()

    def rows(self, x: Any) -> np.ndarray:
        rows = read_vectors(x, self.config.columns).rows
        if rows.shape[1] != self.config.dimensions:
            raise ZooError(f"the model takes rows of {self.config.dimensions} values, and these have {rows.shape[1]}")
        return rows

    def predict(self, x: Any) -> np.ndarray:  # type: ignore[override]
        return self.energy(x)

    def predict_arguments(self, arguments: Sequence[str]) -> Iterator[tuple[str, Any]]:
        return attempts(arguments, self.energy)

    def outliers(self, x: Any, top: int = 10) -> Ranking:
        """The rows of highest energy, counted from 1."""
        energies = self.energy(x)
        return ranking(energies, [f"row {number + 1}" for number in range(len(energies))], top)

    def evaluate(self, data: str | os.PathLike[str] | None = None) -> dict[str, float]:
        if source := locate(data, self.record.dataset):
            return self.score(self.rows(source))
        with seeded(SCORING_SEED):
            return self.score(spiral_points(SCORED_POINTS).numpy())

    def score(self, rows: np.ndarray) -> dict[str, float]:
        """With no labelled anomalies at hand, against two kinds of made-up ones."""
        random, shape = np.random.default_rng(0), (SCORED_POINTS, rows.shape[1])
        uniform = random.uniform(rows.min(0), rows.max(0), shape)
        shuffled = np.take_along_axis(rows, random.integers(len(rows), size=shape), 0)
        normal = self.energy(rows)
        return {"auc_uniform": auc(normal, self.energy(uniform)), "auc_shuffled": auc(normal, self.energy(shuffled))}

    def sample_outputs(self) -> tuple[float, ...]:
        steps = torch.tensor([[-0.5], [0.0], [0.5]], device=self.device)
        return tuple(np.arcsinh(self.energy(self.mean + steps * self.deviation)).tolist())

    def figure(self, inputs: Any = ()) -> "Figure":
        from .surfaces import detector_figure

        files = isinstance(inputs, list | tuple) and all(isinstance(each, str | os.PathLike) for each in inputs)
        return detector_figure(self, [self.rows(each) for each in (inputs if files else [inputs])])

    def save_pretrained(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        if self.foreign:
            raise ZooError("a checkpoint holds no code, so it cannot rebuild your net: save `model.state_dict()`")
        super().save_pretrained(folder, overwrite=overwrite)
