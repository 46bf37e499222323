"""The solvers in plain PyTorch: the specification, and the path wherever no kernel applies."""

import torch
from torch import Tensor
from torch.linalg import vecdot, vector_norm

from .solver import Iterative, Problem, Solver, State


def group_norms(z: Tensor, groups: int) -> Tensor:
    return z.abs() if groups == 1 else vector_norm(z.unflatten(-1, (-1, groups)), dim=-1)


def shrink(z: Tensor, threshold: Tensor | float, *, positive: bool = False, groups: int = 1) -> Tensor:
    """The proximal step of `threshold * sum_g |z_g|`, over runs of `groups` entries of the last axis.

    It is differentiable in both arguments. `threshold` broadcasts to one value a group.
    """
    if groups == 1:
        return (z - threshold).relu() if positive else z - z.clamp(-threshold, threshold)  # type: ignore[arg-type]
    z = z.relu() if positive else z
    norms = group_norms(z, groups)
    kept = (norms - threshold).relu() / norms.masked_fill(norms == 0, 1)
    return (z.unflatten(-1, (-1, groups)) * kept[..., None]).flatten(-2)


def lipschitz(atoms: Tensor) -> Tensor:
    """The largest eigenvalue of the Gram matrix of `(..., m, n)` atoms, and at least that of a unit atom."""
    gram = atoms.mT @ atoms if atoms.shape[-1] < atoms.shape[-2] else atoms @ atoms.mT
    # One small eigenproblem is sooner solved on the host.
    return torch.linalg.eigvalsh(gram.cpu())[..., -1].clamp_min(1)


def is_optimal(problem: Problem, x: Tensor, alpha: Tensor, z: Tensor) -> Tensor:
    """Whether each duality gap is at most `tol * |x|^2`; with no penalty, whether the code is stationary.

    The dual point is the residual, scaled until no group's correlation with it exceeds its threshold.
    """
    residual = x - z @ problem.atoms
    correlation = residual @ problem.atoms.T
    pull = group_norms(correlation.relu() if problem.positive else correlation, problem.groups)
    alpha, norm = alpha[:, 0], vector_norm(x, dim=1)
    top = (pull / problem.penalty).amax(1)
    scale = torch.where(top > alpha, alpha / top, 1)
    # An alpha below the correlations' rounding error could otherwise never be certified.
    bound = alpha + 4 * torch.finfo(x.dtype).eps * norm
    slack = torch.where(top > bound, 1 - bound / top, 0)
    penalty = alpha * (group_norms(z, problem.groups) @ problem.penalty)
    gap = 0.5 * slack**2 * vecdot(residual, residual) + penalty - scale * vecdot(z, correlation)
    slope = torch.maximum(pull.amax(1), (correlation * (z != 0)).abs().amax(1))
    return torch.where(alpha > 0, gap, slope * norm) <= problem.tol * norm**2


class Lasso(Iterative):
    def finished(self, state: State) -> Tensor:
        return is_optimal(self.problem, state["x"], state["alpha"], state["z"])

    def proximal_step(self, state: State, z: Tensor, step: Tensor | float) -> Tensor:
        """A gradient step from `z`, then the shrinkage. `step` is a number, or one for each group."""
        problem = self.problem
        correlation = (state["x"] - z @ problem.atoms) @ problem.atoms.T
        steps = step.repeat_interleave(problem.groups) if isinstance(step, Tensor) else step
        threshold = state["alpha"] * (step * problem.penalty)
        return shrink(z + steps * correlation, threshold, positive=problem.positive, groups=problem.groups)


class Proximal(Lasso):
    """ISTA, and FISTA (Beck and Teboulle 2009) with the restart of O'Donoghue and Candes (2015)."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.step = 1 / lipschitz(problem.atoms).item()

    def start(self, state: State) -> None:
        state.update(v=state["z"].clone(), t=torch.ones_like(state["alpha"]))

    def advance(self, state: State, steps: int) -> None:
        z, v, t = state["z"], state["v"], state["t"]
        for _ in range(steps):
            previous, z = z, self.proximal_step(state, v, self.step)
            if self.problem.method == "ista":
                v = z
                continue
            move = z - previous
            restart = vecdot(v - z, move)[:, None] > 0
            t_next = (1 + (1 + 4 * t**2).sqrt()) / 2
            v = z + torch.where(restart, 0, (t - 1) / t_next) * move
            t = torch.where(restart, 1, t_next)
        state.update(z=z, v=v, t=t)


class CoordinateDescent(Lasso):
    """Greedy coordinate descent (Li and Osher 2009): a step updates the group that would move the most."""

    check_every = 32

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        blocks = problem.atoms.unflatten(0, (-1, problem.groups))
        self.step = 1.0 if problem.groups == 1 else 1 / lipschitz(blocks).to(blocks.device)

    def advance(self, state: State, steps: int) -> None:
        z, groups = state["z"], self.problem.groups
        group_of = torch.arange(z.shape[1], device=z.device) // groups
        for _ in range(steps):
            proposal = self.proximal_step(state, z, self.step)
            best = group_norms(proposal - z, groups).argmax(1, keepdim=True)
            z = torch.where(group_of == best, proposal, z)
        state["z"] = z


class Cgiht(Iterative):
    """Conjugate gradient iterative hard thresholding (Blanchard, Tanner and Wei 2015), restarted.

    A change of support that would raise the residual is refused, so the method cannot cycle.
    """

    check_every = 4

    def largest(self, z: Tensor) -> Tensor:
        size = z if self.problem.positive else z.abs()
        values, indices = size.topk(self.problem.n_nonzero, sorted=False)
        return torch.zeros_like(z, dtype=torch.bool).scatter_(1, indices, values > 0)

    def start(self, state: State) -> None:
        x, atoms = state["x"], self.problem.atoms
        z = state["z"] * self.largest(state["z"])
        residual = x - z @ atoms
        # Places that the start leaves free go to the atoms most correlated with its residual.
        support = self.largest((residual @ atoms.T).masked_fill(z != 0, torch.inf))
        state.update(z=z, residual=residual, support=support, direction=torch.zeros_like(z))
        state.update(slope=torch.zeros_like(x[:, :1]), settled=torch.zeros_like(support[:, :1]))

    def advance(self, state: State, steps: int) -> None:
        def energy(rows: Tensor) -> Tensor:
            return vecdot(rows, rows)[:, None]

        def ratio(a: Tensor, b: Tensor) -> Tensor:
            return torch.where(b > 0, a / b, 0)

        x, atoms = state["x"], self.problem.atoms
        noise = torch.finfo(x.dtype).eps ** 2 * energy(x)
        for _ in range(steps):
            z, residual, support = state["z"], state["residual"], state["support"]
            correlation = residual @ atoms.T
            slope = energy(correlation * support)
            conjugate = state["settled"] & (slope > noise)
            direction = correlation + conjugate * ratio(slope, state["slope"]) * state["direction"]
            along = direction * support
            image = along @ atoms
            length = ratio(vecdot(correlation, along)[:, None], energy(image))
            if self.problem.positive:
                room = torch.where(along < 0, z / -along, torch.inf)
                inside = torch.minimum(length, room.amin(1, keepdim=True))
                stay = (z + inside * along) * (room > inside)
            else:
                stay = z + length * along
            # At the optimum on the support the line search is empty; a unit step then tries other atoms.
            swap = z + torch.where(slope > noise, length, 1) * direction
            swap = swap * self.largest(swap)
            stay_residual, swap_residual = x - stay @ atoms, x - swap @ atoms
            accept = energy(swap_residual) < energy(stay_residual)
            z = torch.where(accept, swap, stay)
            state.update(z=z, residual=torch.where(accept, swap_residual, stay_residual), direction=direction)
            state.update(slope=slope, support=z != 0, settled=((z != 0) == support).all(1, keepdim=True))

    def finished(self, state: State) -> Tensor:
        slope = vector_norm((state["residual"] @ self.problem.atoms.T) * state["support"], dim=1)
        bound = self.problem.tol * vector_norm(state["x"], dim=1)
        exact = vector_norm(state["residual"], dim=1) <= bound
        return (slope <= bound) & (state["settled"][:, 0] | exact)


class Omp(Solver):
    """Orthogonal matching pursuit: add the atom most correlated with the residual, then refit them all."""

    def chunk_size(self) -> int:
        (m, n), k = self.problem.atoms.shape, self.problem.n_nonzero
        return max(1, super().chunk_size() * max(m, n) // max(m, k * n // 4))

    def __call__(self, x: Tensor, alpha: Tensor, init: Tensor | None) -> tuple[Tensor, Tensor]:
        atoms, noise = self.problem.atoms, 32 * torch.finfo(x.dtype).eps
        k = min(self.problem.n_nonzero, atoms.shape[1])
        # Gram-Schmidt: the chosen atoms are `triangle.T @ basis`, and their fit to x is `weights @ basis`.
        basis, weights = x.new_zeros(len(x), k, x.shape[1]), x.new_zeros(len(x), k)
        triangle = torch.eye(k, dtype=x.dtype, device=x.device).repeat(len(x), 1, 1)
        chosen = torch.zeros_like(weights, dtype=torch.long)
        residual, least = x, noise * vector_norm(x, dim=1)
        going = torch.ones_like(least, dtype=torch.bool)
        for i in range(k):
            gain, chosen[:, i] = (residual @ atoms.T).abs().max(1)
            outside = atoms[chosen[:, i]]
            for _ in range(2):  # the second pass removes what rounding left of the first
                overlap = (basis[:, :i] @ outside[:, :, None])[:, :, 0]
                outside = outside - (overlap[:, None] @ basis[:, :i])[:, 0]
                triangle[:, :i, i] += overlap
            length = vector_norm(outside, dim=1)
            going &= (gain > least) & (length**2 > noise)
            triangle[:, i, i] = torch.where(going, length, 1)
            basis[:, i] = outside * (going / triangle[:, i, i])[:, None]
            weights[:, i] = vecdot(basis[:, i], residual)
            residual = residual - weights[:, i, None] * basis[:, i]
        code = torch.linalg.solve_triangular(triangle, weights[:, :, None], upper=True)[:, :, 0]
        return x.new_zeros(len(x), len(atoms)).scatter_add_(1, chosen, code), torch.ones_like(going)


SOLVERS: dict[str, type[Solver]] = {
    "ista": Proximal,
    "fista": Proximal,
    "cd": CoordinateDescent,
    "cgiht": Cgiht,
    "omp": Omp,
}
