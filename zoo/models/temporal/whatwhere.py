"""What and where through temporal constancy (Gregor and LeCun 2010): `y_t ~ D (c * s_t)`, with `c = A h`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zoo.core.settings import check_range
from zoo.models.invariant.gabor import fit_gabors
from zoo.models.invariant.invariance import invariance_curves
from zoo.models.invariant.layouts import Layout
from zoo.models.invariant.topography import angle_between, topography
from zoo.models.sparse.coder import CoderConfig, PatchCoder
from zoo.models.sparse.constraints import along_unit, random_atoms, unit_rows
from zoo.models.sparse.image_model import scoring_generator
from zoo.models.sparse.penalties import half_square
from zoo.models.sparse.photos import Photos
from zoo_kernels.sparse_encode import shrink

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LEAST_GATE = 1e-4
TIED = 4  # a cell's strongest filters, which are measured and drawn
ALIGNED_DEGREES = 22.5  # half of chance
SCORED_CLIPS = 1024


@dataclass(frozen=True)
class WhatWhereConfig(CoderConfig):
    """`atoms` counts the simple cells, and `alpha` weighs their penalty."""

    cells: int = 16  # complex ones
    beta: float = 1.0  # the weight of their penalty
    frames: int = 4  # of a clip
    speed: int = 2  # the most pixels that its window moves along an axis, from frame to frame
    rounds: int = 12  # of inference

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, TIED, 16384, "atoms")
        check_range(self, 1, 4096, "cells", "rounds")
        check_range(self, 1, 16, "frames", "speed")
        check_range(self, 1e-6, 1e6, "alpha", "beta")

    @property
    def reach(self) -> int:
        """The side of the square that holds a clip."""
        return self.patch_size + self.speed * (self.frames - 1)


class WhatWhere(PatchCoder):
    """`E = sum_t (0.5 |y_t - D (A h * s_t)|^2 + alpha |s_t|_1) + beta |h|_1`, with A and h not negative.

    h is the what, one for a clip, and each `s_t` a where. Encoders learn to guess both, and only they run afterwards.
    """

    architecture = "what-where"
    config_class = WhatWhereConfig
    summary = (
        "Complex cells learnt from temporal constancy (Gregor and LeCun, 2010). A drifting patch is explained as the "
        "product of a what, which stays the same through the clip, and a where for each frame."
    )
    usage = 'print(model.predict("photo.jpg").shape)  # the what: (rows, columns, cells)'
    metrics: ClassVar = {
        "shift_what": "Change of the what under shifts of 1 to 8 pixels (unrelated patches: 1)",
        "shift_where": "The same for the where",
        "shift_where_magnitude": "The same for the where without its signs",
        "shift_shuffled_what": "The same for a what whose cells read shuffled filters",
        "oriented_cells": "Cells whose four strongest filters differ by under 22.5 degrees on average (%)",
        "worst_cell": "That difference in the worst cell (degrees; chance is 45)",
        "orientation_difference": "That difference over all cells, among the filters that fit a Gabor",
        "orientation_shuffled": "The same, with the filters shuffled",
        "order_p": "p-value of that order, by 999 shuffles",
        "position_difference": "Difference in position among them (pixels)",
        "gabor": "Filters that fit a Gabor, with R^2 over 0.6 (%)",
        "explained": "Variance of clips explained by the inferred codes (%)",
        "explained_by_encoders": "The same for the encoders' codes",
    }
    config: WhatWhereConfig

    def __init__(self, config: WhatWhereConfig) -> None:
        super().__init__(config)
        self.dictionary = random_atoms(config.atoms, config.components)
        # Each cell starts with its own share of the random filters. Cells that start alike stay alike.
        own = torch.arange(config.atoms) * config.cells // config.atoms == torch.arange(config.cells)[:, None]
        self.log_A = nn.Parameter(torch.where(own, 0, -5.0))
        self.W = nn.Parameter(0.5 * self.dictionary.detach().clone())
        self.log_threshold = nn.Parameter(torch.full((config.atoms,), -1.5))
        self.G = nn.Parameter(torch.ones(config.atoms))
        self.V, self.bias = nn.Parameter(self.A.detach().clone()), nn.Parameter(torch.zeros(config.cells))

    @property
    def A(self) -> Tensor:
        """A row for each complex cell, which sums to one. At unit length, cells would gain by gating every filter."""
        return self.log_A.softmax(1)

    def encode(self, y: Tensor) -> Tensor:
        """The simple cells' responses `u = shrink(W y)`, from which both codes are guessed."""
        return shrink(y @ self.W.T, self.log_threshold.exp())

    def where(self, u: Tensor) -> Tensor:
        return self.G * u.asinh()

    def what(self, u: Tensor) -> Tensor:
        """For a clip's responses (N, frames, atoms). Inference gives an h that grows as the root of their size."""
        return ((u.abs().mean(1) @ self.V.T + LEAST_GATE).sqrt() + self.bias).relu()

    def features(self, z: Tensor) -> Tensor:
        return self.what(z[:, None])

    def codes(self, clips: Tensor) -> tuple[Tensor, Tensor]:
        """The what (N, cells) and the wheres (N, frames, atoms) of grey clips (N, frames, size, size) in [0, 1]."""
        u = self.encode(self.whitening(clips))
        return self.what(u), self.where(u)

    def combine(self, what: Tensor, where: Tensor) -> Tensor:
        """The whitened frames `D (A h * s_t)`."""
        return (self.gates(what) * where) @ self.dictionary

    def decode(self, z: Tensor) -> Tensor:
        return self.combine(self.features(z), self.where(z)[:, None])[:, 0]

    def gates(self, h: Tensor) -> Tensor:
        """c, as (N, 1, atoms)."""
        return (h @ self.A + LEAST_GATE)[:, None]

    @torch.no_grad()
    def infer(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """h and s for whitened clips (N, frames, components), at a local minimum of E. They have no gradient."""
        from .gated_descent import descend

        config, D, A = self.config, self.dictionary, self.A
        pulls, gram, gating = (x.float().cpu().contiguous() for x in (y @ D.T, D @ D.T, A))
        h, u = torch.full((len(y), len(A)), len(D) / len(A)), torch.zeros_like(pulls)  # every gate is about 1
        descend(pulls, gram, gating, config.alpha, config.beta, LEAST_GATE, config.rounds, h, u)
        return h.to(y), u.to(y) / self.gates(h.to(y))

    def training_batch(self, y: Tensor) -> dict[str, Tensor]:
        h, s = self.infer(y)
        return {"y": y, "h": h, "s": s, "u": self.gates(h) * s}

    def loss(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """E with u and h held, and the encoders' errors."""
        y, h, u, config = batch["y"], batch["h"], batch["u"], self.config
        guess = self.encode(y)
        return {
            "reconstruction": half_square(y - u @ along_unit(self.dictionary)),
            "sparsity": (config.alpha * (u / self.gates(h)).abs().sum() + config.beta * h.sum()) / len(y),
            "what": half_square(h - self.what(guess)),
            "where": half_square(batch["s"] - self.where(guess)),
        }

    def after_step(self) -> None:
        unit_rows(self.dictionary)
        self.V.clamp_(min=0)

    def whiten(self, pixels: Tensor) -> Tensor:
        """A patch gives a signal. A crop that is larger gives a clip, under a window that drifts across it."""
        if pixels.shape[-1] == self.config.patch_size:
            return super().whiten(pixels)
        return self.whitening(drifting(pixels[:, 0], self.config))

    def tied(self) -> Tensor:
        """(cells, TIED): each cell's strongest filters."""
        return self.A.detach().cpu().argsort(dim=1, descending=True, stable=True)[:, :TIED]

    def compared(self, pixels: Tensor) -> dict[str, Tensor]:
        u = self.encode(self.whiten(pixels))
        shuffled, where = u[:, torch.randperm(u.shape[1], generator=scoring_generator())], self.where(u)
        kinds = {"what": self.features(u), "where": where, "where_magnitude": where.abs()}
        return kinds | {"shuffled_what": self.features(shuffled)}

    def curves(self, photos: Photos) -> dict[str, list[float]]:
        return invariance_curves(self.compared, photos, self.config.patch_size, self.device)["shift"]

    def score(self, photos: Photos) -> dict[str, float]:
        results = {f"shift_{name}": sum(curve[1:]) / len(curve[1:]) for name, curve in self.curves(photos).items()}
        gabors, tied = fit_gabors(self.filters()), self.tied()
        angles, members = gabors.orientation[tied], F.one_hot(tied, self.config.atoms).sum(1).float()
        spreads = angle_between(angles[:, None], angles[:, :, None], torch.pi).rad2deg().sum((1, 2)) / (TIED**2 - TIED)
        results["oriented_cells"] = 100 * (spreads < ALIGNED_DEGREES).float().mean().item()
        results["worst_cell"] = spreads.max().item()
        results["gabor"] = 100 * gabors.good.float().mean().item()
        results |= topography(gabors, gabors.good, Layout("groups", (members.T @ members).clamp(max=1).triu(1), tied))
        crops = photos.crops(SCORED_CLIPS, self.config.reach, scoring_generator()).to(self.device)
        clips = drifting(crops[:, 0], self.config, scoring_generator())
        y = self.whitening(clips)
        for name, codes in {"explained": self.infer(y), "explained_by_encoders": self.codes(clips)}.items():
            results[name] = 100 * (1 - (y - self.combine(*codes)).square().sum() / y.square().sum()).item()
        return {name: results[name] for name in self.metrics if name in results}

    def draw(self, photos: Photos) -> "Figure":
        from .figures import complex_cells

        return complex_cells(self, photos)


def drifting(crops: Tensor, config: WhatWhereConfig, generator: torch.Generator | None = None) -> Tensor:
    """Clips (N, frames, size, size) from crops (N, reach, reach): a window that moves at a random, steady velocity."""
    size, side = config.patch_size, 2 * config.speed + 1
    draw = torch.randint(side**2 - 1, (len(crops), 1), generator=generator)
    draw += draw >= side**2 // 2  # never still
    rows, columns = (
        velocity * torch.arange(config.frames) - velocity.clamp(max=0) * (config.frames - 1)
        for velocity in (draw // side - config.speed, draw % side - config.speed)
    )
    return crops.unfold(1, size, 1).unfold(2, size, 1)[torch.arange(len(crops))[:, None], rows, columns]
