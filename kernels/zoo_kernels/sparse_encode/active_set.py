"""Greedy choice of atoms, with an exact solve on the support after each: the lasso and OMP, in Numba.

A pass over the whole dictionary only shortlists a working set. Atoms then enter from that set, one at a
time, until its best gain is a fraction of what it was.

Numba's cache watches this file alone: touch it after editing `_simd.py` or `support.py`.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from .._simd import LANES, compiled, dot, full, if_greater, inner, largest, load, maximum, store, subtract_rows
from .support import Support, append, clear, forget, settle, solve, wipe

WORKING_SET = 32
EXHAUSTED = 0.2  # share of its first gain at which a working set is replaced
PATIENCE = 8  # passes that lower neither the objective nor the gap, before rounding is blamed


class Atoms(NamedTuple):
    """Unit atoms, padded with zeros to whole working sets and to whole vectors of features."""

    rows: ndarray
    gram: ndarray  # empty where too few signals would share it
    penalty: ndarray
    inverse_penalty: ndarray


class Scratch(NamedTuple):
    correlation: ndarray  # of every atom with the residual
    residual: ndarray
    in_use: ndarray
    candidates: ndarray
    numbers: ndarray  # 0, 1, 2 and so on, one a candidate
    targets: ndarray  # the candidates' correlations with the signal
    local: ndarray  # and with the residual
    thresholds: ndarray  # infinite for a candidate that is in use
    table: ndarray  # overlaps of the atoms in use with the candidates
    best_atoms: ndarray  # the best code so far: past the limit of precision, a pass can do harm
    best_code: ndarray


def empty_scratch(atoms: Atoms) -> Scratch:
    (m, n), dtype = atoms.rows.shape, atoms.rows.dtype
    return Scratch(
        correlation=np.zeros(m, dtype),
        residual=np.zeros(n, dtype),
        in_use=np.zeros(m, bool),
        candidates=np.zeros(WORKING_SET, np.intp),
        numbers=np.arange(WORKING_SET, dtype=dtype),
        targets=np.zeros(WORKING_SET, dtype),
        local=np.zeros(WORKING_SET, dtype),
        thresholds=np.zeros(WORKING_SET, dtype),
        table=np.zeros((min(m, n) + 2 * WORKING_SET, WORKING_SET), dtype),
        best_atoms=np.zeros(m + 1, np.intp),
        best_code=np.zeros(m + 1, dtype),
    )


@inner
def _overlaps(atoms: Atoms, atom: int, others: ndarray, count: int, out: ndarray) -> None:
    if len(atoms.gram):
        row = atoms.gram[atom]
        for i in range(count):
            out[i] = row[np.uintp(others[i])]
    else:
        for i in range(count):
            out[i] = dot(atoms.rows[atom], atoms.rows[others[i]])


@inner
def _correlate(atoms: Atoms, x: ndarray, target: ndarray, support: Support, size: int, scratch: Scratch) -> None:
    if len(atoms.gram):
        subtract_rows(scratch.correlation, target, atoms.gram, support.atoms, support.code, size)
    else:
        subtract_rows(scratch.residual, x, atoms.rows, support.atoms, support.code, size)
        for j in range(len(target)):
            scratch.correlation[j] = dot(atoms.rows[j], scratch.residual)


@inner
def _shortlist(
    atoms: Atoms, target: ndarray, alpha: float, mirror: float, support: Support, size: int, scratch: Scratch
) -> float:
    """Make the best atom of each class modulo WORKING_SET a candidate. Returns the dual norm."""
    spare = scratch.local
    alphas, mirrors, top = full(spare, alpha), full(spare, mirror), full(spare, 0)
    for lane in range(0, WORKING_SET, LANES):
        best = where = full(spare, 0)
        for block in range(len(target) // WORKING_SET):
            j = block * WORKING_SET + lane
            c = load(scratch.correlation, j)
            c = maximum(c, mirrors * c)
            gain = c - alphas * load(atoms.penalty, j)
            where = if_greater(gain, best, full(spare, block), where)
            best, top = maximum(gain, best), maximum(c * load(atoms.inverse_penalty, j), top)
        store(spare, lane, where)
    for i in range(size):
        scratch.in_use[support.atoms[i]] = True
    for i in range(WORKING_SET):
        atom = scratch.candidates[i] = int(spare[i]) * WORKING_SET + i
        scratch.targets[i] = target[atom]
        scratch.thresholds[i] = np.inf if scratch.in_use[atom] else alpha * atoms.penalty[atom]
    for i in range(size):
        scratch.in_use[support.atoms[i]] = False
    return largest(top)


@inner
def _best_candidate(scratch: Scratch, mirror: float) -> tuple[int, float]:
    local = scratch.local
    best = where = zero = full(local, 0)
    for i in range(0, WORKING_SET, LANES):
        c = load(local, i)
        gain = maximum(c, full(local, mirror) * c) - load(scratch.thresholds, i)
        best, where = maximum(gain, best), if_greater(gain, best, load(scratch.numbers, i), where)
    top = largest(best)
    return int(largest(if_greater(full(local, top), best, zero, where))), top


@inner
def _admit(
    atoms: Atoms, mirror: float, noise: float, limit: int, support: Support, size: int, scratch: Scratch
) -> tuple[int, int]:
    """Let up to `limit` candidates enter, best first. Returns the new size, and how many entered."""
    width, table = np.intp(WORKING_SET), scratch.table
    for i in range(size):
        support.slots[i], support.excess[i] = i, 0
        _overlaps(atoms, support.atoms[i], scratch.candidates, width, table[i])
    slot, entered, least = size, 0, noise
    while entered < limit and size <= min(atoms.rows.shape):
        subtract_rows(scratch.local, scratch.targets, table, support.slots, support.code, size)
        best, gain = _best_candidate(scratch, mirror)
        if gain <= least:
            break
        least = max(least, EXHAUSTED * gain)
        atom, sign = scratch.candidates[best], np.sign(scratch.local[best])
        scratch.thresholds[best] = np.inf
        for i in range(size):
            support.overlap[i] = table[np.uintp(support.slots[i]), best]
        _overlaps(atoms, atom, scratch.candidates, width, table[slot])
        # An atom in the span of the others gets a long step along the null space, which drops one of them.
        append(support, size, atom, table[slot, best])
        support.slots[size], support.signs[size], support.excess[size] = slot, sign, sign * gain
        size = settle(support, size + 1, size)
        slot, entered = slot + 1, entered + 1
    return size, entered


@inner
def _append_independent(atoms: Atoms, atom: int, least: float, support: Support, size: int) -> bool:
    """Append an atom, if more than `least` of its squared norm lies outside the span of those in use."""
    support.atoms[size] = atom
    _overlaps(atoms, atom, support.atoms, size + 1, support.overlap)
    squared_norm, support.overlap[size] = support.overlap[size], 0
    if append(support, size, atom, squared_norm) > least:
        return True
    forget(support, size)
    return False


@inner
def _objective_and_gap(
    atoms: Atoms,
    energy: float,
    target: ndarray,
    alpha: float,
    top: float,
    slope: float,
    support: Support,
    size: int,
    correlation: ndarray,
) -> tuple[float, float]:
    """As `reference.is_optimal`, from the correlations alone, plus a bound on their rounding error."""
    explained = aligned = l1 = squares = 0.0
    for i in range(size):
        z, atom = support.code[i], support.atoms[i]
        explained += z * target[atom]
        aligned += z * correlation[atom]
        l1 += atoms.penalty[atom] * abs(z)
        squares += z * z
    misfit, penalty = 0.5 * abs(energy - explained - aligned), alpha * l1
    scale = alpha / top if top > alpha else 1.0
    rounding = 4 * np.finfo(target.dtype).eps * np.sqrt(squares)  # of a correlation
    objective = misfit + penalty + rounding * l1
    if alpha == 0:
        return objective, (slope + rounding) * np.sqrt(energy)
    # Only float64's rounding is excused: what float32 cannot certify is solved again in float64.
    bound = alpha + 16 * np.finfo(np.float64).eps * np.sqrt(energy)
    slack = 1 - bound / max(top + rounding, bound)
    return objective, slack**2 * misfit + penalty - scale * aligned + rounding * l1


@inner
def _write_code(out: ndarray, atoms: ndarray, code: ndarray, size: int) -> None:
    for j in range(0, len(out), LANES):
        store(out, j, full(out, 0))
    for i in range(size):
        out[atoms[i]] = code[i]


@compiled
def lasso(
    atoms: Atoms,
    support: Support,
    scratch: Scratch,
    cancelled: ndarray,
    x: ndarray,
    codes: ndarray,
    alphas: ndarray,
    init: ndarray,
    converged: ndarray,
    positive: bool,
    tol: float,
    max_iter: int,
) -> None:
    """Replace `codes`, which arrive as `x @ atoms.T`, by the solutions. `init` may have no columns."""
    eps, mirror = np.finfo(x.dtype).eps, x.dtype.type(0 if positive else -1)
    correlation, rank = scratch.correlation, min(atoms.rows.shape)
    for signal in range(len(x)):
        target, alpha, energy = codes[signal], alphas[signal], dot(x[signal], x[signal])
        noise = 4 * eps * np.sqrt(energy)
        size = best_size = steps = stalls = np.intp(0)
        for atom in range(init.shape[1]):
            z = init[signal, atom]
            if (
                z != 0
                and size < rank
                and not cancelled[0]
                and _append_independent(atoms, atom, np.sqrt(eps), support, size)
            ):
                support.code[size], support.signs[size] = z, np.sign(z)
                size += 1
        least_objective = least_gap = np.inf
        while True:
            if cancelled[0]:
                return
            _correlate(atoms, x[signal], target, support, size, scratch)
            top = _shortlist(atoms, target, alpha, mirror, support, size, scratch)
            error = 0.0
            for i in range(size):
                atom = support.atoms[i]
                support.excess[i] = correlation[atom] - alpha * atoms.penalty[atom] * support.signs[i]
                error = max(error, abs(support.excess[i]))
            slope = error
            if alpha == 0:
                for c in correlation:
                    slope = max(slope, c, mirror * c)
            objective, gap = _objective_and_gap(atoms, energy, target, alpha, top, slope, support, size, correlation)
            converged[signal] = gap <= tol * energy
            if converged[signal] or objective < least_objective:
                best_size = size
                for i in range(size):
                    scratch.best_atoms[i], scratch.best_code[i] = support.atoms[i], support.code[i]
            stalls += not (objective < least_objective or gap < least_gap)
            least_objective, least_gap = min(objective, least_objective), min(gap, least_gap)
            if converged[signal] or steps >= max_iter or stalls > PATIENCE:
                break
            if error > 0.1 * (top - alpha):  # a warm start, or rounding that has built up
                size = settle(support, size, np.intp(0))
            size, entered = _admit(atoms, mirror, noise, max_iter - steps, support, size, scratch)
            steps += max(entered, 1)
        _write_code(target, scratch.best_atoms, scratch.best_code, best_size)
        if converged[signal]:
            clear(support, size)
        else:
            wipe(support)


@compiled
def omp(
    atoms: Atoms,
    support: Support,
    scratch: Scratch,
    cancelled: ndarray,
    x: ndarray,
    codes: ndarray,
    n_nonzero: int,
) -> None:
    """Replace `codes`, which arrive as `x @ atoms.T`, by those of orthogonal matching pursuit."""
    noise, mirror = 32 * np.finfo(x.dtype).eps, x.dtype.type(-1)
    for signal in range(len(x)):
        target, size = codes[signal], np.intp(0)
        least = noise * np.sqrt(dot(x[signal], x[signal]))
        while size < min(n_nonzero, min(atoms.rows.shape)):
            if cancelled[0]:
                return
            _correlate(atoms, x[signal], target, support, size, scratch)
            _shortlist(atoms, target, x.dtype.type(0), mirror, support, size, scratch)
            for i in range(WORKING_SET):
                scratch.local[i] = scratch.correlation[scratch.candidates[i]]
            best, gain = _best_candidate(scratch, mirror)
            if gain <= least or not _append_independent(atoms, scratch.candidates[best], noise, support, size):
                break
            size += 1
            for i in range(size):
                support.excess[i] = scratch.correlation[support.atoms[i]]
            solve(support.factor, support.excess, support.direction, np.intp(0), size)
            for i in range(size):
                support.code[i] += support.direction[i]
        _write_code(target, support.atoms, support.code, size)
        clear(support, size)
