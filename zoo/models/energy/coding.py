"""Strategy 6 with a dictionary: sparse coding, and predictive sparse decomposition."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zoo.core.errors import ZooError
from zoo.models.sparse.constraints import along_unit, random_atoms
from zoo_kernels import sparse_encode

from .learner import Strategy


def lift(y: Tensor) -> Tensor:
    """Onto a sphere, stereographically, and within 90 degrees of each other: (N, D + 2).

    The lasso's energy is convex in its signal, so it could not bend round y itself. On a sphere it has a well at
    each atom.
    """
    y = y / (2 * y.shape[1] ** 0.5)
    height = 2 / (1 + y.square().sum(1, keepdim=True))
    return F.pad(torch.cat([y * height, 1 - height], 1), (0, 1), value=1) / 2**0.5


class SigmoidEncoder(nn.Module):
    """`G sigmoid(k (W u - 1) + b)`, with unit rows in W: each unit answers to a cap of the sphere."""

    def __init__(self, features: int, units: int) -> None:
        super().__init__()
        self.W = random_atoms(units, features)
        self.log_G, self.log_k, self.b = (nn.Parameter(torch.zeros(units)) for _ in range(3))

    def start(self, dictionary: Tensor, alpha: float) -> None:
        """Each cap reaches about halfway to the next atom."""
        gaps = (1 - dictionary @ dictionary.T).fill_diagonal_(1).amin(1)
        self.W.copy_(dictionary)
        self.log_k.fill_(-gaps.mean().clamp(min=1e-5).log())
        self.log_G.fill_(math.log(1 - alpha))

    def log_code(self, u: Tensor) -> Tensor:
        return self.log_G + F.logsigmoid(self.log_k.exp() * (u @ along_unit(self.W).T - 1) + self.b)

    def forward(self, u: Tensor) -> Tensor:
        return self.log_code(u).exp()


class SparseCoder(nn.Module):
    """`E = min_z 0.5 |u - D z|^2 + alpha |z|_1` of `u = lift(y)`.

    If `predictive`, an encoder guesses z, and `E = |u - D z|^2` with D z scaled back onto the sphere.
    """

    def __init__(self, dimensions: int, units: int, alpha: float, predictive: bool = False) -> None:
        super().__init__()
        if not 0 < alpha < 1:
            raise ZooError(f"alpha must be between 0 and 1, since signals and atoms have unit length; got {alpha}")
        self.alpha, self.dictionary = alpha, random_atoms(units, dimensions + 2)
        self.encoder = SigmoidEncoder(dimensions + 2, units) if predictive else None

    @torch.no_grad()
    def start_from(self, y: Tensor) -> None:
        """Atoms begin spread over the data, since one that no point uses would never move."""
        from sklearn.cluster import kmeans_plusplus

        units, seed = len(self.dictionary), int(torch.randint(2**31, ()))
        sample = y[torch.randperm(max(len(y), units))[: 100 * units] % len(y)]
        self.dictionary.copy_(lift(sample[kmeans_plusplus(sample.numpy(force=True), units, random_state=seed)[1]]))
        if self.encoder:
            self.encoder.start(self.dictionary, self.alpha)

    @torch.no_grad()
    def infer(self, u: Tensor) -> Tensor:
        return sparse_encode(u, along_unit(self.dictionary), self.alpha, tol=1e-6)

    def energy(self, u: Tensor, z: Tensor) -> Tensor:
        return (u - z @ along_unit(self.dictionary)).square().sum(1) / 2 + self.alpha * z.abs().sum(1)

    def forward(self, y: Tensor) -> Tensor:
        u = lift(y)
        if self.encoder:
            z = self.encoder.log_code(u).softmax(1)  # its scale is undone anyway, and far off it would underflow
            return (u - along_unit(z @ along_unit(self.dictionary))).square().sum(1)
        return self.energy(u, self.infer(u))


class Coding(Strategy):
    """The energy at the best code, plus an encoder's squared distance to that code."""

    def draw(self, energy: SparseCoder, y: Tensor) -> dict[str, Tensor]:
        return {"z": energy.infer(lift(y))}

    def loss(self, energy: SparseCoder, y: Tensor, z: Tensor) -> Tensor:
        u = lift(y)
        prediction = (z - energy.encoder(u)).square().sum(1) / 2 if energy.encoder else 0
        return (energy.energy(u, z) + prediction).mean()
