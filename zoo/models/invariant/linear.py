"""Models whose codes are `W y`. They differ in what stops W from collapsing."""

from collections.abc import Mapping
from typing import ClassVar

import torch
from torch import Tensor, nn

from zoo.core.errors import ZooError
from zoo.models.sparse.coder import PatchCoder
from zoo.models.sparse.constraints import along_orthonormal, along_unit, orthonormal_rows, random_atoms, unit_rows
from zoo.models.sparse.image_model import scoring_generator
from zoo.models.sparse.penalties import half_square
from zoo.models.sparse.photos import Photos

from .measured import METRICS, SCORED_PATCHES, Pooled
from .pools import PoolConfig

SMOOTHING = 0.2  # noise; flat patches are a spike in the density, on which score matching would diverge


class LinearFilters(Pooled, PatchCoder):
    config_class = PoolConfig

    def __init__(self, config: PoolConfig) -> None:
        super().__init__(config)
        self.dictionary, self.penalty = random_atoms(config.atoms, config.components), config.pools()

    def encode(self, y: Tensor) -> Tensor:
        return y @ self.dictionary.T

    def decode(self, z: Tensor) -> Tensor:
        return z @ torch.linalg.pinv(self.dictionary).T


class SubspaceICA(LinearFilters):
    """The penalty alone, over orthogonal W (Hyvarinen and Hoyer 2000). On a torus it is topographic ICA."""

    architecture = "subspace-ica"
    summary = "Subspace ICA: an orthogonal basis of whitened patches, whose pools are as sparse as can be."

    def __init__(self, config: PoolConfig) -> None:
        if config.atoms != config.components:
            raise ZooError(f"ICA is square, so atoms must equal components, got {config.atoms} and {config.components}")
        super().__init__(config)
        nn.init.orthogonal_(self.dictionary)

    def loss(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {"penalty": self.penalty(batch["y"] @ along_orthonormal(self.dictionary).T).mean()}

    def after_step(self) -> None:
        orthonormal_rows(self.dictionary)


class RICA(LinearFilters):
    """`0.5 |c W'W y - y|^2 + alpha penalty(W y)`, with unit rows (Le, Karpenko, Ngiam and Ng 2011).

    `c` is components / atoms, at which a tight frame of unit rows reconstructs exactly.
    """

    architecture = "rica"
    summary = "Reconstruction ICA: overcomplete linear filters with sparse pools, which decode their own responses."

    def loss(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        W, c = along_unit(self.dictionary), min(1, self.config.components / self.config.atoms)
        z = batch["y"] @ W.T
        misfit = half_square(c * z @ W - batch["y"])
        return {"reconstruction": misfit, "penalty": self.config.alpha * self.penalty(z).mean()}

    def after_step(self) -> None:
        unit_rows(self.dictionary)


class StudentT(LinearFilters):
    """`E(y) = sum_j a_j log(1 + 0.5 sum_k P_jk (w_k . y)^2)` (Welling, Hinton and Osindero 2002).

    Score matching (Hyvarinen 2005) needs no partition function: it minimises `0.5 |grad E|^2 - laplacian E`.
    """

    architecture = "student-t"
    summary = "A pooled product of Student-t experts: a density of whitened patches, trained by score matching."
    metrics: ClassVar[dict[str, str]] = METRICS | {
        "score_matching": "Score-matching objective",
        "gaussian_score_matching": "The same for a unit Gaussian",
    }

    def __init__(self, config: PoolConfig) -> None:
        super().__init__(config)
        self.log_a, self.log_gain = nn.Parameter(torch.zeros(self.penalty.count)), nn.Parameter(torch.zeros(()))

    def encode(self, y: Tensor) -> Tensor:
        """The filters share one length, so none can vanish."""
        return self.log_gain.exp() * super().encode(y)

    def decode(self, z: Tensor) -> Tensor:
        return super().decode(z) / self.log_gain.exp()

    def energy(self, y: Tensor) -> Tensor:
        return (0.5 * self.penalty.sums(self.encode(y).square())).log1p() @ self.log_a.exp()

    def training_batch(self, y: Tensor) -> dict[str, Tensor]:
        return _noisy(y, None)

    def loss(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The Laplacian's term within pools is a trace, which a random probe estimates without bias."""
        pools, a, W = self.penalty, self.log_a.exp(), self.log_gain.exp() * along_unit(self.dictionary)
        s, t = batch["y"] @ W.T, batch["probe"] @ W.T
        q = 1 + 0.5 * pools.sums(s.square())
        precision = pools.spread(a / q)
        laplacian = precision @ W.square().sum(1) - (pools.sums(s * t) / q).square() @ a
        return {"gradient": half_square((precision * s) @ W), "laplacian": -laplacian.mean()}

    def after_step(self) -> None:
        unit_rows(self.dictionary)

    def score(self, photos: Photos) -> dict[str, float]:
        batch = _noisy(self.signals(photos, SCORED_PATCHES), scoring_generator())
        return super().score(photos) | {
            "score_matching": float(sum(self.loss(batch).values())),
            "gaussian_score_matching": half_square(batch["y"]).item() - self.config.components,
        }


def _noisy(y: Tensor, generator: torch.Generator | None) -> dict[str, Tensor]:
    noise, probe = torch.randn(2, *y.shape, generator=generator).to(y)
    return {"y": y + SMOOTHING * noise, "probe": probe.sign()}
