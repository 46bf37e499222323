"""ISTA and FISTA for any operator and penalty, step by step. For a plain lasso, `sparse_encode` is faster."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

import torch
from torch import Tensor

from zoo_kernels import wide_products
from zoo_kernels.sparse_encode import shrink


def proximal_descent(step: Callable[[Tensor], Tensor], z: Tensor, accelerate: bool = True) -> Iterator[Tensor]:
    """The iterates of `step`, a gradient step and a shrinkage, with the momentum of Beck and Teboulle (2009)."""
    v, t = z, 1.0
    while True:
        previous, z = z, step(v)
        yield z
        t_next = (1 + (1 + 4 * t * t) ** 0.5) / 2 if accelerate else 1.0
        v, t = torch.lerp(z, previous, (1 - t) / t_next), t_next


def after(steps: int, iterates: Iterable[Tensor]) -> Tensor:
    return deque(islice(iterates, steps), maxlen=1)[0]


def lipschitz(dictionary: Tensor) -> Tensor:
    """L, the largest eigenvalue of `D'D`."""
    return torch.linalg.eigvalsh(dictionary.T @ dictionary)[-1]


def guided_descent(
    y: Tensor,
    dictionary: Tensor,
    guess: Tensor,
    gamma: float,
    prox: Callable[[Tensor, Tensor, float], Tensor],
    steps: int,
) -> Tensor:
    """FISTA from `guess` on `0.5 |y - z D|^2 + 0.5 gamma |z - guess|^2` and a penalty.

    `prox(pulled, z, c)` minimises `0.5 c |x|^2 - pulled . x` plus the penalty, or a bound on it that touches at z.
    """
    L = lipschitz(dictionary).item()

    def step(z: Tensor) -> Tensor:
        residual = torch.addmm(y, z, dictionary, alpha=-1)
        return prox(torch.addmm(guess, residual, dictionary.T, beta=gamma).add_(z, alpha=L), z, L + gamma)

    with wide_products(len(y) * dictionary.numel()):
        return after(steps, proximal_descent(step, guess))


def lasso_iterates(y: Tensor, dictionary: Tensor, alpha: float, accelerate: bool) -> Iterator[Tensor]:
    L = lipschitz(dictionary)

    def step(z: Tensor) -> Tensor:
        return shrink(z + (y - z @ dictionary) @ dictionary.T / L, alpha / L)

    return proximal_descent(step, y.new_zeros(len(y), len(dictionary)), accelerate)


def code_error(z: Tensor, target: Tensor) -> float:
    """The squared error, as a percentage of that of a zero code."""
    return 100 * ((z - target).square().sum() / target.square().sum().clamp(min=1e-30)).item()
