"""What must hold for every recipe and every bundled checkpoint."""

import re
import shutil
from copy import deepcopy

import pytest
import torch
from huggingface_hub import ModelCard
from PIL import Image
from torch.testing import assert_close

import zoo
from zoo.core import registry
from zoo.core.cards import render_card
from zoo.data.images import SAMPLES
from zoo.training.trainer import Trainer

every_checkpoint = pytest.mark.parametrize("name", zoo.list_models())


@pytest.fixture(scope="module", params=registry.entries("recipe"))
def trained(request, colours):
    """A recipe's tiny model after two steps, and the last batch that it saw."""
    recipe, seen, step = registry.resolve("recipe", request.param), [], Trainer.step
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Trainer, "step", lambda trainer, batch: seen.append(batch) or step(trainer, batch))
        return zoo.train(recipe, colours, steps=2, **recipe.tiny), seen[-1]


def loss_and_gradients(model, batch, backend=None):
    model = deepcopy(model).train()
    torch.compiler.reset()
    terms = (torch.compile(model.loss, fullgraph=True, backend=backend) if backend else model.loss)(batch)
    return terms, torch.autograd.grad(sum(terms.values()), list(model.parameters()))


def test_every_parameter_has_a_finite_gradient(trained):
    assert all(gradient.isfinite().all() and gradient.any() for gradient in loss_and_gradients(*trained)[1])


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_it_compiles_as_one_graph_and_equals_eager(trained, backend):
    assert_close(loss_and_gradients(*trained, backend), loss_and_gradients(*trained), atol=1e-3, rtol=1e-3)


def test_save_then_load_is_exact(trained, tmp_path):
    model = trained[0]
    model.save_pretrained(tmp_path)
    loaded = zoo.from_pretrained(tmp_path, device=model.device)
    assert_close(loaded.state_dict(), model.state_dict(), atol=0, rtol=0)
    assert (type(loaded), loaded.config, loaded.record) == (type(model), model.config, model.record)


@every_checkpoint
def test_the_card_is_rendered_from_these_weights_and_its_snippet_runs(name, tmp_path, monkeypatch, capsys):
    model, path = zoo.from_pretrained(name), registry.bundled()[name] / "README.md"
    assert path.read_text(encoding="utf-8") == render_card(model, model.record, name)
    card = ModelCard.load(path)
    assert card.data.eval_results[0].metric_value == round(next(iter(model.measurement.results.values())), 2)
    monkeypatch.chdir(tmp_path)
    shutil.copy(SAMPLES / "cat.jpg", "photo.jpg")
    exec(re.search("```python\n(.*?)```", card.text, re.DOTALL)[1], {})
    assert "score" in capsys.readouterr().out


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
    assert zoo.evaluate(model, real_data / model.record.dataset.folder) == pytest.approx(
        model.measurement.results, abs=0.03
    )
