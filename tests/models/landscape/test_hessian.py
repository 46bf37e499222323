import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

from zoo import ZooError
from zoo.models.landscape.hessian import Hessian


@pytest.fixture
def problem():
    model = nn.Sequential(nn.Linear(6, 12), nn.Tanh(), nn.Dropout(), nn.Linear(12, 3)).double()
    x, y = torch.randn(50, 6).double(), torch.randint(3, (50,))
    shapes = {name: p.shape for name, p in model.named_parameters()}

    def loss(flat):
        parts = flat.split([shape.numel() for shape in shapes.values()])
        weights = {name: part.view(shapes[name]) for name, part in zip(shapes, parts, strict=True)}
        return F.cross_entropy(torch.func.functional_call(model.eval(), weights, x), y)

    dense = torch.autograd.functional.hessian(loss, nn.utils.parameters_to_vector(model.parameters()))
    return model.train(), x, y, dense


def test_uneven_shuffled_batches_give_the_hessian_of_the_whole_and_leave_the_model_alone(problem):
    model, x, y, dense = problem
    hessian = Hessian(model, F.cross_entropy, DataLoader(TensorDataset(x, y), 32, shuffle=True))
    with torch.no_grad():
        assert_close(hessian.matrix(), dense)
    assert model.training
    assert all(p.grad is None for p in model.parameters())


def test_the_spectrum_index_and_extremes_equal_the_dense_ones(problem, monkeypatch):
    model, x, y, dense = problem
    hessian, values = Hessian(model, F.cross_entropy, (x, y)), np.linalg.eigvalsh(dense)
    index = np.mean(values < -1e-3 * np.abs(values).max())
    assert hessian.index() == pytest.approx(index)
    assert index > 0.2
    assert hessian.extremes(3)[0] == pytest.approx(values[:-4:-1], rel=1e-3)
    (lowest,), (vector,) = hessian.extremes(lowest=True)
    assert lowest == pytest.approx(values[0], rel=1e-3)
    assert np.linalg.norm(dense.numpy() @ vector - lowest * vector) < 1e-2

    estimate = hessian.spectrum(steps=20, probes=16, exact=False)
    assert estimate.shares.sum() == pytest.approx(1)
    assert (estimate.shares * estimate.values**2).sum() == pytest.approx(np.mean(values**2), rel=0.2)
    low, high = estimate.index_bounds()
    assert low < index < high
    monkeypatch.setattr("zoo.models.landscape.hessian.EXACT_UP_TO", 0)
    assert hessian.index() == pytest.approx(index, abs=0.05)


@pytest.mark.parametrize("exact", [True, False])
def test_a_convex_loss_with_flat_directions_has_index_zero(exact):
    model, x = nn.Linear(20, 1), torch.randn(5, 20)
    model.unused = nn.Parameter(torch.ones(3))
    spectrum = Hessian(model, F.mse_loss, (x, torch.randn(5, 1))).spectrum(exact=exact)
    assert spectrum.index() == 0
    largest = 2 * np.linalg.norm(F.pad(x, (0, 1), value=1), 2) ** 2 / 5
    assert spectrum.values.max() == pytest.approx(largest, rel=1e-4)


def test_it_works_through_attention_and_skips_frozen_weights():
    model = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    model.linear1.requires_grad_(False)
    hessian = Hessian(model, F.mse_loss, tuple(torch.randn(2, 3, 5, 4)))
    assert hessian.size == sum(p.numel() for p in model.parameters()) - 40
    u, v = torch.randn(2, hessian.size)
    assert (u @ hessian.product(v)).item() == pytest.approx((v @ hessian.product(u)).item(), rel=1e-3)


def test_a_loss_that_is_not_one_number_is_named(problem):
    model, x, y, _ = problem
    with pytest.raises(ZooError, match="one finite number"):
        Hessian(model, nn.CrossEntropyLoss(reduction="none"), (x, y)).index()
