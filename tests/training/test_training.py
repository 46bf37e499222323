import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

import zoo
from tiny import swwae, write_class_folders
from zoo import ZooError
from zoo.core.devices import compile_backend
from zoo.models.swwae.model import SWWAE
from zoo.models.swwae.recipes import STL10
from zoo.training.loop import fit
from zoo.training.optimizers import orthogonalise
from zoo.training.run import Run
from zoo.training.settings import Training

TINY = {**STL10.tiny, "steps": 20}
CPU = Run(torch.device("cpu"), {})


def train(data, **options):
    return zoo.train("swwae-stl10", data, device="cpu", **TINY | options)


def command(data, output, **settings):
    changes = [f"--set={key}={json.dumps(value)}" for key, value in (TINY | settings).items()]
    return ["-m", "zoo", "train", "swwae-stl10", f"--data={data}", f"--output={output}", "--device=cpu", *changes]


def batches(step):
    return {"pixels": torch.rand(4, 3, 8, 8), "labels": torch.tensor([0, 1, 0, 1])}


def interrupt_at(monkeypatch, step, action):
    steps = iter(range(1, 10**6))
    monkeypatch.setattr(SWWAE, "after_step", lambda model: action(model) if next(steps) == step else None)


def press_ctrl_c(model):
    raise KeyboardInterrupt


@pytest.mark.parametrize("optimizer", ["muon", "adamw", "sgd"])
def test_it_learns_and_the_card_claims_only_what_was_done(colours, tmp_path, optimizer):
    state = torch.get_rng_state()
    model = train(colours, output=tmp_path, optimizer=optimizer, steps=40, unlabeled_ratio=1, strong_share=0)
    assert torch.equal(torch.get_rng_state(), state)
    assert model.measurement.results["accuracy"] == 100
    assert zoo.evaluate(zoo.from_pretrained(tmp_path), colours) == pytest.approx(model.measurement.results, abs=1e-3)
    card = (tmp_path / "README.md").read_text()
    assert "24 labelled and 24 unlabelled" in card
    assert "STL-10" not in card
    assert str(colours) not in card + (tmp_path / "config.json").read_text()
    assert not (tmp_path / ".unfinished").exists()


def test_kill_and_ctrl_c_end_in_the_weights_of_an_unbroken_run(colours, tmp_path):
    settings = {
        "steps": 120,
        "save_every": 0,
        "unlabeled_ratio": 1,
        "head_dropout": 0.2,
        "validation": 4,
        "validate_every": 50,
    }
    state = tmp_path / ".unfinished" / "main.pt"
    env = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    for stop in (signal.SIGKILL, signal.SIGINT):
        saved = state.exists() and state.stat().st_mtime_ns
        with subprocess.Popen(
            [sys.executable, *command(colours, tmp_path, **settings)],
            env=env,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits it ignored
        ) as process:
            while process.poll() is None and (state.exists() and state.stat().st_mtime_ns) == saved:
                time.sleep(0.005)
            process.send_signal(stop)
            messages = process.communicate()[1]
        assert process.returncode in (-signal.SIGKILL, 130), messages
    assert "resuming at step" in messages
    assert "Traceback" not in messages
    assert train(colours, output=tmp_path, **settings).digest() == train(colours, **settings).digest()


def test_an_unfinished_run_resumes_only_as_it_was(colours, tmp_path, monkeypatch):
    interrupt_at(monkeypatch, 15, press_ctrl_c)
    with pytest.raises(KeyboardInterrupt):
        train(colours, output=tmp_path / "run", save_every=0)
    with pytest.raises(ZooError, match="differs in seed"):
        train(colours, output=tmp_path / "run", save_every=0, seed=1)
    with pytest.raises(ZooError, match="differs in data"):
        train(write_class_folders(tmp_path / "other", seed=9), output=tmp_path / "run", save_every=0)
    assert train(colours, output=tmp_path / "run", seed=1, overwrite=True).digest() == train(colours, seed=1).digest()


def test_a_model_is_overwritten_only_on_request(colours, tmp_path):
    (model := swwae()).save_pretrained(tmp_path)
    with pytest.raises(ZooError, match="--overwrite"):
        train(colours, output=tmp_path)
    assert zoo.from_pretrained(tmp_path).digest() == model.digest()


def test_two_runs_do_not_share_a_folder(colours, tmp_path):
    with replace(CPU, output=tmp_path).claim(), pytest.raises(ZooError, match="another run"):
        train(colours, output=tmp_path)


def test_nan_stops_the_run_and_keeps_the_last_good_state(colours, tmp_path, monkeypatch):
    interrupt_at(monkeypatch, 15, lambda model: model.head[-1].bias.fill_(torch.nan))
    with pytest.raises(ZooError, match=r"NaN.* step 20.*last-good"):
        train(colours, output=tmp_path, steps=200, save_every=0)
    assert all(x.isfinite().all() for x in zoo.from_pretrained(tmp_path / "last-good").state_dict().values())
    assert torch.load(tmp_path / ".unfinished" / "main.pt")["steps_done"] == 10


def test_the_result_is_the_moving_average_of_weights_and_statistics():
    model = swwae()
    expected, decays = (
        {key: x.clone() for key, x in model.state_dict().items() if x.is_floating_point()},
        [0.1, 2 / 11, 0.2],
    )

    def follow(decays=iter(decays)):  # noqa: B008
        decay, now = next(decays), model.state_dict()
        expected.update({key: decay * x + (1 - decay) * now[key] for key, x in expected.items()})

    model.after_step = follow
    fit(model, batches, Training(steps=3, batch_size=4, ema=0.2), CPU)
    assert_close({key: model.state_dict()[key] for key in expected}, expected)


def test_the_best_validated_weights_are_kept():
    seen, scores = [], iter([1.0, 3.0, 2.0])

    def validate(model):
        seen.append(model.digest())
        return {"accuracy": next(scores)}

    assert fit(swwae(), batches, Training(3, 4, validate_every=1), CPU, validate=validate).digest() == seen[1]


def test_tensorboard(colours, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    train(colours, output=tmp_path, tensorboard=True, validation=4)
    events = EventAccumulator(str(tmp_path / "tensorboard" / "main")).Reload()
    assert [event.step for event in events.Scalars("loss/nll")] == [10, 20]
    assert len(events.Scalars("validation/accuracy")) == 1


def test_two_processes_train_as_one_does(colours, tmp_path):
    """With no batch norm and no random views, sharing a batch changes nothing but the rounding."""
    settings = {
        "batch_norm": False,
        "flip": False,
        "least_area": 1,
        "stretch": 0,
        "shift": 0,
        "strong_share": 0,
        "optimizer": "sgd",
        "decoded_share": 1,
    }
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    done = subprocess.run(
        [sys.executable, *torchrun, *command(colours, tmp_path, **settings), "--json"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "accuracy" in json.loads(done.stdout)
    assert_close(zoo.from_pretrained(tmp_path).state_dict(), train(colours, **settings).state_dict(), atol=1e-3, rtol=0)


@pytest.mark.slow
def test_training_compiles_with_no_cpp_compiler(colours, tmp_path):
    env = os.environ | {"CXX": "absent", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}
    done = subprocess.run(
        [sys.executable, *command(colours, tmp_path / "run", compile=True)], env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "without Inductor" in done.stderr


@pytest.mark.slow
def test_a_compiled_run_resumes_exactly(colours, tmp_path, monkeypatch):
    assert compile_backend(torch.device("cpu")) == "inductor"
    settings = {"compile": True, "save_every": 0, "batch_size": 32}
    interrupt_at(monkeypatch, 15, press_ctrl_c)
    with pytest.raises(KeyboardInterrupt):
        train(colours, output=tmp_path, **settings)
    assert train(colours, output=tmp_path, **settings).digest() == train(colours, **settings).digest()


@pytest.mark.parametrize("shape", [(16, 72), (72, 16)])
def test_orthogonalise_keeps_the_singular_vectors_and_evens_their_values(shape):
    matrix = torch.randn(shape)
    u, _, vh = torch.linalg.svd(matrix, full_matrices=False)
    inner = u.T @ orthogonalise([matrix, 1e3 * torch.randn(3, *shape[::-1])])[0] @ vh.T
    assert_close(inner, inner.diag().diag(), atol=1e-4, rtol=0)
    assert 0.6 < inner.diag().min() < inner.diag().max() < 1.3
    assert not orthogonalise([torch.zeros(shape)])[0].any()
