"""Factor graphs whose factors are any modules: `E(X, Y, Z)` is their sum.

X is always observed, Y is observed in training, and Z never is.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn

from zoo.core.errors import ZooError

from .answers import Answers, sensitivities, soft_minimum, two_smallest
from .descent import minimise
from .elimination import Energies, check_size, eliminate, joined

Values = Mapping[str, Tensor]  # by name, with the batch first


@dataclass(frozen=True)
class Discrete:
    states: int


@dataclass(frozen=True)
class Continuous:
    size: int
    start: float = 0.0  # of gradient descent, which finds a local minimum


class Table(nn.Module):
    """A factor with one learned energy for each combination of its discrete variables' states."""

    def __init__(self, *states: int) -> None:
        super().__init__()
        self.energies = nn.Parameter(torch.zeros(1, *states))

    def forward(self) -> Tensor:
        return self.energies


class FactorGraph(nn.Module):
    """Calling it with the observed variables gives `F(X, Y)`, for inference or for a loss.

    Args:
        factors: pairs of variables' names, such as "x y z", and a module. The module takes the observed and continuous
            ones in that order, and returns an energy for every combination of the discrete ones: (N, *states), or
            the same flattened. So `nn.Linear(2, 3)` is a factor of a vector and a variable of three states.
        beta: of the free energy over the discrete latent variables; infinity takes their minimum. Continuous ones are
            always minimised over, by `descent_steps` of gradient descent.
        inference: "enumeration" builds the one table over all discrete variables, and passes no messages.
    """

    def __init__(
        self,
        observed: Sequence[str],
        outputs: Mapping[str, Discrete | Continuous],
        factors: Sequence[tuple[str, nn.Module]],
        latents: Mapping[str, Discrete | Continuous] | None = None,
        beta: float = 1.0,
        inference: Literal["messages", "enumeration"] = "messages",
        descent_steps: int = 100,
    ) -> None:
        super().__init__()
        self.observed, self.outputs, self.latents = tuple(observed), dict(outputs), dict(latents or {})
        self.beta, self.inference, self.descent_steps = beta, inference, descent_steps
        self.scopes = [tuple(names.replace(",", " ").split()) for names, _ in factors]
        self.factors = nn.ModuleList(module for _, module in factors)
        hidden = self.outputs | self.latents
        self.states = {name: kind.states for name, kind in hidden.items() if isinstance(kind, Discrete)}
        self.continuous = {name: kind for name, kind in hidden.items() if isinstance(kind, Continuous)}

        declared, used = [*self.observed, *self.outputs, *self.latents], {name for s in self.scopes for name in s}
        if any(len(set(names)) < len(names) for names in (declared, *self.scopes)):
            raise ZooError("a variable is declared twice, or named twice by one factor")
        if odd := used.symmetric_difference(declared):
            raise ZooError(f"each variable must be declared and be in a factor, unlike {', '.join(sorted(odd))}")
        if inference not in ("messages", "enumeration"):
            raise ZooError(f"inference must be messages or enumeration, got {inference!r}")

    def forward(self, **x: Tensor) -> "Conditioned":
        if x.keys() != set(self.observed) or len({len(value) for value in x.values()}) > 1:
            shapes = {name: tuple(value.shape) for name, value in x.items()}
            raise ZooError(f"expected batches of one length for {', '.join(self.observed)}, got {shapes}")
        return Conditioned(self, x)

    def table(self, number: int, values: Values) -> Energies:
        scope = self.scopes[number]
        inputs = [values[name] for name in scope if name not in self.states]
        states = {name: self.states[name] for name in scope if name in self.states}
        energies, shape = self.factors[number](*inputs), (len(inputs[0]) if inputs else 1, *states.values())
        if energies.shape not in (shape, (shape[0], math.prod(shape[1:])), shape[not inputs :]):
            raise ZooError(f"the factor of {' '.join(scope)} must return {shape}, got {tuple(energies.shape)}")
        return Energies.of(list(states), energies.reshape(shape))


class Conditioned(Answers[Values]):
    """A graph given X. An answer has (N,) states for each discrete output, and (N, size) for each continuous one."""

    def __init__(self, graph: FactorGraph, x: Values) -> None:
        self.graph, self.x = graph, x
        self.count = max(map(len, x.values()), default=1)
        # Factors that no continuous variable touches run once, however many steps a descent takes.
        fixed = (number for number, scope in enumerate(graph.scopes) if graph.continuous.keys().isdisjoint(scope))
        self.fixed = {number: graph.table(number, x) for number in fixed}

    def energy(self, y: Values) -> Tensor:
        graph = self.graph
        if y.keys() != graph.outputs.keys():
            raise ZooError(f"an answer must give {', '.join(graph.outputs)}, got {', '.join(y)}")
        for name, value in y.items():
            states, count = graph.states.get(name), self.count if self.x else len(value)
            if value.shape != (shape := (count,) if states else (count, graph.continuous[name].size)):
                raise ZooError(f"{name} must be {shape}, got {tuple(value.shape)}")
            if states and (value.is_floating_point() or not ((value >= 0) & (value < states)).all()):
                raise ZooError(f"{name} must hold integers from 0 to {states - 1}")
        return self._lowest({**y, **self._descended(y)})

    def free_energy(self, beta: float = 1.0) -> Tensor:
        tables = self._output_tables(minimum=beta == math.inf)[0]
        return self._total(tables, partial(soft_minimum, beta=beta, keepdim=True))[:, 0]

    def two_lowest(self) -> Tensor:
        return two_smallest(self._total(self._output_tables(minimum=False)[0], two_smallest))

    def marginals(self, beta: float = 1.0) -> dict[str, Tensor]:
        """`p(y | x)` of each discrete output, (N, states)."""
        return self._marginals(self._output_tables(minimum=beta == math.inf)[0], beta)

    def best(self) -> dict[str, Tensor]:
        tables, continuous = self._output_tables(minimum=True)
        discrete = {name: one_hot.argmax(1) for name, one_hot in self._marginals(tables, math.inf).items()}
        return {name: (continuous | discrete)[name] for name in self.graph.outputs}

    def _marginals(self, tables: list[Energies], beta: float) -> dict[str, Tensor]:
        names = [name for name in self.graph.outputs if name in self.graph.states]
        tables = [Energies(table.names, table.values.detach()) for table in tables]

        def free_energy(*biases: Tensor) -> Tensor:
            biased = [*tables, *(Energies.of([name], bias) for name, bias in zip(names, biases, strict=True))]
            return self._total(biased, partial(soft_minimum, beta=beta, keepdim=True))

        zeros = [tables[0].values.new_zeros(self.count, self.graph.states[name]) for name in names]
        return dict(zip(names, sensitivities(free_energy, zeros), strict=True)) if names else {}

    def _tables(self, known: Values) -> list[Energies]:
        """Over the discrete outputs that are not known: the discrete latent variables are gone."""
        graph, tables = self.graph, []
        for number in range(len(graph.factors)):
            table = self.fixed[number] if number in self.fixed else graph.table(number, {**self.x, **known})
            for name in known.keys() & table.names:
                table = table.at(name, known[name])
            tables.append(table)
        tables = [joined(tables)] if graph.inference == "enumeration" else tables
        return eliminate(tables, graph.latents, partial(soft_minimum, beta=graph.beta, keepdim=True))

    def _total(self, tables: list[Energies], reduction: Callable[[Tensor], Tensor]) -> Tensor:
        total = joined(eliminate(tables, self.graph.outputs, reduction)).values
        return total.expand(max(self.count, len(total)), -1)

    def _lowest(self, known: Values) -> Tensor:
        return self._total(self._tables(known), partial(soft_minimum, beta=math.inf, keepdim=True))[:, 0]

    def _descended(self, known: Values) -> dict[str, Tensor]:
        """The other continuous variables, at a minimum. There they need no gradient, as the energy is flat in them."""
        free = {name: kind for name, kind in self.graph.continuous.items() if name not in known}
        if not free:
            return {}
        given = [*self.x.values(), *known.values()]
        like = next((t for t in (*self.graph.parameters(), *given) if t.is_floating_point()), torch.zeros(()))
        count = max(map(len, given), default=1)
        start = torch.cat([like.new_full((count, kind.size), kind.start) for kind in free.values()], 1)

        def named(flat: Tensor) -> dict[str, Tensor]:
            return dict(zip(free, flat.split([kind.size for kind in free.values()], 1), strict=True))

        return named(minimise(lambda flat: self._lowest({**known, **named(flat)}), start, self.graph.descent_steps))

    def _output_tables(self, minimum: bool) -> tuple[list[Energies], dict[str, Tensor]]:
        """Tables whose sum is F over the discrete outputs, and the best values of the continuous variables."""
        graph = self.graph
        if not graph.continuous:
            return self._tables({}), {}
        if not minimum and not graph.continuous.keys().isdisjoint(graph.outputs):
            raise ZooError("a continuous output has no sum over answers and no next best: use the perceptron loss")
        states = {name: graph.states[name] for name in graph.outputs if name in graph.states}
        if not states:
            return self._tables(found := self._descended({})), found
        # Each discrete answer has a descent of its own.
        check_size(states)
        answers = math.prod(states.values())
        device = next((t.device for t in (*self.x.values(), *graph.parameters())), None)
        numbers = torch.arange(answers, device=device).repeat(self.count)
        y = dict(zip(states, torch.unravel_index(numbers, tuple(states.values())), strict=True))
        repeated = Conditioned(graph, {name: value.repeat_interleave(answers, 0) for name, value in self.x.items()})
        found = repeated._descended(y)
        energies = repeated._lowest(y | found).view(self.count, answers)
        rows = energies.argmin(1) + answers * torch.arange(self.count, device=device)
        table = Energies.of(list(states), energies.view(self.count, *states.values()))
        return [table], {name: value[rows] for name, value in found.items()}
