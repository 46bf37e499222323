import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

os.environ["HF_HUB_OFFLINE"] = "1"
os.environ.pop("HF_HUB_ETAG_TIMEOUT", None)  # the tests' Hub is a loopback server, whatever the machine is set up for
# Triton reads this at import. Compilation for a GPU needs it off, and has its own process.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    """A dataset of two classes, in train/, test/ and unlabeled/."""
    from tiny import write_class_folders

    root = tmp_path_factory.mktemp("colours")
    for seed, split in enumerate(["train", "test", "unlabeled"]):
        write_class_folders(root / split, seed=seed)
    return root


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs `zoo ...` in this process, and returns its status, stdout and stderr."""
    from zoo.cli import log, main

    def run(*arguments):
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as stop:
            patch.setattr("sys.argv", ["zoo", *map(str, arguments)])
            for name, value in {"handlers": [], "propagate": True}.items():
                patch.setattr(log, name, value)
            main()
        return stop.value.code or 0, *capsys.readouterr()

    return run


@pytest.fixture
def real_data():
    if "ZOO_DATA" not in os.environ:
        pytest.skip("needs ZOO_DATA")
    return Path(os.environ["ZOO_DATA"])


@pytest.fixture
def triton_device(monkeypatch):
    """The device on which the public ops run their Triton kernels: CUDA, or the CPU in the interpreter.

    Uninitialised tensors are filled with NaN meanwhile, so that an element left unwritten shows.
    """
    from zoo_kernels import _dispatch

    pytest.importorskip("triton")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    monkeypatch.setattr(_dispatch, "TRITON_DEVICES", {device})
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield device
    torch.use_deterministic_algorithms(False)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """The real client, pointed at a loopback server and logged in there as "me"."""
    from huggingface_hub import constants

    from hub_server import TOKEN, serve

    with serve() as server:
        settings = {
            "ENDPOINT": server.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_TOKEN_PATH": str(tmp_path / "token"),
            "HF_HUB_DISABLE_XET": True,
            "HF_HUB_OFFLINE": False,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        yield server
