import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import zoo
from zoo.data.images import SAMPLES, read_whole
from zoo.models.invariant import local, pools
from zoo.models.invariant.inhibition import InhibitionConfig, LateralInhibition
from zoo.models.invariant.linear import StudentT, SubspaceICA
from zoo.models.invariant.local import LocalConfig, LocallyConnected
from zoo.models.invariant.pools import Groups, PoolConfig, Torus
from zoo.models.sparse.constraints import along_orthonormal
from zoo.models.sparse.photos import Photos
from zoo_kernels import sparse_encode


@given(st.integers(3, 7), st.sampled_from([1, 3, 5]))
def test_a_torus_pools_by_gaussians_of_wrapped_distance(side, window):
    torch.manual_seed(0)
    window = min(window, side - 1 + side % 2)
    torus, z = Torus(side, window, 1.3), torch.randn(2, side * side)
    places = torus.layout().places
    apart = ((places[:, None] - places + side // 2) % side - side // 2).abs()
    P = F.normalize((-apart.square().sum(-1) / (2 * 1.3**2)).exp() * (apart.amax(-1) <= window // 2), 1)
    assert_close(torus.sums(z), z @ P.T)
    assert_close(torus.norms(z), (z.square() @ P.T).sqrt())


def test_disjoint_groups_shrink_as_one():
    assert_close(Groups(4, 2).norms(z := torch.tensor([[0.3, 0.4, 3, 4]])), torch.tensor([[0.5, 5]]))
    assert_close(Groups(4, 2).infer(z, torch.eye(4), 1.0), torch.tensor([[0, 0, 2.4, 3.2]]))
    assert_close(Groups(4, 2).infer(z, torch.eye(4), 1.0, guess=z, gamma=1), torch.tensor([[0, 0, 2.7, 3.6]]))


@pytest.mark.parametrize("gamma", [0, 1])
def test_inference_on_a_torus_ends_where_the_energy_is_flat(gamma, monkeypatch):
    monkeypatch.setattr(pools, "GUIDED_STEPS", 200)
    torus, y, D, guess = Torus(4, 3, 1.0), torch.randn(3, 10), F.normalize(torch.randn(16, 10)), torch.randn(3, 16)
    z = torus.infer(y, D, 0.5, guess if gamma else None, gamma).requires_grad_()
    energy = 0.5 * (y - z @ D).square().sum() + 0.5 * torus(z).sum() + 0.5 * gamma * (z - guess).square().sum()
    assert torch.autograd.grad(energy, z)[0].abs().max() < 5e-3


def test_ica_steps_along_the_orthogonal_matrices_and_returns_to_them():
    model = SubspaceICA(PoolConfig(3, 8, atoms=8, pooling="groups"))
    W = model.dictionary
    (gradient,) = torch.autograd.grad((along_orthonormal(W) * torch.randn(8, 8)).sum(), W)
    assert_close(gradient @ W.T, -W @ gradient.T)
    left, _, right = torch.linalg.svd(W.data.add_(0.1 * gradient))
    model.after_step()
    assert_close(W, left @ right)


@pytest.mark.parametrize("pooling", ["groups", "torus"])
def test_score_matching_equals_the_derivatives_of_the_energy(pooling):
    model, y = StudentT(PoolConfig(3, 4, atoms=16, pooling=pooling, window=3)), torch.randn(4)
    model.log_a.data.normal_()
    model.log_gain.data.fill_(0.3)
    terms = model.loss({"y": y.expand(4, 4), "probe": 2 * torch.eye(4)})  # these probes give the trace exactly
    assert_close(terms["gradient"], 0.5 * torch.autograd.functional.jacobian(model.energy, y).square().sum())
    assert_close(terms["laplacian"], -torch.autograd.functional.hessian(model.energy, y).trace())


@pytest.mark.parametrize("structure", ["ring", "tree"])
def test_each_inhibited_unit_is_optimal_given_the_others(structure):
    config = InhibitionConfig(4, 10, atoms=25, alpha=0.2, structure=structure, radii=(1.5, 2.5), sweeps=500)
    model, y = LateralInhibition(config).requires_grad_(False), torch.randn(20, 10)
    z, D, S = model.infer(y), model.dictionary, model.inhibition.S
    pull, threshold = (y - z @ D) @ D.T, 0.2 + z.abs() @ S
    assert_close(pull[z != 0], (threshold * z.sign())[z != 0], atol=2e-3, rtol=0)
    assert (pull.abs() <= threshold + 2e-3).all()
    assert torch.equal(S, S.T)
    assert not S[model.layout().distances <= 1].any()
    assert S.max() == config.inhibition
    S.zero_()
    assert_close(model.infer(y), sparse_encode(y, D, 0.2, tol=1e-7), atol=1e-2, rtol=0)


def test_the_full_locally_connected_model_has_the_talks_size():
    with torch.device("meta"):
        model = LocallyConnected(LocalConfig())
        assert model.encode(torch.empty(1, 1, 115, 115)).shape == (1, 202, 202)
    assert model.W.numel() == model.D.numel() == 40_804 * 225


@pytest.mark.parametrize("period", [2, 3, 9])
def test_local_units_use_their_own_kernels_and_decoding_is_the_adjoint(period):
    model, y = LocallyConnected(LocalConfig(3, 6, period=period)).requires_grad_(False), torch.randn(1, 1, 7, 9)
    z = model.encode(y)
    for row, column in torch.cartesian_prod(torch.arange(10), torch.arange(14)).tolist():
        i, j = row // 2, column // 2
        kernel = model.W[i % period * period + j % period, row % 2 * 2 + column % 2]
        assert_close(z[0, row, column], kernel @ y[0, 0, i : i + 3, j : j + 3].flatten() / 4)
    assert_close((model.decode(other := torch.randn_like(z)) * y).sum(), 4 * (other * z).sum())
    assert_close(model.untied(18).encode(y), z)


def test_a_large_image_goes_through_the_local_model_in_strips(monkeypatch):
    model, image = LocallyConnected(LocalConfig(3, 6, period=3)), torch.rand(20, 17)
    whole = model.predict(image)
    monkeypatch.setattr(local, "STRIP_POSITIONS", 1)
    assert whole.shape == (18, 15, 4)
    assert_close(model.predict(image), whole)


def test_the_bundled_pools_are_more_invariant_than_random_ones_on_other_photos():
    photos = Photos([read_whole(path, 1) for path in sorted(SAMPLES.glob("*.jpg"))])
    with torch.no_grad():
        shift = zoo.from_pretrained("ipsd-bsd").curves(photos)["shift"]
    assert shift["pools"][2] < shift["random_pools"][2] < shift["codes"][2]


@pytest.mark.parametrize(
    ("recipe", "settings", "message"),
    [
        ("ipsd-bsd", {"atoms": 200}, "square number"),
        ("ipsd-bsd", {"window": 4}, "odd"),
        ("ipsd-groups-bsd", {"group_size": 3}, "must divide"),
        ("isa-bsd", {"atoms": 64}, "ICA is square"),
        ("inhibition-bsd", {"radii": [0, 3]}, "0 < r1"),
    ],
)
def test_impossible_settings_are_refused(recipe, settings, message):
    with pytest.raises(zoo.ZooError, match=message):
        zoo.train(recipe, SAMPLES, **settings)
