"""Dictionary learning: minimise `0.5 |x - z @ atoms|^2 + alpha |z|_1` over codes and atoms in turn."""

import math
from typing import Any, Self

import numpy as np
import torch
from sklearn import decomposition
from sklearn.utils import check_random_state
from torch import Tensor

from .atoms import add_statistics, random_atoms, update_atoms
from .coding import Coder, as_matrix, like_input

FORGETTING = 5  # step t weighs up to t**FORGETTING in the running statistics, as early codes are out of date
SIGNALS_PER_ATOM = 5  # but the statistics keep about this many signals for each atom
_ARRAY = [np.ndarray, Tensor, None]


class Learner(Coder):
    def _training_signals(self, X: Any, *, reset: bool = True) -> Tensor:
        x = self._signals(X, reset=reset).detach()
        return x.to(torch.promote_types(x.dtype, torch.float32))

    def _given_atoms(self, x: Tensor, given: Any) -> Tensor:
        """The first `n_components` rows, with zero atoms for any that are missing."""
        atoms, count = as_matrix(given, "dict_init", like=x).detach(), self.n_components or x.shape[1]
        if atoms.shape[1] != x.shape[1]:
            raise ValueError(f"X has {x.shape[1]} features, but dict_init has {atoms.shape[1]}")
        return torch.nn.functional.pad(atoms, (0, 0, 0, count - len(atoms)))

    def _codes(self, x: Tensor, atoms: Tensor, init: Tensor | None = None) -> Tensor:
        return self._lasso(x, atoms, self.alpha, lars=self.fit_algorithm == "lars", init=init)

    def _cost(self, x: Tensor, z: Tensor, atoms: Tensor) -> float:
        costs = 0.5 * torch.addmm(x, z, atoms, alpha=-1).square().sum(1) + self.alpha * z.abs().sum(1)
        return costs.cpu().double().sum().item()


class DictionaryLearning(Learner, decomposition.DictionaryLearning):
    """Learns `components_` from all signals at once. The parameters are those of scikit-learn's class."""

    _parameter_constraints = decomposition.DictionaryLearning._parameter_constraints | {
        "dict_init": _ARRAY,
        "code_init": _ARRAY,
    }

    def _start(self, x: Tensor) -> tuple[Tensor, Tensor]:
        if self.dict_init is None:
            left, values, right = torch.linalg.svd(x, full_matrices=False)
            signs = left.gather(0, left.abs().argmax(0, keepdim=True)).sign()
            z, given = left * signs, (values * signs).T * right
        else:
            given = self.dict_init
            z = x.new_zeros(len(x), 1) if self.code_init is None else as_matrix(self.code_init, "code_init", like=x)
        if len(z) != len(x):
            raise ValueError(f"X has {len(x)} rows, but code_init has {len(z)}")
        atoms = self._given_atoms(x, given)
        return torch.nn.functional.pad(z.detach(), (0, len(atoms) - z.shape[1])), atoms

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Learn the atoms. Returns the lasso codes of the last iteration, whatever `transform_algorithm`."""
        x, rng = self._training_signals(X), check_random_state(self.random_state)
        z, atoms = self._start(x)
        errors: list[float] = []
        for iteration in range(self.max_iter):
            z = self._codes(x, atoms, init=z)
            atoms, unused = update_atoms(atoms, z.T @ z, z.T @ x, x, self.positive_dict, rng)
            z[:, unused] = 0
            errors.append(self._cost(x, z, atoms))
            if self.verbose:
                print(f"Iteration {iteration + 1}/{self.max_iter}: cost {errors[-1]:.6g}")
            if iteration and errors[-2] - errors[-1] <= self.tol * errors[-1]:
                break
            if iteration % 5 == 0 and self.callback is not None:
                arrays = {"X": like_input(x, X), "code": like_input(z, X), "dictionary": like_input(atoms, X)}
                self.callback({"ii": iteration, "current_cost": errors[-1], "errors": errors, **arrays})
        self.components_, self.error_, self.n_iter_ = like_input(atoms, X), errors, len(errors)
        return like_input(z, X)


class MiniBatchDictionaryLearning(Learner, decomposition.MiniBatchDictionaryLearning):
    """Learns `components_` online (Mairal et al. 2009). The parameters are those of scikit-learn's class."""

    _parameter_constraints = decomposition.MiniBatchDictionaryLearning._parameter_constraints | {"dict_init": _ARRAY}

    def _start(self, x: Tensor) -> Tensor:
        self._rng, count = check_random_state(self.random_state), self.n_components or x.shape[1]
        self._usage, self._target = (torch.zeros(count, size, dtype=x.dtype) for size in (count, x.shape[1]))
        self.n_steps_ = self._seen = 0
        if self.dict_init is None:
            return random_atoms(x, count, self.positive_dict, self._rng)
        return self._given_atoms(x, self.dict_init)

    def _step(self, batch: Tensor, atoms: Tensor) -> tuple[Tensor, float]:
        """The new atoms, and the batch's mean cost under the old ones."""
        z = self._codes(batch, atoms)
        self.n_steps_ += 1
        self._seen += len(batch)
        forgetting = min(FORGETTING, self._seen / (SIGNALS_PER_ATOM * len(atoms)))
        add_statistics(self._usage, self._target, (1 - 1 / self.n_steps_) ** forgetting, z, batch)
        new, _ = update_atoms(atoms, self._usage, self._target, batch, self.positive_dict, self._rng)
        return new, self._cost(batch, z, atoms) / len(batch)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the atoms, in at most `max_iter` passes over the signals."""
        x = self._training_signals(X)
        atoms = self._start(x)
        order = self._rng.permutation(len(x)) if self.shuffle else np.arange(len(x))
        batches = torch.from_numpy(order).to(x.device).split(int(self.batch_size))
        n_steps, warm_up = self.max_iter * len(batches), min(100, len(x) / len(batches[0]))
        smoothed, least, stale = math.nan, math.inf, 0
        for step in range(n_steps):
            batch, before = x[batches[step % len(batches)]], atoms
            atoms, cost = self._step(batch, atoms)
            if self.verbose:
                print(f"Minibatch step {step + 1}/{n_steps}: mean batch cost {cost:.6g}")
            if step + 1 > warm_up:
                smoothed = cost if math.isnan(smoothed) else smoothed + len(batch) / (len(x) + 1) * (cost - smoothed)
                least, stale = min(least, smoothed), 0 if smoothed < least else stale + 1
                settled = self.tol > 0 and torch.dist(atoms, before) / len(atoms) <= self.tol
                if settled or (self.max_no_improvement is not None and stale >= self.max_no_improvement):
                    break
            if self.callback is not None:
                arrays = {"X_batch": like_input(batch, X), "dictionary": like_input(atoms, X)}
                self.callback({"self": self, "i": step, "n_steps": n_steps, "batch_cost": cost, **arrays})
        self.components_, self.n_iter_ = like_input(atoms, X), math.ceil(self.n_steps_ / len(batches))
        return self

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Take one step, with `X` as the batch."""
        started = hasattr(self, "components_")
        x = self._training_signals(X, reset=not started)
        if started:
            x = x.to(self._usage.dtype)
        atoms = as_matrix(self.components_, "components_", like=x) if started else self._start(x)
        self.components_ = like_input(self._step(x, atoms)[0], X)
        return self
