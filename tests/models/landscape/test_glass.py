import math
from itertools import pairwise

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

import zoo
from zoo import ZooError
from zoo.models.landscape.complexity import barrier, complexity, threshold
from zoo.models.landscape.glass import SpinGlass
from zoo.models.landscape.net_minima import Nets
from zoo.models.landscape.paths import paths


def test_the_thresholds_are_the_published_ones():
    assert [barrier(k, 3) for k in range(3)] == pytest.approx([1.65700, 1.65287, 1.65025], abs=1e-5)
    assert threshold(3) == pytest.approx(1.633, abs=1e-3)
    assert complexity(0.0, 4, 3) == pytest.approx(math.log(2) / 2 - 1 / 3)
    assert barrier(0, 2) == pytest.approx(2**0.5)


@given(st.integers(2, 4), st.integers(2, 5))
def test_the_energy_and_its_derivatives_equal_autograds_on_the_unsymmetric_sum(degree, size):
    X = torch.randn((size,) * degree, dtype=torch.float64)
    original, glass = X.clone(), SpinGlass(X)
    w = glass.random_points(1)
    P = torch.eye(size) - w.T @ w / size

    def along_sphere(step):
        point, total = glass.onto_sphere(w + step @ P)[0], original
        for _ in range(degree):
            total = total @ point
        return total / size ** ((degree - 1) / 2)

    zero, (u, gradient) = torch.zeros(size).double(), glass.energy_and_gradient(w)
    assert_close((u[0], glass.energy(w)[0]), (along_sphere(zero) / size,) * 2)
    assert_close(gradient[0], torch.autograd.functional.jacobian(along_sphere, zero))
    assert_close(glass.hessian(w)[0], torch.autograd.functional.hessian(along_sphere, zero))
    assert torch.equal(X, original)


def test_the_variance_at_a_fixed_point_is_n():
    w = SpinGlass.random(5).random_points(1)
    assert torch.cat([5 * SpinGlass.random(5).energy(w) for _ in range(2000)]).var() == pytest.approx(5, rel=0.1)


def test_a_quadratic_glass_is_an_eigenproblem():
    size = 100
    X = torch.randn(size, size)
    glass, (values, vectors) = SpinGlass(X), torch.linalg.eigh((X + X.T) / size**0.5)
    w, at_rest = glass.descend(glass.random_points(3))
    assert at_rest.all()
    assert_close(glass.energy(w), values[0].expand(3) / 2, atol=1e-4, rtol=0)
    assert values[0] / 2 == pytest.approx(-(2**0.5), abs=0.1)
    assert_close(glass.index(size**0.5 * vectors.T[::9]), torch.arange(0, size, 9) / (size - 1))


def test_descent_finds_minima_and_the_squared_gradient_saddles():
    glass = SpinGlass.random(12)
    w, at_rest = glass.descend(start := glass.random_points(50))
    assert at_rest.all()
    assert not glass.index(w).any()
    w, found = glass.find_critical(start)
    assert found.sum() > 10
    assert torch.stack([glass.energy(w[found]), glass.index(w[found])]).corrcoef()[0, 1] > 0.8


def test_the_minima_narrow_and_gather_above_the_threshold():
    results = zoo.train("spin-glass", sizes=[15, 70], starts=40, saddle_size=4, saddle_starts=2).measurement.results
    assert results["spread_70"] < results["spread_15"] / 2
    assert -results["threshold"] < results["mean_70"] < -1500


def test_a_glass_that_would_not_fit_is_refused():
    with pytest.raises(ZooError, match="couplings"):
        SpinGlass.random(1000, 4)


@given(st.lists(st.integers(1, 4), min_size=2, max_size=5))
def test_a_relu_net_is_the_sum_over_its_paths(widths):
    weights = [torch.randn(b, a).double().requires_grad_() for a, b in pairwise(widths)]
    x, signs = torch.randn(6, widths[0]).double(), torch.randn(6, widths[-1]).sign()
    output = x @ weights[0].T
    for W in weights[1:]:
        output = output.relu() @ W.T
    listed = paths(weights, x)
    assert_close(listed.outputs(), output)
    assert_close(paths([2 * W for W in weights], x).outputs(), 2 ** len(weights) * output)
    (C, violated), hinge = listed.hinge(signs), (1 - signs * output).relu().sum()
    assert_close(C @ listed.products + violated, hinge)
    assert_close(torch.autograd.grad(C @ listed.products, weights), torch.autograd.grad(hinge, weights))


def test_batched_nets_equal_separate_ones():
    nets, x = Nets(3, 4, 5, 2), torch.randn(6, 4)
    for parameter in nets.parameters():
        nn.init.normal_(parameter)
    for n in range(3):
        hidden = (x @ nets.first[5 * n : 5 * n + 5].T + nets.first_bias[5 * n : 5 * n + 5, 0]).relu()
        assert_close(nets(x)[n].T, hidden @ nets.second[n].T + nets.second_bias[n, :, 0])
