"""The Hessian of any model's loss, known only by its products with vectors."""

import warnings
from bisect import bisect
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from scipy.linalg import eigh_tridiagonal
from scipy.sparse.linalg import LinearOperator, eigsh
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from zoo.core.errors import ZooError
from zoo.core.model import evaluating
from zoo.core.progress import track

EXACT_UP_TO, MOST_DENSE = 2000, 20_000  # parameters


@dataclass(frozen=True)
class Spectrum:
    """Eigenvalues in rising order, and the share of all the Hessian's that each stands for: a row for each probe."""

    values: np.ndarray
    shares: np.ndarray
    exact: bool

    def index(self, tolerance: float = 1e-3) -> float:
        """The share of eigenvalues below `-tolerance` times the largest in size.

        Rescaling a ReLU unit changes nothing, so many eigenvalues are zero, and rounding gives those either sign.
        """
        return float(self.shares[self._below(tolerance)].sum())

    def index_bounds(self, tolerance: float = 1e-3) -> tuple[float, float]:
        """An estimated value stands for eigenvalues as far off as its neighbours, which may be across the cut.

        More steps narrow the bounds. They leave out the probes' sampling error, which more probes reduce.
        """
        if self.exact:
            return self.index(tolerance), self.index(tolerance)
        below = self._below(tolerance)
        surely, perhaps = np.pad(below[:, 1:], ((0, 0), (0, 1))), below | np.pad(below[:, :-1], ((0, 0), (1, 0)))
        return float(self.shares[surely].sum()), float(self.shares[perhaps].sum())

    def _below(self, tolerance: float) -> np.ndarray:
        return self.values < -tolerance * np.abs(self.values).max()


class Hessian:
    """Of the mean loss over the data, by the parameters that require a gradient. The model runs in eval mode.

    Args:
        loss: from the model's outputs and the targets to the batch's mean, such as `F.cross_entropy`.
        batches: pairs of inputs and targets, such as a `DataLoader` gives, or one pair. They are read once and kept,
            so that every product sees the same data.
    """

    def __init__(self, model: nn.Module, loss: Callable[[Any, Any], Tensor], batches: Iterable[Any]) -> None:
        self.model, self.loss, self.batches = model, loss, list(batches)
        if self.batches and isinstance(self.batches[0], Tensor):
            self.batches = [tuple(self.batches)]
        if not self.batches or not all(isinstance(pair, Sequence) and len(pair) == 2 for pair in self.batches):
            raise ZooError("the batches must be one or more pairs of inputs and targets")
        self.parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        if not self.parameters:
            raise ZooError("the model has no parameter that requires a gradient")
        self.size = sum(parameter.numel() for parameter in self.parameters)

    def product(self, vector: Tensor) -> Tensor:
        """`H v`, with the parameters flattened in the order of `model.parameters()`."""
        with self._products() as times:
            return times(vector)

    def matrix(self) -> Tensor:
        if self.size > MOST_DENSE:
            raise ZooError(f"{self.size:,} parameters are too many for a dense Hessian: the limit is {MOST_DENSE:,}")
        upper = self.parameters[0].new_zeros(self.size, self.size)
        starts = [0, *accumulate(parameter.numel() for parameter in self.parameters)]
        with self._twice_differentiable():
            for gradients in self._gradients():
                for row in track(range(self.size), "rows", self.size):
                    # H is symmetric, so a row needs no earlier parameter, and its pass stops short of them.
                    k = bisect(starts, row) - 1
                    if gradients[k].requires_grad:
                        entry = gradients[k].flatten()[row - starts[k]]
                        upper[row, starts[k] :] += _flat(_gradient(entry, self.parameters[k:], retain_graph=True))
        return upper.triu_().add_(upper.triu(1).T)

    def extremes(self, count: int = 1, lowest: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The highest eigenvalues, or the lowest, the most extreme first, and their eigenvectors as rows."""
        if not 1 <= count < self.size:
            raise ZooError(f"count must be from 1 to {self.size - 1}, got {count}")
        start = np.random.default_rng(0).standard_normal(self.size)
        with self._products() as times:

            def product(vector: np.ndarray) -> np.ndarray:
                return times(torch.from_numpy(vector)).double().numpy(force=True)

            # ARPACK's tolerance is relative to each eigenvalue, and the lowest is often near zero.
            shift = 10 * np.linalg.norm(product(start)) / np.linalg.norm(start) * (-1 if lowest else 1) or 1.0
            operator = LinearOperator((self.size,) * 2, lambda v: product(v.ravel()) + shift * v.ravel(), dtype=float)
            values, vectors = eigsh(operator, count, which="SA" if lowest else "LA", v0=start, tol=1e-4)
        order = np.argsort(values if lowest else -values)
        return values[order] - shift, vectors.T[order]

    def spectrum(self, steps: int = 100, probes: int = 4, exact: bool | None = None, seed: int = 0) -> Spectrum:
        """Exact by default up to 2,000 parameters. Beyond, stochastic Lanczos quadrature: `steps * probes` products."""
        if self.size <= EXACT_UP_TO if exact is None else exact:
            values = torch.linalg.eigvalsh(self.matrix().double()).numpy(force=True)[None]
            return Spectrum(values, np.full_like(values, 1 / self.size), True)
        if steps < 1 or probes < 1:
            raise ZooError(f"steps and probes must be at least 1, got {steps} and {probes}")
        generator, like = torch.Generator().manual_seed(seed), self.parameters[0]
        signs = (torch.randint(2, (self.size,), generator=generator).to(like) * 2 - 1 for _ in range(probes))
        with self._products() as times:
            rules = [_quadrature(times, probe, steps) for probe in track(signs, "probes", probes)]
        values, shares = np.stack(rules, 1)
        return Spectrum(values, shares / probes, False)

    def index(self, tolerance: float = 1e-3) -> float:
        """`Spectrum.index`, from as many steps as it takes to bound it within 0.03."""
        for steps in (100, 300, 1000):
            low, high = (spectrum := self.spectrum(steps)).index_bounds(tolerance)
            if high - low <= 0.03:
                break
        else:
            warnings.warn(f"the index lies between {low:.3f} and {high:.3f}: try a larger tolerance", stacklevel=2)
        return spectrum.index(tolerance)

    @contextmanager
    def _twice_differentiable(self) -> Iterator[None]:
        """The fused kernels of attention and of cuDNN's recurrent nets have no second derivative."""
        cudnn, recurrent = torch.backends.cudnn.enabled, any(isinstance(m, nn.RNNBase) for m in self.model.modules())
        try:
            torch.backends.cudnn.enabled = cudnn and not recurrent
            with evaluating(self.model), torch.enable_grad(), sdpa_kernel(SDPBackend.MATH):
                yield
        finally:
            torch.backends.cudnn.enabled = cudnn

    @contextmanager
    def _products(self) -> Iterator[Callable[[Tensor], Tensor]]:
        with self._twice_differentiable():
            kept = list(self._gradients()) if len(self.batches) == 1 else None  # one graph serves every product
            yield lambda vector: self._product(kept or self._gradients(), vector.to(self.parameters[0]))

    def _gradients(self) -> Iterator[Sequence[Tensor]]:
        """For each batch, its share of each parameter's."""
        total, device = sum(len(targets) for _, targets in self.batches), self.parameters[0].device
        for pair in self.batches:
            inputs, targets = (part.to(device) if isinstance(part, Tensor) else part for part in pair)
            loss = self.loss(self.model(inputs), targets)
            if loss.dim() or not loss.isfinite():
                raise ZooError(f"the loss must be one finite number, got {tuple(loss.shape) or loss.item()}")
            yield _gradient(loss * len(targets) / total, self.parameters, create_graph=True)

    def _product(self, gradients: Iterable[Sequence[Tensor]], vector: Tensor) -> Tensor:
        slopes = (_flat(parts) @ vector for parts in gradients)
        terms = (_flat(_gradient(x, self.parameters, retain_graph=True)) for x in slopes if x.requires_grad)
        return sum(terms, torch.zeros_like(vector))


_gradient = partial(torch.autograd.grad, materialize_grads=True)


def _flat(parts: Sequence[Tensor]) -> Tensor:
    return torch.cat([part.flatten() for part in parts])


def _quadrature(times: Callable[[Tensor], Tensor], probe: Tensor, steps: int) -> np.ndarray:
    """The nodes and weights of Gauss's rule for the spectrum as `probe` sees it. Three vectors are held at a time."""
    v = probe / probe.norm()
    previous, alphas, betas = torch.zeros_like(v), [], [0.0]
    for _ in range(steps):
        w = times(v) - betas[-1] * previous
        alphas.append((w @ v).item())
        betas.append((w := w - alphas[-1] * v).norm().item())
        previous, v = v, w / (betas[-1] or 1)
    values, vectors = eigh_tridiagonal(np.array(alphas), np.array(betas[1:-1]))
    return np.stack([values, vectors[0] ** 2])
