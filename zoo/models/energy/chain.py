"""The linear-chain conditional random field (Lafferty, McCallum and Pereira 2001), on padded batches."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from zoo.core.errors import ZooError

from .answers import Answers, sensitivities, soft_minimum, two_smallest

PADDING = -1
MOST_LOOP_STATES = 128  # beyond, PyTorch's vectorised exponentials are faster than the CPU loop


@dataclass(frozen=True)
class Chain(Answers[Tensor]):
    """`E(y) = start(y_1) + sum_t U_t(y_t) + sum_t A(y_{t-1}, y_t) + end(y_T)`. An answer is (N, T) states."""

    unary: Tensor  # U, (N, T, S)
    transitions: Tensor  # A, (S, S); this and the next two may have a batch axis
    start: Tensor  # (S,)
    end: Tensor
    lengths: Tensor | None = None  # of each example, at least 1; whatever lies beyond is ignored

    def energy(self, y: Tensor) -> Tensor:
        count, _, states = self.unary.shape
        live, rows = self._live(), torch.arange(count, device=y.device)
        y = y.masked_fill(~live, 0)
        unary = self.unary.gather(2, y[..., None])[..., 0].masked_fill(~live, 0)
        moves = self.transitions.expand(count, states, states)[rows[:, None], y[:, :-1], y[:, 1:]]
        ends = self.start.expand(count, -1)[rows, y[:, 0]] + self.end.expand(count, -1)[rows, y[rows, live.sum(1) - 1]]
        return unary.sum(1) + moves.masked_fill(~live[:, 1:], 0).sum(1) + ends

    def free_energy(self, beta: float = 1.0) -> Tensor:
        """The forward algorithm: -log Z at a beta of 1. At infinity it is Viterbi's."""
        if self._takes_loop(beta):
            from .chain_loop import FreeEnergy

            return FreeEnergy.apply(*self._batched(), beta)
        return self._sweep(lambda paths: soft_minimum(paths, beta, keepdim=True))[:, 0]

    def two_lowest(self) -> Tensor:
        return self._sweep(two_smallest)

    def marginals(self, beta: float = 1.0) -> Tensor:
        """`p(y_t)`, (N, T, S), and zero in the padding."""
        if self._takes_loop(beta):
            from .chain_loop import solve

            return solve(*self._batched(), beta)[1]
        return sensitivities(lambda unary: replace(self, unary=unary).free_energy(beta), [self.unary])[0]

    def best(self) -> Tensor:
        """Viterbi's path, with -1 in the padding."""
        return self.marginals(math.inf).argmax(2).masked_fill(~self._live(), PADDING)

    def _takes_loop(self, beta: float) -> bool:
        small = self.unary.shape[2] <= MOST_LOOP_STATES
        return self.unary.is_cpu and small and beta > 0 and not torch.compiler.is_compiling()

    def _batched(self) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        count, _, states = self.unary.shape
        start, end = self.start.expand(count, states), self.end.expand(count, states)
        return self.unary, self.transitions.expand(count, states, states), start, end, self._live().sum(1).clamp(min=1)

    def _live(self) -> Tensor:
        count, steps, _ = self.unary.shape
        times = torch.arange(steps, device=self.unary.device).expand(count, -1)
        return times < (steps if self.lengths is None else self.lengths[:, None])

    def _sweep(self, reduce: Callable[[Tensor], Tensor]) -> Tensor:
        """Messages are (N, kept, S), where `reduce` keeps one or two energies of the paths into each state."""
        live = self._live()
        first, *rest = self.unary.masked_fill(~live[..., None], 0)[:, :, None].unbind(1)
        moves = self.transitions.unsqueeze(-3)
        messages = [reduce(first + self.start.unsqueeze(-2))]
        for unary in rest:
            messages.append(unary + reduce((messages[-1][..., None] + moves).flatten(1, 2)))
        last = torch.stack(messages)[live.sum(1) - 1, torch.arange(len(live), device=live.device)]
        return reduce((last + self.end.unsqueeze(-2)).flatten(1))


class CRF(nn.Module):
    """Learned transitions, to go on top of any net that gives an energy to each state at each step."""

    def __init__(self, states: int) -> None:
        super().__init__()
        self.transitions = nn.Parameter(torch.zeros(states, states))
        self.start, self.end = nn.Parameter(torch.zeros(states)), nn.Parameter(torch.zeros(states))

    def forward(self, unary: Tensor, lengths: Tensor | None = None) -> Chain:
        if unary.dim() != 3 or unary.shape[2] != len(self.start) or not unary.shape[1]:
            raise ZooError(f"expected energies (N, T, {len(self.start)}), got {tuple(unary.shape)}")
        if lengths is not None and not torch.compiler.is_compiling():
            if lengths.shape != unary.shape[:1] or not ((lengths >= 1) & (lengths <= unary.shape[1])).all():
                raise ZooError(f"expected {len(unary)} lengths from 1 to {unary.shape[1]}, got {lengths.tolist()}")
            lengths = lengths.to(unary.device)
        return Chain(unary, self.transitions, self.start, self.end, lengths)
