"""One step of training, and the state that it changes."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

import torch
from accelerate import Accelerator
from torch import Tensor, nn
from torch.optim import Optimizer

from zoo.core.devices import compile_backend
from zoo.core.model import Model

from .settings import Training


class Objective(nn.Module):
    """A model's loss as a `forward`, which is what compilation, autocast and data parallelism wrap."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return self.model.loss(batch)


class Trainer:
    def __init__(
        self, model: Model, optimizers: Sequence[Optimizer], training: Training, accelerator: Accelerator
    ) -> None:
        self.model, self.training, self.accelerator = model.train(), training, accelerator
        self.average = deepcopy(model).eval().requires_grad_(False)
        self.rates = [[group["lr"] for group in optimizer.param_groups] for optimizer in optimizers]
        self.optimizers, self.steps_done = optimizers, 0
        objective = Objective(model)
        if training.compiles:
            objective.compile(fullgraph=True, dynamic=False, backend=compile_backend(model.device))
        self.objective = accelerator.prepare_model(objective)
        self.floats, self.averaged_floats = _floats(model), _floats(self.average)

    def step(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        # Every model and image size is a recompilation of one function, and by default the ninth is an error.
        with torch._dynamo.config.patch(recompile_limit=256):
            terms = self.objective(batch)
        self.accelerator.backward(sum(terms.values()))
        # One scaler serves all the optimisers; accelerate's wrapper would update it once for each.
        scaler = self.accelerator.scaler
        if self.training.clip_norm:
            for optimizer in self.optimizers if scaler else ():
                scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(self.model.parameters(), self.training.clip_norm, foreach=True)
        for optimizer, rates in zip(self.optimizers, self.rates, strict=True):
            for group, rate in zip(optimizer.param_groups, rates, strict=True):
                group["lr"] = rate * self.training.rate(self.steps_done)
            scaler.step(optimizer) if scaler else optimizer.step()
            optimizer.zero_grad()
        if scaler:
            scaler.update()
        self.steps_done += 1
        with torch.no_grad():
            self.model.after_step()
            self._update_average()
        return {name: term.detach() for name, term in terms.items()}

    def _update_average(self) -> None:
        decay = min(self.training.ema, self.steps_done / (self.steps_done + 9))  # forgets the random start
        torch._foreach_lerp_(self.averaged_floats, self.floats, 1 - decay)

    def is_finite(self) -> Tensor:
        return nn.utils.get_total_norm(self.floats, 1, foreach=True).isfinite()

    def _parts(self) -> list[Any]:
        return [self.model, self.average, *self.optimizers, *filter(None, [self.accelerator.scaler])]

    def state_dict(self) -> dict[str, Any]:
        return {"steps_done": self.steps_done, "parts": [part.state_dict() for part in self._parts()]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.steps_done = state["steps_done"]
        for part, saved in zip(self._parts(), state["parts"], strict=False):  # only float16 has a scaler
            part.load_state_dict(saved)


def _floats(module: nn.Module) -> list[Tensor]:
    return [x for x in (*module.parameters(), *module.buffers()) if x.is_floating_point()]
