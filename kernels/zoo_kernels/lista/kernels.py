# mypy: disable-error-code="no-untyped-def"
"""All of LISTA's steps in one launch. Tiles are (atoms, signals).

A program owns its signals through every step, so steps need only a barrier within it. Their codes pass from
one step to the next through the cache, which leaves the number of atoms free.
"""

import triton
import triton.language as tl

from ..sparse_encode.kernels import _product

DEPTH = tl.constexpr(16)


@triton.jit
def _own_signals(signals, SIGNALS: tl.constexpr):
    signal = tl.program_id(0).to(tl.int64) * SIGNALS + tl.arange(0, SIGNALS)
    return signal, (signal < signals)[None, :]


@triton.jit(do_not_specialize=["steps", "slots", "signals"])
def lista_steps(
    drive_ptr, columns_ptr, thresholds_ptr, z_ptr, steps, slots, signals, m, ROWS: tl.constexpr, SIGNALS: tl.constexpr
):
    signal, inside = _own_signals(signals, SIGNALS)
    slot_size = signals.to(tl.int64) * m
    for t in range(steps):
        last_ptr, next_ptr = z_ptr + (t + slots - 1) % slots * slot_size, z_ptr + t % slots * slot_size
        for first in range(0, m, ROWS):
            atom = first + tl.arange(0, ROWS)
            offsets = signal[None, :] * m + atom[:, None]
            u = tl.load(drive_ptr + offsets, inside, 0.0)
            if t > 0:
                u += _product(columns_ptr, last_ptr, atom, signal, inside, m, DEPTH)
            threshold = tl.load(thresholds_ptr + t * m + atom)[:, None]
            tl.store(next_ptr + offsets, u - tl.clamp(u, -threshold, threshold), inside)
        tl.debug_barrier()


@triton.jit(do_not_specialize=["steps", "signals"])
def lista_gradients(
    z_grad_ptr, lateral_ptr, history_ptr, grads_ptr, steps, signals, m, ROWS: tl.constexpr, SIGNALS: tl.constexpr
):
    signal, inside = _own_signals(signals, SIGNALS)
    slot_size = signals.to(tl.int64) * m
    for back in range(steps):
        slot = (steps - 1 - back) * slot_size
        for first in range(0, m, ROWS):
            atom = first + tl.arange(0, ROWS)
            offsets = signal[None, :] * m + atom[:, None]
            if back == 0:
                grad = tl.load(z_grad_ptr + offsets, inside, 0.0)
            else:
                grad = _product(lateral_ptr, grads_ptr + slot + slot_size, atom, signal, inside, m, DEPTH)
            active = tl.load(history_ptr + slot + offsets, inside, 0.0) != 0
            tl.store(grads_ptr + slot + offsets, tl.where(active, grad, 0.0), inside)
        tl.debug_barrier()
