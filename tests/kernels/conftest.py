import pytest


@pytest.fixture(params=["reference", "triton"])
def device(request):
    """Runs a test once on each path of an op."""
    return request.getfixturevalue("triton_device") if request.param == "triton" else "cpu"
