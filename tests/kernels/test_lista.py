from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from gpu_compile import check_compiles
from kernel_checks import assert_near, outputs_and_gradients
from zoo_kernels import cpu_loops, lista, sparse_encode
from zoo_kernels.lista import reference


@pytest.fixture(params=["reference", "triton", "loops"])
def device(request):
    with cpu_loops() if request.param == "loops" else nullcontext():
        yield request.getfixturevalue("triton_device") if request.param == "triton" else "cpu"


def problem(signals, atoms, steps):
    return torch.randn(signals, atoms), torch.randn(atoms, atoms) / atoms**0.5, torch.rand(steps, atoms)


@pytest.mark.parametrize("sizes", [(1, 1, 1), (19, 70, 3), (5, 64, 2), (3, 9, 4)])
def test_codes_and_gradients_equal_the_reference(device, sizes):
    inputs = problem(*sizes)
    strided = [x.to(device).mT.contiguous().mT for x in inputs]
    expected = outputs_and_gradients(reference.lista, *(x.double() for x in inputs))
    for ours, theirs in zip(outputs_and_gradients(lista, *strided), expected, strict=True):
        assert_near(ours, theirs)
    assert_near(lista(*strided), expected[0])  # with no gradient, the steps share their memory


def test_untrained_it_is_ista(device):
    y, D = torch.randn(6, 10), F.normalize(torch.randn(20, 10))
    L = torch.linalg.matrix_norm(D, 2) ** 2
    inputs = y @ D.T / L, torch.eye(20) - D @ D.T / L, torch.full((7, 20), 0.3) / L
    assert_near(lista(*(x.to(device) for x in inputs)), sparse_encode(y, D, 0.3, method="ista", tol=0, max_iter=7))


def test_nan_spoils_its_own_signal_only(device):
    drive, lateral, thresholds = (x.to(device) for x in problem(3, 9, 2))
    expected = lista(drive, lateral, thresholds)
    drive[1, 4] = torch.nan
    z = lista(drive, lateral, thresholds)
    assert z[1].isnan().all()
    assert_close(z[::2], expected[::2])


def test_batch_axes_half_types_and_no_signals(device):
    drive, lateral, thresholds = (x.to(device).half() for x in problem(6, 9, 2))
    z = lista(drive.view(2, 3, 9), lateral, thresholds)
    assert (z.dtype, z.shape) == (torch.float16, (2, 3, 9))
    assert_near(z.view(6, 9), reference.lista(*(x.cpu().double() for x in (drive, lateral, thresholds))), z.dtype)
    assert lista(drive[:0], lateral, thresholds).shape == (0, 9)


def test_second_derivatives_equal_the_reference(device):
    def curvature(function, drive, lateral, thresholds):
        (slope,) = torch.autograd.grad(function(drive, lateral, thresholds).square().sum(), drive, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), lateral)[0]

    inputs = [x.to(device).requires_grad_() for x in problem(3, 9, 3)]
    assert_near(curvature(lista, *inputs), curvature(reference.lista, *inputs).cpu())


def test_it_traces_as_one_graph():
    inputs = problem(4, 9, 3)
    compiled = torch.compile(lista, fullgraph=True, backend="aot_eager")
    assert_close(outputs_and_gradients(compiled, *inputs), outputs_and_gradients(reference.lista, *inputs))


def test_a_wrong_shape_is_named():
    with pytest.raises(ValueError, match=r"\(2, 4\), \(4, 5\) and \(1, 4\)"):
        lista(torch.ones(2, 4), torch.ones(4, 5), torch.ones(1, 4))


def launch_every_configuration():
    for signals, atoms, steps in [(1, 5, 1), (100, 400, 2), (133, 400, 16), (5000, 400, 3)]:
        inputs = [x.requires_grad_() for x in problem(signals, atoms, steps)]
        lista(*inputs).sum().backward()
        lista(*(x.detach() for x in inputs))


@pytest.mark.slow
def test_each_kernel_compiles_once_for_each_tile():
    kernels = [row["kernel"] for row in check_compiles(launch_every_configuration)]
    assert sorted(kernels) == ["lista_gradients"] * 4 + ["lista_steps"] * 4
