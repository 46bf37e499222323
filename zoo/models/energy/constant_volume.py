"""Strategy 1: the volume of low energy is constant by construction. scikit-learn fits these; PyTorch scores them."""

import math
import warnings

import numpy as np
import torch
from torch import Tensor, nn

CACHED_VALUES, LEAST_ROWS = 2**18, 64  # of a mixture's differences at a time, so that they stay in a CPU's cache


class Fixed(nn.Module):
    """An energy that is fitted in one call, with no gradient steps."""

    def fit(self, y: np.ndarray, seed: int) -> None:
        raise NotImplementedError

    def _keep(self, **arrays: np.ndarray) -> None:
        self.load_state_dict({name: torch.from_numpy(np.array(array)) for name, array in arrays.items()})


def _weights(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.zeros(shape), requires_grad=False)


class PCA(Fixed):
    """`|W'W y - y|^2`, with y centred."""

    def __init__(self, dimensions: int, units: int) -> None:
        super().__init__()
        self.mean, self.W = _weights(dimensions), _weights(units, dimensions)

    def fit(self, y: np.ndarray, seed: int) -> None:
        from sklearn import decomposition

        fitted = decomposition.PCA(len(self.W), random_state=seed).fit(y)
        self._keep(mean=fitted.mean_, W=fitted.components_)

    def forward(self, y: Tensor) -> Tensor:
        y = y - self.mean
        return (y @ self.W.T @ self.W - y).square().sum(1)


class KMeans(Fixed):
    """`min_k |y - w_k|^2`"""

    def __init__(self, dimensions: int, units: int) -> None:
        super().__init__()
        self.W = _weights(units, dimensions)

    def fit(self, y: np.ndarray, seed: int) -> None:
        from sklearn import cluster

        self._keep(W=cluster.KMeans(len(self.W), random_state=seed).fit(y).cluster_centers_)

    def forward(self, y: Tensor) -> Tensor:
        nearest = torch.addmm(self.W.square().sum(1), y, self.W.T, alpha=-2).min(1).indices
        return (y - self.W[nearest]).square().sum(1)


class GaussianMixture(Fixed):
    """`-log sum_k pi_k N(y; mu_k, C_k)`, where `C_k^-1 = L_k L_k'`. `floor` is added to each variance."""

    def __init__(self, dimensions: int, units: int, floor: float = 1e-6) -> None:
        super().__init__()
        self.floor = floor
        self.pi, self.mu, self.L = _weights(units), _weights(units, dimensions), _weights(units, dimensions, dimensions)

    def fit(self, y: np.ndarray, seed: int) -> None:
        from sklearn import mixture

        fitted = mixture.GaussianMixture(len(self.pi), reg_covar=self.floor, random_state=seed).fit(y)
        self._keep(pi=fitted.weights_, mu=fitted.means_, L=fitted.precisions_cholesky_)

    def forward(self, y: Tensor) -> Tensor:
        cached = y.is_cpu and not torch.compiler.is_compiling()
        parts = y.split(max(LEAST_ROWS, CACHED_VALUES // self.mu.numel())) if cached else [y]
        distances = torch.cat([((part - self.mu[:, None]) @ self.L).square().sum(2).T for part in parts])
        log_scales = self.L.diagonal(dim1=1, dim2=2).log().sum(1) - y.shape[1] / 2 * math.log(2 * math.pi)
        return -(self.pi.log() + log_scales - distances / 2).logsumexp(1)


class ICA(Fixed):
    """`-sum_i log p(w_i . y) - log |det W|`, with W square and p the Laplace density."""

    def __init__(self, dimensions: int) -> None:
        super().__init__()
        self.mean, self.W, self.log_det = _weights(dimensions), _weights(dimensions, dimensions), _weights()

    def fit(self, y: np.ndarray, seed: int) -> None:
        from sklearn.decomposition import FastICA
        from sklearn.exceptions import ConvergenceWarning

        # Faint noise keeps W square and finite when a column is constant, or a sum of others.
        y = y + 1e-3 * y.std() * np.random.default_rng(seed).standard_normal(y.shape)
        with warnings.catch_warnings():  # Gaussian directions have no best rotation, and any will do
            warnings.simplefilter("ignore", ConvergenceWarning)
            fitted = FastICA(random_state=seed).fit(y)
        W = fitted.components_ / np.abs(fitted.transform(y)).mean(0)[:, None]  # the most likely scales
        self._keep(mean=fitted.mean_, W=W, log_det=np.linalg.slogdet(W)[1])

    def forward(self, y: Tensor) -> Tensor:
        return (((y - self.mean) @ self.W.T).abs() + math.log(2)).sum(1) - self.log_det
