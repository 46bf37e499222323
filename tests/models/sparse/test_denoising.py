import io

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.testing import assert_close

import zoo
from zoo.data.images import SAMPLES, read_whole
from zoo.models.sparse import denoiser
from zoo.models.sparse.denoiser import psnr
from zoo.models.sparse.image_model import as_picture
from zoo.models.sparse.noise import noise_level


def pixels(image, channels=None):
    return torch.from_numpy(read_whole(image, channels)).movedim(-1, 0) / 255


COLOUR, GREY = (pixels(SAMPLES / "coffee.jpg", channels)[:, 30:157, 60:191] for channels in (3, 1))


@pytest.fixture(scope="module")
def model():
    return zoo.from_pretrained("convsparse-bsd")


def noisy(image, sigma=0.1):
    return image + sigma * torch.randn(image.shape)


@pytest.mark.parametrize("level", [5, 25, 60])
def test_the_noise_level_is_found_even_beside_a_blank_border(level):
    image = torch.nn.functional.pad(noisy(GREY[0], level / 255), (0, 200), value=0.5)
    assert 255 * noise_level(image, torch.zeros_like(image)) == pytest.approx(level, rel=0.12)


@pytest.mark.parametrize(("level", "gain"), [(2, 1), (5, 3), (25, 7), (80, 11)])
@pytest.mark.parametrize("clean", [GREY, COLOUR], ids=["grey", "colour"])
def test_it_denoises_at_every_level_without_being_told(model, clean, level, gain):
    image = noisy(clean, level / 255)
    assert psnr(model.denoise(image), clean) > psnr(image, clean) + gain


def test_a_clean_photo_is_hardly_changed(model):
    assert psnr(model.denoise(COLOUR), COLOUR) > 48


def test_the_coarse_colour_noise_of_a_jpeg_goes_too(model, monkeypatch):
    clean = pixels(SAMPLES / "cat.jpg")[:, 30:158, 60:188]
    as_picture(noisy(clean)).save(file := io.BytesIO(), "jpeg", quality=85)
    found = psnr(pixels(model.predict(file.getvalue())), clean)
    monkeypatch.setattr(denoiser, "COARSE_SCALES", (0, 0, 0))
    assert found > psnr(pixels(model.predict(file.getvalue())), clean) + 0.3


def test_tiles_leave_no_seam(model, monkeypatch):
    image = noisy(GREY)
    whole = model.denoise(image, 0.1)
    monkeypatch.setattr(denoiser, "TILE", 40)
    assert 0 < (model.denoise(image, 0.1) - whole).abs().max() < 1 / 255


@given(st.integers(1, 5000), st.integers(1, 5), st.integers(0, 64))
def test_tiles_cover_every_side_and_keep_their_rims(cells, stride, wanted):
    spans, covered = denoiser._spans(cells * stride, stride, wanted), 0
    assert len(spans) >= min(wanted, cells * stride // denoiser.LEAST_TILE)
    assert len({span.stop - span.start for span, _ in spans}) == 1
    for span, rim in spans:
        assert span.start % stride == 0 <= span.start + rim <= covered
        covered = span.stop - denoiser.HALO
    assert spans[-1][0].stop == cells * stride


def test_grey_saved_as_colour_and_an_image_in_a_batch_give_the_same(model):
    image = noisy(GREY)[:, :41, :37]
    alone = model.denoise(image[0], 0.1)
    assert_close(model.denoise(image.expand(3, -1, -1), 0.1), alone.expand(3, -1, -1))
    assert_close(model.denoise(torch.stack([1 - image, image]).double(), 0.1)[1, 0], alone.double())


@pytest.mark.parametrize(
    ("image", "sigma", "message"),
    [
        (GREY, 25, "25 greys are 0.098"),
        (GREY, float("nan"), "got nan"),
        (255 * GREY, 0.1, "scale of 0 to 1"),
        (GREY.index_fill(1, torch.tensor(3), torch.nan), 0.1, "NaN"),
        (COLOUR.movedim(0, -1), 0.1, r"\(127, 131, 3\)"),
        (GREY.byte(), 0.1, "uint8"),
        (GREY[:, :20], None, "give sigma"),
    ],
)
def test_bad_input_is_named(model, image, sigma, message):
    with pytest.raises(zoo.ZooError, match=message):
        model.denoise(image, sigma)


def test_the_command_line_names_a_bad_file_and_cleans_the_rest(cli, tmp_path):
    (folder := tmp_path / "in").mkdir()
    as_picture(noisy(GREY)).save(folder / "photo.png")
    Image.new("L", (40, 40)).save(folder / "blank.png")
    status, _, error = cli("predict", "convsparse-bsd", folder, "--output", tmp_path / "out", "--set", "sigma=0.1")
    assert status == 1
    assert "blank.png: the image is constant" in error
    cleaned = Image.open(tmp_path / "out" / "photo.png")
    assert cleaned.mode == "L"
    assert psnr(pixels(np.asarray(cleaned)), GREY) > 27
