"""The solvers whose iterations run in Numba."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor
from torch.nn.functional import pad

from .._simd import LANES
from . import active_set, proximal, reference
from .solver import Problem, Solver, State
from .support import empty_support

MAX_GRAM_BYTES = 2**30
BLOCKS_PER_THREAD = 4  # signals differ in cost


def _run_blocks(solve: Callable[[slice, ndarray], None], signals: int, work: int) -> None:
    """Call `solve(rows, cancelled)` on blocks that cover the signals; `work` bounds their multiplications.

    Each call has its own pool, since Numba's threads survive neither a fork nor two callers. The calling
    thread only waits, so Ctrl-C reaches it at once, and it passes that on through `cancelled[0]`.
    """
    cancelled, threads = np.zeros(1, bool), torch.get_num_threads()
    if work < (2**25 if threads > 1 else 2**32):
        return solve(slice(None), cancelled)
    size = -(-signals // (threads * BLOCKS_PER_THREAD))
    with ThreadPoolExecutor(threads) as pool:
        try:
            list(pool.map(lambda first: solve(slice(first, first + size), cancelled), range(0, signals, size)))
        finally:
            cancelled[0] = True


class ActiveSet(Solver):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        m, n = problem.atoms.shape
        self.rows = rows = pad(problem.atoms, (0, -n % LANES, 0, -m % active_set.WORKING_SET))
        penalty = pad(problem.penalty, (0, len(rows) - m), value=1)
        # Without the Gram matrix, a signal costs about as much as 32 of its rows.
        worth_it = 32 * problem.signals >= m and m * m * rows.element_size() <= MAX_GRAM_BYTES
        gram = rows @ rows.T if worth_it else rows.new_empty(0, 0)
        self.atoms = active_set.Atoms(rows.numpy(), gram.numpy(), penalty.numpy(), (1 / penalty).numpy())

    def chunk_size(self) -> int:
        return max(8 * super().chunk_size(), BLOCKS_PER_THREAD * torch.get_num_threads())

    def __call__(self, x: Tensor, alpha: Tensor, init: Tensor | None) -> tuple[Tensor, Tensor]:
        problem, atoms, rank = self.problem, self.atoms, min(self.rows.shape)
        padded = pad(x, (0, -x.shape[1] % LANES))
        codes, converged = padded @ self.rows.T, torch.ones(len(x), dtype=torch.bool)
        start = x.new_empty(len(x), 0) if init is None else init
        arrays = [tensor.numpy() for tensor in (padded, codes, alpha[:, 0], start, converged)]

        def solve(rows: slice, cancelled: ndarray) -> None:
            shared = atoms, empty_support(rank, atoms.rows.dtype), active_set.empty_scratch(atoms), cancelled
            block = [array[rows] for array in arrays]
            if problem.method == "omp":
                active_set.omp(*shared, *block[:2], problem.n_nonzero)
            else:
                active_set.lasso(*shared, *block, problem.positive, problem.tol, problem.max_iter)

        _run_blocks(solve, len(x), work=len(x) * self.rows.numel() * rank)
        codes = codes[:, : len(problem.atoms)]
        if x.dtype == torch.float32 and not converged.all():
            # The Gram matrix squares the condition number, which can be more than float32 resolves.
            again = ~converged
            precise = replace(
                problem,
                atoms=problem.atoms.double(),
                penalty=problem.penalty.double(),
                signals=int(again.sum()),
            )
            init = None if init is None else init[again].double()
            retried, converged[again] = ActiveSet(precise)(x[again].double(), alpha[again].double(), init)
            codes[again] = retried.float()
        return codes, converged


class Proximal(reference.Proximal):
    """The products stay with PyTorch, whose threads do most of the work."""

    def advance(self, state: State, steps: int) -> None:
        problem, x, v = self.problem, state["x"], state["v"]
        residual, y = torch.empty_like(x), torch.empty_like(v)
        arrays = [
            tensor.numpy() for tensor in (state["z"], v, state["t"], y, state["alpha"], self.step * problem.penalty)
        ]
        for _ in range(steps):
            torch.addmm(x, v, problem.atoms, alpha=-1, out=residual)
            torch.addmm(v, residual, problem.atoms.T, alpha=self.step, out=y)
            proximal.step(*arrays, problem.positive, problem.method == "fista")
