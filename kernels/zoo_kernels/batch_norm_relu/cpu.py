"""Loops over maps (images, lines, length), where a line holds the channels of all its cells.

They walk a line once for each vector of channels. Sums are kept by image, so threads do not change a result.
"""

from typing import Any

import numba
import numpy as np

from .._simd import LANES, compiled, full, if_greater, inner, load, maximum, prefetch, store
from .._threaded import threaded

AHEAD = 2048  # values
NO_MAPS = np.empty((0, 0, 0), np.float32)
MEAN, VARIANCE, GAIN, BIAS = range(4)  # the rows of `norm`


@inner
def _read(line: Any, at: int) -> Any:
    """These loops do too much for each value for the CPU to run far enough ahead by itself."""
    prefetch(line, at + AHEAD)
    return load(line, at)


@inner
def _write(line: Any, at: int, vector: Any) -> None:
    prefetch(line, at + AHEAD)
    store(line, at, vector)


@inner
def _normalised(value: Any, norm: Any, c: int) -> Any:
    return (value - load(norm[MEAN], c)) * load(norm[GAIN], c) + load(norm[BIAS], c)


@inner
def _gated(gradient: Any, value: Any, norm: Any, c: int) -> Any:
    """Finding the ReLU's input again is quicker than reading its output."""
    return if_greater(_normalised(value, norm, c), full(norm, 0), gradient, full(norm, 0))


@compiled
def _moments(x: Any, mean: Any, variance: Any) -> None:
    channels, share = len(mean), full(x, len(mean) / x.size)
    for second, result in enumerate((mean, variance)):
        for c in range(0, channels, LANES):
            store(result, c, full(x, 0))
        for r in range(len(x)):
            for c in range(0, channels, LANES):
                total, centre = full(x, 0), load(mean, c)
                for at in range(c, x.shape[1], channels):
                    value = _read(x[r], at)
                    total = total + ((value - centre) * (value - centre) if second else value)
                store(result, c, load(result, c) + total * share)


@compiled
def _choose(x: Any, weight: Any, chosen: Any) -> None:
    """Of each 2x2 window, the value that the norm will make the largest."""
    channels = len(weight)
    for r in range(len(chosen)):
        upper, lower = x[2 * r], x[2 * r + 1]
        for c in range(0, channels, LANES):
            sign = if_greater(full(x, 0), load(weight, c), full(x, -1), full(x, 1))
            for at in range(c, chosen.shape[1], channels):
                left, right = 2 * at - c, 2 * at - c + channels
                above = maximum(sign * load(upper, left), sign * load(upper, right))
                below = maximum(sign * load(lower, left), sign * load(lower, right))
                _write(chosen[r], at, sign * maximum(above, below))


@compiled
def _combine(moments: Any, weight: Any, bias: Any, eps: float, norm: Any) -> None:
    """From each image's mean and variance to the batch's."""
    for c in range(len(weight)):
        mean = square = 0.0
        for n in range(len(moments)):
            mean += moments[n, 0, c]
            square += moments[n, 1, c] + np.float64(moments[n, 0, c]) ** 2
        mean /= len(moments)
        variance = max(square / len(moments) - mean**2, 0)
        norm[MEAN, c], norm[VARIANCE, c] = mean, variance
        norm[GAIN, c], norm[BIAS, c] = weight[c] / np.sqrt(variance + eps), bias[c]


@compiled
def _activate(x: Any, shortcut: Any, norm: Any, y: Any, n: int) -> None:
    channels, zero = norm.shape[1], full(x, 0)
    for r in range(x.shape[1]):
        for cell in range(0, x.shape[2], channels):
            for c in range(0, channels, LANES):
                value = _normalised(_read(x[n, r], cell + c), norm, c)
                if len(shortcut):
                    value = value + _read(shortcut[n, r], cell + c)
                _write(y[n, r], cell + c, maximum(zero, value))  # in this order it keeps a NaN


@threaded
def forward(x: Any, shortcut: Any, weight: Any, bias: Any, eps: float, y: Any, chosen: Any, norm: Any) -> None:
    moments = np.empty((len(x), 2, len(weight)), np.float32)
    for n in numba.prange(len(x)):
        _moments(x[n], moments[n, 0], moments[n, 1])
        if len(chosen):
            _choose(x[n], weight, chosen[n])
    _combine(moments, weight, bias, eps, norm)
    for n in numba.prange(len(x)):
        _activate(chosen if len(chosen) else x, shortcut, norm, y, numba.intp(n))


@compiled
def _sum_gradients(y_grad: Any, x: Any, y: Any, norm: Any, gated: Any, sums: Any, n: int) -> None:
    """`y` and `gated` are those of a norm with a shortcut, whose gradient that is."""
    channels, zero = norm.shape[1], full(x, 0)
    for r in range(x.shape[1]):
        for c in range(0, channels, LANES):
            plain, weighted = (load(sums[0], c), load(sums[1], c)) if r else (zero, zero)
            for at in range(c, x.shape[2], channels):
                gradient, value = _read(y_grad[n, r], at), _read(x[n, r], at)
                if len(y):
                    gradient = if_greater(_read(y[n, r], at), zero, gradient, zero)
                    _write(gated[n, r], at, gradient)
                else:
                    gradient = _gated(gradient, value, norm, c)
                plain, weighted = plain + gradient, weighted + gradient * (value - load(norm[MEAN], c))
            store(sums[0], c, plain)
            store(sums[1], c, weighted)


@compiled
def _parameter_gradients(sums: Any, norm: Any, eps: float, count: int, weight: Any, bias: Any, taken: Any) -> None:
    """`taken` is what the batch's statistics take from each input's gradient: an offset and a slope."""
    for c in range(len(bias)):
        plain = weighted = 0.0
        for n in range(len(sums)):
            plain, weighted = plain + sums[n, 0, c], weighted + sums[n, 1, c]
        bias[c], weight[c] = plain, weighted / np.sqrt(norm[VARIANCE, c] + eps)
        taken[0, c], taken[1, c] = plain / count, weighted / (norm[VARIANCE, c] + eps) / count


@inner
def _through_norm(gradient: Any, value: Any, norm: Any, taken: Any, c: int) -> Any:
    return load(norm[GAIN], c) * (gradient - load(taken[0], c) - (value - load(norm[MEAN], c)) * load(taken[1], c))


@compiled
def _input_gradient(y_grad: Any, is_gated: bool, x: Any, norm: Any, taken: Any, x_grad: Any) -> None:
    channels = norm.shape[1]
    for r in range(len(x)):
        for cell in range(0, x.shape[1], channels):
            for c in range(0, channels, LANES):
                gradient, value = _read(y_grad[r], cell + c), _read(x[r], cell + c)
                gradient = gradient if is_gated else _gated(gradient, value, norm, c)
                _write(x_grad[r], cell + c, _through_norm(gradient, value, norm, taken, c))


@compiled
def _pooled_input_gradient(y_grad: Any, chosen: Any, x: Any, norm: Any, taken: Any, x_grad: Any) -> None:
    """A window's gradient goes to the first of its cells that holds the chosen value."""
    channels, zero = norm.shape[1], full(x, 0)
    for r in range(len(chosen)):
        for cell in range(0, chosen.shape[1], channels):
            for c in range(0, channels, LANES):
                best = _read(chosen[r], cell + c)
                unclaimed = _gated(_read(y_grad[r], cell + c), best, norm, c)
                for corner in range(4):
                    line, at = 2 * r + corner // 2, 2 * cell + c + corner % 2 * channels
                    value = _read(x[line], at)
                    claimed = if_greater(maximum(value - best, best - value), zero, zero, unclaimed)
                    unclaimed = unclaimed - claimed
                    _write(x_grad[line], at, _through_norm(claimed, value, norm, taken, c))


@threaded
def backward(
    y_grad: Any, x: Any, chosen: Any, y: Any, x_grad: Any, gated: Any, norm: Any, eps: float,
    weight_grad: Any, bias_grad: Any,
) -> None:  # fmt: skip
    sums, taken = np.empty((len(x), 2, len(bias_grad)), np.float32), np.empty((2, len(bias_grad)), np.float32)
    for n in numba.prange(len(x)):
        _sum_gradients(y_grad, chosen if len(chosen) else x, y, norm, gated, sums[n], numba.intp(n))
    _parameter_gradients(sums, norm, eps, x.size // len(bias_grad), weight_grad, bias_grad, taken)
    for n in numba.prange(len(x)):
        if len(chosen):
            _pooled_input_gradient(y_grad[n], chosen[n], x[n], norm, taken, x_grad[n])
        else:
            _input_gradient(gated[n] if len(y) else y_grad[n], len(y) > 0, x[n], norm, taken, x_grad[n])
