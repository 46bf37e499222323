"""What must hold for every recipe and every bundled checkpoint."""

import re
from copy import deepcopy
from importlib import import_module

import pytest
import torch
from huggingface_hub import ModelCard, try_to_load_from_cache
from PIL import Image
from torch.testing import assert_close

import zoo
from zoo.core import registry
from zoo.core.cards import render_card
from zoo.models.gan.scoring import DINOV2
from zoo.training.trainer import Trainer

every_checkpoint = pytest.mark.parametrize("name", zoo.list_models())


def family_data(kind, name):
    """Each family's module there has `training_data(recipe, folder)` and `inputs(checkpoint, folder)`."""
    return import_module(f"family_data.{registry.entries(kind)[name].split('.')[2]}")


# A family's recipes go to one process, which trains each once and compiles each kind of model once.
RECIPES = [
    pytest.param(name, marks=pytest.mark.xdist_group(place.split(".")[2]))
    for name, place in registry.entries("recipe").items()
]


@pytest.fixture(scope="module", params=RECIPES)
def trained(request, tmp_path_factory):
    """A recipe's tiny model after two steps, and a copy of what the training loop last saw."""
    recipe, seen, step = registry.resolve("recipe", request.param), [], Trainer.step
    data = family_data("recipe", request.param).training_data(request.param, tmp_path_factory.mktemp("data"))
    settings = ({"steps": 2} if "steps" in recipe.settings() else {}) | recipe.tiny
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            Trainer, "step", lambda self, batch: seen.append((deepcopy(self.model), batch)) or step(self, batch)
        )
        return zoo.train(recipe, data, **settings), seen[-1:]


@pytest.fixture
def last_step(trained):
    return trained[1][0] if trained[1] else pytest.skip("this recipe does not use the training loop")


def loss_and_gradients(model, batch, backend=None):
    model = deepcopy(model).train()
    torch.compiler.reset()
    terms = (torch.compile(model.loss, fullgraph=True, backend=backend) if backend else model.loss)(batch)
    return terms, torch.autograd.grad(sum(terms.values()), [p for p in model.parameters() if p.requires_grad])


def test_every_parameter_has_a_finite_gradient(last_step):
    assert all(gradient.isfinite().all() and gradient.any() for gradient in loss_and_gradients(*last_step)[1])


def assert_compiled_equals_eager(last_step, backend):
    assert_close(loss_and_gradients(*last_step, backend), loss_and_gradients(*last_step), atol=1e-3, rtol=1e-3)


def test_it_traces_as_one_graph_and_equals_eager(last_step):
    assert_compiled_equals_eager(last_step, "aot_eager")


@pytest.fixture(scope="module")
def compiled_kinds():
    return set()


@pytest.mark.slow
def test_inductor_equals_eager(last_step, compiled_kinds):
    if (kind := type(last_step[0])) in compiled_kinds:
        pytest.skip("another recipe has this model")
    compiled_kinds.add(kind)
    assert_compiled_equals_eager(last_step, "inductor")


def test_save_then_load_is_exact(trained, tmp_path):
    model = trained[0]
    model.save_pretrained(tmp_path)
    loaded = zoo.from_pretrained(tmp_path, device=model.device)
    assert_close(loaded.state_dict(), model.state_dict(), atol=0, rtol=0)
    assert (type(loaded), loaded.config, loaded.record) == (type(model), model.config, model.record)
    assert loaded.sample_outputs() == pytest.approx(model.measurement.sample_outputs, abs=2e-3)
    assert Image.open(tmp_path / "figure.png").convert("L").getextrema()[0] < 128


@every_checkpoint
def test_the_card_is_rendered_from_these_weights_and_its_snippet_runs(name, tmp_path, monkeypatch, capsys):
    model, path = zoo.from_pretrained(name), registry.bundled()[name] / "README.md"
    assert path.read_text(encoding="utf-8") == render_card(model, model.record, name)
    card = ModelCard.load(path)
    assert card.data.eval_results[0].metric_value == pytest.approx(
        next(iter(model.measurement.results.values())), abs=0.0051
    )
    monkeypatch.chdir(tmp_path)
    family_data("architecture", model.architecture).inputs(name, tmp_path)
    before = set(tmp_path.iterdir())
    exec(re.search("```python\n(.*?)```", card.text, re.DOTALL)[1], {})
    assert capsys.readouterr().out or set(tmp_path.iterdir()) > before


@every_checkpoint
def test_it_predicts_from_the_command_line(name, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arguments = family_data("architecture", zoo.from_pretrained(name).architecture).inputs(name, tmp_path)
    before = set(tmp_path.iterdir())
    status, out, _ = cli("predict", name, *arguments)
    assert status == 0
    assert out or set(tmp_path.iterdir()) > before


@every_checkpoint
def test_it_gives_its_recorded_outputs(name):
    model = zoo.from_pretrained(name)
    assert model.sample_outputs() == pytest.approx(model.measurement.sample_outputs, abs=2e-3)


@every_checkpoint
def test_its_figure_is_drawn(name, cli, tmp_path):
    assert cli("show", name, "--output", tmp_path / "figure.png")[0] == 0
    assert len(Image.open(tmp_path / "figure.png").convert("L").getcolors()) > 100


@pytest.mark.slow
@every_checkpoint
def test_real_data_gives_the_cards_results(name, real_data):
    model = zoo.from_pretrained(name)
    if getattr(model.config, "features", "") == "dinov2" and not try_to_load_from_cache(DINOV2, "model.safetensors"):
        pytest.skip(f"needs `hf download {DINOV2} config.json model.safetensors`")
    # Another CPU's last bit can turn a few of the verdicts on 2,000 images rounded to 8 bits, or send one of the
    # 64 chains that estimate log Z another way.
    tolerances = {"log_likelihood": 0.3, "log_likelihood_reverse": 0.3}
    usual = 0.16 if model.architecture == "lapgan" else 0.03
    expected = {key: pytest.approx(x, abs=tolerances.get(key, usual)) for key, x in model.measurement.results.items()}
    assert zoo.evaluate(model) == expected
