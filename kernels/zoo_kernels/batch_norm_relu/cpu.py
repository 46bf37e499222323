"""Loops over (images, rows, length), where a row holds the channels of several cells.

Each statistic comes repeated to that length, and sums are kept by image, so threads do not change a result.
"""

from typing import Any

import numba
import numpy as np

from .._threaded import threaded

ZERO = np.float32(0)


@threaded
def moments(x: Any, means: Any, variances: Any) -> None:
    images, rows, length = x.shape
    for n in numba.prange(images):
        mean, variance = means[n], variances[n]
        for r in range(rows):
            for i in range(length):
                mean[i] += x[n, r, i]
        for i in range(length):
            mean[i] /= rows
        for r in range(rows):
            for i in range(length):
                variance[i] += (x[n, r, i] - mean[i]) * (x[n, r, i] - mean[i])
        for i in range(length):
            variance[i] /= rows


@threaded
def activate(x: Any, shortcut: Any, statistics: Any, y: Any) -> None:
    images, rows, length = x.shape
    mean, scale, bias = statistics[0], statistics[1], statistics[2]
    for n in numba.prange(images):
        for r in range(rows):
            for i in range(length):
                value = (x[n, r, i] - mean[i]) * scale[i] + bias[i]
                if len(shortcut):
                    value += shortcut[n, r, i]
                y[n, r, i] = ZERO if value < ZERO else value


@threaded
def gate_and_sum(y_grad: Any, x: Any, y: Any, mean: Any, gated: Any, sums: Any, products: Any) -> None:
    images, rows, length = x.shape
    for n in numba.prange(images):
        for r in range(rows):
            for i in range(length):
                gradient = y_grad[n, r, i]
                gated[n, r, i] = gradient if y[n, r, i] > ZERO else ZERO
            for i in range(length):
                sums[n, i] += gated[n, r, i]
                products[n, i] += gated[n, r, i] * (x[n, r, i] - mean[i])


@threaded
def input_gradient(gated: Any, x: Any, statistics: Any, x_grad: Any) -> None:
    images, rows, length = x.shape
    mean, scale, offset, slope = statistics[0], statistics[1], statistics[2], statistics[3]
    for n in numba.prange(images):
        for r in range(rows):
            for i in range(length):
                x_grad[n, r, i] = scale[i] * (gated[n, r, i] - offset[i] - (x[n, r, i] - mean[i]) * slope[i])
