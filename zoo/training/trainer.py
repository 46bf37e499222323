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

from .replay import Replayed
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
        self.optimizers, self.steps_done = optimizers, 0
        self.rates = [group["lr"] for group in self._groups()]
        objective = Objective(model)
        if training.compiles:
            objective.compile(fullgraph=True, dynamic=False, backend=compile_backend(model.device))
        self.objective = accelerator.prepare_model(objective)
        self.floats, self.averaged_floats = _floats(model), _floats(self.average)
        self.update = Replayed(self._update, model.device) if self._can_replay() else self._update
        for group in self._groups() if self._can_replay() else ():  # a graph reads the rate from the device
            group.update(lr=torch.tensor(group["lr"], device=model.device), capturable=True)

    def _can_replay(self) -> bool:
        alone = self.accelerator.num_processes == 1 and self.accelerator.scaler is None
        capturable = all("capturable" in group for group in self._groups())
        return self.model.replayable and self.model.device.type == "cuda" and alone and capturable

    def _groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self.optimizers for group in optimizer.param_groups]

    def step(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        for group, full_rate in zip(self._groups(), self.rates, strict=True):
            rate = full_rate * self.training.rate(self.steps_done)
            group["lr"] = group["lr"].fill_(rate) if isinstance(group["lr"], Tensor) else rate
        terms = self.update(batch)
        self.steps_done += 1
        decay = min(self.training.ema, self.steps_done / (self.steps_done + 9))  # forgets the random start
        with torch.no_grad():
            self.model.after_step()
            torch._foreach_lerp_(self.averaged_floats, self.floats, 1 - decay)
        return terms

    def _update(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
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
        for optimizer in self.optimizers:
            scaler.step(optimizer) if scaler else optimizer.step()
            optimizer.zero_grad()
        if scaler:
            scaler.update()
        return {name: term.detach() for name, term in terms.items()}

    def is_finite(self) -> Tensor:
        return nn.utils.get_total_norm(self.floats, 1, foreach=True).isfinite()

    def _parts(self) -> list[Any]:
        return [self.model, self.average, *self.optimizers, *filter(None, [self.accelerator.scaler])]

    def state_dict(self) -> dict[str, Any]:
        return {"steps_done": self.steps_done, "parts": [part.state_dict() for part in self._parts()]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.steps_done = state["steps_done"]
        for part, saved in zip(self._parts(), state["parts"], strict=False):  # only float16 has a scaler
            if isinstance(part, Optimizer):  # its options suit this device, and the saved ones may not
                saved = saved | {"param_groups": part.state_dict()["param_groups"]}
            part.load_state_dict(saved)


def _floats(module: nn.Module) -> list[Tensor]:
    return [x for x in (*module.parameters(), *module.buffers()) if x.is_floating_point()]
