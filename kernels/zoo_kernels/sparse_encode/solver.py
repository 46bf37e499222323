"""What the solvers share: the problem in standard form, and the loop that retires finished signals."""

from dataclasses import dataclass

import torch
from torch import Tensor

State = dict[str, Tensor]  # one row a signal; "x", "alpha" and the code "z", and whatever a method adds


@dataclass(frozen=True)
class Problem:
    """Minimise `0.5 |x - z @ atoms|^2 + alpha * sum_g penalty_g |z_g|` over groups `g` of atoms.

    The atoms have at most unit norm. `penalty` has one entry a group, and makes up for their scaling.
    """

    atoms: Tensor
    penalty: Tensor
    signals: int
    method: str
    max_iter: int
    tol: float
    positive: bool
    groups: int
    n_nonzero: int
    half_input: bool


class Solver:
    """Made once for a dictionary, then called on each chunk of signals."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def chunk_size(self) -> int:
        elements = 2**19 if self.problem.atoms.device.type == "cpu" else 2**25
        return max(1, elements // max(self.problem.atoms.shape))

    def __call__(self, x: Tensor, alpha: Tensor, init: Tensor | None) -> tuple[Tensor, Tensor]:
        """The codes, and which of them converged. `alpha` is a column; `init` may be overwritten."""
        raise NotImplementedError


class Iterative(Solver):
    first_check = 1  # one step solves an orthogonal dictionary exactly
    check_every = 16

    def start(self, state: State) -> None:
        """Add the method's own variables."""

    def advance(self, state: State, steps: int) -> None:
        raise NotImplementedError

    def finished(self, state: State) -> Tensor:
        raise NotImplementedError

    def __call__(self, x: Tensor, alpha: Tensor, init: Tensor | None) -> tuple[Tensor, Tensor]:
        z = x.new_zeros(len(x), len(self.problem.atoms)) if init is None else init
        state = {"x": x, "alpha": alpha, "z": z}
        self.start(state)
        codes, converged = torch.empty_like(z), torch.ones(len(x), dtype=torch.bool, device=x.device)
        rows, steps_left = torch.arange(len(x), device=x.device), self.problem.max_iter
        interval = self.first_check
        while True:
            if self.problem.tol > 0:
                finished = self.finished(state)
                going = (~finished).nonzero()[:, 0]
                if 0 < len(going) < len(rows):
                    codes[rows[finished]] = state["z"][finished]
                    rows, state = rows[going], {name: value[going] for name, value in state.items()}
                if len(going) == 0:
                    break
            if steps_left == 0:
                converged[rows] = self.problem.tol == 0
                break
            steps = min(interval, steps_left)
            self.advance(state, steps)
            steps_left, interval = steps_left - steps, min(8 * interval, self.check_every)
        codes[rows] = state["z"]
        return codes, converged
