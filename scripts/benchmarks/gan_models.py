"""LAPGAN's sampling and training step, beside the same networks on PyTorch's own ops."""

from collections.abc import Iterator
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

import zoo
from zoo.models.gan.duel import Duel
from zoo.models.gan.model import LAPGAN, as_pixels, seeded_by
from zoo.models.gan.recipes import PYRAMID
from zoo_kernels import cpu_loops

from .harness import Case, Work
from .plain import plain


def cases(device: torch.device) -> Iterator[Case]:
    for count in (1, 1024, 10240):
        yield Case("gan", f"{count:,} sample{'s' * (count > 1)}", partial(sampling, device, count))
    for level, size in enumerate(PYRAMID.config.sizes):
        yield Case("gan", f"gradients of the {size}-pixel level, batch 32", partial(gradients, device, level))


def sampling(device: torch.device, count: int) -> Work:
    model, labels = zoo.from_pretrained("lapgan-cifar10", device=device), torch.arange(count) % 10

    peer = plain(model)

    @torch.no_grad()
    def eager() -> Tensor:
        (coarse, fine), classes = model.noises(count, generator=seeded_by(0)), model.one_hot(labels)
        low = F.interpolate(peer.levels[0](coarse, classes), fine.shape[2:], mode="bicubic")
        return as_pixels(low + peer.levels[1](fine, classes, low))

    def check(ours: Tensor, theirs: Tensor) -> None:
        assert ours.shape == theirs.shape
        assert abs(ours.mean() - theirs.mean()) < 0.02 > abs(ours.std() - theirs.std())

    note = "Large batches are drawn in parts, so their samples agree in distribution only."
    return Work(partial(model.generate, labels, 0), {"eager": eager}, check, note=note)


def gradients(device: torch.device, level: int) -> Work:
    """The peer makes the usual two passes: the discriminator's on detached fakes, and then the generator's."""
    config, size = PYRAMID.config, PYRAMID.config.sizes[level]
    duel = Duel(config, level, LAPGAN(config).levels[level]).to(device)
    peer, weight = plain(duel.to(memory_format=duel.memory_format)), config.class_weight
    real, low = torch.randn(2, 32, 3, size, size, device=device)
    classes = torch.eye(10, device=device)[torch.arange(32) % 10]
    z, given = (
        (low[:, :1].flip(0), [classes, low]) if level else (real.new_empty(32, config.noise).normal_(), [classes])
    )
    batch = {"real": real, "z": z, "progress": real.new_ones(())} | {"classes": classes}
    batch |= {"low": low, "corrupted": low} if level else {}

    def ours() -> Tensor:
        duel.zero_grad()
        with cpu_loops():
            (loss := sum(duel.loss(batch).values())).backward()
        return loss.detach()

    def eager() -> Tensor:
        peer.zero_grad()
        fake, judge = peer.generator(z, *given), peer.discriminator.requires_grad_()
        (on_real, guesses), (on_fake, _) = judge(real, *given), judge(fake.detach(), *given)
        (
            first := F.relu(1 - on_real).mean() + F.relu(1 + on_fake).mean() + F.cross_entropy(guesses, classes)
        ).backward()
        on_fake, guesses = judge.requires_grad_(False)(fake, *given)
        error = config.residual_weight * F.l1_loss(fake, real) if level else 0
        (second := weight * F.cross_entropy(guesses, classes) - on_fake.mean() + error).backward()
        return (first + second).detach()

    return Work(ours, {"eager": eager})
