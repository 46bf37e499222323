"""The spherical spin glass: `H_N(w) = N^(-(H-1)/2) sum X_{i1..iH} w_i1 ... w_iH`, on the sphere `|w|^2 = N`."""

import torch
import torch.nn.functional as F
from torch import Tensor

from zoo.core.errors import ZooError

MOST_COUPLINGS = 2**28  # 1 GB, and twice that again while they are made symmetric
VALUES_A_BATCH = 2**25
TOLERANCE = 1e-3  # a critical point's gradient is within this of zero, in root mean square


class SpinGlass:
    """Of the couplings X, (N,) * H. Points are rows, (count, N)."""

    def __init__(self, couplings: Tensor) -> None:
        self.size, self.degree = len(couplings), couplings.dim()
        for last in range(1, self.degree):  # the mean over all orders of the indices, an axis at a time
            total = couplings.clone()
            for axis in range(last):
                total += couplings.transpose(axis, last)
            couplings = total.div_(last + 1)
        self.J = couplings.mul_(self.size ** ((1 - self.degree) / 2))

    @classmethod
    def random(cls, size: int, degree: int = 3, device: torch.device | str | None = None) -> "SpinGlass":
        check_size(size, degree)
        return cls(torch.randn((size,) * degree, device=device))

    def onto_sphere(self, w: Tensor) -> Tensor:
        return self.size**0.5 * F.normalize(w, dim=1)

    def random_points(self, count: int) -> Tensor:
        return self.onto_sphere(torch.randn(count, self.size).to(self.J))

    def energy(self, w: Tensor) -> Tensor:
        """`u = H_N / N`"""
        return self._contracted(w, self.degree)[:, 0] / self.size

    def energy_and_gradient(self, w: Tensor) -> tuple[Tensor, Tensor]:
        """u, and the gradient of H_N along the sphere."""
        field = self._contracted(w, self.degree - 1)
        u = (field * w).sum(1) / self.size
        return u, self.degree * (field - u[:, None] * w)

    def hessian(self, w: Tensor) -> Tensor:
        """`P (Hess - H u I) P`, with P the projector onto the tangent space."""
        H, identity = self.degree, torch.eye(self.size).to(w)
        flat = H * (H - 1) * self._contracted(w, H - 2).view(-1, self.size, self.size)
        P = identity - w[:, :, None] * w[:, None] / self.size
        return P @ (flat - H * self.energy(w)[:, None, None] * identity) @ P

    def index(self, w: Tensor) -> Tensor:
        """The share of the N - 1 tangent directions whose curvature is negative."""
        radial = w[:, :, None] * w[:, None] / self.size  # lifts the radial zero clear of rounding
        return (torch.linalg.eigvalsh(self.hessian(w) + radial) < 0).sum(1) / (self.size - 1)

    def descend(self, w: Tensor, steps: int = 2000) -> tuple[Tensor, Tensor]:
        """Gradient descent on the sphere, with momentum. Returns the points, and which of them came to rest."""
        rate = 0.25 / (self.degree * (self.degree - 1)) ** 0.5  # the inverse of the largest curvature at -E_inf
        w, velocity, moving = w.clone(), torch.zeros_like(w), torch.arange(len(w), device=w.device)
        for _ in range(steps):
            gradient = self.energy_and_gradient(self.onto_sphere(w[moving] + 0.9 * velocity[moving]))[1]
            moved = self.onto_sphere(w[moving] + 0.9 * velocity[moving] - rate * gradient)
            downhill = ((moved - w[moving]) * gradient).sum(1, keepdim=True) < 0
            velocity[moving], w[moving] = (moved - w[moving]) * downhill, moved
            if not len(moving := moving[~_is_flat(gradient)]):
                break
        return w, torch.ones(len(w), dtype=torch.bool, device=w.device).index_fill_(0, moving, False)

    def find_critical(self, w: Tensor, steps: int = 100) -> tuple[Tensor, Tensor]:
        """Minimise the squared gradient (Levenberg-Marquardt), which finds saddles too. Returns as `descend` does."""
        damping, gradient = w.new_ones(len(w), 1), self.energy_and_gradient(w)[1]
        for _ in range(steps):
            hessian = self.hessian(w)
            system = hessian @ hessian + torch.diag_embed(damping.expand_as(w))
            proposal = self.onto_sphere(w - torch.linalg.solve(system, hessian @ gradient[..., None])[..., 0])
            new_gradient = self.energy_and_gradient(proposal)[1]
            better = (new_gradient.norm(dim=1) < gradient.norm(dim=1))[:, None]
            w, gradient = torch.where(better, proposal, w), torch.where(better, new_gradient, gradient)
            damping = torch.where(better, damping / 3, damping * 4).clamp(1e-4, 1e4)
        return w, _is_flat(gradient)

    def _contracted(self, w: Tensor, times: int) -> Tensor:
        """J with `times` of its indices summed against each point, flattened."""
        if not times:
            return self.J.flatten().expand(len(w), -1)
        parts = []
        for rows in w.split(max(1, VALUES_A_BATCH * self.size // self.J.numel())):
            part = rows @ self.J.view(self.size, -1)
            for _ in range(times - 1):
                part = (rows[:, None] @ part.view(len(rows), self.size, -1))[:, 0]
            parts.append(part)
        return torch.cat(parts)


def check_size(size: int, degree: int) -> None:
    if not (size >= 2 and 2 <= degree <= 28 and size**degree <= MOST_COUPLINGS):
        raise ZooError(
            f"a glass needs a size and a degree of at least 2, and at most {MOST_COUPLINGS:,} couplings; "
            f"got {size} to the power {degree}"
        )


def _is_flat(gradient: Tensor) -> Tensor:
    return gradient.square().mean(1) < TOLERANCE**2
