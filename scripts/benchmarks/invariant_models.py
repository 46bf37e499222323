"""The invariant family's two costly parts, beside plain PyTorch and SciPy."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from scipy.optimize import least_squares
from torch import Tensor

import zoo
from zoo.data.images import SAMPLES, read_whole
from zoo.models.invariant.gabor import fit_gabors
from zoo.models.sparse.photos import Photos
from zoo_kernels.sparse_encode import shrink

from .harness import Case, Work

PEER_FILTERS = 16


def cases(device: torch.device) -> Iterator[Case]:
    for patches in (64, 4096):
        yield Case("invariant", f"inhibited codes of {patches} patches", partial(inhibition, device, patches))
    if device.type == "cpu":
        yield Case("invariant", "Gabor fits of 256 filters", gabors)


def inhibition(device: torch.device, patches: int) -> Work:
    model = zoo.from_pretrained("inhibition-bsd", device=device).requires_grad_(False)
    y = model.signals(Photos([read_whole(SAMPLES / "cat.jpg", 1)]), patches)
    D, S, config = model.dictionary, model.inhibition.S, model.config

    def batched() -> Tensor:
        z, residual = y.new_zeros(len(D), len(y)), y.clone()
        sizes = torch.zeros_like(z)
        for i in list(range(len(D))) * config.sweeps:
            new = shrink(residual @ D[i] + z[i], config.alpha + S[i] @ sizes)
            residual.addr_(z[i] - new, D[i])
            z[i], sizes[i] = new, new.abs()
        return z.T

    def check(ours: Tensor, theirs: Tensor) -> None:
        assert sum(model.energy(y, ours).values()) <= sum(model.energy(y, theirs).values())

    return Work(partial(model.infer, y), {"eager": batched}, check, note="Our codes have the lower energy.")


def gabors() -> Work:
    filters = zoo.from_pretrained("ipsd-bsd").filters().double()
    chosen = slice(None, None, len(filters) // PEER_FILTERS)
    rows, columns = np.indices(filters.shape[1:])

    def residuals(p: np.ndarray, target: np.ndarray) -> np.ndarray:
        x, y, angle, frequency, width, length, phase, size = p
        turned = (columns - x + 1j * (rows - y)) * np.exp(-1j * angle)
        envelope = np.exp(-0.5 * ((turned.real / width) ** 2 + (turned.imag / length) ** 2))
        return (size * envelope * np.cos(2 * math.pi * frequency * turned.real + phase) - target).ravel()

    def r_squared(target: np.ndarray) -> float:
        y, x = np.unravel_index(np.abs(target).argmax(), target.shape)
        peak = np.unravel_index(np.abs(np.fft.fft2(target, (64, 64))).argmax(), (64, 64))
        down, across = np.fft.fftfreq(64)[list(peak)]
        starts = ([x, y, math.atan2(down, across), math.hypot(down, across), 2, 3, phase, 0.2] for phase in (0, 2, 4))
        cost = min(least_squares(residuals, p, args=(target,), method="lm", max_nfev=250).cost for p in starts)
        return 1 - 2 * cost / (target.var() * target.size)

    def check(ours: Tensor, theirs: list[float]) -> None:
        assert ours[chosen].mean() >= np.mean(theirs) - 0.02

    return Work(
        lambda: fit_gabors(filters).r_squared,
        {"SciPy": lambda: [r_squared(target) for target in filters[chosen].numpy()]},
        check,
        scales={"SciPy": len(filters) / PEER_FILTERS},
        note=f"SciPy's `least_squares` has three starts too; it is timed on {PEER_FILTERS} filters and scaled up.",
    )
