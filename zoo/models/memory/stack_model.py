"""A net for each pattern, as users call them."""

from collections.abc import Iterator, Mapping, Sequence
from random import Random
from statistics import fmean as mean
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor, nn

from zoo.core.errors import ZooError, unknown
from zoo.core.model import Model
from zoo.core.results import attempt
from zoo.data.datasets import Source

from .patterns import LEAST_N, PATTERNS, Stream, numbered, stream
from .stack_rnn import LSTMNet, StackConfig, StackNet

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TEST_SIZES, LONG_SIZES = range(LEAST_N, 61), range(200, 1001, 200)
TEST_SEQUENCES, LONG_SEQUENCES = 20, 3  # in the stream of each size
MOST_SYMBOLS = 10_000


class StackRNN(Model):
    architecture = "stack-rnn"
    config_class = StackConfig
    summary = (
        "Small recurrent nets that work differentiable stacks or lists. Each learned one pattern, such as a^n b^n, "
        "by predicting the next symbol of short sequences, and continues sequences far longer than those."
    )
    task = "text-generation"
    metrics: ClassVar[dict[str, str]] = {
        "solved": "Sizes solved up to n = 60, mean of the patterns, %",
        **{name: f"{pattern.title}, sizes solved up to n = 60, %" for name, pattern in PATTERNS.items()},
        "solved_soft": "The same mean with no rounding, %",
        "solved_to_1000": "The same mean for n = 200, 400, ... 1,000, %",
    }

    def __init__(self, config: StackConfig) -> None:
        super().__init__(config)
        kind = LSTMNet if config.memory == "lstm" else StackNet
        self.nets: Any = nn.ModuleDict({name: kind(config, len(PATTERNS[name].alphabet)) for name in config.patterns})

    @property
    def usage(self) -> str:  # type: ignore[override]
        name = self.config.patterns[0]
        return f'print(model.predict("{PATTERNS[name].example}", pattern="{name}"))'

    def forward(self, symbols: Tensor, pattern: str) -> Tensor:
        """From (B, T) to the logits of each next symbol, with soft actions."""
        return self.nets[pattern](symbols)

    def loss(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """`batch` has streams, (B, T + 1), under the names of their patterns."""
        return {name: nn.functional.cross_entropy(self(x[:, :-1], name).mT, x[:, 1:]) for name, x in batch.items()}

    def predict(self, start: str, pattern: str = "") -> str:  # type: ignore[override]
        """The whole sequence that begins with `start`, which must reach the point from which the rest follows.

        Args:
            pattern: by default the first of the model's that can begin so.
        """
        start = "".join(start.split()).lower()
        pattern = self._pattern_of(start, pattern)
        alphabet, text = PATTERNS[pattern].alphabet, start
        last = "." if "." in alphabet else "a"
        with self.inference():
            for symbol in self.nets[pattern].continuation(numbered(PATTERNS[pattern], start), 3 * len(start) + 2):
                if alphabet[symbol] == last:
                    return text
                text += alphabet[symbol]
        raise ZooError(f"the net for {pattern} lost count, and did not end the sequence")

    def predict_arguments(self, arguments: Sequence[str], pattern: str = "") -> Iterator[tuple[str, Any]]:
        return ((start, attempt(self.predict, start, pattern)) for start in arguments)

    def _pattern_of(self, start: str, given: str) -> str:
        if len(start) > MOST_SYMBOLS:
            raise ZooError(f"a start has at most {MOST_SYMBOLS:,} symbols, got {len(start):,}")
        if given and given not in self.nets:
            raise unknown("pattern", given, self.nets)
        names = [given] if given else list(self.nets)
        for name in names:
            if PATTERNS[name].can_begin(start):
                return name
        examples = ", ".join(dict.fromkeys(PATTERNS[name].example for name in names))
        raise ZooError(
            f"{start[:40]!r} does not fix the rest of {given or 'any pattern'}: give a start like {examples}"
        )

    def mistakes(self, pattern: str, symbols: Stream, rounding: bool | None = None) -> int:
        """Among the symbols that follow from those before."""
        with self.inference():
            logits = self.nets[pattern].logits(
                symbols.symbols[:-1], self.config.rounding if rounding is None else rounding
            )
        return int(((logits.argmax(1) != symbols.symbols[1:]) & symbols.determined[1:]).sum())

    def solved(self, pattern: str, sizes: Sequence[int], count: int, rounding: bool | None = None) -> list[bool]:
        """For each size, whether a stream of `count` such sequences has no mistake."""
        streams = (stream(PATTERNS[pattern], [n] * count, Random(f"test {n}")) for n in sizes)
        return [not self.mistakes(pattern, symbols, rounding) for symbols in streams]

    def evaluate(self, data: Source | None = None) -> dict[str, float]:
        if data:
            raise ZooError("the patterns are generated, so this model takes no data")

        def shares(sizes: Sequence[int], count: int, rounding: bool | None = None) -> dict[str, float]:
            return {name: 100 * mean(self.solved(name, sizes, count, rounding)) for name in self.nets}

        each = shares(TEST_SIZES, TEST_SEQUENCES)
        results = {"solved": mean(each.values()), **each}
        if self.config.has_stacks and self.config.rounding:
            results["solved_soft"] = mean(shares(TEST_SIZES, TEST_SEQUENCES, rounding=False).values())
        return results | {"solved_to_1000": mean(shares(LONG_SIZES, LONG_SEQUENCES).values())}

    def sample_outputs(self) -> tuple[float, ...]:
        with self.inference():
            symbols = torch.tensor([[0, 0, 0, 1, 1]], device=self.device)
            return tuple(self(symbols, name)[0, 2].softmax(0)[0].item() for name in self.nets)

    def figure(self, inputs: Any = ()) -> "Figure":
        from .figures import stacks_at_work

        if not inputs:
            name = self.config.patterns[0]
            return stacks_at_work(self, name, stream(PATTERNS[name], [4, 9, 6], Random(0)).symbols[:-1])
        name = self._pattern_of("".join(inputs[0].split()).lower(), "")
        whole = self.predict(inputs[0], name) + "." * ("." in PATTERNS[name].alphabet)
        return stacks_at_work(self, name, numbered(PATTERNS[name], whole))
