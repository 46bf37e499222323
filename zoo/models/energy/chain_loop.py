"""A chain's free energy and marginals on a CPU, where a step's arithmetic costs less than a call to PyTorch."""

import math
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from zoo_kernels._threaded import threaded

NEGLIGIBLE = 40.0  # nats above the best path into a state


class FreeEnergy(torch.autograd.Function):
    """Every table has a batch axis here. The marginals are the gradient, so one pass of the loop gives both."""

    @staticmethod
    def forward(ctx: Any, unary: Tensor, A: Tensor, start: Tensor, end: Tensor, lengths: Tensor, beta: float) -> Tensor:
        free, *marginals = solve(unary, A, start, end, lengths, beta)
        ctx.save_for_backward(*marginals)
        return free

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return *(p * grad.view(-1, *[1] * (p.dim() - 1)) for p in ctx.saved_tensors), None, None


def solve(unary: Tensor, A: Tensor, start: Tensor, end: Tensor, lengths: Tensor, beta: float) -> list[Tensor]:
    """The free energy, then the marginals of each of the four tables."""
    tables = [table.detach().double().contiguous() for table in (unary, A, start, end)]
    results = [tables[0].new_zeros(len(unary)), *map(torch.zeros_like, tables)]
    _forward_backward(*tables, lengths.long().contiguous(), float(beta), *results)
    return [result.to(unary.dtype) for result in results]


@numba.njit(cache=True, error_model="numpy")
def _soft_minimum(a: Any, b: Any, beta: float, shares: Any) -> float:
    """Of `a + b`, leaving each term's share of the probability."""
    lowest, best, total = math.inf, 0, 0.0
    for i in range(len(a)):
        shares[i] = a[i] + b[i]
        if shares[i] < lowest or math.isnan(shares[i]):
            lowest, best = shares[i], i
    if beta == math.inf:  # one of a tie takes all, so that the best path is whole
        for i in range(len(a)):
            shares[i] = i == best
        return lowest
    for i in range(len(a)):
        gap = beta * (shares[i] - lowest)
        shares[i] = 1.0 if i == best else math.exp(-gap) if gap < NEGLIGIBLE else 0.0
        total += shares[i]
    if total == 1:
        return lowest
    for i in range(len(a)):
        shares[i] /= total
    return lowest - math.log(total) / beta


@threaded
def _forward_backward(
    unary: Any, A: Any, start: Any, end: Any, lengths: Any, beta: float,
    free: Any, p_unary: Any, p_A: Any, p_start: Any, p_end: Any,
) -> None:  # fmt: skip
    for n in numba.prange(len(unary)):
        steps, states = lengths[n], unary.shape[2]
        into, message, following = A[n].T.copy(), start[n] + unary[n, 0], np.empty(states)
        came_from = np.empty((steps, states, states))
        for t in range(1, steps):
            for j in range(states):
                following[j] = unary[n, t, j] + _soft_minimum(message, into[j], beta, came_from[t, j])
            message, following = following, message
        free[n] = _soft_minimum(message, end[n], beta, p_end[n])
        for j in range(states):
            p_unary[n, steps - 1, j] = p_end[n, j]
        for t in range(steps - 1, 0, -1):
            for j in range(states):
                for i in range(states if p_unary[n, t, j] else 0):
                    pair = p_unary[n, t, j] * came_from[t, j, i]
                    p_unary[n, t - 1, i] += pair
                    p_A[n, i, j] += pair
        for j in range(states):
            p_start[n, j] = p_unary[n, 0, j]
