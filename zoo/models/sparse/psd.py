"""Predictive sparse decomposition (Kavukcuoglu, Ranzato and LeCun 2008), and LISTA as its two-stage form."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor

from zoo.core.settings import check_range

from .coder import CoderConfig
from .dictionary import SparseCoding
from .encoders import ENCODERS, cod_iterates
from .penalties import half_square
from .photos import Photos
from .solvers import after, code_error, lasso_iterates

SCORED_PATCHES = 4096
MOST_STEPS = 1000


@dataclass(frozen=True)
class PSDConfig(CoderConfig):
    encoder: Literal["tanh", "shrink", "lista", "lcod", "alista"] = "shrink"
    depth: int = 1  # the steps of the last three
    form: Literal["joint", "two-stage", "encoder-only"] = "joint"
    gamma: float = 1.0  # the weight of the prediction in the joint form

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, 1, 1000, "depth")
        check_range(self, 1e-6, 1e6, "gamma")


class PSD(SparseCoding):
    """`E = 0.5 |y - D z|^2 + alpha penalty(z) + 0.5 gamma |z - g(y)|^2`. Once trained, only the encoder g runs.

    The forms differ in the z that training uses. Joint: the minimum of E. Two-stage: the minimum without the
    last term, in a fixed dictionary. Encoder-only: `g(y)` itself.
    """

    architecture = "psd"
    config_class: ClassVar[type] = PSDConfig
    summary = "Predictive sparse decomposition: a dictionary, and an encoder that guesses its codes in one pass."
    metrics: ClassVar = {
        "code_error": "Code error (% of the exact code's energy)",
        "ista_5_error": "Code error of five steps of ISTA (%)",
        "fista_error": "Code error of FISTA with as many steps (%)",
        "cod_error": "Code error of coordinate descent with as many steps (%)",
        "fista_steps": "Steps that FISTA needs for this error",
        "fista_ratio": "The same, over the encoder's steps",
        "fista_ratio_after_first": "That ratio when neither counts its first shrinkage, which needs no S",
    }

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.encoder = ENCODERS[config.encoder](config.components, config.atoms, config.depth)
        self.dictionary.requires_grad_(config.form != "two-stage")
        self.start_encoder()

    @torch.no_grad()
    def start_encoder(self) -> None:
        self.encoder.start(self.dictionary, self.config.alpha)

    def encode(self, y: Tensor) -> Tensor:
        return self.encoder(y)

    def training_batch(self, y: Tensor) -> dict[str, Tensor]:
        config = self.config
        if config.form == "joint":
            return {"y": y, "z": self.penalty.infer(y, self.dictionary, config.alpha, self.encoder(y), config.gamma)}
        return {"y": y, "z": self.infer(y)} if config.form == "two-stage" else {"y": y}

    def loss(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        guess = self.encoder(batch["y"])
        if self.config.form == "encoder-only":
            return self.energy(batch["y"], guess)
        prediction = {"prediction": self.config.gamma * half_square(batch["z"] - guess)}
        return prediction if self.config.form == "two-stage" else self.energy(batch["y"], batch["z"]) | prediction

    def score(self, photos: Photos) -> dict[str, float]:
        """Errors are to the lasso's exact solution, which knows nothing of the encoder."""
        y, depth = self.signals(photos, SCORED_PATCHES), self.encoder.depth
        exact, problem = self.infer(y), (y, self.dictionary, self.config.alpha)
        error = code_error(self.encode(y), exact)
        fista = enumerate(islice(lasso_iterates(*problem, accelerate=True), MOST_STEPS), 1)
        steps = next((step for step, z in fista if code_error(z, exact) <= error), MOST_STEPS)
        return {
            "code_error": error,
            "ista_5_error": code_error(after(5, lasso_iterates(*problem, accelerate=False)), exact),
            "fista_error": code_error(after(depth, lasso_iterates(*problem, accelerate=True)), exact),
            "cod_error": code_error(after(depth, cod_iterates(*problem, depth)), exact),
            "fista_steps": float(steps),
            "fista_ratio": steps / depth,
        } | ({"fista_ratio_after_first": (steps - 1) / (depth - 1)} if depth > 1 else {})


class LearnedSolver(PSD):
    architecture = "lista"
    summary = "A few steps of a sparse solver, with matrices trained to give the converged codes (LISTA)."
