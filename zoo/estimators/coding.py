"""Signals to codes and back. Parameters, defaults and tags are inherited from scikit-learn's classes."""

from typing import Any, Self

import numpy as np
import torch
from sklearn import decomposition
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data
from torch import Tensor

from zoo_kernels import sparse_encode
from zoo_kernels.sparse_encode import shrink

FLOATS = [np.float64, np.float32]


def as_matrix(data: Any, name: str, like: Tensor | None = None) -> Tensor:
    """A finite matrix of floats, with the type and device of `like`. It may share the caller's memory."""
    if not isinstance(data, Tensor):
        array = check_array(data, dtype=FLOATS, order="C", input_name=name)
        matrix = torch.from_numpy(array if array.flags.writeable and min(array.strides) > 0 else array.copy())
    elif data.ndim != 2 or data.numel() == 0 or data.is_complex():
        raise ValueError(f"{name} must be a real matrix with rows, got {data.dtype} of {tuple(data.shape)}")
    elif not data.isfinite().all():
        raise ValueError(f"{name} contains NaN or infinity")
    else:
        matrix = data if data.is_floating_point() else data.float()
    return matrix if like is None else matrix.to(like)


def like_input(result: Tensor, data: Any) -> Any:
    return result if isinstance(data, Tensor) else result.numpy(force=True)


class Coder(TransformerMixin, BaseEstimator):
    def _dictionary(self) -> Any:
        check_is_fitted(self)
        return self.components_

    def _signals(self, X: Any, *, reset: bool) -> Tensor:
        self._validate_params()
        if not isinstance(X, Tensor):
            return as_matrix(validate_data(self, X, reset=reset, dtype=FLOATS, ensure_all_finite=False), "X")
        return validate_data(self, as_matrix(X, "X"), reset=reset, skip_check_array=True)

    def _lasso(self, x: Tensor, atoms: Tensor, alpha: float, *, lars: bool, init: Tensor | None = None) -> Tensor:
        # A step on a CPU adds one atom, as a step of LARS does. An iteration of descent is a whole sweep.
        steps = self.transform_max_iter * (1 if lars and x.is_cpu else len(atoms))
        tol = 1e-10 if x.dtype == torch.float64 else 1e-5 if x.is_cpu else 1e-4
        return sparse_encode(x, atoms, float(alpha), max_iter=steps, tol=tol, positive=self.positive_code, init=init)

    def transform(self, X: Any, y: Any = None) -> Any:
        """The codes of `(n_samples, n_features)` signals: a tensor with gradients, if `X` is one."""
        dictionary, x = self._dictionary(), self._signals(X, reset=False)
        atoms, algorithm = as_matrix(dictionary, "dictionary", like=x), self.transform_algorithm
        if x.shape[1] != atoms.shape[1]:
            raise ValueError(f"X has {x.shape[1]} features, but the dictionary has {atoms.shape[1]}")
        if self.positive_code and algorithm in ("omp", "lars"):
            raise ValueError(f"positive_code=True is not supported with transform_algorithm={algorithm!r}")
        alpha = getattr(self, "alpha", 1.0) if self.transform_alpha is None else self.transform_alpha
        count = self.transform_n_nonzero_coefs or min(max(x.shape[1] // 10, 1), len(atoms))

        if algorithm == "omp":
            z = sparse_encode(x, atoms, n_nonzero=count)
        elif algorithm == "threshold":
            z = shrink(x @ atoms.T, float(alpha), positive=self.positive_code)
        elif algorithm != "lars":
            z = self._lasso(x, atoms, alpha, lars=algorithm == "lasso_lars")
        elif isinstance(X, Tensor):
            raise ValueError("transform_algorithm='lars' is not supported for tensors; use 'omp' or 'lasso_lars'")
        else:
            arrays = x.numpy(), atoms.numpy(force=True)
            code = decomposition.sparse_encode(*arrays, algorithm="lars", n_nonzero_coefs=count, n_jobs=self.n_jobs)
            z = torch.from_numpy(code).to(x)
        return like_input(torch.cat([z.relu(), (-z).relu()], 1) if self.split_sign else z, X)

    def inverse_transform(self, X: Any) -> Any:
        """The signals that codes stand for."""
        dictionary, z = self._dictionary(), as_matrix(X, "X")
        atoms = as_matrix(dictionary, "dictionary", like=z)
        atoms = torch.cat([atoms, -atoms]) if self.split_sign else atoms
        if z.shape[1] != len(atoms):
            raise ValueError(f"codes must have {len(atoms)} components, got {z.shape[1]}")
        return like_input(z @ atoms, X)


class SparseCoder(Coder, decomposition.SparseCoder):
    """Codes in a fixed `dictionary`, one atom a row. The parameters are those of scikit-learn's class."""

    def _dictionary(self) -> Any:
        return self.dictionary

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check `X` against the dictionary; nothing is learned."""
        return super().fit(as_matrix(X, "X")[:1].float().numpy(force=True) if isinstance(X, Tensor) else X)
