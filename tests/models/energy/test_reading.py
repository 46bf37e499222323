"""Users' pictures, given to the two bundled models."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

import zoo
from zoo import ZooError
from zoo.data.handwriting import read_digit, read_line
from zoo.models.energy.digit_figures import typeset
from zoo.models.energy.mnist import load_digits
from zoo.models.energy.strips import Scribe, Task


def photographed(picture):
    """Blue ink on shaded, grainy paper with a speck, on a slant."""
    grey = np.array(picture.rotate(4, Image.Resampling.BICUBIC, expand=True, fillcolor=255)) / 255
    grey[3:6, 5:8] = 0
    light = np.linspace(0.55, 0.95, grey.shape[1]) + np.random.default_rng(0).normal(0, 0.015, grey.shape)
    return (light[..., None] * (grey[..., None] * [0.8, 0.8, 0.4] + [0.2, 0.2, 0.6])).clip(0, 1)


WAYS = {
    "dark on white": lambda picture: picture,
    "light on dark": ImageOps.invert,
    "cropped tight": lambda picture: picture.crop(ImageOps.invert(picture).getbbox()),
    "small on a page": lambda picture: ImageOps.expand(picture.reduce(2), (300, 200, 50, 400), 255),
    "huge": lambda picture: picture.resize((picture.width * 10, picture.height * 10)),
    "photographed": photographed,
}


@pytest.fixture(scope="module")
def reader():
    return zoo.from_pretrained("crf-digits")


@pytest.fixture(scope="module")
def machine():
    return zoo.from_pretrained("rbm-mnist")


@pytest.mark.parametrize("way", WAYS)
def test_a_picture_is_read_however_it_was_made(way, reader, machine):
    for text in ("2015", "8800372"):
        assert reader.predict(WAYS[way](typeset(text)))[0]["label"] == text
    assert [best["label"] for best, *_ in machine.predict([WAYS[way](typeset(digit)) for digit in "037"])] == list(
        "037"
    )


def test_a_noisy_strip_is_taken_as_it_is():
    strip = read_line(typeset("1458"))
    strip = (strip + 0.5 * torch.randn(strip.shape)).clamp(0, 1)
    for picture in (strip, 1 - strip):
        torch.testing.assert_close(read_line(picture), strip, atol=0.003, rtol=0)


def test_what_is_not_one_line_is_refused():
    for read, picture, message in [
        (read_line, Image.new("L", (90, 40), 200), "blank"),
        (read_line, Image.new("L", (1, 1)), "blank"),
        (read_line, np.vstack([np.asarray(typeset("123"))] * 2), "more than one line"),
        (read_digit, typeset("123"), "too wide for one digit"),
    ]:
        with pytest.raises(ZooError, match=message):
            read(picture)


def test_the_machine_draws_the_digit_that_it_is_asked_for(machine):
    energies = machine(machine.dream(12, "3", seed=0))
    assert (energies.argmin(1) == 3).sum() >= 10
    assert machine.sample(3).size == (56, 56)
    assert machine.energy(typeset("3")) < machine.energy(typeset("#"))


def test_the_chains_are_animated(cli, tmp_path):
    typeset("3").save(tmp_path / "digit.png")
    assert cli("show", "rbm-mnist", tmp_path / "digit.png", "--output", tmp_path / "chain.gif")[0] == 0
    assert Image.open(tmp_path / "chain.gif").n_frames > 30


@pytest.mark.slow
def test_handwriting_is_read_as_well_from_a_picture_as_from_its_pixels(real_data, reader, machine):
    digits = load_digits(real_data / "mnist", "test")

    def on_paper(pixels):
        picture = Image.fromarray((255 * (1 - pixels)).byte().numpy())
        return ImageOps.expand(picture.resize((3 * picture.width, 84), Image.Resampling.BICUBIC), (9, 30, 50, 5), 255)

    strips = Scribe(digits).strips(Task(regularity=0, noise=0), 200)
    read = reader.predict([on_paper(strip[0]) for strip in strips["pixels"]])
    assert (
        np.mean([best["label"] == reader.spell(s) for (best,), s in zip(read, strips["strings"], strict=True)]) > 0.85
    )
    named = machine.predict([on_paper(picture / 255) for picture in digits.pictures[:300]], top=1)
    assert np.mean([int(best["label"]) for (best,) in named] == digits.labels[:300].numpy()) > 0.94
