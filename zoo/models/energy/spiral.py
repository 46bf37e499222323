"""Every method's energy on the talk's spiral, side by side."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from torch import nn

from zoo.core.errors import ZooError, unknown
from zoo.core.model import Model
from zoo.core.results import attempts

from .detector import Detector
from .methods import METHODS, DetectorConfig
from .points import auc, spiral_points, true_energy, uniform_points
from .seeded import SCORING_SEED, seeded

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SCORED_POINTS = 10_000


class Panel(NamedTuple):
    config: DetectorConfig
    effort: float  # times the recipe's steps
    title: str


def _panel(method: str, effort: float = 1.0, note: str = "", units: int = 20, **settings: Any) -> Panel:
    title = f"{METHODS[method].number}. {METHODS[method].title}" + (f", {note}" if note else "")
    return Panel(DetectorConfig(method, units=units, **settings), effort, title)


PANELS = {  # the first five are the talk's, at its sizes
    "pca": _panel("pca", note="1 unit", units=1),
    "bottleneck": _panel("bottleneck", 0.2, "1 unit", units=1),
    "sparse_coding_20": _panel("sparse_coding", 0.2, "20"),
    "psd_20": _panel("psd", 0.2, "20"),
    "kmeans_20": _panel("kmeans", note="20"),
    "kmeans": _panel("kmeans", note="100", units=100),
    "gmm": _panel("gmm", note="20"),
    "ica": _panel("ica"),
    "likelihood": _panel("likelihood", 0.4),
    "cd": _panel("cd", 0.5),
    "persistent_cd": _panel("persistent_cd", 1.5, frequency=4),
    "ratio_matching": _panel("ratio_matching", 0.6),
    "nce": _panel("nce", 0.6),
    "mpf": _panel("mpf", 0.8),
    "score_matching": _panel("score_matching"),
    "denoising": _panel("denoising", 0.8),
    "denoising_energy": _panel("denoising_energy"),
    "sparse_coding": _panel("sparse_coding", 0.2, "100", units=100),
    "psd": _panel("psd", 0.2, "100", units=100),
    "sparse": _panel("sparse", 0.7, frequency=4),
    "contractive": _panel("contractive", 0.7),
    "saturating": _panel("saturating", 0.7, units=8, frequency=4),
    "adversarial": _panel("adversarial", 0.8),
    "no_penalty": _panel("sparse", 0.7, frequency=4, alpha=0)._replace(title="sparse AE, no penalty"),
}


@dataclass(frozen=True)
class SpiralConfig:
    panels: tuple[str, ...] = tuple(PANELS)

    def __post_init__(self) -> None:
        if strangers := [name for name in self.panels or [""] if name not in PANELS]:
            raise unknown("panel", strangers[0], PANELS)


class Spiral(Model):
    architecture = "energy-spiral"
    config_class = SpiralConfig
    config: SpiralConfig
    summary = "An energy for each way of shaping one, all trained on the same spiral in the plane."
    task = "tabular-classification"
    metrics: ClassVar = {name: f"AUC (%) of {name}" for name in (*PANELS, "true_density")}
    usage = "print(model.predict([[0.0, 0.5]]))  # (points, panels)"

    def __init__(self, config: SpiralConfig) -> None:
        super().__init__(config)
        self.detectors: Any = nn.ModuleDict({name: Detector(PANELS[name].config) for name in config.panels})

    def predict(self, points: Any) -> np.ndarray:  # type: ignore[override]
        """The energy of each point under each panel."""
        return np.stack([detector.energy(points) for detector in self.detectors.values()], 1)

    def predict_arguments(self, arguments: Sequence[str]) -> Iterator[tuple[str, Any]]:
        return attempts(arguments, self.predict)

    def evaluate(self, data: str | os.PathLike[str] | None = None) -> dict[str, float]:
        if data:
            raise ZooError("the spiral is generated and takes no data: train `detector` on yours")
        with seeded(SCORING_SEED):
            on, off = spiral_points(SCORED_POINTS), uniform_points(SCORED_POINTS)
        results = {name: 100 * auc(each.energy(on), each.energy(off)) for name, each in self.detectors.items()}
        return results | {"true_density": 100 * auc(true_energy(on).numpy(), true_energy(off).numpy())}

    def sample_outputs(self) -> tuple[float, ...]:
        return tuple(detector.sample_outputs()[0] for detector in self.detectors.values())

    def figure(self, inputs: Any = ()) -> "Figure":
        from .surfaces import spiral_figure

        if inputs:
            raise ZooError("the spiral's figure takes no input")
        return spiral_figure(self)
