"""A Boltzmann machine of binary images and their labels."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from zoo.core.errors import ZooError, unknown
from zoo.core.model import Model
from zoo.core.results import TOP, Ranking, attempt, attempts, check_top, ranking
from zoo.core.settings import check_range
from zoo.data.datasets import locate
from zoo.data.folders import named_images, shown_images
from zoo.data.handwriting import read_digit
from zoo.data.images import ImageInput, one_or_several, read_image
from zoo.data.official import DIGITS
from zoo.data.store import NO_LABEL
from zoo.models.sparse.image_model import as_picture

from .answers import soft_minimum
from .boltzmann import BoltzmannMachine, bernoulli
from .mnist import SIDE, Digits, load_digits
from .seeded import seeded

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SAMPLING_SWEEPS, MOST_SAMPLES, FRAMES = 500, 4096, 40


@dataclass(frozen=True)
class RBMConfig:
    image_size: int = SIDE
    hidden: int = 500
    labels: tuple[str, ...] = DIGITS  # none gives the plain RBM
    reframe: bool = True  # find the ink in a user's picture, and frame it as MNIST does
    annealing_steps: int = 20_000  # of the estimate of log Z
    annealing_chains: int = 64

    def __post_init__(self) -> None:
        check_range(self, 1, 10**7, "image_size", "hidden", "annealing_steps", "annealing_chains")


class RBM(Model):
    architecture = "rbm"
    config_class = RBMConfig
    config: RBMConfig
    summary = (
        "A restricted Boltzmann machine of binary images, with the label among its visible units. One energy gives an "
        "image's likelihood, names it, and draws new ones of any label."
    )
    task = "image-classification"
    metrics: ClassVar = {
        "log_likelihood": "Log-likelihood (nats)",
        "log_likelihood_reverse": "By reverse annealing (nats)",
        "log_likelihood_independent": "Independent pixels (nats)",
        "accuracy": "Accuracy (%)",
    }
    usage = (
        'print(model.predict("digit.png"))  # [{"label": ..., "score": ...}, ...], best first\n'
        'model.sample(16, label="3").save("threes.png")'
    )
    commands = ("sample", "energy")

    def __init__(self, config: RBMConfig) -> None:
        super().__init__(config)
        self.machine = BoltzmannMachine(config.image_size**2, config.hidden, len(config.labels))

    def visible(self, bits: Tensor, labels: Tensor) -> Tensor:
        """The bits with their labels. A missing label is drawn from the model, which makes it a latent variable."""
        if not self.config.labels:
            return bits
        if (missing := labels == NO_LABEL).any():
            guesses = torch.multinomial((-self.machine.label_energies(bits[missing])).softmax(1), 1)
            labels = labels.masked_scatter(missing, guesses)
        return torch.cat([bits, F.one_hot(labels, len(self.config.labels))], 1)

    def forward(self, bits: Tensor) -> Tensor:
        """The free energy of (N, pixels) bits under each label."""
        return self.machine.label_energies(bits)

    def read(self, image: ImageInput) -> Tensor:
        """A picture as a row of grey levels in [0, 1]."""
        size = self.config.image_size
        if self.config.reframe:
            image = read_digit(image)
        return torch.from_numpy(read_image(image, size, channels=1).ravel() / 255).to(self.machine.mean)

    def predict(self, images: ImageInput | Iterable[ImageInput], top: int = TOP) -> Any:  # type: ignore[override]
        """The `top` labels by `p(label | pixels)`; for several pictures, one such list each."""
        if not self.config.labels:
            raise ZooError("this machine has no label units: use its methods `energy` and `sample`")
        check_top(top)
        return one_or_several(images, lambda each: (attempt(self._ranking, image, top) for image in each))

    def _ranking(self, image: ImageInput, top: int) -> Ranking:
        with self.inference():
            return ranking((-self(self.read(image)[None])[0]).softmax(0), self.config.labels, top)

    def predict_arguments(self, arguments: Sequence[str]) -> Iterator[tuple[str, Any]]:
        return attempts(named_images(arguments), self.predict)

    def energy(self, image: ImageInput) -> float:
        """The free energy of a picture's bits, with the label summed out: an anomaly score."""
        with self.inference():
            return soft_minimum(self(self.read(image).round()[None]), beta=1).item()

    def sample(self, count: int = 64, label: str | None = None, seed: int = 0) -> Image.Image:
        """A sheet of samples, of each label in turn or of one."""
        if not 1 <= count <= MOST_SAMPLES:
            raise ZooError(f"count must be from 1 to {MOST_SAMPLES}, got {count}")
        return self.sheet(self.dream(count, label, seed), math.ceil(count**0.5))

    def dream(self, count: int, label: str | None, seed: int) -> Tensor:
        """The pixels' probabilities at the end of chains annealed from noise, under one label or each in turn."""
        labels = self.config.labels
        if label is not None and str(label) not in labels:
            raise unknown("label", str(label), labels)
        wanted = range(min(count, len(labels))) if label is None else [labels.index(str(label))]
        machines = [self.machine.given(number) for number in wanted] or [self.machine]
        betas = torch.linspace(0, 1.25, min(SAMPLING_SWEEPS, self.config.annealing_steps) + 1).clamp(max=1)
        with seeded(seed, self.device), self.inference():
            columns = []
            for machine in machines:
                noise = machine.draw_visible(machine.base_bias.expand(-(-count // len(machines)), -1))
                columns.append(machine.expected_bits(machine.anneal(noise, betas)[0]))
        return torch.stack(columns, 1).flatten(0, 1)[:count]

    def wander(self, pixels: Tensor, frames: int) -> Tensor:
        """Each picture, and then its Gibbs chain at every twentieth sweep: (N * frames, pixels)."""
        with seeded(0, self.device), self.inference():
            v, seen = self.visible(bernoulli(pixels), pixels.new_full((len(pixels),), NO_LABEL).long()), [pixels]
            for _ in range(frames - 1):
                seen.append(self.machine.expected_bits(v := self.machine.gibbs(v, 20)))
        return torch.stack(seen, 1).flatten(0, 1)

    def sheet(self, pixels: Tensor, columns: int) -> Image.Image:
        side = self.config.image_size
        cells = F.pad(pixels, (0, 0, 0, -len(pixels) % columns)).view(-1, columns, side, side)
        return as_picture(cells.transpose(1, 2).reshape(1, -1, columns * side))

    def evaluate(self, data: str | os.PathLike[str] | None = None) -> dict[str, float]:
        source = locate(data, self.record.dataset)
        return self.score(load_digits(source, "test", self.config.image_size, self.config.labels))

    def score(self, digits: Digits) -> dict[str, float]:
        """The likelihood is that of the pixels alone, with the label summed out."""
        machine, steps, chains = self.machine, self.config.annealing_steps, self.config.annealing_chains
        with seeded(0, self.device), self.inference():
            bits, labels = bernoulli(digits.pictures.flatten(1) / 255).to(self.device), digits.labels.to(self.device)
            energies = torch.cat([machine.label_energies(batch) for batch in bits.split(500)])
            unnormalised = (-energies).logsumexp(1).mean().item()
            rows = torch.randint(len(bits), (chains,))
            samples = machine.gibbs(self.visible(bits[rows], labels[rows]), steps // 10)
            independent = F.binary_cross_entropy(machine.mean[: machine.features], bits.mean(0), reduction="sum")
            results = {
                "log_likelihood": unnormalised - machine.annealed_log_partition(steps, chains),
                "log_likelihood_reverse": unnormalised - machine.annealed_log_partition(steps, reverse=samples),
                "log_likelihood_independent": -independent.item(),
            }
        if self.config.labels and (known := labels != NO_LABEL).any():
            results["accuracy"] = 100 * (energies.argmin(1) == labels)[known].float().mean().item()
        return results

    def sample_outputs(self) -> tuple[float, ...]:
        with self.inference():
            return tuple(self.machine.label_energies(self.machine.mean[None, : self.machine.features])[0].tolist())

    def figure(self, inputs: Any = ()) -> "Figure":
        from .digit_figures import machine_figure

        return machine_figure(self, shown_images(inputs) if inputs else ())

    def animation(self, inputs: Any = ()) -> list[Image.Image]:
        """Gibbs chains, from the inputs or from samples."""
        start = torch.stack([self.read(image) for image in shown_images(inputs)]) if inputs else self.dream(40, None, 0)
        frames = self.wander(start, FRAMES).unflatten(0, (len(start), FRAMES)).unbind(1)
        return [self.sheet(frame, min(10, len(start))) for frame in frames]
