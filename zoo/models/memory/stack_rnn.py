"""Stack-RNN and List-RNN (Joulin and Mikolov 2015), and the RNN and LSTM that they are compared with."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zoo.core.errors import ZooError, unknown
from zoo.core.settings import check_range

from . import stack_loops
from .lstm import LSTM
from .patterns import COUNTING, PATTERNS

EMPTY = -1.0


@dataclass(frozen=True)
class StackConfig:
    memory: Literal["stack", "list", "rnn", "lstm"] = "stack"
    patterns: tuple[str, ...] = COUNTING  # there is a net for each
    hidden: int = 40
    stacks: int = 10  # or lists
    depth: int = 2  # cells read from each
    no_op: bool = False
    recurrent: bool = False  # R; without it, all that is remembered passes through the stacks
    rounding: bool = True  # one-hot actions, once trained
    largest_n: int = 19  # in training

    def __post_init__(self) -> None:
        check_range(self, 1, 1024, "hidden", "stacks", "depth")
        check_range(self, 3, 1000, "largest_n")
        if not self.patterns:
            raise ZooError("patterns is empty")
        for name in self.patterns:
            if name not in PATTERNS:
                raise unknown("pattern", name, PATTERNS)

    @property
    def has_stacks(self) -> bool:
        return self.memory in ("stack", "list")

    @property
    def actions(self) -> tuple[str, ...]:
        moves = ("insert", "left", "right") if self.memory == "list" else ("push", "pop")
        return (*moves, "no-op") if self.no_op else moves


class StackNet(nn.Module):
    """`h = sigmoid(U x + R h + P s[:k])`, `a = softmax(A h)`, and a push writes `sigmoid(D h)`."""

    def __init__(self, config: StackConfig, symbols: int) -> None:
        super().__init__()
        self.config, hidden = config, config.hidden
        stacks = config.stacks if config.has_stacks else 0

        def normal(rows: int, inputs: int) -> nn.Parameter:
            return nn.Parameter(torch.randn(rows, hidden) / max(inputs, 1) ** 0.5, requires_grad=rows > 0)

        self.U = normal(symbols, 1)
        self.R = normal(hidden if config.recurrent or not stacks else 0, hidden)
        self.P = normal(stacks * config.depth, stacks * config.depth)
        self.A = normal(stacks * len(config.actions), hidden)
        self.D = normal(stacks, hidden)
        self.V = normal(symbols, hidden)

    def forward(self, symbols: Tensor, rounding: bool = False) -> Tensor:
        """From (B, T) to the logits of each next symbol, (B, T, symbols). The cells are as many as T can reach."""
        (batch, steps), stacks, depth = symbols.shape, len(self.D), self.config.depth
        head = steps if self.config.memory == "list" else 0
        cells = self.U.new_full((batch, stacks, head + steps + depth), EMPTY)
        h, states = self.U.new_zeros(batch, self.config.hidden), []
        for x in symbols.unbind(1):
            read = cells[..., head : head + depth].flatten(1)
            h = torch.sigmoid(self.U[x] + h[:, : len(self.R)] @ self.R + read @ self.P)
            a = (h @ self.A.T).view(batch, stacks, len(self.config.actions)).softmax(2)
            if rounding:
                a = F.one_hot(a.argmax(2), a.shape[2]).to(a.dtype)
            outcomes = self._outcomes(cells, torch.sigmoid(h @ self.D.T)[..., None], head)
            cells = (a[..., None] * outcomes).sum(2)
            states.append(h)
        return torch.stack(states, 1) @ self.V.T

    def _outcomes(self, cells: Tensor, value: Tensor, head: int) -> Tensor:
        """The cells after each action. A stack is a list with nothing before its head."""
        inserted = torch.cat([cells[..., :head], value, cells[..., head:-1]], 2)
        left, right = F.pad(cells, (-1, 1), value=EMPTY), F.pad(cells, (1, -1), value=EMPTY)
        outcomes = {"push": inserted, "insert": inserted, "pop": left, "left": left, "right": right, "no-op": cells}
        return torch.stack([outcomes[action] for action in self.config.actions], 2)

    def arrays(self) -> tuple[np.ndarray, ...]:
        return tuple(weights.detach().float().cpu().numpy() for weights in self.parameters())

    def trace(self, symbols: np.ndarray, rounding: bool, history: bool = True) -> stack_loops.Trace:
        """What `forward` computes for one stream, by the CPU loop."""
        weights = self.arrays()
        trace = stack_loops.empty_trace(weights, len(symbols), self.config.memory == "list", history)
        stack_loops.forward(weights, symbols, stack_loops.NO_NOISE, rounding, trace, 0, len(symbols))
        return trace

    def logits(self, symbols: np.ndarray, rounding: bool) -> np.ndarray:
        return self.trace(symbols, rounding, history=False).logits

    def continuation(self, start: np.ndarray, most: int) -> Iterator[int]:
        """The likeliest next symbol, fed back again and again."""
        weights, symbols, done = self.arrays(), np.pad(start, (0, most)), 0
        trace = stack_loops.empty_trace(weights, len(symbols), self.config.memory == "list", history=False)
        for end in range(len(start), len(symbols)):
            stack_loops.forward(weights, symbols, stack_loops.NO_NOISE, self.config.rounding, trace, done, end)
            symbols[end], done = trace.logits[end - 1].argmax(), end
            yield int(symbols[end])


class LSTMNet(nn.Module):
    def __init__(self, config: StackConfig, symbols: int) -> None:
        super().__init__()
        self.lstm = LSTM(symbols, config.hidden)
        self.output = nn.Linear(config.hidden, symbols)

    def forward(self, symbols: Tensor) -> Tensor:
        inputs = F.one_hot(symbols, self.lstm.input_size).to(self.output.weight.dtype)
        return self.output(self.lstm.states(inputs))

    def logits(self, symbols: np.ndarray, rounding: bool) -> np.ndarray:
        return self(torch.from_numpy(symbols)[None].to(self.output.weight.device))[0].float().cpu().numpy()

    def continuation(self, start: np.ndarray, most: int) -> Iterator[int]:
        codes, symbols, state = torch.eye(self.lstm.input_size).to(self.output.weight), start.tolist(), None
        for step in range(len(start) + most - 1):
            state = self.lstm(codes[symbols[step]], state)
            if step + 1 == len(symbols):
                symbols.append(int(self.output(state[0]).argmax()))
                yield symbols[-1]
