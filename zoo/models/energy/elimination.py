"""Exact inference over discrete variables, by eliminating one at a time.

On a tree, leaves go first and each new table is a message of min-sum or sum-product. On a graph with loops it is still
exact, but the tables grow.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor

from zoo.core.errors import ZooError

MOST_ENTRIES = 2**22  # of one table, for one example


class Energies(NamedTuple):
    """A table (N, kept, *states) over variables in sorted order. `kept` is 1, or 2 for the lowest and the next."""

    names: tuple[str, ...]
    values: Tensor

    @classmethod
    def of(cls, names: Sequence[str], values: Tensor) -> "Energies":
        """From (N, *states), with the variables in any order."""
        axes = sorted(range(len(names)), key=names.__getitem__)
        return cls(tuple(sorted(names)), values.permute(0, *(axis + 1 for axis in axes))[:, None])

    @property
    def states(self) -> dict[str, int]:
        return dict(zip(self.names, self.values.shape[2:], strict=True))

    def at(self, name: str, states: Tensor) -> "Energies":
        """With one variable fixed, to a state for each example."""
        values = self.values.expand(len(states), *self.values.shape[1:]).movedim(2 + self.names.index(name), 1)
        return Energies(self._without(name), values[torch.arange(len(states), device=states.device), states])

    def reduced(self, name: str, reduction: Callable[[Tensor], Tensor]) -> "Energies":
        """`reduction` works along the second axis, and keeps it."""
        values = self.values.movedim(2 + self.names.index(name), 1).flatten(1, 2)
        return Energies(self._without(name), reduction(values))

    def _without(self, name: str) -> tuple[str, ...]:
        return tuple(other for other in self.names if other != name)


def check_size(states: dict[str, int]) -> None:
    if math.prod(states.values()) > MOST_ENTRIES:
        raise ZooError(f"a table over {len(states)} variables would pass the limit of {MOST_ENTRIES:,} entries")


def joined(tables: Sequence[Energies]) -> Energies:
    """The sum, over the union of their variables."""
    states = dict(sorted(pair for table in tables for pair in table.states.items()))
    check_size(states)
    spread = (t.values.reshape(*t.values.shape[:2], *(t.states.get(name, 1) for name in states)) for t in tables)
    return Energies(tuple(states), reduce(_add, spread))


def eliminate(
    tables: Iterable[Energies], names: Iterable[str], reduction: Callable[[Tensor], Tensor]
) -> list[Energies]:
    """The tables that are left once `names` are reduced away, always the one whose message is smallest."""
    live = dict(enumerate(tables))
    touching: dict[str, set[int]] = defaultdict(set)
    for number, table in live.items():
        for name in table.names:
            touching[name].add(number)

    def message_size(name: str) -> int:
        states = {other: n for number in touching[name] for other, n in live[number].states.items() if other != name}
        return math.prod(states.values())

    waiting, fresh = {name for name in names if name in touching}, len(live)
    queue = sorted((message_size(name), name) for name in waiting)
    while queue:
        size, name = heapq.heappop(queue)
        if name not in waiting:
            continue
        if (now := message_size(name)) > size:  # it has grown since it was queued
            heapq.heappush(queue, (now, name))
            continue
        waiting.remove(name)
        numbers = touching.pop(name)
        live[fresh] = message = joined([live.pop(number) for number in sorted(numbers)]).reduced(name, reduction)
        for other in message.names:
            touching[other] -= numbers
            touching[other].add(fresh)
        for other in waiting.intersection(message.names):
            heapq.heappush(queue, (message_size(other), other))
        fresh += 1
    return list(live.values())


def _add(a: Tensor, b: Tensor) -> Tensor:
    if a.shape[1] == b.shape[1] == 2:  # the next best sum takes the next best of just one of them
        return torch.stack([a[:, 0] + b[:, 0], torch.minimum(a[:, 0] + b[:, 1], a[:, 1] + b[:, 0])], 1)
    return a + b
