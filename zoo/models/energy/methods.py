"""Every method by name: its default energy, and the strategy that trains it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from torch import Tensor, nn

from zoo.core.errors import ZooError, unknown
from zoo.core.settings import check_range

from .adversarial import Adversarial
from .autoencoders import Activation, AutoEncoder, Contractive, Denoising, PushDown, Saturating, Sparse
from .bits import ProbabilityFlow, Quantised, RatioMatching
from .coding import Coding, SparseCoder
from .constant_volume import ICA, PCA, GaussianMixture, KMeans
from .contrastive import ContrastiveDivergence, MaximumLikelihood, NoiseContrastive, ScoreMatching, Smoothed
from .descent import Langevin
from .learner import Strategy
from .nets import BoundedDecoder, EnergyNet, smooth_net

REACH = 4.0  # of grids and of quantisation, in deviations
FAR = 1.0  # the largest noise, in deviations


@dataclass(frozen=True)
class DetectorConfig:
    method: str = "gmm"
    dimensions: int = 2  # taken from the data
    columns: tuple[str, ...] = ()  # their names, if the data has a header
    units: int = 0  # components, centres, atoms or code units; 0 suits them to the data
    width: int = 64  # of a net's hidden layers
    frequency: float = 2.0  # of a net's first layer at the start; higher bends more sharply
    resolution: float = 0.02  # the finest detail that is learned, in deviations of a column
    alpha: float | None = None  # the weight of a penalty; None is the method's own

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise unknown("method", self.method, METHODS)
        check_range(self, 1, 10**6, "dimensions", "width")
        check_range(self, 0, 10**6, "units")
        check_range(self, 1e-3, 100, "frequency")
        check_range(self, 1e-4, FAR, "resolution")
        if self.alpha is not None:
            check_range(self, 0, 1e6, "alpha")

    @property
    def penalty(self) -> float:
        return METHODS[self.method].alpha if self.alpha is None else self.alpha

    def suited_to(self, rows: int, dimensions: int) -> "DetectorConfig":
        """With the size of the data, and as many units as that supports unless they are set."""
        narrow, wells = max(1, dimensions // 2), max(1, min(100, rows // 10))
        units = {"pca": min(narrow, rows), "bottleneck": narrow, "gmm": max(1, min(20, rows // (10 * dimensions)))}
        units |= dict.fromkeys(("kmeans", "sparse_coding", "psd"), wells)
        most = {"pca": min(rows, dimensions), "gmm": rows, "kmeans": rows}.get(self.method, self.units)
        if self.units > most:
            raise ZooError(
                f"{self.method} can fit at most {most} units to {rows} rows of {dimensions}, not {self.units}"
            )
        return replace(self, dimensions=dimensions, units=self.units or units.get(self.method, max(20, dimensions)))


class Method(NamedTuple):
    number: int  # of its strategy, in the talk
    title: str
    energy: Callable[[DetectorConfig], nn.Module]
    strategy: Callable[[DetectorConfig, Tensor], Strategy] | None = None  # given a batch of the data
    alpha: float = 0.0
    rate: float = 1.0  # times the learning rate


def _net(c: DetectorConfig) -> nn.Module:
    return EnergyNet(c.dimensions, c.width, c.frequency)


def _autoencoder(activation: Activation) -> Callable[[DetectorConfig], nn.Module]:
    def build(c: DetectorConfig) -> nn.Module:
        encoder = smooth_net(c.dimensions, c.width, c.units, c.frequency)
        return AutoEncoder(encoder, BoundedDecoder(c.units, c.dimensions), activation)

    return build


def _shallow(c: DetectorConfig) -> nn.Module:
    return AutoEncoder(nn.Linear(c.dimensions, c.units), nn.Linear(c.units, c.dimensions), "sigmoid")


def _coder(predictive: bool) -> Callable[[DetectorConfig], nn.Module]:
    return lambda c: SparseCoder(c.dimensions, c.units, c.penalty, predictive)


def _langevin(c: DetectorConfig, finer: int) -> Langevin:
    return Langevin(3, c.resolution / finer, FAR / 2)


def _on_bits(strategy: Strategy) -> Strategy:
    return Quantised(strategy, bits=8, reach=REACH)


def _adversarial(c: DetectorConfig, y: Tensor) -> Strategy:
    latent = min(c.dimensions, c.width)
    return Adversarial(smooth_net(latent, c.width, c.dimensions, 1.0), latent, (8 * c.resolution, 2 * FAR))


METHODS = {
    "pca": Method(1, "PCA", lambda c: PCA(c.dimensions, c.units)),
    "bottleneck": Method(1, "auto-encoder", _shallow, lambda c, y: PushDown(), rate=5),
    "kmeans": Method(1, "K-means", lambda c: KMeans(c.dimensions, c.units)),
    "gmm": Method(1, "Gaussian mixture", lambda c: GaussianMixture(c.dimensions, c.units, (c.resolution / 2) ** 2)),
    "ica": Method(1, "square ICA", lambda c: ICA(c.dimensions)),
    "likelihood": Method(
        2, "maximum likelihood", _net, lambda c, y: MaximumLikelihood.on_grid(c.dimensions, REACH, 32)
    ),
    "cd": Method(3, "contrastive divergence", _net, lambda c, y: ContrastiveDivergence(_langevin(c, 1))),
    "persistent_cd": Method(
        3, "persistent CD", _net, lambda c, y: ContrastiveDivergence(_langevin(c, 4), y, restart=0.25)
    ),
    "ratio_matching": Method(3, "ratio matching", _net, lambda c, y: _on_bits(RatioMatching(4))),
    "nce": Method(3, "noise-contrastive", _net, lambda c, y: NoiseContrastive(spread=1.5, nu=2)),
    "mpf": Method(3, "probability flow", _net, lambda c, y: _on_bits(ProbabilityFlow(4))),
    "score_matching": Method(
        4, "score matching", _net, lambda c, y: Smoothed(ScoreMatching(), c.resolution, FAR), rate=0.5
    ),
    "denoising": Method(5, "denoising AE", _autoencoder("linear"), lambda c, y: Denoising(c.resolution, FAR)),
    "denoising_energy": Method(5, "denoising energy", _net, lambda c, y: Denoising(c.resolution, FAR)),
    "sparse_coding": Method(6, "sparse coding", _coder(False), lambda c, y: Coding(), alpha=0.5, rate=0.2),
    "psd": Method(6, "PSD", _coder(True), lambda c, y: Coding(), alpha=0.5, rate=0.2),
    "sparse": Method(6, "sparse AE", _autoencoder("relu"), lambda c, y: Sparse(c.penalty), alpha=0.001),
    "contractive": Method(
        7, "contractive AE", _autoencoder("sigmoid"), lambda c, y: Contractive(c.penalty), alpha=0.01
    ),
    "saturating": Method(
        7, "saturating AE", _autoencoder("saturated"), lambda c, y: Saturating(c.penalty), alpha=0.001
    ),
    "adversarial": Method(8, "adversarial", _net, _adversarial),
}
