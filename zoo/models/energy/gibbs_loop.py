"""Block Gibbs sampling on a CPU. A sweep flips few units, so each layer's input is updated and not recomputed."""

from typing import Any

import numba
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from zoo_kernels._simd import LANES, compiled, dot, exp, inner, subtract_rows
from zoo_kernels._threaded import threaded

GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def sweeps(
    weight: Tensor, visible_bias: Tensor, hidden_bias: Tensor, base: Tensor, classes: int, start: Tensor, betas: Tensor
) -> tuple[Tensor, Tensor]:
    """As `BoltzmannMachine.anneal`, for float32 on a CPU."""
    hidden, visible = weight.shape
    pads = (0, -visible % LANES, 0, -hidden % LANES)
    down = F.pad(weight, pads).contiguous()
    v, b, a = (F.pad(x, pads[:2]).contiguous() for x in (start, visible_bias, base))
    field = F.linear(v, down, F.pad(hidden_bias, pads[2:]))
    seeds, work = torch.randint(2**62, (len(v),)), torch.zeros(len(v), dtype=torch.float64)
    _chains(down, down.T.contiguous(), b, a, visible, hidden, classes, betas.float(), seeds, v, field, work)
    return v[:, :visible], work


@threaded
def _chains(
    down: Any, up: Any, b: Any, a: Any, visible: int, hidden: int, classes: int,
    betas: Any, seeds: Any, v: Any, field: Any, work: Any,
) -> None:  # fmt: skip
    for chain in numba.prange(len(v)):
        room, rows = np.zeros((6, max(down.shape) + 4), np.float32), np.zeros(max(down.shape) + 4, np.int64)
        seed = np.uint64(seeds[chain])
        work[chain] = _chain(down, up, b, a, visible, hidden, classes, betas, seed, v[chain], field[chain], room, rows)


@compiled
def _chain(
    down: Any, up: Any, b: Any, a: Any, visible: int, hidden: int, classes: int,
    betas: Any, seed: Any, v: Any, hidden_field: Any, room: Any, rows: Any,
) -> float:  # fmt: skip
    h, visible_field, logits = room[0, : len(hidden_field)], room[1, : len(v)], room[2]
    drawn, signs, gap = room[3], room[4], room[5, : len(v)]
    for i in range(len(v)):
        visible_field[i], gap[i] = b[i], b[i] - a[i]
    work = 0.0
    for step in range(len(betas) - 1):
        beta = betas[step]
        for j in range(hidden):
            logits[j] = beta * hidden_field[j]
        seed = _bernoulli(logits, hidden, seed, drawn)
        _flip(h, drawn, hidden, down, visible_field, rows, signs)

        change, beta = betas[step + 1] - beta, betas[step + 1]
        work += change * (dot(gap, v) + dot(h, hidden_field))

        for i in range(visible):
            logits[i] = a[i] + beta * (visible_field[i] - a[i])
        seed = _bernoulli(logits, visible - classes, seed, drawn)
        if classes:
            seed = _one_hot(logits[visible - classes : visible], seed, drawn[visible - classes : visible])
        _flip(v, drawn, visible, up, hidden_field, rows, signs)
    return work


@inner
def _uniform(seed: Any, index: int) -> Any:
    """SplitMix64 (Steele, Lea and Flood 2014), which can jump to any place in its stream."""
    z = seed + np.uint64(index) * GOLDEN
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (np.float32(np.int32(z >> np.uint64(41))) + np.float32(0.5)) * np.float32(2**-23)


@inner
def _bernoulli(logits: Any, count: int, seed: Any, out: Any) -> Any:
    for i in range(count):
        out[i] = _uniform(seed, i)
    for i in range(count):
        odds = exp(-abs(logits[i]))
        out[i] = np.float32(out[i] * (np.float32(1) + odds) < (np.float32(1) if logits[i] > 0 else odds))
    return seed + np.uint64(count) * GOLDEN


@inner
def _one_hot(logits: Any, seed: Any, out: Any) -> Any:
    """The largest of the logits under Gumbel noise."""
    best, choice = -np.inf, 0
    for i in range(len(logits)):
        out[i], noisy = 0, logits[i] - np.log(-np.log(_uniform(seed, i)))
        if noisy > best:
            best, choice = noisy, i
    out[choice] = 1
    return seed + np.uint64(len(logits)) * GOLDEN


@inner
def _flip(state: Any, drawn: Any, size: int, table: Any, field: Any, rows: Any, signs: Any) -> None:
    count = 0
    for i in range(size):
        rows[count], signs[count] = i, state[i] - drawn[i]
        count += state[i] != drawn[i]
        state[i] = drawn[i]
    for k in range(count, count + 4):
        rows[k], signs[k] = 0, 0
    subtract_rows(field, field, table, rows, signs, count)
