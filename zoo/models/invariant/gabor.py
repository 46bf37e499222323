"""Fitting `A exp(-u^2 / 2 s_u^2 - v^2 / 2 s_v^2) cos(2 pi f u + phase)` to many filters at once."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

GOOD_FIT = 0.6  # of R^2
ITERATIONS = 25
SPECTRUM = 64  # the side of the padded Fourier transform
LEAST_WIDTH = 0.5  # pixels; a narrower envelope would fit any single pixel
CHUNK_PIXELS = 2**16


@dataclass(frozen=True)
class Gabors:
    """One entry a filter. `u` runs along the wave, at `orientation` from the columns' axis towards the rows'."""

    position: Tensor  # (filters, 2): x and y, in pixels
    orientation: Tensor  # radians, from 0 to pi
    frequency: Tensor  # cycles a pixel
    widths: Tensor  # (filters, 2): s_u and s_v
    phase: Tensor
    r_squared: Tensor

    @property
    def good(self) -> Tensor:
        return self.r_squared > GOOD_FIT


def fit_gabors(filters: Tensor) -> Gabors:
    """Least squares for each of (count, height, width), by Levenberg-Marquardt from three starts."""
    filters = filters.detach().cpu().double()
    filters = filters / filters.flatten(1).norm(dim=1).clamp(min=1e-30)[:, None, None]
    fits = [_fit(part) for part in filters.split(max(1, CHUNK_PIXELS // filters[0].numel()))]
    parameters, errors = (torch.cat(parts) for parts in zip(*fits, strict=True))
    x, y, angle, frequency, log_u, log_v, even, odd = parameters.T
    # A half turn, or a negative frequency, gives the same wave with the opposite phase.
    phase = torch.atan2(-odd, even) * frequency.sign() * (1 - 2 * (angle.div(math.pi).floor() % 2))
    spread = filters.flatten(1).var(1, correction=0) * filters[0].numel()
    r_squared = torch.where(spread > 1e-12, 1 - errors / spread, 0)
    widths = torch.stack([log_u, log_v], 1).exp()
    return Gabors(torch.stack([x, y], 1), angle % math.pi, frequency.abs(), widths, phase, r_squared)


def _fit(filters: Tensor) -> tuple[Tensor, Tensor]:
    grid = torch.cartesian_prod(*(torch.arange(side, dtype=filters.dtype) for side in filters.shape[1:])).T.flip(0)
    starts = _starts(filters, grid)
    p, target = starts.flatten(0, 1), filters.flatten(1).repeat(len(starts), 1)
    p[:, 6:] = (_gabor(p, grid)[1][:, 6:] @ target[..., None])[..., 0] / (math.pi / 2 * p[:, 4:6].sum(1, True).exp())
    fit, jacobian = _gabor(p, grid)
    error, damping = (fit - target).square().sum(1), torch.full((len(p), 1), 0.1, dtype=p.dtype)
    for _ in range(ITERATIONS):
        curvature = jacobian @ jacobian.mT
        curvature += torch.diag_embed(damping * curvature.diagonal(dim1=1, dim2=2) + 1e-8)
        trial = p + torch.linalg.solve_ex(curvature, jacobian @ (target - fit)[..., None])[0][..., 0]
        trial[:, 4:6].clamp_(math.log(LEAST_WIDTH), math.log(max(filters.shape[1:])))
        trial[:, :2].clamp_(grid.amin(1) - 0.5, grid.amax(1) + 0.5)
        trial[:, 3].clamp_(-(0.5**0.5), 0.5**0.5)  # the finest wave that pixels can show
        trial_fit, trial_jacobian = _gabor(trial, grid)
        better = (trial_error := (trial_fit - target).square().sum(1)) < error
        for kept, tried in ((p, trial), (fit, trial_fit), (jacobian, trial_jacobian), (error, trial_error)):
            kept[better] = tried[better]
        damping *= torch.where(better[:, None], 0.3, 4.0)
    error, best = error.view(len(starts), -1).min(0)
    return p.view(starts.shape)[best, torch.arange(len(filters))], error


def _starts(filters: Tensor, grid: Tensor) -> Tensor:
    """The wave at the Fourier peak, under two envelopes at the energy's centroid and one at its peak."""
    side = max(SPECTRUM, *filters.shape[1:])
    peak = torch.fft.fft2(filters, (side, side)).abs()[:, : side // 2 + 1].flatten(1).argmax(1)
    across, down = torch.fft.fftfreq(side, dtype=filters.dtype)[peak % side], (peak // side).to(filters) / side
    energy = filters.flatten(1).square()
    centroid = energy @ grid.T
    width = (energy @ grid.square().sum(0) - centroid.square().sum(1)).clamp(min=1).sqrt()
    wave, zero = (torch.atan2(down, across), torch.hypot(down, across).clamp(min=0.02)), torch.zeros_like(width)
    guesses = (centroid, 1, 1), (centroid, 0.5, 1), (grid.T[energy.argmax(1)], 0.5, 0.5)
    return torch.stack(
        [torch.stack([*at.T, *wave, (a * width).log(), (b * width).log(), zero, zero], 1) for at, a, b in guesses]
    )


def _gabor(parameters: Tensor, grid: Tensor) -> tuple[Tensor, Tensor]:
    """The values at the pixels, and their derivatives as (fits, parameters, pixels)."""
    x, y, angle, frequency, log_u, log_v, even, odd = parameters.T[..., None]
    cos, sin, dx, dy = angle.cos(), angle.sin(), grid[0] - x, grid[1] - y
    u, v = cos * dx + sin * dy, cos * dy - sin * dx
    pull_u, pull_v = u * (-2 * log_u).exp(), v * (-2 * log_v).exp()
    envelope, wave = (-0.5 * (u * pull_u + v * pull_v)).clamp(min=-30).exp(), 2 * math.pi * frequency * u
    by_even, by_odd = envelope * wave.cos(), envelope * wave.sin()
    value, by_wave = even * by_even + odd * by_odd, 2 * math.pi * (odd * by_even - even * by_odd)
    by_u, by_v = frequency * by_wave - value * pull_u, -value * pull_v
    by_place = sin * by_v - cos * by_u, -sin * by_u - cos * by_v, v * by_u - u * by_v
    return value, torch.stack([*by_place, u * by_wave, value * u * pull_u, value * v * pull_v, by_even, by_odd], 1)
