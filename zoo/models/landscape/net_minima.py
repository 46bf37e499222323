"""Many ReLU nets of one hidden layer at each of several sizes, trained at once."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor, nn

from zoo.core.errors import ZooError
from zoo.core.model import Model
from zoo.core.settings import check_range
from zoo.data.datasets import locate
from zoo.data.official import DIGITS
from zoo.data.store import NO_LABEL
from zoo.models.energy.mnist import Digits, load_digits

from .sizes import check_sizes, mean_and_spread

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class NetsConfig:
    sizes: tuple[int, ...] = (25, 50, 100, 250, 500)  # hidden units
    starts: int = 32  # nets of each size
    image_size: int = 10
    labels: tuple[str, ...] = DIGITS

    def __post_init__(self) -> None:
        check_sizes(self.sizes)
        check_range(self, 2, 10**5, "starts", "image_size")


class Nets(nn.Module):
    """Independent nets of one size, as two products. Examples run along the last axis, so neither needs a copy."""

    def __init__(self, count: int, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.first = nn.Parameter(torch.randn(count * hidden, inputs) / inputs**0.5)
        self.second = nn.Parameter(torch.randn(count, outputs, hidden) / hidden**0.5)
        self.first_bias = nn.Parameter(torch.zeros(count * hidden, 1))
        self.second_bias = nn.Parameter(torch.zeros(count, outputs, 1))

    def forward(self, x: Tensor) -> Tensor:
        """From (N, inputs) to logits (count, outputs, N)."""
        hidden = torch.addmm(self.first_bias, self.first, x.T).relu_()
        return torch.baddbmm(self.second_bias, self.second, hidden.view(len(self.second), -1, len(x)))


class NetMinima(Model):
    architecture = "net-minima"
    config_class = NetsConfig
    config: NetsConfig
    summary = "Many small ReLU nets of several sizes, which differ within a size only in their first weights."
    task = "other"
    metrics: ClassVar = {"mean_25": "Mean loss at 25 hidden units, in thousandths of a nat"}
    usage = "print(model.minima)  # each net's loss, (sizes, starts)"
    minima: Tensor

    def __init__(self, config: NetsConfig) -> None:
        super().__init__(config)
        inputs, outputs = config.image_size**2, len(config.labels)
        self.nets = nn.ModuleList(Nets(config.starts, inputs, size, outputs) for size in config.sizes)
        self.register_buffer("minima", torch.zeros(len(config.sizes), config.starts))  # on the scored split

    def forward(self, pictures: Tensor) -> Tensor:
        """From uint8 (N, side, side) to logits (sizes, starts, classes, N)."""
        x = pictures.flatten(1) / 64 - 0.5
        return torch.stack([nets(x) for nets in self.nets])

    def losses(self, pictures: Tensor, labels: Tensor) -> Tensor:
        """Each net's mean cross-entropy."""
        logits = self(pictures)
        targets = labels.expand(logits.shape[0] * logits.shape[1], -1)
        return nn.functional.cross_entropy(logits.flatten(0, 1), targets, reduction="none").mean(1).view_as(self.minima)

    def loss(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """A sum, so that each net has the gradient that it would have alone."""
        return {"cross_entropy": self.losses(batch["pictures"], batch["labels"]).sum()}

    def final_losses(self, digits: Digits) -> Tensor:
        pictures, labels = (part.to(self.device) for part in digits.take(digits.labels != NO_LABEL)[:2])
        with self.inference():
            batches = zip(pictures.split(128), labels.split(128), strict=True)
            return torch.stack([self.losses(x, y) * len(y) for x, y in batches]).sum(0) / len(labels)

    def predict_arguments(self, arguments: Sequence[str]) -> Iterator[tuple[str, Any]]:
        raise ZooError("this is an experiment, and predicts nothing: use `zoo show` or `zoo eval`")

    def evaluate(self, data: str | os.PathLike[str] | None = None) -> dict[str, float]:
        digits = load_digits(locate(data, self.record.dataset), "test", self.config.image_size, self.config.labels)
        return mean_and_spread(self.config.sizes, 1000 * self.final_losses(digits))

    def sample_outputs(self) -> tuple[float, ...]:
        pictures = torch.full((1, self.config.image_size**2), 64, device=self.device)
        with self.inference():
            return tuple(self(pictures)[:, 0, 0, 0].tolist())

    def figure(self, inputs: Any = ()) -> "Figure":
        from .figures import nets_figure

        if inputs:
            raise ZooError("the figure of the nets' minima takes no input")
        return nets_figure(self)
