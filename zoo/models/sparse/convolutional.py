"""Convolutional sparse coding, `0.5 |y - sum_k d_k * z_k|^2 + alpha |z|_1`, and its PSD (Kavukcuoglu et al. 2010)."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor, nn

from zoo.core.errors import ZooError
from zoo.core.settings import check_range
from zoo_kernels.sparse_encode import shrink

from .coder import Coder, CoderConfig
from .constraints import along_unit, random_atoms, unit_rows
from .convolution import analyse, lipschitz, synthesise
from .image_model import scoring_generator
from .photos import Photos
from .solvers import after, code_error, proximal_descent

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SCORED_CROPS, SCORED_SIZE = 16, 48
CONVERGED = 10  # times the config's iterations


@dataclass(frozen=True)
class ConvolutionalConfig(CoderConfig):
    patch_size: int = 9
    components: int = 60
    atoms: int = 32
    alpha: float = 0.5
    iterations: int = 30  # of FISTA
    gamma: float = 1.0  # the weight of PSD's prediction

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, 1, 10_000, "iterations")
        check_range(self, 1e-6, 1e6, "gamma")
        if self.patch_size % 2 == 0:
            raise ZooError(f"patch_size must be odd, got {self.patch_size}")


class ConvSparseCoding(Coder):
    architecture = "conv-sparse-coding"
    config_class = ConvolutionalConfig
    summary = "A convolutional dictionary for whitened photos, with codes found by FISTA."
    metrics: ClassVar = {
        "objective": "Energy of 100 pixels at their best code",
        "random_objective": "The same with random filters",
        "active": "Entries of a code that are not zero (%)",
        "code_error": "Code error (% of the converged code's energy)",
        "ista_5_error": "Code error of five steps of ISTA (%)",
    }
    most_values = 2**26

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.dictionary = random_atoms(config.atoms, 1, config.patch_size, config.patch_size)

    def whiten(self, pixels: Tensor) -> Tensor:
        return self.whitening.images(pixels)

    def iterates(
        self, y: Tensor, filters: Tensor, guess: Tensor | None = None, accelerate: bool = True
    ) -> Iterator[Tensor]:
        """A guess is the start, and adds PSD's term to the energy."""
        gamma = 0 if guess is None else self.config.gamma
        start, L = torch.zeros_like(analyse(y, filters)) if guess is None else guess, lipschitz(filters) + gamma

        def step(z: Tensor) -> Tensor:
            pull = analyse((y - synthesise(z, filters)) / L, filters)
            return shrink((torch.lerp(z, start, gamma / L) if gamma else z) + pull, self.config.alpha / L)

        return proximal_descent(step, start, accelerate)

    def encode(self, y: Tensor) -> Tensor:
        return after(self.config.iterations, self.iterates(y, self.dictionary))

    def energy(self, y: Tensor, z: Tensor, filters: Tensor) -> dict[str, Tensor]:
        """Of a pixel."""
        misfit = 0.5 * (y - synthesise(z, filters)).square().mean()
        return {"reconstruction": misfit, "penalty": self.config.alpha * z.abs().sum() / y.numel()}

    def training_batch(self, y: Tensor) -> dict[str, Tensor]:
        return {"y": y, "z": self.encode(y)}

    def loss(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return self.energy(batch["y"], batch["z"], along_unit(self.dictionary, 3))

    def after_step(self) -> None:
        unit_rows(self.dictionary, 3)

    def filters(self) -> Tensor:
        return self.dictionary.detach()[:, 0]

    def maps(self, pixels: Tensor, stride: int | None) -> Tensor:
        """By default at every pixel."""
        self.check_size(pixels.numel() * self.config.atoms)
        return self(pixels[None])[0, :, ::stride, ::stride].movedim(0, -1).contiguous()

    def converged(self, y: Tensor, filters: Tensor) -> Tensor:
        return after(CONVERGED * self.config.iterations, self.iterates(y, filters))

    def score(self, photos: Photos) -> dict[str, float]:
        y = self.signals(photos, SCORED_CROPS, photos.at_most(SCORED_SIZE))
        noise = unit_rows(torch.randn(self.dictionary.shape, generator=scoring_generator()), 3).to(y)
        exact = self.converged(y, self.dictionary)
        return {
            "objective": 100 * float(sum(self.energy(y, exact, self.dictionary).values())),
            "random_objective": 100 * float(sum(self.energy(y, self.converged(y, noise), noise).values())),
            "active": 100 * exact.count_nonzero().item() / exact.numel(),
            "code_error": code_error(self.encode(y), exact),
            "ista_5_error": code_error(after(5, self.iterates(y, self.dictionary, accelerate=False)), exact),
        }

    def draw(self, photos: Photos) -> "Figure":
        from .figures import filters_and_maps

        return filters_and_maps(self, photos)


class ConvPSD(ConvSparseCoding):
    """Adds `0.5 gamma |z - shrink(W * y, theta)|^2`. Once trained, only that encoder runs."""

    architecture = "conv-psd"
    summary = "Convolutional predictive sparse decomposition: one convolution and a shrinkage guess the codes."

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.W = nn.Parameter(self.dictionary.detach().clone())
        self.log_theta = nn.Parameter(torch.full((config.atoms, 1, 1), max(config.alpha, 1e-6) / config.atoms).log())

    def encode(self, y: Tensor) -> Tensor:
        return shrink(analyse(y, self.W / self.config.atoms), self.log_theta.exp())  # W is of D's size, for one rate

    def training_batch(self, y: Tensor) -> dict[str, Tensor]:
        return {"y": y, "z": after(self.config.iterations, self.iterates(y, self.dictionary, self.encode(y)))}

    def loss(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        error = (batch["z"] - self.encode(batch["y"])).square().sum() / batch["y"].numel()
        return super().loss(batch) | {"prediction": 0.5 * self.config.gamma * error}
