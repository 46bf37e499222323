"""The dictionary step: one pass of block coordinate descent (Mairal, Bach, Ponce and Sapiro 2009)."""

import numpy as np
import torch
from numba import njit
from torch import Tensor

BLOCK = 32
UNUSED = 1e-8  # share of the busiest atom's usage


@njit(cache=True, nogil=True, fastmath={"contract", "reassoc"})
def _descend(atoms: np.ndarray, pull: np.ndarray, usage: np.ndarray, least: float, positive: bool) -> None:
    """Move each atom of a block in turn, and keep `pull`, the others' negative gradient, up to date."""
    move = np.empty_like(atoms[0])
    for k in range(len(atoms)):
        if usage[k, k] <= least:
            continue
        squares = 0.0
        for i in range(len(move)):
            move[i] = atoms[k, i] + pull[k, i] / usage[k, k]
            if positive:
                move[i] = max(move[i], 0)
            squares += move[i] * move[i]
        scale = atoms.dtype.type(1 / max(np.sqrt(squares), 1))
        for i in range(len(move)):
            atoms[k, i], move[i] = scale * move[i], scale * move[i] - atoms[k, i]
        for later in range(k + 1, len(atoms)):
            weight = usage[k, later]
            for i in range(len(move)):
                pull[later, i] -= weight * move[i]


@njit(cache=True, nogil=True, fastmath={"contract"})
def _add_products(usage: np.ndarray, target: np.ndarray, z: np.ndarray, x: np.ndarray) -> None:
    support = np.empty(z.shape[1], np.uintp)
    for signal in range(len(z)):
        code, size = z[signal], 0
        for k in range(len(code)):
            support[size] = k
            size += code[k] != 0
        for k in support[:size]:
            weight = code[k]
            for j in range(size):
                usage[k, support[j]] += weight * code[support[j]]
            for i in range(x.shape[1]):
                target[k, i] += weight * x[signal, i]


def add_statistics(usage: Tensor, target: Tensor, kept: float, z: Tensor, x: Tensor) -> None:
    """Scale the sums by `kept`, then add `z.T @ z` and `z.T @ x`, skipping the zeros of `z`."""
    _add_products(
        usage.mul_(kept).numpy(), target.mul_(kept).numpy(), z.numpy(force=True), x.contiguous().numpy(force=True)
    )


def random_atoms(x: Tensor, count: int, positive: bool, rng: np.random.RandomState) -> Tensor:
    """Unit atoms from random signals, with a little noise so that no two are equal."""
    signals = x[rng.choice(len(x), count, replace=count > len(x))].cpu().double()
    spread = signals.square().mean(1, keepdim=True).sqrt()
    atoms = signals / spread.masked_fill(spread == 0, 1) + 0.01 * torch.from_numpy(rng.normal(size=signals.shape))
    if positive:
        atoms = torch.where(atoms.amax(1, keepdim=True) > 0, atoms.relu(), -atoms)
    return torch.nn.functional.normalize(atoms).to(x)


def update_atoms(
    atoms: Tensor, usage: Tensor, target: Tensor, x: Tensor, positive: bool, rng: np.random.RandomState
) -> tuple[Tensor, Tensor]:
    """Lower `|x - z @ atoms|^2` over atoms of at most unit norm, from `usage = z.T @ z`, `target = z.T @ x`.

    Returns the new atoms, and which of them were unused and so drawn afresh from the signals `x`.
    """
    # Each atom waits for the one before, which suits a CPU whatever the device.
    new, usage, target = (
        atoms.to("cpu", copy=True, memory_format=torch.contiguous_format),
        usage.cpu(),
        target.cpu(),
    )
    least = UNUSED * usage.diagonal().max().item()
    for first in range(0, len(new), BLOCK):
        block = slice(first, first + BLOCK)
        pull = torch.addmm(target[block], usage[block], new, alpha=-1)
        _descend(new.numpy()[block], pull.numpy(), usage.numpy()[block, block].copy(), least, positive)
    unused = usage.diagonal() <= least
    if unused.any():
        new[unused] = random_atoms(x, int(unused.sum()), positive, rng).cpu()
    return new.to(atoms.device), unused.to(atoms.device)
