"""Loops over (images, cells, channels). Sums are kept by image, so threads do not change a result."""

from typing import Any

import numba
import numpy as np

from .._threaded import threaded

ZERO = np.float32(0)


@threaded
def moments(x: Any, means: Any, variances: Any) -> None:
    images, cells, channels = x.shape
    for n in numba.prange(images):
        mean, variance = means[n], variances[n]
        for i in range(cells):
            for c in range(channels):
                mean[c] += x[n, i, c]
        for c in range(channels):
            mean[c] /= cells
        for i in range(cells):
            for c in range(channels):
                variance[c] += (x[n, i, c] - mean[c]) * (x[n, i, c] - mean[c])
        for c in range(channels):
            variance[c] /= cells


@threaded
def activate(x: Any, shortcut: Any, mean: Any, scale: Any, bias: Any, y: Any) -> None:
    images, cells, channels = x.shape
    for n in numba.prange(images):
        for i in range(cells):
            for c in range(channels):
                value = (x[n, i, c] - mean[c]) * scale[c] + bias[c]
                if len(shortcut):
                    value += shortcut[n, i, c]
                y[n, i, c] = ZERO if value < ZERO else value


@threaded
def gate_and_sum(y_grad: Any, x: Any, y: Any, mean: Any, gated: Any, sums: Any, products: Any) -> None:
    images, cells, channels = x.shape
    for n in numba.prange(images):
        for i in range(cells):
            for c in range(channels):
                gradient = y_grad[n, i, c]
                gated[n, i, c] = gradient if y[n, i, c] > ZERO else ZERO
            for c in range(channels):
                sums[n, c] += gated[n, i, c]
                products[n, c] += gated[n, i, c] * (x[n, i, c] - mean[c])


@threaded
def input_gradient(gated: Any, x: Any, mean: Any, scale: Any, offset: Any, slope: Any, x_grad: Any) -> None:
    images, cells, channels = x.shape
    for n in numba.prange(images):
        for i in range(cells):
            for c in range(channels):
                x_grad[n, i, c] = scale[c] * (gated[n, i, c] - offset[c] - (x[n, i, c] - mean[c]) * slope[c])
