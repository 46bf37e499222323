"""Stochastic gradient descent on `Word2Vec.loss`, a window a step.

The words of a window share their negatives (Ji et al. 2016). A step is then three small matrix products of the
hidden vectors H with the targets' vectors U, which run in registers, eight targets at a time:

    E = rate * (labels - sigmoid(H U^T));    H += E U;    U += E^T H
"""

from typing import Any

import numpy as np

from zoo_kernels._simd import LANES, compiled, exp, full, inner, load, store

from .corpus import BREAK
from .intrinsics import prefetch, totals

CACHE_LINE = 16  # floats


def padded(count: int) -> int:
    return -(-count // LANES) * LANES


def descend(
    inputs: np.ndarray,
    outputs: np.ndarray,
    tokens: np.ndarray,
    radii: np.ndarray,
    noise: np.ndarray,
    cbow: bool,
    rate: float,
) -> None:
    """Update the two float32 tables (words, a multiple of eight) in place, without the GIL.

    Args:
        tokens: int32 (N,) word numbers, and BREAKs that no window crosses.
        radii: int32 (N,), of the window around each token.
        noise: int32 (N, negatives).
    """
    span, columns = 2 * int(radii.max(initial=0)), padded(1 + noise.shape[1])
    hidden, change = np.empty((2, span, inputs.shape[1]), np.float32)
    errors, weights = np.zeros(span * columns + 4 * LANES, np.float32), np.zeros(columns, np.float32)
    scratch = np.empty(span, np.int32), np.empty(columns, np.int32), hidden, change, errors, weights
    _descend(inputs, outputs, tokens, radii, noise, cbow, np.float32(rate), scratch)


@compiled
def _descend(
    inputs: Any, outputs: Any, tokens: Any, radii: Any, noise: Any, cbow: bool, rate: float, scratch: Any
) -> None:
    context, targets, hidden, change, errors, weights = scratch
    for t in range(len(tokens)):
        if t + 2 < len(tokens):
            _fetch(outputs, tokens[t + 2])
            _fetch(inputs, tokens[min(t + len(context) // 2 + 2, len(tokens) - 1)])
            for k in range(noise.shape[1]):
                _fetch(outputs, noise[t + 2, k])
        words = _window(context, tokens, t, radii[t])
        if tokens[t] == BREAK or not words:
            continue
        targets[0], weights[0] = tokens[t], rate
        for k in range(1, len(targets)):
            targets[k] = noise[t, k - 1] if k <= noise.shape[1] else tokens[t]
            weights[k] = 0 if targets[k] == tokens[t] else rate

        rows, share = (1, 1 / words) if cbow else (words, 1.0)
        for i in range(words):
            _add(hidden[0 if cbow else i], inputs[context[i]], share, cbow and i > 0)
        _errors(errors, hidden, rows, outputs, targets, weights)
        _hidden_changes(change, errors, rows, outputs, targets)
        _update_targets(outputs, targets, errors, hidden, rows)
        for i in range(words):
            _add(inputs[context[i]], change[0 if cbow else i], share, True)


@inner
def _fetch(table: Any, word: int) -> None:
    row = table[max(word, 0)]
    for i in range(0, len(row), CACHE_LINE):
        prefetch(row, i)


@inner
def _window(context: Any, tokens: Any, centre: int, radius: int) -> int:
    count = 0
    for direction in (-1, 1):
        for distance in range(1, radius + 1):
            place = centre + direction * distance
            if not 0 <= place < len(tokens) or tokens[place] == BREAK:
                break
            context[count] = tokens[place]
            count += 1
    return count


@inner
def _add(out: Any, row: Any, share: float, keep: bool) -> None:
    """`out = share * row`, plus `out` if `keep`."""
    scale = full(out, share)
    for d in range(0, len(out), LANES):
        store(out, d, load(out, d) + scale * load(row, d) if keep else scale * load(row, d))


@inner
def _eight_rows(table: Any, rows: Any, k: int) -> Any:
    a, b, c, d = table[rows[k]], table[rows[k + 1]], table[rows[k + 2]], table[rows[k + 3]]
    return a, b, c, d, table[rows[k + 4]], table[rows[k + 5]], table[rows[k + 6]], table[rows[k + 7]]


@inner
def _load_each(rows: Any, d: int) -> Any:
    a, b, c, e = load(rows[0], d), load(rows[1], d), load(rows[2], d), load(rows[3], d)
    return a, b, c, e, load(rows[4], d), load(rows[5], d), load(rows[6], d), load(rows[7], d)


@inner
def _spread_each(values: Any, k: int) -> Any:
    """Eight values from `k` on, each in every lane."""
    v = values[k:]
    a, b, c, d = full(v, v[0]), full(v, v[1]), full(v, v[2]), full(v, v[3])
    return a, b, c, d, full(v, v[4]), full(v, v[5]), full(v, v[6]), full(v, v[7])


@inner
def _plus_products(sums: Any, x: Any, y: Any) -> Any:
    """`sums + x * y` for eight sums, one x and eight y."""
    a, b, c, d = sums[0] + x * y[0], sums[1] + x * y[1], sums[2] + x * y[2], sums[3] + x * y[3]
    return a, b, c, d, sums[4] + x * y[4], sums[5] + x * y[5], sums[6] + x * y[6], sums[7] + x * y[7]


@inner
def _errors(errors: Any, hidden: Any, rows: int, outputs: Any, targets: Any, weights: Any) -> None:
    zero, columns = full(errors, 0), len(targets)
    for k in range(0, columns, LANES):
        u = _eight_rows(outputs, targets, k)
        for i in range(rows):
            h, sums = hidden[i], (zero, zero, zero, zero, zero, zero, zero, zero)
            for d in range(0, len(h), LANES):
                sums = _plus_products(sums, load(h, d), _load_each(u, d))
            store(errors, i * columns + k, totals(sums))
    for j in range((rows * columns + 31) // 32 * 32):  # whole turns of LLVM's vectorised loop
        small = exp(-abs(errors[j]))
        errors[j] = -(np.float32(1) if errors[j] > 0 else small) / (np.float32(1) + small)
    for i in range(rows):
        errors[i * columns] += np.float32(1)
        for k in range(0, columns, LANES):
            store(errors, i * columns + k, load(errors, i * columns + k) * load(weights, k))


@inner
def _hidden_changes(change: Any, errors: Any, rows: int, outputs: Any, targets: Any) -> None:
    for k in range(0, len(targets), LANES):
        eight = _eight_rows(outputs, targets, k)
        for i in range(rows):
            out, e = change[i], _spread_each(errors, i * len(targets) + k)
            for d in range(0, len(out), LANES):
                u = _load_each(eight, d)
                first = e[0] * u[0] + e[1] * u[1] + e[2] * u[2] + e[3] * u[3]
                both = first + e[4] * u[4] + e[5] * u[5] + e[6] * u[6] + e[7] * u[7]
                store(out, d, load(out, d) + both if k else both)


@inner
def _update_targets(outputs: Any, targets: Any, errors: Any, hidden: Any, rows: int) -> None:
    zero = full(errors, 0)
    for k in range(0, len(targets), LANES):
        u = _eight_rows(outputs, targets, k)
        for d in range(0, outputs.shape[1], LANES):
            sums = (zero, zero, zero, zero, zero, zero, zero, zero)
            for i in range(rows):
                sums = _plus_products(sums, load(hidden[i], d), _spread_each(errors, i * len(targets) + k))
            _add_four(u[:4], d, sums[:4])
            _add_four(u[4:], d, sums[4:])


@inner
def _add_four(rows: Any, d: int, sums: Any) -> None:
    """One after another, since a word may be drawn twice."""
    store(rows[0], d, load(rows[0], d) + sums[0])
    store(rows[1], d, load(rows[1], d) + sums[1])
    store(rows[2], d, load(rows[2], d) + sums[2])
    store(rows[3], d, load(rows[3], d) + sums[3])
