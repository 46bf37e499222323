import errno
import json
import os
from pathlib import Path

import pytest
import torch
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

import zoo
from tiny import swwae
from zoo import ZooError
from zoo.core.record import Dataset, Measurement, Record
from zoo.models.swwae.model import SWWAE


@pytest.fixture
def saved(tmp_path):
    swwae().save_pretrained(tmp_path / "model")
    return tmp_path / "model"


def edit_config(folder, change):
    manifest = json.loads((folder / "config.json").read_text())
    change(manifest)
    (folder / "config.json").write_text(json.dumps(manifest))


def edit_weights(folder, change):
    save_file(
        change({k: x.clone() for k, x in load_file(folder / "model.safetensors").items()}), folder / "model.safetensors"
    )


def test_a_compiled_model_saves_plain_keys_and_its_settings(tmp_path):
    model = swwae(beta=0.1)
    model.compile(backend="eager")
    model.save_pretrained(tmp_path)
    assert load_file(tmp_path / "model.safetensors").keys() == swwae(beta=0.1).state_dict().keys()
    assert zoo.from_pretrained(tmp_path).config == model.config


def test_tied_weights_stay_tied(tmp_path, monkeypatch):
    build = SWWAE.__init__

    def build_tied(self, config):
        build(self, config)
        self.encoder[-1][2].weight = self.encoder[-1][0].weight

    monkeypatch.setattr(SWWAE, "__init__", build_tied)
    model = swwae()
    model.save_pretrained(tmp_path)
    loaded = zoo.from_pretrained(tmp_path)
    assert loaded.encoder[-1][2].weight is loaded.encoder[-1][0].weight
    assert loaded.digest() == model.digest()


def test_loading_leaves_the_random_generator_alone(saved):
    state = torch.get_rng_state()
    zoo.from_pretrained(saved)
    assert torch.equal(torch.get_rng_state(), state)


def only_a_pickle(folder):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")


DAMAGE = {
    r"model.safetensors .*1 missing \(head.3.bias": lambda f: edit_weights(
        f, lambda w: {k: x for k, x in w.items() if k != "head.3.bias"}
    ),
    r"model.safetensors .*unexpected \(module\.": lambda f: edit_weights(f, lambda w: {f"module.{k}": w[k] for k in w}),
    "model.safetensors is truncated": lambda f: os.truncate(f / "model.safetensors", 9000),
    "model.safetensors is a Git LFS": lambda f: (f / "model.safetensors").write_text(
        "version https://git-lfs.github.com/"
    ),
    "model.safetensors is missing.* pickle": only_a_pickle,
    "format_version 2.*upgrade": lambda f: edit_config(f, lambda m: m.update(format_version=2)),
    "not from energy-zoo": lambda f: (f / "config.json").write_text('{"model_type": "resnet"}'),
    "config.json is not valid JSON": lambda f: (f / "config.json").write_text("{"),
    "has no config.json": lambda f: (f / "config.json").unlink(),
    "unknown architecture 'os.system'": lambda f: edit_config(f, lambda m: m.update(architecture="os.system")),
    "unknown setting 'betta'.*beta": lambda f: edit_config(f, lambda m: m["config"].update(betta=1)),
    "bad setting.*image_size": lambda f: edit_config(f, lambda m: m["config"].update(image_size="big")),
    "must be finite": lambda f: edit_config(f, lambda m: m["config"].update(mean=[0, 0, float("nan")])),
    "wrong shape": lambda f: edit_config(  # 36 TB of weights
        f, lambda m: m["config"].update(architecture="(999999)3c-2p-(999999)3c-2p-(999999)3r-2fc")
    ),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_damaged_checkpoint_is_refused_with_its_cause(saved, message):
    DAMAGE[message](saved)
    with pytest.raises(ZooError, match=message):
        zoo.from_pretrained(saved)


def test_a_config_saved_by_notepad_loads(saved):
    config = saved / "config.json"
    config.write_text(config.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert zoo.from_pretrained(saved).config == swwae().config


def test_a_save_cut_short_anywhere_leaves_one_whole_model(tmp_path, monkeypatch):
    old, new = swwae(), swwae(labels=("x", "y"))
    outcomes = []
    while "finished" not in outcomes:
        folder, calls = tmp_path / str(len(outcomes)), iter(range(len(outcomes)))
        old.save_pretrained(folder)
        (folder / "notes.txt").write_text("mine")

        def failing(function, calls=calls):
            def call(*arguments):
                if next(calls, None) is None:
                    raise OSError(errno.ENOSPC, "No space left on device")
                return function(*arguments)

            return call

        with monkeypatch.context() as patch:
            for owner, name in [(os, "fsync"), (Path, "replace"), (Path, "rename")]:
                patch.setattr(owner, name, failing(getattr(owner, name)))
            try:
                new.save_pretrained(folder)
                finished = True
            except OSError:
                finished = False
        loaded = zoo.from_pretrained(folder)
        outcome = {(old.config, old.digest()): "old", (new.config, new.digest()): "new"}[loaded.config, loaded.digest()]
        outcomes.append("finished" if finished else outcome)
        new.save_pretrained(folder)
        assert sorted(path.name for path in folder.iterdir()) == [
            "README.md",
            "config.json",
            "model.safetensors",
            "notes.txt",
        ]
    assert set(outcomes) == {"old", "new", "finished"}


def test_a_projects_own_readme_is_not_overwritten(tmp_path):
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(ZooError, match=r"README\.md"):
        swwae().save_pretrained(tmp_path)
    assert (tmp_path / "README.md").read_text() == "mine"


def test_results_leave_the_card_when_the_weights_change_and_the_terms_stay(tmp_path):
    model = swwae()
    dataset = Dataset("Pets", "me/pets", "pets", "A credit", "Non-commercial.", "cc-by-nc-4.0", {})
    model.record = Record(dataset, (), Measurement(model.digest(), "zoo train x", "How.", "test", {"accuracy": 12.34}))
    model.save_pretrained(tmp_path)
    assert ModelCard.load(tmp_path / "README.md").data.eval_results[0].metric_value == 12.34
    model.head[-1].bias.data += 1
    model.save_pretrained(tmp_path)
    card = ModelCard.load(tmp_path / "README.md")
    assert "12.34" not in str(card)
    assert card.data.license == "cc-by-nc-4.0"
    assert not (tmp_path / "figure.png").exists()


def test_labels_stay_text_in_the_card(tmp_path):
    labels = ("a: b", "x | y", "<b>", "{{7}}", "[red](x)", "*é*")
    swwae(architecture="(8)3c-6fc", labels=labels).save_pretrained(tmp_path / "a: b")
    card = ModelCard.load(tmp_path / "a: b" / "README.md")
    (line,) = (token for token in MarkdownIt().parse(card.text) if token.content.startswith("Labels"))
    assert [(child.type, child.content) for child in line.children] == [("text", f"Labels: {', '.join(labels)}.")]
    assert card.data.model_name == "a: b"


def test_a_folder_named_like_a_bundled_model_is_never_taken_silently(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    swwae().save_pretrained("swwae-stl10")
    with pytest.raises(ZooError, match=r"\./swwae-stl10 or bundled:swwae-stl10"):
        zoo.from_pretrained("swwae-stl10")
    assert zoo.from_pretrained("./swwae-stl10").config.labels == ("a", "b")
    assert "cat" in zoo.from_pretrained("bundled:swwae-stl10").config.labels


def test_an_unknown_name_lists_the_nearest():
    with pytest.raises(ZooError, match="nearest are: swwae-stl10"):
        zoo.from_pretrained("swae-stl")


def test_new_labels_keep_the_features(saved):
    before, after = zoo.from_pretrained(saved), zoo.from_pretrained(saved, labels=["ant", "bee", "fly"])
    pixels = torch.rand(1, 3, 16, 16)
    assert_close(after.encode(pixels)[0], before.encode(pixels)[0])
    assert {entry["label"] for entry in after.predict(pixels[0])} == {"ant", "bee", "fly"}
