"""The spin glass, the batched nets and the Hessian's products, beside plain PyTorch."""

from collections.abc import Iterator
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zoo.models.landscape.glass import SpinGlass
from zoo.models.landscape.hessian import Hessian
from zoo.models.landscape.net_minima import NetMinima, NetsConfig

from .harness import Case, Work


def cases(device: torch.device) -> Iterator[Case]:
    for count in (1, 100):
        yield Case("landscape", f"glass of 200, gradient at {count}", partial(glass_gradient, device, count))
    for hidden in (25, 250):
        yield Case("landscape", f"gradient of 32 nets of {hidden} units", partial(nets_step, device, hidden))
    yield Case("landscape", "dense Hessian of 510 weights", partial(dense_hessian, device))


def glass_gradient(device: torch.device, count: int, size: int = 200) -> Work:
    X = torch.randn(size, size, size, device=device)
    glass = SpinGlass(X)
    w = glass.random_points(count).requires_grad_()

    def autograd() -> Tensor:
        energy = (w[:, None] @ (w @ X.view(size, -1)).view(-1, size, size) @ w[..., None]).sum() / size
        gradient = torch.autograd.grad(energy, w)[0]
        return gradient - (gradient * w.detach()).mean(1, keepdim=True) * w.detach()

    return Work(lambda: glass.energy_and_gradient(w.detach())[1], {"eager": autograd})


def nets_step(device: torch.device, hidden: int) -> Work:
    model = NetMinima(NetsConfig(sizes=(hidden,))).to(device)
    batch = {
        "pictures": torch.randint(256, (200, 100), device=device),
        "labels": torch.randint(10, (200,), device=device),
    }
    stacked = [p.detach().view(32, -1, p.shape[-1]) for p in model.parameters()]
    separate = [[p.clone().requires_grad_() for p in net] for net in zip(*stacked, strict=True)]

    def one_by_one() -> Tensor:
        x, gradients = batch["pictures"] / 64 - 0.5, []
        for first, second, a, b in separate:
            logits = F.linear(F.linear(x, first, a[:, 0]).relu(), second, b[:, 0])
            gradients.append(torch.autograd.grad(F.cross_entropy(logits, batch["labels"]), [first, second, a, b])[0])
        return torch.cat(gradients)

    return Work(
        lambda: torch.autograd.grad(model.loss(batch)["cross_entropy"], list(model.parameters()))[0],
        {"eager": one_by_one},
    )


def dense_hessian(device: torch.device) -> Work:
    model = nn.Sequential(nn.Linear(14, 20), nn.Tanh(), nn.Linear(20, 10)).to(device)
    x, y = torch.randn(256, 14, device=device), torch.randint(10, (256,), device=device)

    def loss(flat: Tensor) -> Tensor:
        first, a, second, b = flat.split([280, 20, 200, 10])
        return F.cross_entropy(F.linear(F.linear(x, first.view(20, 14), a).tanh(), second.view(10, 20), b), y)

    peer = partial(torch.autograd.functional.hessian, loss, nn.utils.parameters_to_vector(model.parameters()))
    return Work(Hessian(model, F.cross_entropy, (x, y)).matrix, {"eager": peer})
