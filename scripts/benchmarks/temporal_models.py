"""The models that learn from time, beside the same mathematics on PyTorch's own ops."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from itertools import takewhile

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import zoo
from zoo.data.images import SAMPLES, read_whole
from zoo.models.sparse.photos import Photos
from zoo.models.temporal.banks import CROP
from zoo.models.temporal.linearize import Linearizer
from zoo.models.temporal.networks import LinearizerConfig
from zoo_kernels import cpu_loops

from .harness import Case, Work

PEER_ROUNDS = range(10, 310, 10)


def cases(device: torch.device) -> Iterator[Case]:
    for count in (1, 16):
        yield Case("temporal", f"next frame of {count} at 170x96", partial(prediction, device, count))
    for network in ("residual", "shallow-1"):
        yield Case("temporal", f"gradients of the {network} linearizer, batch 32", partial(linearizer, device, network))
    yield Case("temporal", "gradients of the slow and sparse bank, 16 pairs", partial(slow_bank, device))
    for count in (1, 256):
        yield Case("temporal", f"what and where of {count} clip{'s' * (count > 1)}", partial(inference, device, count))


def with_backward(model: nn.Module, loss: Callable[[], Tensor], loops: bool) -> Callable[[], Tensor]:
    def run() -> Tensor:
        model.zero_grad()
        with cpu_loops(loops):
            (value := loss()).backward()
        return value.detach()

    return run


def prediction(device: torch.device, count: int) -> Work:
    model = zoo.from_pretrained("linearize-davis", device=device).requires_grad_(False)
    frames = torch.rand(2, count, 1, 96, 170, device=device)
    return Work(partial(model.next_frames, *frames), {"eager": partial(model, *frames)})


def linearizer(device: torch.device, network: str) -> Work:
    plain = Linearizer(LinearizerConfig(network=network, curvature=0.1)).to(device)
    model, batch = (
        deepcopy(plain).to(memory_format=plain.memory_format),
        {"frames": torch.rand(32, 3, 32, 32).to(device)},
    )
    ours, eager = (with_backward(m, lambda m=m: sum(m.loss(batch).values()), m is model) for m in (model, plain))
    return Work(ours, {"eager": eager})


def slow_bank(device: torch.device) -> Work:
    plain = zoo.from_pretrained("slowsparse-davis", device=device).bank("slow")
    bank, x = deepcopy(plain).to(memory_format=plain.memory_format), torch.randn(32, 1, CROP, CROP, device=device)

    def eager() -> Tensor:
        h, config = plain(x), plain.config
        now, later = (F.avg_pool3d(h.square(), 4, (4, 2, 2), divisor_override=1) + 1e-12).sqrt().chunk(2)
        total = (plain.decode(h) - x).square().sum() + config.alpha * h.sum() + config.beta * (now - later).abs().sum()
        return total / x.numel()

    ours = with_backward(bank, lambda: sum(bank.loss({"x": x}).values()), True)
    return Work(ours, {"eager": with_backward(plain, eager, False)})


def inference(device: torch.device, count: int) -> Work:
    """The peer alternates plain proximal steps on s and h, from the same start."""
    model = zoo.from_pretrained("whatwhere-bsd", device=device).requires_grad_(False)
    config, D, A = model.config, model.dictionary, model.A
    y = model.signals(Photos([read_whole(SAMPLES / "cat.jpg", 1)]), count, config.reach)
    L, L_A = (torch.linalg.matrix_norm(matrix, 2) ** 2 for matrix in (D, A))

    def eager(rounds: int) -> tuple[Tensor, Tensor]:
        h, s = y.new_full((count, len(A)), len(D) / len(A)), y.new_zeros(count, config.frames, len(D))
        for _ in range(rounds):
            c = model.gates(h)
            s = s + (y - (c * s) @ D) @ D.T / (L * c)
            s = s.sign() * (s.abs() - config.alpha / (L * c**2)).relu()
            bound = L * L_A * s.square().sum(1).amax(1, keepdim=True) + 1e-6
            h = (h + ((((y - (c * s) @ D) @ D.T) * s).sum(1) @ A.T - config.beta) / bound).relu()
        return h, s

    def energy(h: Tensor, s: Tensor) -> Tensor:
        return 0.5 * (y - model.combine(h, s)).square().sum() + config.alpha * s.abs().sum() + config.beta * h.sum()

    def check(ours: tuple[Tensor, Tensor], theirs: tuple[Tensor, Tensor]) -> None:
        assert energy(*ours) <= energy(*theirs)

    reached = energy(*model.infer(y))
    rounds = max(takewhile(lambda n: energy(*eager(n)) >= reached, PEER_ROUNDS), default=1)
    note = f"The peer stops after {rounds} rounds, while its energy is still above ours."
    return Work(partial(model.infer, y), {"eager": partial(eager, rounds)}, check, note=note)
