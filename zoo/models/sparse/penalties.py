"""A penalty on codes: its value, and the codes that are best under it."""

from torch import Tensor, nn

from zoo_kernels import sparse_encode
from zoo_kernels.sparse_encode import shrink

from .solvers import guided_descent

GUIDED_STEPS = 8  # from an encoder's guess, which is close
TOLERANCE = 1e-6  # of the duality gap; codes are targets here, so they must be closer than an energy needs


class L1(nn.Module):
    """`|z|_1`."""

    group_size: int | None = None

    def forward(self, z: Tensor) -> Tensor:
        return z.abs().sum(-1)

    def infer(
        self, y: Tensor, dictionary: Tensor, alpha: float, guess: Tensor | None = None, gamma: float = 0
    ) -> Tensor:
        """The minimum over z of `0.5 |y - z D|^2 + alpha penalty(z) + 0.5 gamma |z - guess|^2`."""
        if guess is None:
            return sparse_encode(y, dictionary, alpha, tol=TOLERANCE, groups=self.group_size)

        def prox(pulled: Tensor, z: Tensor, curvature: float) -> Tensor:
            return shrink(pulled.div_(curvature), alpha / curvature, groups=self.group_size or 1)

        return guided_descent(y, dictionary, guess, gamma, prox, GUIDED_STEPS)


def half_square(x: Tensor) -> Tensor:
    """`0.5 |x|^2`, as a mean over the batch."""
    return 0.5 * x.square().sum() / len(x)
