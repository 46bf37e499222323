import json
import shutil
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt
from PIL import Image, ImageDraw
from sklearn.linear_model import Ridge
from torch.testing import assert_close

import zoo
from tiny import COLOURS, swwae, write_class_folders
from zoo import ZooError
from zoo.data.datasets import load_unlabeled
from zoo.data.images import SAMPLES
from zoo.models.swwae import head, tuning
from zoo.models.swwae.origin import load_origin
from zoo.models.swwae.parts import load_parts
from zoo.training.trainer import Trainer

QUICK = {"steps": 2, "batch_size": 4}


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    """A small ResNet as `transformers` saves it, and its folder."""
    transformers = pytest.importorskip("transformers")
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 12, 16], depths=[1, 1, 1], layer_type="basic")
    net, folder = transformers.ResNetForImageClassification(config).eval(), tmp_path_factory.mktemp("resnet")
    net.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5] * 3, "image_std": [0.25] * 3}))
    return net, folder


def test_ridge_and_its_leave_one_out_equal_scikit_learns():
    x, y, importance = torch.randn(12, 30).double(), torch.randn(12, 3).double(), torch.rand(12).double()
    theirs = Ridge(0.3).fit(x.numpy(), y.numpy(), importance.numpy())
    assert_close(head.ridge(x, y, importance, 0.3), tuple(map(torch.tensor, (theirs.coef_, theirs.intercept_))))
    for penalty, outputs in head.leave_one_out((x - x.mean(0)) @ (x - x.mean(0)).T, y):
        refits = [
            Ridge(penalty).fit(np.delete(x.numpy(), i, 0), np.delete(y.numpy(), i, 0)).predict(x[i : i + 1])
            for i in range(12)
        ]
        assert_close(outputs, torch.tensor(np.concatenate(refits)))


def test_labels_spread_along_a_ring_that_no_line_separates():
    angles, rings = torch.rand(400) * 2 * torch.pi, torch.arange(400) % 2
    points = torch.stack([angles.cos(), angles.sin()], 1) * (1 + rings[:, None]) + 0.02 * torch.randn(400, 2)
    bumps = torch.exp(-4 * torch.cdist(points, 5 * torch.rand(300, 2) - 2.5) ** 2)

    def accuracy(rows):
        fitted = head.fit_head([bumps[:rows]], rings[:12], 2)
        return (F.linear(bumps, fitted.weight, fitted.bias).argmax(1) == rings).float().mean()

    assert accuracy(400) > accuracy(12) + 0.05


def test_the_command_leaves_a_model_that_a_new_process_loads(cli, colours, tmp_path):
    status, out, _ = cli("finetune", "swwae-stl10", colours, "--output", tmp_path / "m", "--steps", 2, "--json")
    classes = [{"class": name, "images": 12, "accuracy": 100} for name in COLOURS]
    assert (status, json.loads(out)) == (0, {"accuracy": 100, "classes": classes})
    command = [sys.executable, "-m", "zoo", "predict", tmp_path / "m", colours / "test/red/0.png"]
    assert "0.png: red " in subprocess.check_output(command, text=True)

    card = ModelCard.load(tmp_path / "m/README.md")
    assert (card.data.license, card.data.datasets, card.data.eval_results[0].dataset_split) == ("other", None, "test")
    assert "24 unlabelled" in card.text and "STL-10" in card.text and "| 2 | red | 12 | 100.0 |" in card.text
    assert str(tmp_path.parent) not in str(card) + (tmp_path / "m/config.json").read_text()
    assert Image.open(tmp_path / "m/figure.png").width > 200
    status, _, err = cli("finetune", "swwae-stl10", colours, "--output", tmp_path / "m")
    assert status == 1 and "--overwrite" in err


def test_left_and_right_arrows_stay_apart(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    for i in range(40):
        ImageDraw.Draw(picture := Image.new("RGB", (32, 32), "white")).polygon(
            (np.array([6, 6, 6, 26, 27, 16]) + rng.integers(-3, 4, 6)).tolist(), "red"
        )
        (folder := tmp_path / ("left" if i % 2 else "right")).mkdir(exist_ok=True)
        (picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if i % 2 else picture).save(folder / f"{i}.png")
    seen, step = [], Trainer.step
    monkeypatch.setattr(Trainer, "step", lambda self, batch: seen.append(batch) or step(self, batch))
    assert zoo.finetune(swwae(image_size=32), tmp_path, steps=15).measurement.results["accuracy"] == 100
    red, green, blue = torch.stack([batch["pixels"] for batch in seen]).unbind(2)
    base_is_left = (red - green)[:, :24].sum(2).argmax(2) < 16  # of the views that Cutout leaves alone
    assert torch.equal(base_is_left.cpu(), torch.stack([batch["labels"][:24].cpu() == 1 for batch in seen]))
    assert_close(green, blue)  # the colour may be the class too
    assert ((red - green).mean((2, 3)) > 1e-4).all()


def test_held_out_images_are_not_trained_on_and_small_classes_keep_theirs(tmp_path):
    for name, count in {"many": 20, "few": 7, "one": 1}.items():
        write_class_folders(tmp_path, count, {name: (9, 9, 9)})
    parts = load_parts(tmp_path, 8, 3, 0.15)
    assert (parts.train.labels.bincount().tolist(), parts.validation.labels.tolist()) == ([6, 17, 1], [0, 1, 1, 1])
    assert sorted([*parts.train.rows.tolist(), *parts.validation.rows.tolist()]) == list(range(28))


def test_one_image_a_class_is_enough_and_the_card_says_what_was_scored(tmp_path):
    model = zoo.finetune(swwae(), write_class_folders(tmp_path, 1), **QUICK)
    assert (model.measurement.split, model.measurement.results) == ("train", {"accuracy": 100})
    assert "says little" in model.measurement.protocol


def test_a_run_that_does_harm_is_dropped_and_the_start_is_left_alone(colours, monkeypatch):
    def ruin(model, *_, **__):
        for parameter in model.encoder.parameters():
            parameter.data.zero_()

    base = swwae()
    before = base.digest()
    monkeypatch.setattr(tuning, "fit", ruin)
    assert zoo.finetune(base, colours, **QUICK).measurement.results["accuracy"] == 100
    assert base.digest() == before


def test_unlabelled_images_reach_both_losses(colours, tmp_path, monkeypatch):
    seen, step = [], Trainer.step
    monkeypatch.setattr(Trainer, "step", lambda self, batch: seen.append(step(self, batch)) or seen[-1])
    monkeypatch.setattr(tuning, "MOST_FOR_THE_HEAD", 4)  # the later ones are guessed by the head
    model = zoo.finetune(swwae(), colours / "train", unlabeled=colours / "test", steps=6, batch_size=4)
    assert all(terms["reconstruction"] > 0 for terms in seen) and any(terms["consistency"] > 0 for terms in seen)
    assert model.measurement.results["accuracy"] == 100
    with pytest.raises(ZooError, match="no readable images in"):
        zoo.finetune(swwae(), colours, unlabeled=tmp_path)


def test_an_interrupted_run_ends_as_an_unbroken_one(colours, tmp_path, monkeypatch):
    base, settings = swwae(), {"validation": 0, **QUICK}
    whole = zoo.finetune(base, colours, **settings)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("zoo.models.swwae.finetune._measure", lambda *_: 1 / 0)
        zoo.finetune(base, colours, output=tmp_path, **settings)
    with pytest.raises(ZooError, match="differs in model"):
        zoo.finetune(swwae(), colours, output=tmp_path, **settings)
    monkeypatch.setattr(Trainer, "step", None)
    assert zoo.finetune(base, colours, output=tmp_path, **settings).digest() == whole.digest()


@pytest.mark.filterwarnings("error:Glyph")
def test_labels_stay_text(cli, tmp_path):
    names = ["a: b", "x | y", "<b>", "{{7}}", "[red]", "$x^$", "猫"]
    write_class_folders(tmp_path / "data", 2, {name: (36 * i, 255 - 36 * i, 90) for i, name in enumerate(names)})
    swwae().save_pretrained(tmp_path / "base")
    status, out, _ = cli("finetune", tmp_path / "base", tmp_path / "data", "--output", tmp_path / "m", "--steps", 0)
    assert status == 0 and all(name in out for name in names)
    tokens = MarkdownIt("js-default").parse(ModelCard.load(tmp_path / "m/README.md").text)
    cells = {"".join(part.content for part in token.children) for token in tokens if token.children}
    assert cells >= set(names)


@pytest.mark.parametrize(
    ("classes", "settings", "message"),
    [(["a"], {}, "has 1, such as"), (["a", "b"], {"step": 1}, "steps"), (["a", "b"], {"validation": 20}, "0 to 0.9")],
)
def test_mistakes_are_named(tmp_path, classes, settings, message):
    with pytest.raises(ZooError, match=message):
        zoo.finetune(swwae(), write_class_folders(tmp_path, 2, dict.fromkeys(classes, 0)), **settings)


def test_the_output_is_never_read_as_a_class(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(write_class_folders(tmp_path, 2))
    for command in (["finetune", "swwae-stl10", "."], ["train", "swwae-stl10", "--data", "."]):
        status, _, err = cli(*command)
        assert status == 1 and "lies among the images" in err
    assert sorted(path.name for path in tmp_path.iterdir()) == list(COLOURS)


def test_a_class_of_only_damaged_images_is_named(tmp_path):
    write_class_folders(tmp_path, 1)
    (tmp_path / "red/0.png").write_bytes(b"damaged")
    with pytest.raises(ZooError, match=r"no readable training image .*red"):
        zoo.finetune(swwae(), tmp_path)


def test_pixels_do_not_stay_in_memory_and_spare_unlabelled_images_are_not_decoded(tmp_path):
    write_class_folders(tmp_path, 60 * torch.get_num_threads())
    tracemalloc.start()
    parts = load_parts(tmp_path, 200, 3, 0)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 0.1 * parts.train.read().numel()
    sample = load_unlabeled(tmp_path, ["train"], 8, 3, 30).read().float().mean((1, 2))
    assert len(sample) == 30 and 5 < (sample[:, 0] > sample[:, 2]).sum() < 25


@pytest.mark.parametrize("size", [(32, 32), (45, 27), (1, 1)])
def test_a_resnet_keeps_its_features_and_decodes_at_any_size(resnet, size):
    (net, folder), pixels = resnet, torch.rand(2, 3, *size)
    model, _ = load_origin(folder)
    assert_close(model.features(pixels), net.resnet((pixels - 0.5) / 0.25).pooler_output.flatten(1))
    assert model.decode(*model.encode(pixels)).shape == pixels.shape


def test_a_resnet_from_the_hub_is_tuned_published_and_tuned_again(resnet, colours, hub):
    hub.commit("them/resnet", {path.name: path.read_bytes() for path in resnet[1].iterdir()})
    model = zoo.finetune("them/resnet", colours, **QUICK)
    assert (model.measurement.results["accuracy"], model.config.std) == (100, (0.25,) * 3)
    model.push_to_hub("me/colours")
    assert ModelCard(hub.revisions["me/colours"]["main"][1]["README.md"].decode()).data.base_model == "them/resnet"
    assert zoo.from_pretrained("me/colours").predict(SAMPLES / "cat.jpg") == model.cpu().predict(SAMPLES / "cat.jpg")
    assert zoo.finetune("me/colours", colours, steps=0).measurement.results["accuracy"] == 100

    pixels = torch.rand(3, 3, 48, 48)
    assert_close(torch.export.export(model, (pixels,)).module()(pixels), model(pixels))
    batch = {"pixels": pixels[:2], "labels": torch.arange(2), "strong": pixels[2:], "guesses": torch.eye(2)[:1]}
    assert_close(torch.compile(model.train().loss, fullgraph=True, backend="eager")(batch), model.loss(batch))


@pytest.mark.parametrize(
    ("change", "message"),
    [({"model_type": "vit"}, "'vit'"), ({"hidden_sizes": [8, 12, 10**6]}, "wrong shape"), ({"depths": 3}, "depths")],
)
def test_other_models_of_transformers_are_refused(resnet, tmp_path, change, message):
    config = shutil.copytree(resnet[1], tmp_path / "other") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(ZooError, match=message):
        load_origin(config.parent)
