"""What a strategy is, and the training of any energy by one."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from zoo.core.model import Model
from zoo.data.step import Step
from zoo.training.run import Run
from zoo.training.settings import Training


class Strategy(nn.Module):
    """An objective that makes an energy low at the data and higher elsewhere: `strategy(energy, y)` is its loss.

    An energy is any module from a batch (N, D) to (N,). Whatever is random happens in `draw`, so `loss` compiles.
    """

    def draw(self, energy: Any, y: Tensor) -> dict[str, Tensor]:
        """The further arguments of `loss`, such as noise."""
        return {}

    loss: Callable[..., Tensor]  # of the energy, y, and what was drawn

    def forward(self, energy: Any, y: Tensor) -> Tensor:
        with torch.no_grad():
            drawn = self.draw(energy, y)
        return self.loss(energy, y, **drawn)


class Learner(Model):
    """A model beside what only its training needs, such as persistent chains, so that a run resumes with both."""

    def __init__(self, model: Model, energy: nn.Module, strategy: Strategy) -> None:
        super().__init__(model.config)
        self.parts = nn.ModuleDict({"model": model, "strategy": strategy})
        self._energy = [energy]  # a part of the model, and not to be stored twice

    def loss(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {"loss": self.parts.strategy.loss(self._energy[0], **batch)}  # type: ignore[union-attr,operator]

    def save_pretrained(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        self.parts.model.save_pretrained(folder, overwrite=overwrite)  # type: ignore[union-attr,operator]


def learn(
    model: Model,
    energy: nn.Module,
    strategy: Strategy,
    data: Callable[[Step], Tensor],
    training: Training,
    run: Run,
    **options: Any,
) -> None:
    """Train `energy`, which is a part of `model`. The options are the training loop's."""
    from zoo.training.loop import fit

    @torch.no_grad()
    def batch(step: Step) -> dict[str, Tensor]:
        y = data(step)
        return {"y": y} | strategy.draw(energy, y)

    fit(Learner(model, energy, strategy), batch, training, run, **options)
