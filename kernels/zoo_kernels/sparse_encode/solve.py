"""Brings a problem to standard form, picks its solver, and feeds it the signals a chunk at a time."""

import warnings
from dataclasses import replace

import torch
from torch import Tensor
from torch.linalg import vecdot, vector_norm

from .._dispatch import uses_triton
from . import reference
from .solver import Problem, Solver

TOL_MARGIN = 0.9  # leaves room for the rounding of the gap itself, and of the codes' rescaling


class ConvergenceWarning(UserWarning):
    """Some signals did not reach `tol`."""


def _power_of_two(size: Tensor) -> Tensor:
    """The largest power of two up to `size`, so that scaling by it is exact; NaN if `size` is not finite."""
    size = size.clamp_min(torch.finfo(size.dtype).tiny)
    return size / (2 * torch.frexp(size).mantissa)


def _rounds_products(x: Tensor) -> bool:
    """Whether the program has let PyTorch trade the precision of float32 products for speed."""
    backend = torch.backends.cuda if x.is_cuda else torch.backends.mkldnn
    return x.dtype == torch.float32 and backend.matmul.fp32_precision in ("tf32", "bf16")


def _choose_solver(problem: Problem) -> Solver:
    atoms, triton = problem.atoms, uses_triton(problem.atoms)
    numba = atoms.device.type == "cpu" and not triton
    active_set = numba and problem.tol > 0 and problem.groups == 1
    if problem.method == "auto":
        problem = replace(problem, method="cd" if active_set else "fista")
    if triton and problem.method in ("ista", "fista"):
        from . import gpu

        if problem.groups <= gpu.MAX_GROUP:
            return gpu.proximal_solver(problem)
    if _rounds_products(atoms):
        problem, triton = replace(problem, atoms=atoms.double(), penalty=problem.penalty.double()), False
    if triton and problem.method == "cd" and problem.groups == 1:
        from . import gpu

        if len(atoms) <= gpu.MAX_DESCENT_ATOMS:
            return gpu.CoordinateDescent(problem)
    if numba:
        from . import cpu

        if problem.method in ("ista", "fista"):
            return cpu.Proximal(problem)
        if problem.method == "omp" or (problem.method == "cd" and active_set):
            return cpu.ActiveSet(problem)
    return reference.SOLVERS[problem.method](problem)


def _useful_start(problem: Problem, x: Tensor, alpha: Tensor, init: Tensor) -> Tensor:
    """A feasible start; and where the answer is all that matters, none that is worse than zero."""
    init = init.nan_to_num(0, 0, 0)
    init = init.relu() if problem.positive else init
    if problem.tol == 0:
        return init
    residual = x - init @ problem.atoms
    penalty = alpha[:, 0] * (reference.group_norms(init, problem.groups) @ problem.penalty)
    return torch.where((vecdot(residual, residual) + 2 * penalty < vecdot(x, x))[:, None], init, 0)


def solve(
    x: Tensor,
    dictionary: Tensor,
    alpha: Tensor,
    init: Tensor | None,
    method: str,
    max_iter: int,
    tol: float,
    positive: bool,
    groups: int,
    n_nonzero: int,
    half_input: bool,
) -> Tensor:
    """The codes of `(signals, n)` rows, each with its own `alpha` in a column."""
    if not (alpha >= 0).all():
        raise ValueError(f"alpha must be at least 0, got {alpha.min().item():g}")
    codes = x.new_empty(len(x), len(dictionary))
    if codes.numel() == 0 or x.numel() == 0:
        return codes.zero_()
    unit = _power_of_two(dictionary.abs().amax())
    if unit.isnan():
        return codes.fill_(torch.nan)

    # Unit atoms keep every quantity in range, and precondition the iterations.
    atoms = (dictionary / unit).contiguous()
    norms = vector_norm(atoms, dim=1)
    longest = norms.amax().clamp_min(1)
    lengths = norms.view(-1, groups).amax(1)
    textbook_steps = tol == 0 and method in ("auto", "ista", "fista")
    lengths = longest.expand_as(lengths) if textbook_steps else torch.where(lengths > 0, lengths, longest)
    penalty, lengths = longest / lengths, lengths.repeat_interleave(groups)
    atoms /= lengths[:, None]
    problem = Problem(
        atoms, penalty, len(x), method, max_iter, TOL_MARGIN * tol, positive, groups, n_nonzero, half_input
    )
    solver, lengths, longest = _choose_solver(problem), lengths * unit, longest * unit
    problem, size, unfinished = solver.problem, solver.chunk_size(), 0

    for first in range(0, len(x), size):
        rows = slice(first, first + size)
        signals, alphas = x[rows].to(problem.atoms.dtype), alpha[rows].to(problem.atoms.dtype) / longest
        peak, start = signals.abs().amax(1, keepdim=True), None
        if init is not None:
            start = _useful_start(problem, signals, alphas, init[rows].to(signals.dtype) * lengths * (norms > 0))
            peak = torch.maximum(peak, start.abs().amax(1, keepdim=True))
        # A signal that is not finite has a NaN scale: it is solved as zero, and scaled back to NaN.
        scale = _power_of_two(peak)
        signals, alphas = (signals / scale).nan_to_num_(0), (alphas / scale).nan_to_num_(0).clamp_max_(1e10)
        start = None if start is None else (start / scale).nan_to_num_(0).contiguous()
        z, converged = solver(signals.contiguous(), alphas, start)
        torch.div(z.mul_(scale), lengths, out=codes[rows])
        unfinished += int((~converged).sum())

    if unfinished:
        warnings.warn(
            f"sparse_encode: {unfinished} of {len(x)} signals did not reach tol={tol:g} with "
            f"max_iter={max_iter}; raise max_iter, or tol if it is near the rounding error of {x.dtype}",
            ConvergenceWarning,
            stacklevel=2,
        )
    return codes
