import json
import shutil
import subprocess
import sys

import pytest

import zoo
from tiny import swwae
from zoo.data.images import SAMPLES

CAT = SAMPLES / "cat.jpg"


def imported_by(*arguments):
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "zoo", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    return {line.split("|")[-1].strip() for line in done.stderr.splitlines()}


@pytest.mark.parametrize("argument", ["list", "--help"])
def test_listing_does_not_import_torch(argument):
    assert "torch" not in imported_by(argument)


def test_one_prediction_imports_no_compiler_and_nothing_heavy():
    heavy = {"torch._dynamo", "sympy", "numba", "triton", "matplotlib", "datasets", "accelerate", "huggingface_hub"}
    assert not heavy & imported_by("predict", "swwae-stl10", CAT, "--device=cpu")


def test_list(cli):
    assert [row["name"] for row in json.loads(cli("list", "--json")[1])] == zoo.list_models()
    assert ["swwae-stl10", "swwae", "STL-10"] in [line.split()[:3] for line in cli("list")[1].splitlines()]


def test_the_sample_photo_is_named(cli):
    assert cli("predict", "swwae-stl10", CAT)[1].startswith(f"{CAT}: cat ")


def test_a_corrupt_image_is_named_and_the_rest_go_on(cli, tmp_path):
    for name in ("a.jpg", "c.JPG"):
        shutil.copy(CAT, tmp_path / name)
    (tmp_path / "b.jpg").write_text("broken")
    status, out, err = cli("predict", "swwae-stl10", tmp_path, "--output", tmp_path / "out.json")
    assert (status, out) == (1, "")
    assert "b.jpg" in err
    assert [row["input"][-5:] for row in json.loads((tmp_path / "out.json").read_text())] == ["a.jpg", "c.JPG"]


def test_labels_stay_text_in_the_terminal(cli, tmp_path):
    swwae(labels=("[red]", "a\x1b[2J\nb")).save_pretrained(tmp_path)
    out = cli("predict", tmp_path, CAT)[1]
    assert "[red]" in out
    assert r"a\x1b[2J\nb" in out


def test_train_then_eval(cli, colours, tmp_path):
    tiny = ["--set=architecture=(8)3c-2p-10fc", "--set=image_size=16", "--set=early_sizes=[]", "--set=flip=False"]
    status, trained, _ = cli("train", "swwae-stl10", "--data", colours, "--output", tmp_path, "--steps=2", *tiny)
    assert (status, trained) == cli("eval", tmp_path, "--data", colours)[:2]
    assert trained.startswith("Accuracy (%): ")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["predict", "swae", CAT], "nearest are: swwae-"),
        (["predict", "swwae-stl10", "absent.jpg"], "absent.jpg"),
        (["predict", "swwae-stl10", "."], "no images in"),
        (["predict", "swwae-stl10", CAT, "--device=abacus"], "abacus"),
        (["show", "swwae-stl10-fold"], "run `zoo train swwae-stl10-fold`"),
        (["show", "swwae-stl10", "--output=x.gif"], "has no animation"),
        (["predict", "memnn-world", "Sam went to Bree. Where is Sam?", "--output=x.png"], "draws no picture"),
        (["show", "swwae-stl10", "photo.jpg", "--output=./photo.jpg"], "overwrite an input"),
        (["eval", "swwae-stl10", "--data=absent"], "no folder absent"),
        (["train", "swwae-stl"], "nearest are: swwae-"),
        (["train", "swwae-stl10", "--set=learnig_rate=1"], "nearest are: learning_rate"),
        (["train", "swwae-stl10", "--set=output=x"], "unknown setting 'output'"),
        (["train", "swwae-stl10", "--set=steps=many"], "steps"),
        (["train", "swwae-stl10", "--steps=0"], "steps must be from 1"),
        (["train", "swwae-stl10", "--set=steps"], "key=value"),
    ],
)
def test_a_mistake_gives_one_line(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    status, out, err = cli(*arguments)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err
