"""`StackNet`'s recurrence and its gradient as CPU loops. A step is microseconds of work, which dispatch would swamp.

Cells are (time, stack, place). A step updates only the places that have been reached and can still come back to the
head, so a stack is never too shallow. A stack's head is at place 1, below one cell that stays empty.
"""

from typing import Any, NamedTuple

import numba
import numpy as np

EMPTY, ZERO, ONE = np.float32(-1), np.float32(0), np.float32(1)
NO_NOISE = np.zeros((0, 0), np.float32)
# With no reference counts a slice is free, and nothing can be allocated.
loop = numba.njit(cache=True, fastmath=True, error_model="numpy", _nrt=False)  # type: ignore[call-overload]
inner = numba.njit(fastmath=True, error_model="numpy", _nrt=False, forceinline=True)  # type: ignore[call-overload]


class Trace(NamedTuple):
    """Row t is about step t, but of `cells` and `hidden` it is the state before it. Rows wrap if there are few."""

    cells: np.ndarray
    hidden: np.ndarray
    reads: np.ndarray
    actions: np.ndarray
    values: np.ndarray
    logits: np.ndarray
    head: int
    is_list: bool


def empty_trace(weights: Any, steps: int, is_list: bool, history: bool = True) -> Trace:
    _, _, P, A, D, V = weights
    stacks, rows = len(D), steps + 1 if history else 2
    reach = steps // 2 + len(P) // max(stacks, 1) + 3
    head = reach if is_list else 1
    shapes = [(rows, V.shape[1]), (steps, len(P)), (steps, len(A)), (steps, stacks), (steps, len(V))]
    cells = np.full((rows, stacks, head + reach), EMPTY)
    hidden, reads, actions, values, logits = (np.zeros(shape, np.float32) for shape in shapes)
    return Trace(cells, hidden, reads, actions, values, logits, head, is_list)


@inner
def _dot(a: Any, b: Any) -> Any:
    total = ZERO
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@inner
def _add(out: Any, scale: Any, x: Any) -> None:
    for i in range(len(out)):
        out[i] += scale * x[i]


@inner
def _mix(out: Any, x: Any, before: Any, here: Any, after: Any) -> None:
    """`x` has a cell more than `out` at each end."""
    for i in range(len(out)):
        out[i] = before * x[i] + here * x[i + 1] + after * x[i + 2]


@inner
def _mix_gradient(grad: Any, x: Any) -> tuple[Any, Any, Any]:
    before = here = after = ZERO
    for i in range(len(grad)):
        before += grad[i] * x[i]
        here += grad[i] * x[i + 1]
        after += grad[i] * x[i + 2]
    return before, here, after


@inner
def _softmax(x: Any) -> None:
    peak, total = x[0], ZERO
    for i in range(len(x)):
        peak = max(peak, x[i])
    for i in range(len(x)):
        x[i] = np.exp(x[i] - peak)
        total += x[i]
    for i in range(len(x)):
        x[i] /= total


@inner
def _round(x: Any) -> None:
    best = 0
    for i in range(len(x)):
        best = i if x[i] > x[best] else best
    for i in range(len(x)):
        x[i] = ONE if i == best else ZERO


@inner
def _sigmoid(x: Any) -> Any:
    return ONE / (ONE + np.exp(min(-x, np.float32(60))))


@inner
def _moves(a: Any, is_list: bool) -> tuple[Any, Any, Any, Any]:
    """Push or insert, pop or left, right, and no-op."""
    return a[0], a[1], a[2] if is_list else ZERO, a[len(a) - 1] if len(a) > 2 + is_list else ZERO


@loop
def forward(weights: Any, symbols: Any, noise: Any, rounding: bool, trace: Trace, start: int, stop: int) -> None:
    """Take the steps from `start` to `stop`. `noise`, if it has rows, is added to what each step reads."""
    U, R, P, A, D, V = weights
    steps, stacks, rows, head = len(symbols), len(D), len(trace.cells), trace.head
    depth, choices = len(P) // max(stacks, 1), len(A) // max(stacks, 1)
    for t in range(start, stop):
        old, new = trace.cells[t % rows], trace.cells[(t + 1) % rows]
        previous, h = trace.hidden[t % rows], trace.hidden[(t + 1) % rows]
        for i in range(len(h)):
            h[i] = U[symbols[t], i]
        for i in range(len(R)):
            _add(h, previous[i], R[i])
        for i in range(len(P)):
            trace.reads[t, i] = old[i // depth, head + i % depth] + (noise[t, i] if len(noise) else ZERO)
            _add(h, trace.reads[t, i], P[i])
        for i in range(len(h)):
            h[i] = _sigmoid(h[i])
        for i in range(len(V)):
            trace.logits[t, i] = _dot(V[i], h)
        for i in range(len(A)):
            trace.actions[t, i] = _dot(A[i], h)
        reach = min(t + 1, steps - t + depth)
        for s in range(stacks):
            a, x, y = trace.actions[t, s * choices : (s + 1) * choices], old[s], new[s]
            _round(a) if rounding else _softmax(a)
            push, pop, right, stay = _moves(a, trace.is_list)
            value = trace.values[t, s] = _sigmoid(_dot(D[s], h))
            y[head] = push * value + right * x[head - 1] + stay * x[head] + pop * x[head + 1]
            _mix(y[head + 1 : head + 1 + reach], x[head:], push + right, stay, pop)
            if trace.is_list:
                _mix(y[head - reach : head], x[head - reach - 1 :], right, stay + push, pop)


@inner
def _through(weights: Any, grads: Any, row: int, grad: Any, h: Any, h_grad: Any) -> None:
    """Back through `weights[row] . h`."""
    _add(grads[row], grad, h)
    _add(h_grad, grad, weights[row])


@loop
def backward(weights: Any, symbols: Any, targets: Any, counted: Any, trace: Trace, grads: Any, spare: Trace) -> float:
    """Add the gradient of the summed cross-entropy of the `counted` targets to `grads`, and return that sum.

    `spare` is a trace with no history, and holds the states' gradients.
    """
    _, R, P, A, D, V = weights
    dU, dR, dP, dA, dD, dV = grads
    steps, stacks, head, loss = len(symbols), len(D), trace.head, 0.0
    depth, choices = len(P) // max(stacks, 1), len(A) // max(stacks, 1)
    spare.cells[:], spare.hidden[:] = ZERO, ZERO
    dh = spare.hidden[0]
    for t in range(steps - 1, -1, -1):
        h, p, later, earlier = trace.hidden[t + 1], trace.logits[t], spare.cells[(t + 1) % 2], spare.cells[t % 2]
        if counted[t]:
            _softmax(p)
            loss -= np.log(max(p[targets[t]], 1e-30))
            p[targets[t]] -= ONE
            for i in range(len(V)):
                _through(V, dV, i, p[i], h, dh)
        reach, wider = min(t + 1, steps - t + depth), min(t + 1, steps - t + depth + 1)
        for s in range(stacks):
            a, x, g, e = trace.actions[t, s * choices : (s + 1) * choices], trace.cells[t, s], later[s], earlier[s]
            (push, pop, right, stay), value, top = _moves(a, trace.is_list), trace.values[t, s], g[head]
            before, d_stay, d_pop = _mix_gradient(g[head + 1 : head + 1 + reach], x[head:])
            d_push, d_right = before + top * value, before + top * x[head - 1]
            d_stay, d_pop = d_stay + top * x[head], d_pop + top * x[head + 1]
            _mix(e[head : head + wider], g[head - 1 :], pop, stay, push + right)
            if trace.is_list:
                before, here, after = _mix_gradient(g[head - reach : head], x[head - reach - 1 :])
                d_push, d_pop, d_right, d_stay = d_push + here, d_pop + after, d_right + before, d_stay + here
                _mix(e[head - wider : head], g[head - wider - 1 :], pop, stay + push, right)
            mean = push * d_push + pop * d_pop + right * d_right + stay * d_stay
            for i in range(choices):
                d_action = d_push if i == 0 else d_pop if i == 1 else d_right if i == 2 and trace.is_list else d_stay
                _through(A, dA, s * choices + i, a[i] * (d_action - mean), h, dh)
            _through(D, dD, s, top * push * value * (ONE - value), h, dh)
        dz = spare.hidden[1]
        for i in range(len(h)):
            dz[i], dh[i] = dh[i] * h[i] * (ONE - h[i]), ZERO
        _add(dU[symbols[t]], ONE, dz)
        for i in range(len(R)):
            _add(dR[i], trace.hidden[t, i], dz)
            dh[i] = _dot(R[i], dz)
        for i in range(len(P)):
            _add(dP[i], trace.reads[t, i], dz)
            earlier[i // depth, head + i % depth] += _dot(P[i], dz)
    return loss


@loop
def adam(weights: Any, grads: Any, mean: Any, square: Any, step: int, rate: float, decay: float, clip: float) -> None:
    """AdamW on flat arrays, after the gradient's norm is clipped. It clears the gradient."""
    scale = np.float32(min(1.0, clip / (np.sqrt(_dot(grads, grads)) + 1e-12)))
    size, keep = np.float32(rate * np.sqrt(1 - 0.99**step) / (1 - 0.9**step)), np.float32(1 - rate * decay)
    for i in range(len(weights)):
        grad, grads[i] = scale * grads[i], ZERO
        mean[i] += np.float32(0.1) * (grad - mean[i])
        square[i] += np.float32(0.01) * (grad * grad - square[i])
        weights[i] = keep * weights[i] - size * mean[i] / (np.sqrt(square[i]) + np.float32(1e-8))
