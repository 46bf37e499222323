"""The atoms in use by one signal, with a factor of the inverse of their Gram matrix.

The factor `U` is lower triangular with `U.T @ U = inverse(G)`: its rows are conjugate directions. Adding
an atom, dropping one and solving are all O(size^2), and none has the serial chain of a triangular solve.
The factor, code, excess and overlap are zero past the support's size, so loops may end on a whole vector.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from .._simd import LANES, dot, full, if_greater, inner, load, store, total


class Support(NamedTuple):
    atoms: ndarray  # rows of the dictionary
    slots: ndarray  # rows of the working set's table
    code: ndarray
    signs: ndarray
    excess: ndarray  # correlation - alpha * sign: zero at the optimum on the support
    overlap: ndarray  # of an entering atom with those in use
    direction: ndarray
    factor: ndarray


def empty_support(rank: int, dtype: np.dtype) -> Support:
    width = (rank // LANES + 3) * LANES  # room for one dependent atom, and for loads that run over
    atoms, slots = np.zeros((2, width), np.intp)
    code, signs, excess, overlap, direction = np.zeros((5, width), dtype)
    return Support(atoms, slots, code, signs, excess, overlap, direction, np.zeros((width, width), dtype))


@inner
def forget(support: Support, last: int) -> None:
    """Zero the last atom's entries."""
    support.code[last] = support.excess[last] = support.overlap[last] = 0
    for j in range(0, last + 1, LANES):
        store(support.factor[last], j, full(support.code, 0))


@inner
def clear(support: Support, size: int) -> None:
    for i in range(size):
        forget(support, i)


@inner
def wipe(support: Support) -> None:
    """Zero the padding too, which a solve that overflowed leaves NaN."""
    for i in range(len(support.code)):
        support.code[i] = support.excess[i] = support.overlap[i] = 0
        for j in range(0, len(support.code), LANES):
            store(support.factor[i], j, full(support.code, 0))


@inner
def solve(factor: ndarray, right: ndarray, out: ndarray, first: int, size: int) -> float:
    """`out = inverse(G) @ right`, where `right[:first]` is zero. Returns `right @ out`."""
    zero = full(out, 0)
    for j in range(0, size + 1, LANES):
        store(out, j, zero)
    energy = 0.0
    for i in range(first, size, 4):
        a, b, c, d = factor[i], factor[i + 1], factor[i + 2], factor[i + 3]
        length = min(i + 4, size)
        wa = wb = wc = wd = zero
        for j in range(first - first % LANES, length, LANES):
            r = load(right, j)
            wa, wb, wc, wd = (
                wa + r * load(a, j),
                wb + r * load(b, j),
                wc + r * load(c, j),
                wd + r * load(d, j),
            )
        sa, sb, sc, sd = total(wa), total(wb), total(wc), total(wd)
        energy += sa * sa + sb * sb + sc * sc + sd * sd
        wa, wb, wc, wd = full(out, sa), full(out, sb), full(out, sc), full(out, sd)
        for j in range(0, length, LANES):
            store(out, j, load(out, j) + wa * load(a, j) + wb * load(b, j) + wc * load(c, j) + wd * load(d, j))
    return energy


@inner
def append(support: Support, size: int, atom: int, squared_norm: float) -> float:
    """Add a unit atom whose `overlap` is filled in. Returns its squared distance from the others' span."""
    direction, row = support.direction, support.factor[size]
    outside = squared_norm - solve(support.factor, support.overlap, direction, np.intp(0), size)
    direction[size] = -1
    # A distance within its own rounding error is overstated, which only shortens the steps along it.
    rounding = 4 * np.finfo(row.dtype).eps * dot(direction[: size + 1], direction)
    scale = full(row, -1 / np.sqrt(max(outside, rounding)))
    for j in range(0, size + 1, LANES):
        store(row, j, scale * load(direction, j))
    support.atoms[size] = atom
    return outside


@inner
def drop(support: Support, size: int, gone: int) -> None:
    """Rotate the factor's column `gone` into one row, and discard that row and column."""
    factor, carried = support.factor, support.direction
    for j in range(0, size + 1, LANES):
        store(carried, j, load(factor[gone], j))
    squares = carried[gone] ** 2
    norm = carried[gone]
    for i in range(gone + 1, size):
        row, above = factor[i], factor[i - 1]
        squares += row[gone] ** 2
        longer = np.sqrt(squares)
        cos, sin = full(row, norm / longer), full(row, row[gone] / longer)
        norm = longer
        for j in range(0, i + 1, LANES):
            u, v = load(row, j), load(carried, j)
            store(above, j, cos * u - sin * v)
            store(carried, j, sin * u + cos * v)
    for i in range(gone, size - 1):
        for j in range(gone, i + 2, LANES):
            store(factor[i], j, load(factor[i], j + 1))
    for i in range(gone, size):
        support.atoms[i], support.slots[i] = support.atoms[i + 1], support.slots[i + 1]
    for j in range(gone, size, LANES):
        for vector in (support.code, support.signs, support.excess, support.overlap):
            store(vector, j, load(vector, j + 1))
    forget(support, size - 1)


@inner
def settle(support: Support, size: int, first: int) -> int:
    """Move the code to its optimum on the support, where `excess[:first]` is zero. Returns the new size.

    An atom whose code would change sign on the way is dropped there, so the objective never rises.
    """
    code, excess, direction = support.code, support.excess, support.direction
    zero = full(code, 0)
    while True:
        solve(support.factor, excess, direction, first, size)
        crossings = zero
        for j in range(0, size, LANES):
            signed = load(support.signs, j) * (load(code, j) + load(direction, j))
            crossings = crossings + if_greater(zero, signed, signed, zero)
        length, blocking = 1.0, -1
        if total(crossings) < 0:
            for i in range(size):
                if support.signs[i] * (code[i] + length * direction[i]) < 0:
                    length, blocking = -code[i] / direction[i] if code[i] * direction[i] < 0 else 0.0, i
        step, rest = full(code, length), full(code, 1 - length)
        for j in range(0, size, LANES):
            store(code, j, load(code, j) + step * load(direction, j))
            store(excess, j, rest * load(excess, j))
        if blocking < 0:
            return size
        drop(support, size, blocking)
        size -= 1
        if blocking < first:
            first -= 1
