import pytest
import torch

from zoo_kernels import _dispatch


@pytest.fixture
def triton_device(monkeypatch):
    """The device on which the public ops run their Triton kernels: CUDA, or the CPU in the interpreter.

    Uninitialised tensors are filled with NaN meanwhile, so that an element left unwritten shows.
    """
    pytest.importorskip("triton")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    monkeypatch.setattr(_dispatch, "TRITON_DEVICES", {device})
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield device
    torch.use_deterministic_algorithms(False)


@pytest.fixture(params=["reference", "triton"])
def device(request):
    """Runs a test once on each path of an op."""
    return request.getfixturevalue("triton_device") if request.param == "triton" else "cpu"
