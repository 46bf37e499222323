"""Feed-forward maps from a signal to its code. `start` sets each to the solver that it learns to outrun."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from zoo_kernels import lista
from zoo_kernels.sparse_encode import shrink

from .solvers import after, lipschitz

SELECTED_PER_STEP, MOST_SELECTED = 0.012, 0.13  # ALISTA's shares of the entries that skip the shrinkage


class Encoder(nn.Module):
    """Thresholds are kept as logarithms, so they stay positive."""

    depth = 1

    def start(self, dictionary: Tensor, alpha: float) -> None:
        raise NotImplementedError

    def iterates(self, y: Tensor) -> Iterator[Tensor]:
        """The code after each step."""
        yield self(y)


class Tanh(Encoder):
    """`G tanh(W y + b)`, with G diagonal (Kavukcuoglu, Ranzato and LeCun 2008)."""

    def __init__(self, features: int, atoms: int, depth: int) -> None:
        super().__init__()
        self.linear, self.G = nn.Linear(features, atoms), nn.Parameter(torch.full((atoms,), 2.0))

    def start(self, dictionary: Tensor, alpha: float) -> None:
        self.linear.weight.copy_(dictionary / (lipschitz(dictionary) * self.G[:, None]))
        self.linear.bias.zero_()

    def forward(self, y: Tensor) -> Tensor:
        return self.G * self.linear(y).tanh()


class Shrink(Encoder):
    """`shrink(W y, theta)`."""

    def __init__(self, features: int, atoms: int, depth: int) -> None:
        super().__init__()
        self.W, self.log_theta = nn.Parameter(torch.zeros(atoms, features)), nn.Parameter(torch.zeros(atoms))

    def start(self, dictionary: Tensor, alpha: float) -> None:
        L = lipschitz(dictionary)
        self.W.copy_(dictionary / L)
        self.log_theta.copy_((alpha / L).clamp(min=1e-6).log())

    def forward(self, y: Tensor) -> Tensor:
        return shrink(y @ self.W.T, self.log_theta.exp())


class LISTA(Shrink):
    """`z <- shrink(W y + S z, theta_t)` from zero (Gregor and LeCun 2010), with thresholds for each step."""

    def __init__(self, features: int, atoms: int, depth: int) -> None:
        super().__init__(features, atoms, depth)
        self.depth, self.log_theta = depth, nn.Parameter(torch.zeros(depth, atoms))
        self.S = nn.Parameter(torch.zeros(atoms, atoms), requires_grad=depth > 1)

    def start(self, dictionary: Tensor, alpha: float) -> None:
        super().start(dictionary, alpha)
        self.S.copy_(torch.eye(len(self.S), device=self.S.device) - self.W @ dictionary.T)

    def forward(self, y: Tensor) -> Tensor:
        return lista(y @ self.W.T, self.S, self.log_theta.exp())

    def iterates(self, y: Tensor) -> Iterator[Tensor]:
        return (lista(y @ self.W.T, self.S, self.log_theta[: t + 1].exp()) for t in range(self.depth))


class LCoD(Shrink):
    """Greedy coordinate descent with learned W, S and theta (Gregor and LeCun 2010). A step costs one row of S."""

    def __init__(self, features: int, atoms: int, depth: int) -> None:
        super().__init__(features, atoms, depth)
        self.depth, self.S = depth, nn.Parameter(torch.zeros(atoms, atoms))

    def start(self, dictionary: Tensor, alpha: float) -> None:
        self.W.copy_(dictionary)
        self.S.copy_(torch.eye(len(self.S), device=self.S.device) - dictionary @ dictionary.T)
        self.log_theta.fill_(max(alpha, 1e-6)).log_()

    def iterates(self, y: Tensor) -> Iterator[Tensor]:
        b, theta = y @ self.W.T, self.log_theta.exp()
        z, u = torch.zeros_like(b), shrink(b, theta)
        for _ in range(self.depth):
            k = (u - z).detach().abs().argmax(1, keepdim=True)
            move = u.gather(1, k) - z.gather(1, k)
            b, z = b + move * self.S.index_select(0, k[:, 0]), z.scatter_add(1, k, move)
            u = shrink(b, theta)
            yield u

    def forward(self, y: Tensor) -> Tensor:
        return after(self.depth, self.iterates(y))


class ALISTA(Encoder):
    """`z <- shrink(z - gamma_t W'(D z - y), theta_t)` (Liu, Chen, Wang and Yin 2019). W is analytic."""

    D: Tensor
    W: Tensor

    def __init__(self, features: int, atoms: int, depth: int) -> None:
        super().__init__()
        self.depth = depth
        self.register_buffer("D", torch.zeros(atoms, features))
        self.register_buffer("W", torch.zeros(atoms, features))
        self.log_gamma, self.log_theta = nn.Parameter(torch.zeros(depth)), nn.Parameter(torch.zeros(depth))

    def start(self, dictionary: Tensor, alpha: float) -> None:
        """W is the least coherent with D, given that each of its rows has a product of one with its own atom."""
        dual = torch.linalg.pinv(dictionary).T
        self.D.copy_(dictionary)
        self.W.copy_(dual / (dual * dictionary).sum(1, keepdim=True))
        self.log_gamma.copy_(-torch.linalg.matrix_norm(self.W @ self.D.T, 2).log())
        self.log_theta.copy_(self.log_gamma + torch.tensor(max(alpha, 1e-6)).log())

    def iterates(self, y: Tensor) -> Iterator[Tensor]:
        z = y.new_zeros(len(y), len(self.D))
        for t in range(self.depth):
            u, theta = z - self.log_gamma[t].exp() * (z @ self.D - y) @ self.W.T, self.log_theta[t].exp()
            selected = max(1, round(len(self.D) * min(SELECTED_PER_STEP * (t + 1), MOST_SELECTED)))
            size = u.detach().abs()
            least = size.topk(selected, sorted=False).values.amin(1, keepdim=True)
            z = torch.where((size >= least) & (size > theta), u, shrink(u, theta))
            yield z

    def forward(self, y: Tensor) -> Tensor:
        return after(self.depth, self.iterates(y))


def cod_iterates(y: Tensor, dictionary: Tensor, alpha: float, steps: int) -> Iterator[Tensor]:
    """Plain coordinate descent, which is LCoD untrained."""
    solver = LCoD(y.shape[1], len(dictionary), steps).to(y.device).requires_grad_(False)
    solver.start(dictionary.detach(), alpha)
    return solver.iterates(y)


ENCODERS: dict[str, Callable[[int, int, int], Encoder]] = {
    "tanh": Tanh,
    "shrink": Shrink,
    "lista": LISTA,
    "lcod": LCoD,
    "alista": ALISTA,
}
