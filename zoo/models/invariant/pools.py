"""Which units pool together. As a penalty, a pooling is `sum_j sqrt(eps + sum_k P_jk z_k^2)`."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zoo.core.errors import ZooError
from zoo.core.settings import check_range
from zoo.models.sparse.coder import CoderConfig
from zoo.models.sparse.penalties import GUIDED_STEPS, L1
from zoo.models.sparse.solvers import guided_descent
from zoo_kernels import group_l2_pool

from .layouts import Layout, group_layout, torus_layout

EPS = 1e-3
UNGUIDED_STEPS = 200


@dataclass(frozen=True)
class PoolConfig(CoderConfig):
    pooling: Literal["groups", "torus"] = "torus"
    group_size: int = 4
    window: int = 5  # of the torus's pools, which are Gaussian
    pool_sigma: float = 1.2

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, 2, 1024, "group_size")
        check_window(self.window, self.pool_sigma)
        if self.pooling == "groups" and self.atoms % self.group_size:
            raise ZooError(f"group_size must divide atoms, got {self.group_size} and {self.atoms}")
        if self.pooling == "torus" and (math.isqrt(self.atoms) ** 2 != self.atoms or self.window**2 > self.atoms):
            raise ZooError(f"a torus needs a square number of atoms, and at least window^2, got {self.atoms}")

    def pools(self) -> "Groups | Torus":
        if self.pooling == "groups":
            return Groups(self.atoms, self.group_size)
        return Torus(math.isqrt(self.atoms), self.window, self.pool_sigma)


def check_window(window: int, sigma: float) -> None:
    if not (0 < window < 100 and window % 2 and 0.1 <= sigma < math.inf):
        raise ZooError(f"window must be odd and below 100, and pool_sigma at least 0.1, got {window} and {sigma}")


class Groups(L1):
    """Disjoint runs of units. Their shrinkage is exact, so `sparse_encode` infers the codes."""

    group_size: int

    def __init__(self, atoms: int, size: int) -> None:
        super().__init__()
        self.atoms, self.group_size, self.count = atoms, size, atoms // size

    def norms(self, z: Tensor, eps: float = 0.0) -> Tensor:
        return group_l2_pool(z[:, None, None], (1, self.group_size), eps=eps)[:, 0, 0]

    def forward(self, z: Tensor) -> Tensor:
        return self.norms(z, EPS).sum(-1)

    def sums(self, x: Tensor) -> Tensor:
        """`P x`."""
        return x.unflatten(-1, (-1, self.group_size)).sum(-1)

    def spread(self, x: Tensor) -> Tensor:
        """`P' x`."""
        return x.repeat_interleave(self.group_size, -1)

    def layout(self) -> Layout:
        return group_layout(self.atoms, self.group_size)


class Sheet(nn.Module):
    """A Gaussian window on each unit of (N, rows, columns), whose weights sum to one."""

    bell: Tensor

    def __init__(self, window: int, sigma: float) -> None:
        super().__init__()
        bell = torch.signal.windows.gaussian(window, std=sigma)
        self.register_buffer("bell", bell / bell.sum(), persistent=False)

    def pool(self, sheet: Tensor, eps: float, wrap: bool) -> Tensor:
        padded = F.pad(sheet[:, None], (len(self.bell) // 2,) * 4, "circular" if wrap else "constant")
        return group_l2_pool(padded, len(self.bell), 1, weight=torch.outer(self.bell, self.bell), eps=eps)[:, 0]


class Torus(Sheet):
    """Overlapping pools on a square sheet that wraps round. Neighbours share pools, which orders the filters."""

    band: Tensor

    def __init__(self, side: int, window: int, sigma: float) -> None:
        super().__init__(window, sigma)
        self.side, self.count = side, side * side
        offsets = (torch.arange(side)[:, None] - torch.arange(side) + window // 2) % side
        self.register_buffer("band", F.pad(self.bell, (0, side - window))[offsets], persistent=False)

    def norms(self, z: Tensor, eps: float = 0.0) -> Tensor:
        return self.pool(z.unflatten(1, (self.side, self.side)), eps, wrap=True).flatten(1)

    def forward(self, z: Tensor) -> Tensor:
        return (EPS + self.sums(z.square())).sqrt().sum(-1)

    def sums(self, x: Tensor) -> Tensor:
        """`P x`. P is symmetric, and a product of one band for the rows and one for the columns."""
        return (self.band @ (x.unflatten(-1, (self.side, self.side)) @ self.band)).flatten(-2)

    spread = sums

    def infer(
        self, y: Tensor, dictionary: Tensor, alpha: float, guess: Tensor | None = None, gamma: float = 0
    ) -> Tensor:
        """As `L1.infer`. Overlapping pools have no shrinkage, so each step bounds the penalty by a parabola."""

        def prox(pulled: Tensor, z: Tensor, curvature: float) -> Tensor:
            return pulled / (curvature + alpha * self.spread((EPS + self.sums(z.square())).rsqrt()))

        if guess is None:
            return guided_descent(y, dictionary, y.new_zeros(len(y), self.count), gamma, prox, UNGUIDED_STEPS)
        return guided_descent(y, dictionary, guess, gamma, prox, GUIDED_STEPS)

    def layout(self) -> Layout:
        return torus_layout(self.side)
