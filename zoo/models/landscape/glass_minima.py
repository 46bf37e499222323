"""Where descent ends on spin glasses of several sizes, and the saddles of a small one."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor

from zoo.core.errors import ZooError
from zoo.core.model import Model
from zoo.core.progress import track
from zoo.core.settings import check_range

from .complexity import barrier, threshold
from .glass import SpinGlass, check_size
from .sizes import check_sizes, mean_and_spread

if TYPE_CHECKING:
    from matplotlib.figure import Figure

HEAD_STARTS = (0, 1, 2, 4, 7, 11, 16, 25)  # steps of descent before a search for saddles, which spread their energies


@dataclass(frozen=True)
class GlassConfig:
    degree: int = 3  # H, which stands for a net's depth
    sizes: tuple[int, ...] = (25, 50, 100, 200)
    starts: int = 64  # at each size
    saddle_size: int = 30
    saddle_starts: int = 200  # for each head start

    def __post_init__(self) -> None:
        check_sizes(self.sizes)
        check_range(self, 2, 10**5, "starts", "saddle_starts")
        check_range(self, 2, 200, "saddle_size")
        for size in (*self.sizes, self.saddle_size):
            check_size(size, self.degree)


class GlassMinima(Model):
    """It keeps what was found, and not the couplings."""

    architecture = "spin-glass"
    config_class = GlassConfig
    config: GlassConfig
    summary = "The energies of the minima and the saddles of spherical spin glasses."
    task = "other"
    metrics: ClassVar = {"ground_state": "E_0, in thousandths", "threshold": "E_inf, in thousandths"}
    usage = "print(model.minima)  # (sizes, starts)"
    minima: Tensor
    saddles: Tensor
    at_rest: Tensor
    critical: Tensor

    def __init__(self, config: GlassConfig) -> None:
        super().__init__(config)
        searches = len(HEAD_STARTS) * config.saddle_starts
        self.register_buffer("minima", torch.zeros(len(config.sizes), config.starts))
        self.register_buffer("saddles", torch.zeros(2, searches))  # energies and indices
        self.register_buffer("at_rest", torch.zeros(len(config.sizes), config.starts, dtype=torch.bool))
        self.register_buffer("critical", torch.zeros(searches, dtype=torch.bool))

    def explore(self, steps: int) -> None:
        config = self.config
        for row, size in enumerate(track(config.sizes, "descending", len(config.sizes))):
            glass = SpinGlass.random(size, config.degree, self.device)
            w, self.at_rest[row] = glass.descend(glass.random_points(config.starts), steps)
            self.minima[row] = glass.energy(w)
        glass = SpinGlass.random(config.saddle_size, config.degree, self.device)
        starts = (glass.descend(glass.random_points(config.saddle_starts), ahead)[0] for ahead in HEAD_STARTS)
        w, self.critical = map(torch.cat, zip(*(glass.find_critical(w, min(steps, 100)) for w in starts), strict=True))
        self.saddles = torch.stack([glass.energy(w), glass.index(w)])

    def predict_arguments(self, arguments: Sequence[str]) -> Iterator[tuple[str, Any]]:
        raise ZooError("this is an experiment, and predicts nothing: use `zoo show` or `zoo eval`")

    def evaluate(self, data: str | os.PathLike[str] | None = None) -> dict[str, float]:
        """Energies are in thousandths, since the layers between E_0 and E_inf are that thin."""
        if data:
            raise ZooError("the spin glass takes no data")
        degree = self.config.degree
        results = {
            "ground_state": barrier(0, degree),
            "index_1_barrier": barrier(1, degree),
            "threshold": threshold(degree),
        }
        results = {name: 1000 * value for name, value in results.items()}
        counts = {"descents_at_rest": float(self.at_rest.sum()), "critical_points_found": float(self.critical.sum())}
        return results | mean_and_spread(self.config.sizes, 1000 * self.minima) | counts

    def sample_outputs(self) -> tuple[float, ...]:
        return tuple(self.minima[:, 0].tolist())

    def figure(self, inputs: Any = ()) -> "Figure":
        from .figures import glass_figure

        if inputs:
            raise ZooError("the spin glass's figure takes no input")
        return glass_figure(self)
