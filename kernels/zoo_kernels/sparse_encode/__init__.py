"""Sparse inference: the codes of signals in a dictionary."""

import math
from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor

from .._dispatch import check_floats
from .._operator import Operator
from .gradient import gradients
from .reference import shrink
from .solve import ConvergenceWarning, solve

__all__ = ["ConvergenceWarning", "shrink", "sparse_encode"]

PENALISED = ("ista", "fista", "cd")
COUNTED = ("cgiht", "omp")


def sparse_encode(
    x: Tensor,
    dictionary: Tensor,
    alpha: float | Tensor = 1.0,
    *,
    method: str = "auto",
    max_iter: int = 100_000,
    tol: float = 1e-4,
    positive: bool = False,
    init: Tensor | None = None,
    groups: int | None = None,
    n_nonzero: int | None = None,
) -> Tensor:
    """The codes `z` that minimise `0.5 * |x - z @ dictionary|^2 + alpha * |z|_1`.

    Gradients for `x`, `dictionary` and a tensor `alpha` are those of the exact solution on the support of
    `z`, so their memory does not grow with the iterations. A signal that is not finite gets a NaN code.

    Args:
        x: Signals, `(..., n)`.
        dictionary: One atom a row, `(m, n)`. Atoms may have any norm, be zero, or repeat.
        alpha: The weight of the penalty: a number, or a tensor that broadcasts to `(..., 1)`.
        method: `"ista"`, `"fista"` or `"cd"`; with `n_nonzero`, `"omp"` or `"cgiht"`. `"auto"` picks one.
        max_iter: The most steps for a signal. Reaching it before `tol` gives a `ConvergenceWarning`.
        tol: A signal is done when its duality gap is at most `tol * |x|^2`; for `alpha=0` and `"cgiht"`,
            when its gradient is at most `tol * |x|`. With 0, exactly `max_iter` steps run.
        positive: Keep the codes non-negative.
        init: Codes to start from, `(..., m)`.
        groups: Penalise the L2 norms of runs of this many atoms, in place of `|z|_1`.
        n_nonzero: In place of the penalty, use at most this many atoms for a signal.

    Returns:
        Codes, `(..., m)`, in the wider of the types of `x` and `dictionary`.
    """
    tensors: dict[str, Any] = {} if isinstance(alpha, Real) else {"alpha": alpha}
    check_floats(x=x, dictionary=dictionary, **tensors, **({} if init is None else {"init": init}))
    _check_shapes(x, dictionary, alpha, init)
    (m, n), batch = dictionary.shape, x.shape[:-1]
    _check_numbers(alpha, max_iter, tol, groups, n_nonzero, m)
    method = _check_method(method, positive, init, groups, n_nonzero)

    result_type = torch.promote_types(x.dtype, dictionary.dtype)
    dtype, signals = torch.promote_types(result_type, torch.float32), math.prod(batch)
    if n_nonzero is not None:
        alpha = 0.0
    alphas = alpha.to(dtype) if isinstance(alpha, Tensor) else x.new_ones((), dtype=dtype) * alpha
    codes = _encode(
        x.reshape(signals, n).to(dtype),
        dictionary.to(dtype),
        alphas.expand(*batch, 1).reshape(signals, 1),
        None if init is None else init.detach().reshape(signals, m),
        method,
        int(max_iter),
        float(tol),
        bool(positive),
        int(groups or 1),
        min(int(n_nonzero or 0), m),
        result_type != dtype,
    )
    return codes.reshape(*batch, m).to(result_type)


def _check_shapes(x: Tensor, dictionary: Tensor, alpha: float | Tensor, init: Tensor | None) -> None:
    if dictionary.ndim != 2 or x.ndim == 0 or x.shape[-1] != dictionary.shape[1]:
        raise ValueError(
            f"x must be (..., n) and dictionary (m, n), one atom a row; got {tuple(x.shape)} "
            f"and {tuple(dictionary.shape)}"
        )
    codes, column = (*x.shape[:-1], dictionary.shape[0]), (*x.shape[:-1], 1)
    if init is not None and init.shape != codes:
        raise ValueError(f"init must have the codes' shape {codes}, got {tuple(init.shape)}")
    if isinstance(alpha, Tensor):
        pairs = zip(alpha.shape[::-1], column[::-1], strict=False)
        if alpha.ndim > x.ndim or any(size != 1 and size != wanted for size, wanted in pairs):
            raise ValueError(f"alpha must broadcast to {column}, one value a signal, got {tuple(alpha.shape)}")


def _check_numbers(
    alpha: float | Tensor, max_iter: int, tol: float, groups: int | None, n_nonzero: int | None, m: int
) -> None:
    if not isinstance(alpha, Tensor) and not alpha >= 0:
        raise ValueError(f"alpha must be at least 0, got {alpha}")
    if not tol >= 0:
        raise ValueError(f"tol must be at least 0, got {tol}")
    counts = ("max_iter", max_iter, 0), ("groups", groups, 1), ("n_nonzero", n_nonzero, 1)
    for name, count, least in counts:
        if (count is not None or name == "max_iter") and not (isinstance(count, Integral) and count >= least):
            raise ValueError(f"{name} must be an integer of at least {least}, got {count!r}")
    if groups is not None and m % groups:
        raise ValueError(f"groups must divide the number of atoms, {m}, got {groups}")


def _check_method(method: str, positive: bool, init: Tensor | None, groups: int | None, n_nonzero: int | None) -> str:
    """Refuse options that the method would ignore. Returns the method, as far as the options settle it."""
    if method not in ("auto", *PENALISED, *COUNTED):
        raise ValueError(f"method must be one of {('auto', *PENALISED, *COUNTED)}, got {method!r}")
    if n_nonzero is None:
        if method in COUNTED:
            raise ValueError(f"method={method!r} needs n_nonzero")
        return method
    if method in PENALISED:
        raise ValueError(f"method={method!r} takes alpha, but got n_nonzero={n_nonzero}; use one of {COUNTED}")
    if groups not in (None, 1):
        raise ValueError(f"groups={groups} needs a penalty, but got n_nonzero={n_nonzero}")
    needs_cgiht = positive or init is not None
    if method == "omp" and needs_cgiht:
        raise ValueError(f"method='omp' does not take {'positive' if positive else 'init'}; 'cgiht' does")
    return "cgiht" if needs_cgiht or method == "cgiht" else "omp"


# Both ops read results back to steer their loops, which a CUDA graph cannot record.
_TAGS = (torch.Tag.cudagraph_unsafe,)
_encode = Operator("sparse_encode", solve, tags=_TAGS)
_backward = Operator("sparse_encode_backward", gradients, tags=_TAGS)


@_encode.op.register_fake
def _(x: Tensor, dictionary: Tensor, *_: Any) -> Tensor:
    return x.new_empty(x.shape[0], dictionary.shape[0])


@_backward.op.register_fake
def _(grad: Tensor, x: Tensor, dictionary: Tensor, alpha: Tensor, *_: Any) -> tuple[Tensor, ...]:
    return tuple(tensor.new_empty(tensor.shape) for tensor in (x, dictionary, alpha))


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, dictionary, alpha, _, _, _, _, ctx.positive, ctx.groups, _, _ = inputs
    ctx.save_for_backward(x, dictionary, alpha, output)


def _differentiate(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return *_backward(grad, *ctx.saved_tensors, ctx.positive, ctx.groups), *[None] * 8


_encode.register_autograd(_differentiate, setup_context=_save)
for _op in (_encode, _backward):
    for _device in ("cpu", "cuda"):
        _op.op.register_autocast(_device, torch.float32)
