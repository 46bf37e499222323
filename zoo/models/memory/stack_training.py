"""Training a net for each pattern, on short sequences only."""

import logging
from dataclasses import dataclass
from random import Random

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from zoo.core.errors import ZooError
from zoo.core.progress import track
from zoo.core.settings import check_range
from zoo.data.datasets import Source
from zoo.data.step import Step
from zoo.training.loop import fit
from zoo.training.recipe import Fitted, Recipe
from zoo.training.run import Run

from . import stack_loops
from .patterns import LEAST_N, PATTERNS, Stream, stream
from .stack_model import TEST_SEQUENCES, StackRNN
from .stack_rnn import StackNet

log = logging.getLogger(__name__)

VALIDATION_STREAMS, VALIDATION_SEQUENCES = 10, 30


@dataclass(frozen=True)
class PatternFeed:
    stream_length: int = 128  # symbols, from empty stacks; the gradient goes back through all of them
    growth: float = 0.5  # the share of a run in which the largest n grows from 3

    def __post_init__(self) -> None:
        check_range(self, 3, 2000, "stream_length")
        check_range(self, 1e-9, 1, "growth")

    def draw(self, pattern: str, largest_n: int, progress: float, random: Random) -> Stream:
        largest = min(largest_n, 3 + int((largest_n - 2) * progress / self.growth))
        sizes = iter(lambda: random.randint(LEAST_N, largest), None)
        return stream(PATTERNS[pattern], sizes, random, self.stream_length + 1)

    def validation(self, pattern: str, largest_n: int) -> list[Stream]:
        random = Random("validation")
        sizes = range(LEAST_N, largest_n + 1)
        return [
            stream(PATTERNS[pattern], random.choices(sizes, k=VALIDATION_SEQUENCES), random)
            for _ in range(VALIDATION_STREAMS)
        ]


@dataclass(frozen=True)
class StackTraining:
    steps: int = 3000  # of Adam, each on one stream
    learning_rate: float = 0.02  # it falls to zero over the last 40% of a run
    weight_decay: float = 0.0
    clip_norm: float = 10.0  # on the gradient of a stream's summed loss
    read_noise: float = 0.15  # on the cells that are read, so that a net cannot count in the digits of one cell
    restarts: int = 10  # at most: they stop at the first that makes no mistake in validation
    seed: int = 0

    def __post_init__(self) -> None:
        check_range(self, 1, 10**9, "steps", "restarts")
        check_range(self, 0, 10**9, "learning_rate", "weight_decay", "clip_norm", "read_noise")
        check_range(self, 0, 2**32 - 1, "seed")


def fit_stacks(recipe: Recipe, data: Source, run: Run) -> Fitted:
    feed, training, model = recipe.feed, recipe.training, _untrained(recipe, data, "stack", "list", "rnn")
    tried = {}
    for name in track(model.config.patterns, "training", len(model.config.patterns)):
        validation, outcomes = feed.validation(name, model.config.largest_n), []
        for restart in range(training.restarts):
            net = model.nets[name] = StackNet(model.config, len(PATTERNS[name].alphabet))
            train_net(net, name, feed, training, Random(f"{training.seed} {name} {restart}"))
            mistakes = [sum(model.mistakes(name, x, rounding) for x in validation) for rounding in (None, False)]
            log.info("%s, restart %d: %d mistakes in validation, %d with no rounding", name, restart + 1, *mistakes)
            outcomes.append((mistakes, net))
            if not any(mistakes):
                break
        model.nets[name], tried[name] = min(outcomes, key=lambda outcome: outcome[0])[1], len(outcomes)
    how = (
        f"Adam, for {training.steps:,} streams of {feed.stream_length} symbols. Restarts, at most {training.restarts}, "
        f"went on until a net made no mistake on validation streams of those sizes, and the best was kept: "
        f"{', '.join(f'{count} for {name}' for name, count in tried.items())}."
    )
    return _fitted(model.to(run.device).eval(), recipe, how)


def train_net(net: StackNet, pattern: str, feed: PatternFeed, training: StackTraining, random: Random) -> None:
    """On a CPU, whatever the run's device: a step is too small for any other."""
    flat = parameters_to_vector(net.parameters()).detach()
    vector_to_parameters(flat, net.parameters())  # they are now views of it
    weights, length = net.arrays(), feed.stream_length
    grad, mean, square = np.zeros((3, len(flat)), np.float32)
    parts = np.split(grad, np.cumsum([x.size for x in weights])[:-1])
    grads = tuple(part.reshape(x.shape) for part, x in zip(parts, weights, strict=True))
    trace, spare = (stack_loops.empty_trace(weights, length, net.config.memory == "list", x) for x in (True, False))
    normal = np.random.default_rng(random.getrandbits(64)).standard_normal((32 * length, len(net.P)), np.float32)
    for step in range(training.steps):
        progress, offset = step / training.steps, random.randrange(len(normal) - length)
        symbols, determined = feed.draw(pattern, net.config.largest_n, progress, random)
        # Random digits would drown what there is to learn, so those patterns are supervised, as in the paper.
        counted = determined[1:] | PATTERNS[pattern].restarts_with_a
        noise = normal[offset : offset + length] * np.float32(training.read_noise * min(1, progress / 0.6))
        stack_loops.forward(weights, symbols[:-1], noise, False, trace, 0, length)
        stack_loops.backward(weights, symbols[:-1], symbols[1:], counted, trace, grads, spare)
        rate = training.learning_rate * min(1, (1 - progress) / 0.4)
        stack_loops.adam(flat.numpy(), grad, mean, square, step + 1, rate, training.weight_decay, training.clip_norm)


def fit_lstm_patterns(recipe: Recipe, data: Source, run: Run) -> Fitted:
    feed, training, model = recipe.feed, recipe.training, _untrained(recipe, data, "lstm")

    largest = model.config.largest_n

    def batch(step: Step) -> dict[str, Tensor]:
        random, count = Random(step.random_seed()), max(1, training.batch_size // step.processes)
        streams = {
            name: [feed.draw(name, largest, step.progress, random).symbols for _ in range(count)] for name in model.nets
        }
        return {name: torch.from_numpy(np.stack(symbols)).to(run.device) for name, symbols in streams.items()}

    fit(model, batch, training, run)
    how = (
        f"Adam, for {training.steps:,} steps of {training.batch_size} streams of {feed.stream_length} symbols. One run."
    )
    return _fitted(model, recipe, how)


def _untrained(recipe: Recipe, data: Source, *memories: str) -> StackRNN:
    if data:
        raise ZooError(f"{recipe.name} generates its patterns, and takes no data")
    if recipe.config.memory not in memories:
        raise ZooError(f"{recipe.name} trains a memory of the kind {' or '.join(memories)}, got {recipe.config.memory}")
    return StackRNN(recipe.config)


def _fitted(model: StackRNN, recipe: Recipe, how: str) -> Fitted:
    protocol = (
        f"A net for each pattern, trained on n up to {model.config.largest_n} with seed {recipe.training.seed}: {how} "
        f"A size from 2 to 60 is solved if every determined symbol is right in a stream of {TEST_SEQUENCES} such "
        f"sequences{', with the actions rounded' if model.config.has_stacks and model.config.rounding else ''}."
    )
    return Fitted(model, protocol, True, "test", lambda trained: trained.evaluate())
