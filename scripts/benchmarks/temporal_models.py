"""The models that learn from time, beside the same mathematics on PyTorch's own ops."""

from collections.abc import Iterator
from functools import partial
from itertools import takewhile

import torch
import torch.nn.functional as F
from torch import Tensor

import zoo
from zoo.data.images import SAMPLES, read_whole
from zoo.models.sparse.photos import Photos
from zoo.models.temporal.banks import CROP
from zoo.models.temporal.linearize import MEAN, SPREAD, Linearizer
from zoo.models.temporal.networks import LinearizerConfig

from .harness import Case, Work
from .plain import beside, gradient, plain

PEER_ROUNDS = (1, 2, 5, 10, 20, 50, 100)


def cases(device: torch.device) -> Iterator[Case]:
    for count in (1, 16, 160):
        yield Case("temporal", f"next frame of {count} at 170x96", partial(prediction, device, count))
    for network in ("residual", "shallow-1"):
        yield Case("temporal", f"gradients of the {network} linearizer, batch 32", partial(linearizer, device, network))
    yield Case("temporal", "gradients of the slow and sparse bank, 16 pairs", partial(slow_bank, device))
    for count in (1, 64, 640):
        yield Case("temporal", f"what and where of {count} clip{'s' * (count > 1)}", partial(inference, device, count))


def prediction(device: torch.device, count: int) -> Work:
    model = zoo.from_pretrained("linearize-davis", device=device).requires_grad_(False)
    frames = torch.rand(2, count, 1, 96, 170, device=device)
    encoder, decoder = (plain(part) for part in (model.network.encoder, model.network.decoder))

    def eager() -> Tensor:
        before, now = encoder((frames.flatten(0, 1) - MEAN) / SPREAD).unflatten(1, (2, -1)).chunk(2)
        z = torch.cat([(before[:, 0] + now[:, 0]) / 2, 2 * now[:, 1] - before[:, 1]], 1)
        return (decoder(z) * SPREAD + MEAN).clamp(0, 1)

    return Work(partial(model.next_frames, *frames), {"eager": eager})


def linearizer(device: torch.device, network: str) -> Work:
    model = Linearizer(LinearizerConfig(network=network, curvature=0.1)).to(device, memory_format=torch.channels_last)
    batch = {"frames": torch.rand(32, 3, 32, 32, device=device)}
    return beside(model, plain(model), lambda model: gradient(model, model.loss(batch)), True)


def slow_bank(device: torch.device) -> Work:
    bank = zoo.from_pretrained("slowsparse-davis", device=device).bank("slow").to(memory_format=torch.channels_last)
    x, config = torch.randn(32, 1, CROP, CROP, device=device), bank.config

    def eager(batch: dict[str, Tensor]) -> dict[str, Tensor]:
        h = bank(x)
        now, later = (F.avg_pool3d(h.square(), 4, (4, 2, 2), divisor_override=1) + 1e-12).sqrt().chunk(2)
        total = (bank.decode(h) - x).square().sum() + config.alpha * h.sum() + config.beta * (now - later).abs().sum()
        return {"total": total / x.numel()}

    return beside(bank.loss, eager, lambda loss: gradient(bank, loss({"x": x})), True)


def inference(device: torch.device, count: int) -> Work:
    """The peer alternates plain proximal steps on s and h, from the same start."""
    model = zoo.from_pretrained("whatwhere-bsd", device=device).requires_grad_(False)
    config, D, A = model.config, model.dictionary, model.A
    y = model.signals(Photos([read_whole(SAMPLES / "cat.jpg", 1)]), count, config.reach)

    def eager(rounds: int) -> tuple[Tensor, Tensor]:
        L, L_A = (torch.linalg.eigvalsh(gram)[-1] for gram in (D.T @ D, A @ A.T))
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
    note = f"The what and where's peer stops while its energy is above ours, and by {PEER_ROUNDS[-1]} rounds."
    return Work(partial(model.infer, y), {"eager": partial(eager, rounds)}, check, note=note)
