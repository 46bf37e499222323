"""Each method against the exact result that it must give."""

import math

import numpy as np
import pytest
import torch
from sklearn import cluster, mixture
from torch import nn
from torch.testing import assert_close

from zoo.models.energy.adversarial import Adversarial
from zoo.models.energy.autoencoders import AutoEncoder, Contractive, Denoising, PushDown, Saturating, Sparse
from zoo.models.energy.bits import ProbabilityFlow, Quantised, RatioMatching
from zoo.models.energy.boltzmann import bit_patterns
from zoo.models.energy.coding import SparseCoder, lift
from zoo.models.energy.constant_volume import ICA, PCA, GaussianMixture, KMeans
from zoo.models.energy.contrastive import MaximumLikelihood, NoiseContrastive, ScoreMatching
from zoo.models.energy.descent import Langevin
from zoo.models.energy.nets import BoundedDecoder, EnergyNet

MIX = torch.tensor([[1.0, 0.0], [0.6, 0.5]])


class Quadratic(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.A, self.b = nn.Parameter(torch.eye(size)), nn.Parameter(torch.zeros(size))

    @property
    def precision(self):
        return (self.A + self.A.T) / 2

    def forward(self, y):
        return (y @ self.A * y).sum(1) / 2 - y @ self.b


def gaussian(count):
    y = torch.randn(count, 2) @ MIX.T
    return y - y.mean(0)


def solve(loss, parameters, steps=60):
    optimizer = torch.optim.LBFGS(parameters, max_iter=steps, line_search_fn="strong_wolfe", tolerance_change=1e-12)
    optimizer.step(lambda: (optimizer.zero_grad(), value := loss(), value.backward())[1])


def fit(strategy, energy, y):
    """To convergence, on one draw."""
    drawn = strategy.draw(energy, y)
    solve(lambda: strategy.loss(energy, y, **drawn), [*energy.parameters(), *strategy.parameters()])
    return energy


def fitted(energy, y):
    energy.fit(y.double().numpy(), seed=0)
    return energy


def blobs():
    return torch.randn(300, 2) @ MIX.T / 2 + 2 * torch.randn(3, 2).repeat(100, 1)


def test_pca_keeps_the_svds_subspace_and_drops_the_rest():
    y = torch.randn(200, 5) @ torch.randn(5, 5) + 3
    pca, (_, sizes, rows) = fitted(PCA(5, 2), y), torch.linalg.svd(y - y.mean(0))
    assert_close(pca.W.T @ pca.W, rows[:2].T @ rows[:2])
    assert_close(pca(y).mean(), sizes[2:].square().sum() / 200)


def test_kmeans_ends_where_lloyds_steps_from_the_same_start_do():
    y = blobs()
    ours, lloyd, inertias = fitted(KMeans(2, 4), y), KMeans(2, 4), []
    lloyd.W.copy_(torch.from_numpy(cluster.kmeans_plusplus(y.double().numpy(), 4, random_state=0)[0]))
    for _ in range(30):
        inertias.append(lloyd(y).sum().item())
        nearest = torch.cdist(y, lloyd.W).argmin(1)
        lloyd.W.copy_(torch.stack([y[nearest == k].mean(0) for k in range(4)]))
    assert inertias == sorted(inertias, reverse=True)
    assert_close(ours(y), torch.cdist(y, lloyd.W).amin(1).square(), atol=1e-4, rtol=0)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_mixture_scores_as_scikit_learn_does_and_em_has_only_raised_the_likelihood():
    y = blobs()
    energies, x = fitted(GaussianMixture(2, 5), y)(y), y.double().numpy()
    peer = mixture.GaussianMixture(5, random_state=0).fit(x)
    assert_close(energies, -torch.from_numpy(peer.score_samples(x)).float())
    earlier = [-mixture.GaussianMixture(5, random_state=0, max_iter=steps).fit(x).score(x) for steps in (1, 2, 3)]
    assert earlier[0] > earlier[1] > earlier[2] >= energies.mean() - 1e-6


def test_ica_unmixes_laplace_sources_and_is_their_density():
    laplace, A = torch.distributions.Laplace(0.0, 1.0), torch.randn(3, 3)
    sources = laplace.sample((10_000, 3))
    ica = fitted(ICA(3), sources @ A.T)
    P = (ica.W @ A).abs()
    amari = sum((P.sum(axis) / P.amax(axis) - 1).sum() for axis in (0, 1)) / 12
    assert amari < 0.02
    assert (ica(sources @ A.T) - A.slogdet()[1] + laplace.log_prob(sources).sum(1)).abs().mean() < 0.08


def test_maximum_likelihood_normalises_and_matches_moments():
    y, strategy = gaussian(500) + 0.3, MaximumLikelihood.on_grid(2, reach=6, side=40)
    energy = Quadratic(2)
    solve(lambda: strategy.loss(energy, y, strategy.points), energy.parameters())
    mean, covariance = torch.linalg.solve(energy.precision, energy.b), energy.precision.inverse()
    assert_close((mean, covariance), (y.mean(0), y.T.cov(correction=0)), atol=3e-3, rtol=0)
    exact = math.log(2 * math.pi) + covariance.logdet() / 2 + energy.b @ mean / 2  # so exp(-E) / Z integrates to 1
    assert_close(strategy.log_partition(energy), exact, atol=1e-3, rtol=0)


def test_langevin_samples_a_gaussian_even_with_long_steps():
    energy = Quadratic(2).requires_grad_(False)
    energy.A.copy_((MIX @ MIX.T).inverse())
    assert_close(Langevin(60, 0.3, 1.2)(energy, torch.zeros(4000, 2)).T.cov(), MIX @ MIX.T, atol=0.06, rtol=0)


def ising():
    """Eight spins, all their states, and the exact probability of each."""
    truth, states = Quadratic(8).double(), bit_patterns(8).double()
    truth.A.data.normal_(std=0.7)
    return truth, states, (-truth(states)).softmax(0).detach()


def under(probabilities, kind):
    """The strategy, with each state of the batch weighted by its probability."""

    class Weighted(kind):
        def penalty(self, gaps):
            return super().penalty(gaps) * len(gaps) * probabilities[:, None]

    return Weighted()


@pytest.mark.parametrize("kind", [RatioMatching, ProbabilityFlow])
def test_flipping_bits_recovers_an_ising_model(kind):
    truth, states, p = ising()
    assert torch.autograd.grad(under(p, kind)(truth, states), truth.A)[0].abs().max() < 1e-12
    energy = fit(under(p, kind), Quadratic(8).double(), states)
    assert_close((-energy(states)).log_softmax(0), p.log(), atol=0.02, rtol=0)


def test_a_few_flips_stand_for_all():
    truth, states, _ = ising()
    assert_close(RatioMatching(most=2)(truth, states.repeat(40, 1)), RatioMatching()(truth, states), atol=0, rtol=0.02)


def test_neighbouring_levels_differ_by_one_bit():
    quantised, centres = Quantised(RatioMatching(), bits=4, reach=8), torch.arange(-7.5, 8)[:, None]
    assert_close(quantised.decode(code := quantised.encode(centres + 0.4)), centres)
    assert (code.diff(dim=0).abs().sum(1) == 1).all()


def test_nce_learns_log_z():
    strategy = NoiseContrastive(spread=1.5, nu=3)
    energy = fit(strategy, Quadratic(2), gaussian(8000))
    assert strategy.c.item() == pytest.approx(math.log(2 * math.pi * MIX.det()), abs=0.04)
    assert_close(energy.precision.inverse(), MIX @ MIX.T, atol=0.05, rtol=0)


def test_score_matching_gives_the_inverse_covariance():
    y = gaussian(300)
    energy = fit(ScoreMatching(), Quadratic(2), y)
    assert_close(energy.precision, y.T.cov(correction=0).inverse(), atol=5e-3, rtol=0)
    assert_close(ScoreMatching(exact_up_to=0)(energy, y.repeat(100, 1)), ScoreMatching()(energy, y), atol=0.1, rtol=0)


def test_denoising_learns_the_smoothed_score():
    y, sigma = gaussian(10_000), 0.5
    C = y.T.cov()
    smoothed = (C + sigma**2 * torch.eye(2)).inverse()
    linear = fit(Denoising(sigma), AutoEncoder(nn.Linear(2, 2), nn.Identity()), y)
    assert_close(linear.encoder.weight, C @ smoothed, atol=0.02, rtol=0)
    assert_close((linear.reconstruct(torch.eye(2)) - torch.eye(2)) / sigma**2, -smoothed, atol=0.08, rtol=0)
    assert_close(fit(Denoising(sigma), Quadratic(2), y).precision, smoothed, atol=0.08, rtol=0)


def test_with_nothing_to_stop_it_an_autoencoder_is_low_everywhere():
    line = torch.randn(100, 1) * torch.tensor([1.0, 2.0]) + 0.1 * torch.randn(100, 2)
    wide, narrow = (fit(PushDown(), AutoEncoder(nn.Linear(2, n), nn.Linear(n, 2)), line) for n in (2, 1))
    off = torch.tensor([[2.0, -1.0]])
    assert wide(off) < 0.01
    assert narrow(off).item() == pytest.approx(5, abs=0.2)


def test_sparse_codes_meet_the_lassos_conditions():
    coder, y = SparseCoder(3, 12, alpha=0.3).requires_grad_(False), torch.randn(20, 3)
    coder.start_from(torch.randn(50, 3))
    u, D = lift(y), coder.dictionary
    assert_close(u.norm(dim=1), torch.ones(20))
    correlations = (u - (z := coder.infer(u)) @ D) @ D.T
    assert correlations.abs().max() < 0.301
    assert_close(correlations[z != 0], 0.3 * z[z != 0].sign(), atol=1e-3, rtol=0)

    coder = SparseCoder(3, 5, alpha=0.3).requires_grad_(False)
    D = nn.init.orthogonal_(coder.dictionary)
    assert_close(coder(y), coder.energy(u, nn.functional.softshrink(u @ D.T, 0.3)))


def test_a_sparse_autoencoder_over_an_orthonormal_decoder_learns_to_shrink():
    y, decoder = torch.randn(30, 2), BoundedDecoder(2, 2, bias=False).requires_grad_(False)
    D = nn.init.orthogonal_(decoder.weight).clone()
    decoder.weight *= 7  # which the bound undoes
    table = nn.Embedding.from_pretrained((y @ D).abs(), freeze=False)  # any code for each point
    table.forward = lambda _: table.weight
    autoencoder = fit(Sparse(alpha=0.6), AutoEncoder(table, decoder, "relu"), y)
    assert_close(autoencoder.encode(y), (y @ D - 0.3).relu(), atol=2e-3, rtol=0)


def test_the_kl_penalty_is_that_of_two_coins():
    code, coin = torch.rand(9, 4), torch.distributions.Bernoulli
    expected = torch.distributions.kl_divergence(coin(torch.tensor(0.1)), coin(code.mean(0))).sum()
    assert_close(Sparse(1, target=0.1).penalty(code), expected)


def test_the_contraction_is_the_norm_of_autograds_jacobian():
    y, layer, decoder = torch.randn(5, 3), nn.Linear(3, 4), nn.Linear(4, 3)
    shallow, wrapped = (AutoEncoder(encoder, decoder, "sigmoid") for encoder in (layer, nn.Sequential(layer)))
    expected = torch.autograd.functional.jacobian(shallow.encode, y).square().sum() / 5
    assert_close(Contractive(1)(shallow, y) - shallow(y).mean(), expected)
    assert_close(Contractive(1)(wrapped, y.repeat(4000, 1)) - shallow(y).mean(), expected, atol=0, rtol=0.02)


@pytest.mark.parametrize("activation", ["relu", "shrink", "saturated"])
def test_saturation_is_the_distance_to_a_flat_region(activation):
    autoencoder, y = AutoEncoder(nn.Linear(3, 4), nn.Linear(4, 3), activation), 2 * torch.randn(9, 3)
    sizes = autoencoder.encode(y).abs()
    expected = (1 - sizes if activation == "saturated" else sizes).sum(1).mean()
    assert_close(Saturating(0.5)(autoencoder, y) - autoencoder(y).mean(), 0.5 * expected)


def test_against_a_fixed_generator_the_energy_is_the_log_ratio_of_densities():
    energy, y = Quadratic(1), torch.randn(20_000, 1) + 1
    offset = nn.Parameter(torch.zeros(()))
    energy.register_parameter("offset", offset)
    energy.register_forward_hook(lambda module, _, output: output + module.offset)
    strategy = Adversarial(nn.Identity(), latent=1)
    drawn, optimizer = strategy.draw(energy, y), torch.optim.SGD(energy.parameters(), 1.0, momentum=0.7)
    for _ in range(60):
        optimizer.zero_grad()
        strategy.loss(energy, y, **drawn).backward()
        optimizer.step()
    points = torch.linspace(-1, 2, 7)[:, None]
    data, generated = (-((points[:, 0] - centre) ** 2) / 2 for centre in (1, 0))
    assert_close((-energy(points)).sigmoid(), data.exp() / (data.exp() + generated.exp()), atol=0.02, rtol=0)

    for parameter in energy.parameters():  # the best that there is against a perfect generator
        parameter.data.zero_()
    loss = strategy(energy, y - 1)
    assert loss.item() == pytest.approx(math.log(4) + math.log(2))  # the second term is the generator's
    assert max(g.abs().max() for g in torch.autograd.grad(loss, energy.parameters())) < 0.02


def test_the_default_energy_grows_without_bound():
    y = torch.randn(100, 3)
    energy = EnergyNet(3, 16, 2.0)
    assert energy(100 * y / y.norm(dim=1, keepdim=True)).min() > energy(y).max()
    assert np.isfinite(energy(1e6 * y).detach().numpy()).all()
