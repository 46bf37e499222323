# mypy: ignore-errors
"""How the pools' Triton kernels find their tile of (ROWS, RUN, ...) in maps of (N, a, b, d)."""

import triton
import triton.language as tl


@triton.jit
def tile_windows(counts, TILE: tl.constexpr):
    """This program's windows as indices (n, a, b, d), and which exist. `counts` is of rows, then of a, b, d."""
    runs = (counts[3] + TILE[1] - 1) // TILE[1]
    row = (tl.program_id(0) // runs).to(tl.int64) * TILE[0] + tl.arange(0, TILE[0])[:, None, None]
    d = (tl.program_id(0) % runs).to(tl.int64) * TILE[1] + tl.arange(0, TILE[1])[None, :, None]
    n = row // counts[2] // counts[1]
    return (n, row // counts[2] % counts[1], row % counts[2], d), (row < counts[0]) & (d < counts[3])


@triton.jit
def at(maps, index):
    """Pointers into `maps`, which is a pointer and its strides."""
    return maps[0] + (index[0] * maps[1] + index[1] * maps[2] + index[2] * maps[3] + index[3] * maps[4])
