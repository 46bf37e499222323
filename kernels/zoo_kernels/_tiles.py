# mypy: ignore-errors
"""How the pools' Triton kernels find their tile in maps of (N, a, b, d). `TILE` is (ROWS, RUN, CELLS, INT64)."""

import triton
import triton.language as tl


def needs_int64(tensors):
    """Index arithmetic is most of a pool's instructions, and takes several times as many in int64."""
    return any(max(x.numel(), x.untyped_storage().nbytes() // x.itemsize) >= 2**31 for x in tensors)


@triton.jit
def tile_windows(counts, TILE: tl.constexpr):
    """This program's windows as indices (n, a, b, d), and which exist. `counts` is of rows, then of a, b, d."""
    SIGNED: tl.constexpr = tl.int64 if TILE[3] else tl.int32
    UNSIGNED: tl.constexpr = tl.uint64 if TILE[3] else tl.uint32  # divides sooner
    runs = (counts[3] + TILE[1] - 1) // TILE[1]
    row = (tl.program_id(0) // runs).to(SIGNED) * TILE[0] + tl.arange(0, TILE[0])[:, None, None]
    d = (tl.program_id(0) % runs).to(SIGNED) * TILE[1] + tl.arange(0, TILE[1])[None, :, None]
    plane = (row.to(UNSIGNED) // tl.cast(counts[2], UNSIGNED)).to(SIGNED)
    n = (plane.to(UNSIGNED) // tl.cast(counts[1], UNSIGNED)).to(SIGNED)
    return (n, plane - n * counts[1], row - plane * counts[2], d), (row < counts[0]) & (d < counts[3])


@triton.jit
def at(maps, index):
    """Pointers into `maps`, which is a pointer and its strides."""
    return maps[0] + (index[0] * maps[1] + index[1] * maps[2] + index[2] * maps[3] + index[3] * maps[4])
