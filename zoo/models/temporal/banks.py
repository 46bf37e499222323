"""A bank of convolutional filters, and the objectives that it may learn from (Goroshin et al., ICCV 2015)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zoo.core.errors import ZooError
from zoo.core.model import Model
from zoo.core.settings import check_range
from zoo.models.sparse.coder import CoderConfig
from zoo.models.sparse.constraints import along_unit, random_atoms, unit_rows
from zoo_kernels import group_l2_pool

Objective = Literal["slow", "sparse", "group", "drlim", "supervised", "random"]
GROUP = 4  # features in a pool
STRIDE = 2  # of the filters
WINDOW = 4  # a pool's side on the maps; pools overlap by half
CROP = 32
CLASSES = 10


@dataclass(frozen=True)
class SlowSparseConfig(CoderConfig):
    """`patch_size` is the filters' side, `atoms` their number, and `alpha` the weight of sparsity."""

    beta: float = 1.0  # the weight of slowness, or of group sparsity
    rivals: tuple[Objective, ...] = ("sparse", "group", "drlim", "supervised", "random")  # kept for comparison
    frame_side: int = 96  # frames are scaled down to this shorter side

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, 0, 1e6, "beta")
        check_range(self, CROP, 4096, "frame_side")
        check_range(self, 3, CROP - 1, "patch_size")
        if self.atoms % GROUP or not self.patch_size % 2:
            raise ZooError(
                f"atoms must be a multiple of {GROUP} and patch_size odd, got {self.atoms}, {self.patch_size}"
            )
        if "slow" in self.rivals or len(set(self.rivals)) < len(self.rivals):
            raise ZooError(f"rivals must differ from each other and from slow, got {list(self.rivals)}")


def pooled(h: Tensor) -> Tensor:
    """`|h|_P`, over four features and over space."""
    return group_l2_pool(h, (GROUP, WINDOW, WINDOW), (GROUP, WINDOW // 2, WINDOW // 2))


class Bank(Model):
    """`h = relu(W_e x + b)`. Under the objective "slow", for two neighbouring frames,

    `L = sum over both of (|W_d h - x|^2 + alpha |h|_1) + beta sum_i abs(|h_t|_P_i - |h_t'|_P_i)`.

    "sparse" drops the last term, and "group" puts the pools' norms in its place. "drlim" has no decoder: it pulls
    neighbours' pools together, and pushes others' apart. "supervised" learns through a linear classifier of the pools.
    """

    config: SlowSparseConfig

    def __init__(self, config: SlowSparseConfig, objective: Objective) -> None:
        super().__init__(config)
        self.objective, atoms = objective, random_atoms(config.atoms, 1, config.patch_size, config.patch_size)
        self.encoder = nn.Conv2d(1, config.atoms, config.patch_size, STRIDE, config.patch_size // 2)
        self.encoder.weight.data.copy_(0.25 * atoms.data)
        self.encoder.bias.data.zero_()  # type: ignore[union-attr]
        if objective in ("slow", "sparse", "group"):
            self.decoder = atoms
        elif objective == "supervised":
            self.head = nn.Linear(config.atoms // GROUP * (2 * CROP // (STRIDE * WINDOW) - 1) ** 2, CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        return self.encoder(x).relu()

    def decode(self, h: Tensor) -> Tensor:
        return F.conv_transpose2d(h, along_unit(self.decoder, 3), None, STRIDE, self.config.patch_size // 2, STRIDE - 1)

    def filters(self) -> Tensor:
        return getattr(self, "decoder", self.encoder.weight).detach()[:, 0]

    def loss(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """`x` is whitened: labelled images, or first frames and then the frames after them. Sums are per pixel."""
        x, alpha, beta = batch["x"], self.config.alpha, self.config.beta
        h = self(x)
        if self.objective == "supervised":
            return {"nll": F.cross_entropy(self.head(pooled(h).flatten(1)), batch["labels"])}
        if self.objective == "drlim":
            now, later = pooled(h).flatten(1).chunk(2)
            near, far = ((now - other).square().mean(1).add(1e-8).sqrt() for other in (later, later.roll(1, 0)))
            return {"pull": near.mean(), "push": F.relu(1 - far).mean()}
        terms = {"reconstruction": (self.decode(h) - x).square().mean(), "sparsity": alpha * h.sum() / x.numel()}
        if self.objective == "slow":
            terms["slowness"] = beta * torch.sub(*pooled(h).chunk(2)).abs().sum() / x.numel()
        elif self.objective == "group":
            terms["groups"] = beta / 2 * pooled(h).sum() / x.numel()
        return terms

    def after_step(self) -> None:
        if hasattr(self, "decoder"):
            unit_rows(self.decoder, 3)
