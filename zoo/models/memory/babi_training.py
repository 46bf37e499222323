"""Training on bAbI: linear start, then the softmaxes, then the choice of a restart."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer

from zoo.core.settings import check_range
from zoo.data.datasets import Source
from zoo.training.loop import fit
from zoo.training.optimizers import Muon
from zoo.training.recipe import Fitted, Recipe
from zoo.training.run import Run
from zoo.training.settings import Training

from .babi import Splits, flattened
from .lstm import StoryLSTM
from .memn2n import MemN2N
from .story_batches import story_batches
from .vocabulary import Numbered

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class HopTraining(Training):
    """With `optimizer="sgd"` it is the paper's: no momentum, a summed loss, and a rate that is halved in steps."""

    linear_start: float = 0.2  # so many times `steps` come first, with no softmax in the hops
    linear_rate: float = 0.01
    linear_decay: float = 0.1
    linear_time: bool = False  # the paper has the temporal encoding on, which hides task 16's signal
    noise: float = 0.1  # the chance of a gap in time before each sentence
    empty_memories: bool = False  # fill the gaps, as the paper does
    restart_clip: float = 1.0  # the largest norm of each restart's gradient
    clip_each_matrix: bool = False  # as the authors' program does
    hard_tasks: tuple[int, ...] = ()  # after linear start, these are drawn `hard_weight` times as often
    hard_weight: int = 4
    choose_by: Literal["train", "validation"] = "train"  # the error that picks a restart

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, 0, 1, "noise")
        check_range(self, 1, 100, "hard_weight")
        check_range(self, 0, 1000, "linear_start", "linear_rate", "linear_decay")
        check_range(self, 1e-9, 1e30, "restart_clip")

    def rate(self, step: int) -> float:
        return 0.5 ** (4 * step // self.steps) if self.optimizer == "sgd" else super().rate(step)


@dataclass(frozen=True)
class _LinearStart(HopTraining):
    def rate(self, step: int) -> float:
        return min(1, (step + 1) / 50)


def fit_memn2n(recipe: Recipe, data: Source, run: Run) -> Fitted:
    training: HopTraining = recipe.training
    splits = recipe.feed.load(data)
    config = recipe.config.fitted_to(splits)
    model, train = MemN2N(config).to(run.device), config.number(flattened(splits.train))

    def stage(settings: HopTraining, questions: Numbered, name: str) -> None:
        batches = story_batches(
            questions, settings.batch_size, run.device, config.memory_size, settings.noise, settings.empty_memories
        )
        optimizers = _optimizers(model, settings)
        fit(model, batches, settings, run, optimizers=lambda *_: optimizers, data_checksum=train.checksum(), stage=name)

    if steps := round(training.linear_start * training.steps):
        changes: dict[str, Any] = {
            "steps": steps,
            "learning_rate": training.linear_rate,
            "weight_decay": training.linear_decay,
        }
        with model.linear_start(training.linear_time):
            stage(_LinearStart(**vars(training) | changes), train, "linear")
    hard = [name for number in training.hard_tasks if (name := f"qa{number}") in splits.train]
    weights = [
        training.hard_weight if name in hard else 1 for name, questions in splits.train.items() for _ in questions
    ]
    stage(training, train[torch.repeat_interleave(torch.tensor(weights))], "main")

    by_validation = training.choose_by == "validation" and bool(splits.validation)
    errors = model.errors(config.number(flattened(splits.validation)) if by_validation else train)
    by = "validation" if by_validation else "training"
    log.info("%s error of each restart: %s", by, ", ".join(f"{error:.2f}" for error in errors))
    choice = "One run."
    if config.restarts > 1:
        choice = (
            f"The best of {config.restarts} restarts by {by} error, which ran from {errors.min():.2f} to "
            f"{errors.max():.2f}%; they differ in their first weights and share their batches."
        )
    if hard:
        choice += f" Questions of {', '.join(hard)} were drawn {training.hard_weight} times as often as the others."
    start = f"{steps:,} steps of linear start{'' if training.linear_time else ' with no temporal encoding'}, then "
    protocol = f"{_protocol(splits, training, start * bool(steps))} {choice}"
    best = model.restart(int(errors.argmin()))
    return Fitted(best, protocol, splits.is_babi, splits.split, lambda trained: trained.score(splits.scored))


def fit_lstm(recipe: Recipe, data: Source, run: Run) -> Fitted:
    splits = recipe.feed.load(data)
    config = recipe.config.fitted_to(splits)
    model, train = StoryLSTM(config), config.number(flattened(splits.train))
    held_out = config.number(flattened(splits.validation)) if splits.validation else None
    validate = (lambda averaged: {"accuracy": 100 - averaged.errors(held_out).item()}) if held_out else None
    batches = story_batches(train, recipe.training.batch_size, run.device, config.memory_size)
    fit(model, batches, recipe.training, run, validate=validate, data_checksum=train.checksum())
    kept = "those with the least validation error" if validate else "the last"
    protocol = f"{_protocol(splits, recipe.training)} One run, and the weights are {kept}."
    return Fitted(model, protocol, splits.is_babi, splits.split, lambda trained: trained.score(splits.scored))


def _protocol(splits: Splits, training: Training, start: str = "") -> str:
    optimizer = {"muon": "Muon", "adamw": "AdamW", "sgd": "SGD"}[training.optimizer]
    return (
        f"{splits.description} Trained on the answers alone, with {optimizer}: {start}{training.steps:,} steps of "
        f"{training.batch_size} questions, with seed {training.seed}."
    )


def _optimizers(model: MemN2N, training: HopTraining) -> list[Optimizer]:
    named = {name: weights for name, weights in model.named_parameters() if weights.requires_grad}
    rate, decay = training.learning_rate, training.weight_decay
    summed = training.batch_size if training.optimizer == "sgd" else 1
    optimizers: list[Optimizer]
    if training.optimizer == "sgd":
        optimizers = [torch.optim.SGD(named.values(), rate * summed, weight_decay=decay / summed)]
    else:
        is_matrix = {name: name.endswith(("tables", "weight", "B", "W", "H")) for name in named}
        matrices = [named[name] for name in named if is_matrix[name] and training.optimizer == "muon"]
        rest = [named[name] for name in named if not is_matrix[name] or training.optimizer != "muon"]
        optimizers = [Muon(matrices, rate, decay, stacked=True)] if matrices else []
        optimizers += [AdamW(rest, rate, betas=(0.9, 0.99), weight_decay=decay, fused=True)] if rest else []
    most = training.restart_clip / summed
    optimizers[0].register_step_pre_hook(lambda *_: clip_restarts(named.values(), most, training.clip_each_matrix))
    return optimizers


@torch.no_grad()
def clip_restarts(parameters: Iterable[nn.Parameter], most: float, each_matrix: bool) -> None:
    """One restart's large gradient must not shrink the others'."""
    grads: list[Tensor] = [p.grad for p in parameters if p.grad is not None]
    if each_matrix:
        norms = [grad.norm(dim=(-2, -1), keepdim=True) for grad in grads]
    else:
        whole = torch.stack([grad.flatten(1).norm(dim=1) for grad in grads]).norm(dim=0)
        norms = [whole.view(-1, *[1] * (grad.dim() - 1)) for grad in grads]
    for grad, norm in zip(grads, norms, strict=True):
        grad.mul_(most / norm.clamp(min=most))
