# mypy: disable-error-code="no-untyped-def"
"""Triton kernels for sparse inference. `gpu.py` pads the dictionary to whole tiles and launches them.

ISTA and FISTA run in rounds. A round begins at an anchor, a code whose correlation `c0` is computed in
float32 and gives the duality gap. Its steps use `c = c0 - (v - anchor) @ D @ D.T` with float16 operands.
Their rounding error is thus relative to the distance moved in the round, and vanishes as the code settles.

Tiles of codes are (atoms, signals), so that the atoms fill the tensor cores' long axis.
"""

import triton
import triton.language as tl

BOOST = tl.constexpr(16.0)  # lifts small moves out of float16's subnormals
NOISE = tl.constexpr(4 * 2.0**-23)


@triton.jit
def _group_norms(z, GROUP: tl.constexpr):
    """For each entry, the norm of its group."""
    if GROUP == 1:
        norms = tl.abs(z)
    else:
        squares = tl.reshape(z * z, (z.shape[0] // GROUP, GROUP, z.shape[1]))
        sums = tl.broadcast_to(tl.sum(squares, 1, keep_dims=True), squares.shape)
        norms = tl.reshape(tl.sqrt(sums), z.shape)
    return norms


@triton.jit
def _shrink(y, threshold, floor, GROUP: tl.constexpr):
    """`floor` is 0 for positive codes, and -inf otherwise."""
    y = tl.maximum(y, floor)
    if GROUP == 1:
        z = y - tl.minimum(tl.maximum(y, -threshold), threshold)
    else:
        norms = _group_norms(y, GROUP)
        z = y * (tl.maximum(norms - threshold, 0.0) / tl.where(norms > 0, norms, 1.0))
    return z


@triton.jit
def _momentum(t, uphill):
    """FISTA's next `t` and the weight of the last move; both start over where it went uphill."""
    t_next = 0.5 + tl.sqrt(0.25 + t * t)
    return tl.where(uphill, 1.0, t_next), tl.where(uphill, 0.0, (t - 1) / t_next)


@triton.jit
def _gap_terms(z, c, penalty, floor, GROUP: tl.constexpr):
    pull = _group_norms(tl.maximum(c, floor), GROUP)
    top = tl.max(pull / penalty, 0)
    slope = tl.max(tl.maximum(pull, tl.where(z != 0, tl.abs(c), 0.0)), 0)
    return top, slope, tl.sum(penalty * _group_norms(z, GROUP), 0) / GROUP, tl.sum(z * c, 0)


@triton.jit
def _is_optimal(top, slope, size, aligned, misfit, energy, alpha, tol):
    """As `reference.is_optimal`."""
    norm = tl.sqrt(energy)
    bound, divisor = alpha + NOISE * norm, tl.where(top > 0, top, 1.0)
    scale, slack = (
        tl.where(top > alpha, alpha / divisor, 1.0),
        tl.where(top > bound, 1 - bound / divisor, 0.0),
    )
    gap = 0.5 * slack * slack * misfit + alpha * size - scale * aligned
    return tl.where(alpha > 0, gap, slope * norm) <= tol * energy


@triton.jit
def _product(a_ptr, b_ptr, row, signal, inside, depth, DEPTH: tl.constexpr):
    """`a[row] @ b[signal].T`, for rows of length `depth`. Float32 operands keep their precision."""
    a_ptrs = a_ptr + row[:, None] * depth + tl.arange(0, DEPTH)[None, :]
    b_ptrs = b_ptr + signal[None, :] * depth + tl.arange(0, DEPTH)[:, None]
    tile = tl.zeros((row.shape[0], signal.shape[0]), tl.float32)
    for k in range(0, depth, DEPTH):
        tile = tl.dot(tl.load(a_ptrs + k), tl.load(b_ptrs + k, inside, 0.0), tile, input_precision="tf32x3")
    return tile


@triton.jit(do_not_specialize=["signals", "steps", "round_steps", "accelerate"])
def resident_fista(
    x_ptr,
    alpha_ptr,
    z_ptr,
    lead_ptr,
    t_ptr,
    done_ptr,
    residual_ptr,
    atoms_ptr,
    columns_ptr,
    penalty_ptr,
    signals,
    steps,
    round_steps,
    accelerate,
    step,
    floor,
    tol,
    m,
    n,
    M: tl.constexpr,
    N: tl.constexpr,
    SIGNALS: tl.constexpr,
    GROUP: tl.constexpr,
):
    """Up to `steps` steps with the whole dictionary on chip and the codes in registers. `lead` is `v - z`.

    `m` and `n` repeat `M` and `N` at run time: unrolled, the loops over them spill registers.
    """
    first, signal = tl.program_id(0).to(tl.int64) * SIGNALS, tl.arange(0, SIGNALS)
    x_ptr, residual_ptr = x_ptr + first * N, residual_ptr + first * N
    z_ptr, lead_ptr = z_ptr + first * M, lead_ptr + first * M
    alpha_ptr, t_ptr, done_ptr = alpha_ptr + first, t_ptr + first, done_ptr + first
    inside, atom, feature = signal < signals - first, tl.arange(0, M), tl.arange(0, N)
    code_offsets, signal_offsets = signal[None, :] * M + atom[:, None], signal[None, :] * N + feature[:, None]
    z = tl.load(z_ptr + code_offsets, inside[None, :], 0.0)
    lead = tl.load(lead_ptr + code_offsets, inside[None, :], 0.0)
    alpha, t = tl.load(alpha_ptr + signal, inside, 0.0), tl.load(t_ptr + signal, inside, 1.0)
    penalty = tl.load(penalty_ptr + atom[:, None])
    done, going, count = ~inside, True, 0
    while going:
        anchor = tl.where(round_steps == 1, z + lead, z)  # rounds of one step are wholly in float32
        # The float32 dictionary does not fit on chip, so these two products stream through the cache.
        tl.store(z_ptr + code_offsets, anchor, inside[None, :])
        tl.debug_barrier()
        fit = _product(columns_ptr, z_ptr, feature, signal, inside[None, :], m, 16)
        x = tl.load(x_ptr + signal_offsets, inside[None, :], 0.0)
        residual = x - fit
        misfit, energy = tl.sum(residual * residual, 0), tl.sum(x * x, 0)
        tl.store(residual_ptr + signal_offsets, residual, inside[None, :])
        tl.debug_barrier()
        c0 = _product(atoms_ptr, residual_ptr, atom, signal, inside[None, :], n, 16)
        top, slope, size, aligned = _gap_terms(z, c0, penalty, floor, GROUP)
        if tol > 0:
            done |= _is_optimal(top, slope, size, aligned, misfit, energy, alpha, tol)
        going = (steps > 0) & (tl.min(done.to(tl.int32)) == 0)
        count = tl.where(going, tl.minimum(steps, tl.where(count == 0, 1, round_steps)), 0)
        steps -= count
        atoms = tl.load(atoms_ptr + atom[:, None] * N + feature[None, :]).to(tl.float16)
        for _ in range(count):
            v = z + lead
            image = tl.trans(tl.dot(tl.trans(((v - anchor) * BOOST).to(tl.float16)), atoms))
            c = c0 - tl.dot(atoms, image.to(tl.float16)) / BOOST
            shrunk = _shrink(v + step * c, penalty * (step * alpha)[None, :], floor, GROUP)
            shrunk = tl.where(done[None, :], z, shrunk)
            move = shrunk - z
            t, beta = _momentum(t, (accelerate == 0) | (tl.sum((lead - move) * move, 0) > 0))
            z, lead = shrunk, beta[None, :] * move
    tl.store(z_ptr + code_offsets, z, inside[None, :])
    tl.store(lead_ptr + code_offsets, lead, inside[None, :])
    tl.store(t_ptr + signal, t, inside)
    tl.store(done_ptr + signal, done, inside)


@triton.jit
def _product_tile(a_ptr, b_ptr, signals, height, depth, ROWS: tl.constexpr, SIGNALS: tl.constexpr, DEPTH: tl.constexpr):
    """This program's tile of `a @ b.T`, for `a` of (height, depth) and `b` of (signals, depth).

    Also returns its rows, its signals, and its offsets and mask in an array of (signals, height).
    """
    program, tiles = tl.program_id(0).to(tl.int64), height // ROWS
    row = program % tiles * ROWS + tl.arange(0, ROWS)
    signal = program // tiles * SIGNALS + tl.arange(0, SIGNALS)
    inside = (signal < signals)[None, :]
    tile = _product(a_ptr, b_ptr, row, signal, inside, depth, DEPTH)
    return tile, row, signal, signal[None, :] * height + row[:, None], inside


@triton.jit(do_not_specialize=["signals"])
def product(
    a_ptr,
    b_ptr,
    minuend_ptr,
    out_ptr,
    signals,
    height,
    depth,
    ROWS: tl.constexpr,
    SIGNALS: tl.constexpr,
    DEPTH: tl.constexpr,
):
    """`b @ a.T`, or `minuend` less that, in float32 whatever PyTorch's TF32 setting."""
    tile, _, _, offsets, inside = _product_tile(a_ptr, b_ptr, signals, height, depth, ROWS, SIGNALS, DEPTH)
    if minuend_ptr is not None:
        tile = tl.load(minuend_ptr + offsets, inside) - tile
    tl.store(out_ptr + offsets, tile, inside)


@triton.jit(do_not_specialize=["signals", "atom_tiles", "at_anchor", "accelerate"])
def synthesize(
    columns_ptr,
    move_ptr,
    uphill_ptr,
    t_ptr,
    t_next_ptr,
    beta_ptr,
    drift_ptr,
    image_ptr,
    signals,
    n,
    m,
    atom_tiles,
    at_anchor,
    accelerate,
    ROWS: tl.constexpr,
    SIGNALS: tl.constexpr,
    DEPTH: tl.constexpr,
):
    """Half of a step: the momentum, `drift = (z - anchor) @ D` and `image = (v - anchor) @ D`."""
    moved, row, signal, offsets, inside = _product_tile(columns_ptr, move_ptr, signals, n, m, ROWS, SIGNALS, DEPTH)
    present, uphill = signal < signals, tl.zeros((SIGNALS,), tl.float32)
    for tile in range(atom_tiles):
        uphill += tl.load(uphill_ptr + signal * atom_tiles + tile, present, 0.0)
    t, beta = _momentum(tl.load(t_ptr + signal, present, 1.0), (accelerate == 0) | (uphill > 0))
    if tl.min(row) == 0:
        tl.store(t_next_ptr + signal, t, present)
        tl.store(beta_ptr + signal, beta, present)
    drift = tl.where(at_anchor != 0, 0.0, tl.load(drift_ptr + offsets, inside, 0.0) + moved)
    tl.store(drift_ptr + offsets, drift, inside)
    tl.store(image_ptr + offsets, drift + beta[None, :] * moved, inside)


@triton.jit(do_not_specialize=["signals"])
def descend(
    atoms_ptr,
    image_ptr,
    c0_ptr,
    z_ptr,
    move_ptr,
    uphill_ptr,
    beta_ptr,
    alpha_ptr,
    penalty_ptr,
    signals,
    m,
    n,
    step,
    floor,
    GROUP: tl.constexpr,
    ROWS: tl.constexpr,
    SIGNALS: tl.constexpr,
    DEPTH: tl.constexpr,
):
    """The other half: the correlation at `v`, the shrinkage, and this tile's share of the restart test."""
    change, atom, signal, offsets, inside = _product_tile(atoms_ptr, image_ptr, signals, m, n, ROWS, SIGNALS, DEPTH)
    present = signal < signals
    beta, alpha = tl.load(beta_ptr + signal, present, 0.0), tl.load(alpha_ptr + signal, present, 0.0)
    c = tl.load(c0_ptr + offsets, inside, 0.0) - change / BOOST
    z = tl.load(z_ptr + offsets, inside, 0.0)
    lead = (beta / BOOST)[None, :] * tl.load(move_ptr + offsets, inside, 0.0).to(tl.float32)
    threshold = tl.load(penalty_ptr + atom)[:, None] * (step * alpha)[None, :]
    shrunk = _shrink(z + lead + step * c, threshold, floor, GROUP)
    move = shrunk - z
    tl.store(z_ptr + offsets, shrunk, inside)
    tl.store(move_ptr + offsets, move * BOOST, inside)
    tiles = m // ROWS
    tl.store(uphill_ptr + signal * tiles + tl.program_id(0) % tiles, tl.sum((lead - move) * move, 0), present)


@triton.jit
def check_gap(
    x_ptr,
    residual_ptr,
    z_ptr,
    c_ptr,
    alpha_ptr,
    penalty_ptr,
    done_ptr,
    m,
    n,
    floor,
    tol,
    GROUP: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """One signal a program."""
    signal, lanes = tl.program_id(0).to(tl.int64) + tl.arange(0, 1), tl.arange(0, BLOCK)[:, None]
    zero = tl.zeros((1,), tl.float32)
    top, slope, size, aligned, misfit, energy = zero, zero, zero, zero, zero, zero
    for first in range(0, m, BLOCK):
        atom = first + lanes
        offsets = signal[None, :] * m + atom
        z, c = tl.load(z_ptr + offsets, atom < m, 0.0), tl.load(c_ptr + offsets, atom < m, 0.0)
        terms = _gap_terms(z, c, tl.load(penalty_ptr + atom, atom < m, 1.0), floor, GROUP)
        top, slope = tl.maximum(top, terms[0]), tl.maximum(slope, terms[1])
        size, aligned = size + terms[2], aligned + terms[3]
    for first in range(0, n, BLOCK):
        feature = first + lanes
        offsets = signal[None, :] * n + feature
        x, residual = (
            tl.load(x_ptr + offsets, feature < n, 0.0),
            tl.load(residual_ptr + offsets, feature < n, 0.0),
        )
        energy, misfit = energy + tl.sum(x * x, 0), misfit + tl.sum(residual * residual, 0)
    tl.store(
        done_ptr + signal,
        _is_optimal(top, slope, size, aligned, misfit, energy, tl.load(alpha_ptr + signal), tol),
    )


@triton.jit(do_not_specialize=["steps"])
def coordinate_descent(z_ptr, c_ptr, alpha_ptr, penalty_ptr, gram_ptr, m, steps, floor, BLOCK: tl.constexpr):
    """One signal a program, with its code and correlation in registers."""
    signal, atom = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    z, c = (
        tl.load(z_ptr + signal * m + atom, atom < m, 0.0),
        tl.load(c_ptr + signal * m + atom, atom < m, 0.0),
    )
    threshold = tl.load(alpha_ptr + signal) * tl.load(penalty_ptr + atom, atom < m, 1.0)
    for _ in range(steps):
        proposal = _shrink(z + c, threshold, floor, 1)
        best = tl.argmax(tl.abs(proposal - z), 0)
        move = tl.sum(tl.where(atom == best, proposal - z, 0.0), 0)
        z = tl.where(atom == best, proposal, z)
        c -= move * tl.load(gram_ptr + best * m + atom, atom < m, 0.0)
    tl.store(z_ptr + signal * m + atom, z, atom < m)
