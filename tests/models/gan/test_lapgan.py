import shutil
from dataclasses import replace

import numpy as np
import pytest
import scipy.linalg
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.testing import assert_close

import zoo
from zoo.core.errors import ZooError
from zoo.data.datasets import load_images
from zoo.data.images import SAMPLES, read_image
from zoo.data.step import Step
from zoo.models.gan import recipes, scoring
from zoo.models.gan.config import LAPGANConfig
from zoo.models.gan.duel import Duel, level_batches
from zoo.models.gan.model import LAPGAN
from zoo.models.gan.networks import Conditioned
from zoo.models.gan.pyramid import collapse, down, laplacian_pyramid, up

CPU = torch.device("cpu")
SMALL = LAPGANConfig(labels=("blue", "red"), sizes=(5, 9, 16), widths=(4, 4, 4), depth=2, noise=3, features="pixels")
sides = st.integers(1, 23)


@pytest.fixture(scope="module")
def lapgan():
    return zoo.from_pretrained("lapgan-cifar10")


@given(st.lists(st.tuples(sides, sides), min_size=1, max_size=4))
def test_a_pyramid_of_any_sizes_gives_the_image_back(sizes):
    images = torch.rand(2, 3, *sizes[-1], dtype=torch.float64)
    pyramid = laplacian_pyramid(images, sizes[:-1])
    assert [tuple(level.shape[2:]) for level in pyramid] == sizes
    assert_close(collapse(pyramid), images, atol=1e-12, rtol=0)


@given(st.tuples(sides, sides), st.tuples(sides, sides))
def test_up_is_pytorchs_bicubic(old, new):
    images = torch.rand(2, 3, *old)
    assert_close(up(images, new), torch.nn.functional.interpolate(images, new, mode="bicubic"))


def test_down_is_pillows_bicubic():
    image = torch.rand(17, 13)
    expected = np.array(Image.fromarray(image.numpy()).resize((5, 8), Image.Resampling.BICUBIC))
    assert_close(down(image[None, None], (8, 5))[0, 0], torch.from_numpy(expected))


def test_each_level_trains_on_its_part_of_the_pyramid(colours):
    images, step = load_images(colours, "train", 16, 3), Step(0, 1, 0)
    parts = [level_batches(SMALL, level, images, 6, False, CPU)(step) for level in range(3)]
    chosen = images[step.rows(len(images), 6)]
    assert_close(collapse([part["real"] for part in parts]), chosen.read().permute(0, 3, 1, 2) / 127.5 - 1)
    assert_close(parts[2]["low"] + parts[2]["real"], collapse([part["real"] for part in parts]))
    assert torch.equal(parts[1]["classes"].argmax(1), chosen.labels)


def test_sampling_collapses_the_generated_residuals():
    model, residuals = LAPGAN(SMALL).eval(), []
    for level in model.levels:
        level.register_forward_hook(lambda module, inputs, output: residuals.append(output))
    assert_close(model.grow(model.noises(3), torch.eye(2)[[0, 1, 0]])[-1], collapse(residuals))


def test_the_residual_error_is_that_of_the_finished_image(colours):
    batch = level_batches(SMALL, 2, load_images(colours, "train", 16, 3), 4, True, CPU)(Step(1, 2, 0))
    duel, corrupted = Duel(SMALL, 2, LAPGAN(SMALL).levels[2]), batch["corrupted"]
    assert 0.01 < (corrupted - batch["low"]).std() < SMALL.corruption
    error = corrupted + duel.generator(batch["z"], batch["classes"], corrupted) - (batch["low"] + batch["real"])
    assert_close(duel.loss(batch)["residual"], SMALL.residual_weight * error.abs().mean())


@pytest.mark.parametrize("level", [0, 1])
@pytest.mark.parametrize("spectral_norm", [False, True])
def test_each_term_trains_one_player(colours, level, spectral_norm):
    config = replace(SMALL, spectral_norm=spectral_norm)
    duel = Duel(config, level, LAPGAN(config).levels[level])
    batches = level_batches(config, level, load_images(colours, "train", 16, 3), 4, True, CPU)
    terms = duel.loss(batches(Step(1, 2, 0)))
    names, weights = zip(*duel.named_parameters(), strict=True)
    for term, loss in terms.items():
        gradients = torch.autograd.grad(loss, weights, retain_graph=True, allow_unused=True)
        trained = {name.split(".")[0] for name, x in zip(names, gradients, strict=True) if x is not None and x.any()}
        assert trained == {"generator" if term in ("generator", "fake_class", "residual") else "discriminator"}


@given(st.integers(2, 12), st.integers(0, 100))
def test_the_frechet_distance_is_the_textbook_one(width, seed):
    rng = np.random.default_rng(seed)
    a, b = (rng.normal(size=(40, width)) @ rng.normal(size=(width, width)) + shift for shift in (0, 1))
    A, B = np.cov(a.T), np.cov(b.T)
    expected = np.sum((a.mean(0) - b.mean(0)) ** 2) + np.trace(A + B - 2 * scipy.linalg.sqrtm(A @ B).real)
    assert scoring.frechet_distance(torch.tensor(a), torch.tensor(b)) == pytest.approx(expected, rel=1e-5)


def test_the_frechet_distance_holds_with_fewer_rows_than_features():
    a = torch.randn(5, 30)
    assert scoring.frechet_distance(a, a + 2) == pytest.approx(30 * 4)


@pytest.mark.slow
def test_it_learns_what_each_class_looks_like(colours):
    settings = recipes.PYRAMID.tiny | {"steps": 120, "shares": [1, 0.05], "learning_rate": 0.02, "batch_size": 16}
    model = zoo.train("lapgan-cifar10", colours, **settings)
    assert model.record.dataset is None
    for label, channel in {"red": 0, "blue": 2}.items():
        assert np.mean(model.sample(16, label, seed=0), (0, 1, 2)).argmax() == channel
    assert zoo.evaluate(model, colours) == model.measurement.results


def test_a_plain_folder_trains_a_model_with_no_classes(colours, tmp_path):
    model = zoo.train(
        "lapgan-cifar10", shutil.copytree(colours / "train/red", tmp_path / "red"), steps=2, **recipes.PYRAMID.tiny
    )
    assert model.sample(2)[1].size == (7, 7)
    assert "frechet_pixels_real" not in model.measurement.results
    with pytest.raises(ZooError, match="without classes"):
        model.sample(label="red")


def test_a_missing_extra_is_named_before_training(colours, monkeypatch):
    monkeypatch.setattr(scoring, "find_spec", lambda name: None)
    monkeypatch.setattr(recipes, "fit", None)
    scoring.feature_function.cache_clear()
    with pytest.raises(ZooError, match=r"transformers.*features=pixels"):
        zoo.train("lapgan-cifar10", colours)


def test_the_nearest_image_of_a_copied_sample_is_that_copy(tmp_path):
    model = LAPGAN(replace(SMALL, labels=()))
    (sample,) = model.sample(1, seed=3)
    sample.transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(tmp_path / "5.png")
    for number in range(3):
        Image.new("RGB", (16, 16), (100 * number,) * 3).save(tmp_path / f"{number}.png")
    shown = scoring.beside_nearest(model, tmp_path, 1, seed=3)[0]
    assert_close(shown[1].flip(2), shown[0], atol=1 / 255, rtol=0)


def test_a_seed_fixes_the_samples(lapgan):
    first, again, other = (np.array(lapgan.sample(3, seed=seed)) for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).mean() > 0.9
    assert (np.array(lapgan.sample(3)) != np.array(lapgan.sample(3))).any()
    assert lapgan.sample(1, "ship", doublings=2)[0].size == (128, 128)


def test_a_separate_classifier_names_the_requested_class(lapgan):
    labels = torch.arange(200) % 10
    answers = zoo.from_pretrained("convnet-cifar10")(lapgan.generate(labels, seed=0)).argmax(1)
    assert (answers == labels).float().mean() > 0.35


def test_super_resolution_keeps_the_image_and_adds_detail(lapgan):
    small = Image.fromarray(read_image(SAMPLES / "cat.jpg", 31)).crop((0, 0, 31, 20))
    large = lapgan.predict(small)
    blurred = small.resize((62, 40), Image.Resampling.BICUBIC)
    assert np.abs(np.float32(large.resize(small.size)) - np.float32(small)).mean() < 8
    assert np.abs(np.diff(np.float32(large), axis=1)).mean() > np.abs(np.diff(np.float32(blurred), axis=1)).mean()
    assert lapgan.predict(Image.new("L", (1, 1)), doublings=3).size == (8, 8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.sample(label="hors"), "horse"),
        (lambda model: model.sample(0), "n must"),
        (lambda model: model.sample(10**9), "n must"),
        (lambda model: model.sample(seed=-1), "seed"),
        (lambda model: model.sample(doublings=10**9), "limit"),
        (lambda model: model.predict(Image.new("L", (3000, 2000))), "limit"),
        (lambda model: LAPGAN(replace(SMALL, sizes=(8,), widths=(4,))).predict(Image.new("L", (4, 4))), "plain GAN"),
        (lambda model: replace(SMALL, sizes=(8, 8, 16)), "sizes must rise"),
    ],
)
def test_mistakes_are_named(lapgan, call, message):
    with pytest.raises(ZooError, match=message):
        call(lapgan)


def test_the_command_line_samples_and_animates(cli, lapgan, tmp_path):
    assert cli("run", "lapgan-cifar10", "sample", 3, "label=frog", "seed=4", "--output", tmp_path / "frogs.png")[0] == 0
    assert (np.array(Image.open(tmp_path / "frogs.png")) == np.hstack(lapgan.sample(3, "frog", 4))).mean() > 0.99
    assert cli("show", "lapgan-cifar10", "--output", tmp_path / "growing.gif")[0] == 0
    assert Image.open(tmp_path / "growing.gif").n_frames > 3
    assert cli("show", "lapgan-cifar10", SAMPLES / "cat.jpg", "--output", tmp_path / "larger.png")[0] == 0


@pytest.mark.parametrize("side", [7, 40])
def test_a_layer_in_eval_mode_is_its_parts(side):
    layer, x, condition = Conditioned(4, 6, 3), torch.randn(5, 4, side, side), torch.randn(5, 3)
    for weight in layer.activation.parameters():
        torch.nn.init.normal_(weight)
    layer(x, condition)  # moves the running statistics
    layer.eval()
    expected = layer.activation.norm(layer.convolution(x) + layer.bias(condition)[:, :, None, None]).relu()
    with torch.no_grad():
        assert_close(layer(x, condition), expected)


def test_enlarging_in_strips_gives_the_whole_pictures_result(monkeypatch):
    model = zoo.from_pretrained("lapgan-cifar10")
    coarse, z, classes = torch.randn(1, 3, 25, 9), torch.randn(1, 1, 49, 18), torch.eye(10)[:1]
    whole = model._refine(coarse, z, classes, 1)
    monkeypatch.setattr("zoo.models.gan.model.STRIP_PIXELS", 0)
    monkeypatch.setattr("zoo.models.gan.model.LEAST_ROWS", 12)
    assert_close(model._refine(coarse, z, classes, 1), whole, rtol=0, atol=1e-4)
