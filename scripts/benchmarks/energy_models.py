"""The Boltzmann machine, the CRF and the detectors, beside plain PyTorch and scikit-learn."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.mixture import GaussianMixture
from sklearn.neural_network import BernoulliRBM
from torch import Tensor, nn

import zoo
from zoo.models.energy import constant_volume
from zoo.models.energy.chain import CRF, Chain
from zoo.models.energy.contrastive import ContrastiveDivergence
from zoo.models.energy.digit_figures import typeset
from zoo.models.energy.losses import nll
from zoo.models.energy.strings import Strings
from zoo_kernels import cpu_loops

from .harness import Case, Work, assert_agree
from .plain import plain

SWEEPS, CHAINS = 50, 100


def cases(device: torch.device) -> Iterator[Case]:
    yield Case("energy", f"RBM, {SWEEPS} Gibbs sweeps of {CHAINS} chains", partial(gibbs, device))
    yield Case("energy", "RBM, gradient with 5 sweeps", partial(machine_step, device))
    for count in (1, 500, 5000):
        yield Case("energy", f"RBM, label energies of {count}", partial(labels, device, count))
    yield Case("energy", "CRF layer, loss and gradient, (32, 50, 20)", partial(layer, device))
    for count in (1, 64, 640):
        yield Case("energy", f"reader, best paths of {count}", partial(reading, device, count))
    yield Case("energy", "reader, gradient of 16 strips", partial(reader_step, device))
    for count in (1, 4096, 40960):
        yield Case("energy", f"mixture of 20 in 32 dimensions, energies of {count}", partial(mixture, device, count))


def machine_and_chains(device: torch.device) -> tuple[nn.Module, Tensor]:
    """Of the bundled machine under one label, since scikit-learn's has no label units."""
    model = zoo.from_pretrained("rbm-mnist", device=device)
    return model.machine.given(3), model.dream(CHAINS, "3", seed=0).bernoulli()


@torch.no_grad()
def plain_gibbs(machine: nn.Module, v: Tensor, steps: int) -> Tensor:
    W, b, c = machine.weight, machine.visible_bias, machine.hidden_bias
    for _ in range(steps):
        v = torch.addmm(b, torch.addmm(c, v, W.T).sigmoid().bernoulli(), W).sigmoid().bernoulli()
    return v


def gibbs(device: torch.device) -> Work:
    machine, v = machine_and_chains(device)
    peer = BernoulliRBM(len(machine.weight), random_state=0)
    weights = (x.numpy(force=True) for x in (machine.weight, machine.visible_bias, machine.hidden_bias))
    peer.components_, peer.intercept_visible_, peer.intercept_hidden_ = weights

    def scikit_learn() -> Tensor:
        state = v.numpy(force=True)
        for _ in range(SWEEPS):
            state = peer.gibbs(state)
        return torch.from_numpy(state).to(v)

    def check(ours: Tensor, theirs: Tensor) -> None:
        assert_agree(ours.mean(0), theirs.mean(0), 0.2)

    peers = {"eager": partial(plain_gibbs, machine, v, SWEEPS), "scikit-learn": scikit_learn}
    return Work(partial(machine.gibbs, v, SWEEPS), peers, check)


def machine_step(device: torch.device) -> Work:
    machine, v = machine_and_chains(device)
    noise = torch.rand_like(v).round()  # far from the chains, so that the gradient is not all sampling error

    def step(sampler: Callable[..., Tensor]) -> Callable[[], Tensor]:
        strategy = ContrastiveDivergence(partial(sampler, steps=5), chains=v)
        return lambda: torch.autograd.grad(strategy(machine, noise), machine.weight)[0]

    return Work(step(type(machine).gibbs), {"eager": step(plain_gibbs)}, partial(assert_agree, tolerance=0.2))


def labels(device: torch.device, count: int) -> Work:
    machine = zoo.from_pretrained("rbm-mnist", device=device).machine.requires_grad_(False)
    bits = (torch.rand(count, machine.features, device=device) < 0.15).float()
    one_hot = torch.eye(machine.classes, device=device).repeat(count, 1)

    def every_label() -> Tensor:
        return machine(torch.cat([bits.repeat_interleave(machine.classes, 0), one_hot], 1)).view(count, -1)

    return Work(partial(machine.label_energies, bits), {"eager": every_label})


def plain_free_energy(chain: Chain) -> Tensor:
    alpha = -chain.start - chain.unary[:, 0]
    for unary in chain.unary.unbind(1)[1:]:
        alpha = (alpha[..., None] - chain.transitions).logsumexp(1) - unary
    return -(alpha - chain.end).logsumexp(1)


def plain_viterbi(chain: Chain) -> Tensor:
    lowest, pointers = chain.start + chain.unary[:, 0], []
    for unary in chain.unary.unbind(1)[1:]:
        lowest, pointer = (lowest[..., None] + chain.transitions).min(1)
        lowest = lowest + unary
        pointers.append(pointer)
    path = [(lowest + chain.end).argmin(1, keepdim=True)]
    for pointer in reversed(pointers):
        path.append(pointer.gather(1, path[-1]))
    return torch.cat(path[::-1], 1)


def layer(device: torch.device) -> Work:
    crf, unary = CRF(20).to(device), torch.randn(32, 50, 20, device=device, requires_grad=True)
    y, leaves = torch.randint(20, (32, 50), device=device), (unary, crf.transitions)
    return Work(
        lambda: torch.autograd.grad(nll(crf(unary), y), leaves),
        {"eager": lambda: torch.autograd.grad((crf(unary).energy(y) - plain_free_energy(crf(unary))).mean(), leaves)},
    )


def reader_and_strips(device: torch.device, count: int) -> tuple[nn.Module, Tensor]:
    model = zoo.from_pretrained("crf-digits", device=device).to(memory_format=torch.channels_last)
    clean = model.read(typeset("034789")).repeat(count, 1, 1, 1)
    return model, (clean + 0.3 * torch.randn_like(clean)).clamp(0, 1)


def reading(device: torch.device, count: int) -> Work:
    model, pixels = reader_and_strips(device, count)
    net = plain(model.requires_grad_(False).net)

    @torch.no_grad()
    def ours() -> Tensor:
        return model(pixels)._paths().best()

    return Work(ours, {"eager": lambda: plain_viterbi(Strings(net(pixels), model.crf)._paths())})


def reader_step(device: torch.device) -> Work:
    model, pixels = reader_and_strips(device, 16)
    net, y = plain(model.train().net), torch.randint(10, (16, 6), device=device)

    def ours() -> Tensor:
        with cpu_loops(True):
            return torch.autograd.grad(nll(model(pixels), y), [*model.net.parameters(), model.crf.transitions])[0]

    def eager() -> Tensor:
        unary, crf = net(pixels), model.crf
        right = F.ctc_loss(-unary.transpose(0, 1), y, [unary.shape[1]] * 16, [6] * 16, blank=10, reduction="none")
        spelling = crf.start[y[:, 0]] + crf.transitions[y[:, :-1], y[:, 1:]].sum(1) + crf.end[y[:, -1]]
        loss = (right + spelling - plain_free_energy(Strings(unary, crf)._paths())).mean()
        return torch.autograd.grad(loss, [*net.parameters(), crf.transitions])[0]

    return Work(ours, {"eager": eager}, partial(assert_agree, tolerance=0.02))


def mixture(device: torch.device, count: int) -> Work:
    rows = np.random.default_rng(0).standard_normal((max(count, 4096), 32), np.float32)
    peer = GaussianMixture(20, tol=1, random_state=0).fit(rows[:4096])
    ours, y = constant_volume.GaussianMixture(32, 20), torch.from_numpy(rows[:count]).to(device)
    ours._keep(pi=peer.weights_, mu=peer.means_, L=peer.precisions_cholesky_)
    return Work(
        partial(ours.to(device), y), {"scikit-learn": lambda: torch.from_numpy(-peer.score_samples(rows[:count])).to(y)}
    )
