"""The solvers whose iterations run in Triton kernels."""

import math

import torch
import triton
from torch import Tensor
from torch.nn.functional import pad

from . import kernels, reference
from .solver import Iterative, Problem, Solver, State

MAX_GROUP = 32
MAX_DESCENT_ATOMS = 8192
RESIDENT_SHAPES = ((64, 32), (256, 64), (128, 128))  # (atoms, features) that fit on chip
RESIDENT_SIGNALS = 16
TILE_ATOMS, TILE_FEATURES = 128, 64


def _floor(problem: Problem) -> float:
    return 0.0 if problem.positive else -math.inf


def _padded_atoms(problem: Problem) -> int:
    return len(problem.penalty) * triton.next_power_of_2(problem.groups)


def _lipschitz_bound(atoms: Tensor) -> Tensor:
    """Much sooner than an eigensolver. A power's norm is a few percent high; Gershgorin's is exact if orthogonal."""
    gram = (atoms.T @ atoms if atoms.shape[1] < len(atoms) else atoms @ atoms.T).double()
    gershgorin = gram.abs().sum(1).amax().clamp_min(1)
    return (gershgorin * (gram / gershgorin).matrix_power(32).norm().clamp_max(1) ** (1 / 32)).clamp_min(1)


def _tiling(a: Tensor, signals: int, rows: int) -> tuple[tuple[int], dict[str, int]]:
    """The grid and the launch options for the product of `a` with that many signals."""
    half = a.dtype == torch.float16
    columns = 16 if signals <= 256 else 64 if half else 32
    options = {"ROWS": rows, "SIGNALS": columns, "DEPTH": 64 if half else 32}
    launch = {"num_warps": 8 if rows * columns > 2048 else 4, "num_stages": 3 if half else 2}
    return (len(a) // rows * triton.cdiv(signals, columns),), options | launch


class Padded(Iterative):
    """ISTA or FISTA with zero atoms and features added: each group to a power of two, then to `(m, n)`."""

    def __init__(self, problem: Problem, m: int, n: int) -> None:
        super().__init__(problem)
        self.group, self.m, self.n = triton.next_power_of_2(problem.groups), m, n
        self.columns = pad(self.spread(problem.atoms.T), (0, 0, 0, n - problem.atoms.shape[1])).contiguous()
        self.atoms = self.columns.T.contiguous()
        self.penalty = pad(problem.penalty.repeat_interleave(self.group), (0, m - _padded_atoms(problem)), value=1)
        self.step = 1 / (_lipschitz_bound if problem.tol > 0 else reference.lipschitz)(problem.atoms).item()
        self.accelerate = int(problem.method == "fista")
        # With no gap to certify the answer, the steps keep the input's precision.
        self.half_steps = problem.tol > 0 or problem.half_input

    def spread(self, z: Tensor) -> Tensor:
        z = pad(z.unflatten(1, (-1, self.problem.groups)), (0, self.group - self.problem.groups)).flatten(1)
        return pad(z, (0, self.m - z.shape[1])).contiguous()

    def __call__(self, x: Tensor, alpha: Tensor, init: Tensor | None) -> tuple[Tensor, Tensor]:
        start = x.new_zeros(len(x), self.m) if init is None else self.spread(init)
        with torch.cuda.device_of(x):
            z, converged = super().__call__(pad(x, (0, self.n - x.shape[1])), alpha, start)
        z = z[:, : _padded_atoms(self.problem)].unflatten(1, (-1, self.group))
        return z[:, :, : self.problem.groups].flatten(1), converged

    def finished(self, state: State) -> Tensor:
        return state["done"]


class Resident(Padded):
    """Small dictionaries: the kernel checks the gaps itself, so most solves are one launch."""

    first_check = check_every = 2048  # the host only regroups the stragglers, and sees Ctrl-C

    def start(self, state: State) -> None:
        state.update(lead=torch.zeros_like(state["z"]), t=torch.ones_like(state["alpha"]))
        state.update(done=torch.zeros_like(state["alpha"][:, 0], dtype=torch.bool))
        if self.problem.max_iter == 0:
            self.advance(state, 0)

    def advance(self, state: State, steps: int) -> None:
        signals = len(state["x"])
        kernels.resident_fista[(triton.cdiv(signals, RESIDENT_SIGNALS),)](
            *(state[name] for name in ("x", "alpha", "z", "lead", "t", "done")),
            *(
                torch.empty_like(state["x"]),
                self.atoms,
                self.columns,
                self.penalty,
                signals,
                steps,
                16 if self.half_steps else 1,
            ),
            *(self.accelerate, self.step, _floor(self.problem), self.problem.tol, self.m, self.n),
            M=self.m,
            N=self.n,
            SIGNALS=RESIDENT_SIGNALS,
            GROUP=self.group,
            num_warps=8,
            num_stages=1,
        )


class Tiled(Padded):
    """Any dictionary: a step is two products, with the momentum and the shrinkage in their epilogues."""

    check_every = 32

    def __init__(self, problem: Problem, m: int, n: int) -> None:
        super().__init__(problem, m, n)
        dtype = torch.float16 if self.half_steps else torch.float32
        self.step_atoms, self.step_columns = self.atoms.to(dtype), self.columns.to(dtype)

    def start(self, state: State) -> None:
        z = state["z"]
        state.update(move=torch.zeros_like(z, dtype=self.step_atoms.dtype), t=torch.ones_like(state["alpha"]))
        state.update(uphill=z.new_ones(len(z), self.m // TILE_ATOMS), c0=torch.empty_like(z))
        self.set_anchor(state)

    def set_anchor(self, state: State) -> None:
        x, z, c0, signals = state["x"], state["z"], state["c0"], len(state["x"])
        residual, state["done"] = torch.empty_like(x), x.new_empty(signals, dtype=torch.bool)
        for a, b, minuend, out in ((self.columns, z, x, residual), (self.atoms, residual, None, c0)):
            grid, options = _tiling(a, signals, TILE_FEATURES)
            kernels.product[grid](a, b, minuend, out, signals, *a.shape, **options)
        kernels.check_gap[(signals,)](
            *(x, residual, z, c0, state["alpha"], self.penalty, state["done"]),
            *(self.m, self.n, _floor(self.problem), self.problem.tol),
            GROUP=self.group,
            BLOCK=1024,
        )

    def advance(self, state: State, steps: int) -> None:
        x, move, uphill, t = state["x"], state["move"], state["uphill"], state["t"]
        t_next, beta = torch.empty_like(t), torch.empty_like(t)
        drift, image = torch.empty_like(x), torch.empty_like(x, dtype=move.dtype)
        feature_grid, feature_options = _tiling(self.step_columns, len(x), TILE_FEATURES)
        atom_grid, atom_options = _tiling(self.step_atoms, len(x), TILE_ATOMS)
        for step in range(steps):
            kernels.synthesize[feature_grid](
                *(self.step_columns, move, uphill, t, t_next, beta, drift, image),
                *(len(x), self.n, self.m, uphill.shape[1], int(step == 0), self.accelerate),
                **feature_options,
            )
            kernels.descend[atom_grid](
                *(self.step_atoms, image, state["c0"], state["z"], move, uphill, beta, state["alpha"]),
                *(self.penalty, len(x), self.m, self.n, self.step, _floor(self.problem), self.group),
                **atom_options,
            )
            t, t_next = t_next, t
        state["t"] = t
        self.set_anchor(state)


def proximal_solver(problem: Problem) -> Solver:
    m, n = _padded_atoms(problem), problem.atoms.shape[1]
    for shape in RESIDENT_SHAPES:
        if m <= shape[0] and n <= shape[1]:
            return Resident(problem, *shape)
    return Tiled(problem, m + -m % TILE_ATOMS, n + -n % TILE_FEATURES)


class CoordinateDescent(reference.Lasso):
    check_every = 256

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.gram = problem.atoms @ problem.atoms.T

    def advance(self, state: State, steps: int) -> None:
        problem, z = self.problem, state["z"]
        correlation = (state["x"] - z @ problem.atoms) @ problem.atoms.T
        block = max(128, triton.next_power_of_2(z.shape[1]))
        with torch.cuda.device_of(z):
            kernels.coordinate_descent[(len(z),)](
                *(
                    z,
                    correlation,
                    state["alpha"],
                    problem.penalty,
                    self.gram,
                    z.shape[1],
                    steps,
                    _floor(problem),
                ),
                BLOCK=block,
                num_warps=max(1, block // 512),
            )
