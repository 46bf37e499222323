import io

import numpy as np
import pytest
import torch
from PIL import Image

from zoo import ZooError
from zoo.data.images import SAMPLES, read_image

PICTURE = Image.open(SAMPLES / "cat.jpg").resize((48, 32))
ARRAY = np.asarray(PICTURE)
EXPECTED = ARRAY[:, 8:40]


def encoded(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options | ({"quality": 95} if kind in ("JPEG", "WEBP") else {}))
    return file.getvalue()


def distance(source, expected=EXPECTED):
    return np.abs(read_image(source, 32).astype(float) - expected).mean()


@pytest.mark.parametrize(
    ("mode", "kind", "error"),
    [("RGB", "PNG", 0), ("RGBA", "PNG", 0), ("RGB", "TIFF", 0), ("RGB", "BMP", 0), ("CMYK", "TIFF", 0),
     ("RGB", "WEBP", 5), ("RGB", "JPEG", 5), ("CMYK", "JPEG", 5), ("P", "PNG", 4), ("P", "GIF", 4)],
)  # fmt: skip
def test_one_picture_in_every_form(mode, kind, error):
    assert distance(encoded(PICTURE.quantize() if mode == "P" else PICTURE.convert(mode), kind)) <= error


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
def test_greys_of_eight_and_sixteen_bits(kind, scale):
    grey = np.asarray(PICTURE.convert("L"))
    assert distance(encoded(Image.fromarray(grey * scale), kind), grey[:, 8:40, None]) == 0


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_exif_orientation(kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    sideways = encoded(PICTURE.transpose(Image.Transpose.ROTATE_90), kind, exif=exif)
    assert distance(sideways) < 5
    assert distance(Image.open(io.BytesIO(sideways))) < 5


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_transparency_is_over_white(mode):
    options = {"transparency": 0} if mode == "P" else {}
    assert distance(encoded(Image.new(mode, (8, 8)), "PNG", **options), 255) == 0


@pytest.mark.parametrize("size", [(1, 1), (20, 600), (4000, 3000)])
def test_any_size(size):
    assert distance(encoded(Image.new("RGB", size, (200, 100, 50)), "JPEG"), (200, 100, 50)) < 2


@pytest.mark.parametrize(
    "array",
    [ARRAY, ARRAY / 255, ARRAY.astype(int), ARRAY.transpose(2, 0, 1), torch.tensor(ARRAY).permute(2, 0, 1) / 255],
)
def test_arrays_and_tensors(array):
    assert distance(array) == 0


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (ARRAY.astype(float), "from 0 to 1, got"),
        (ARRAY / 127 - 1, "from 0 to 1, got -"),
        (np.full((8, 8), np.nan), "nan"),
        (np.zeros((5, 8, 8)), r"\(5, 8, 8\)"),
        (np.zeros((3, 8, 3)), "could be"),
        (b"not an image", "damaged"),
        (encoded(PICTURE, "JPEG")[:-200], "truncated"),
        (b"P5 12000 11000 255 ", "over the limit"),
        ("absent.jpg", "absent.jpg: No such file"),
        (7, "got int"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_bad_input_is_named(source, message):
    with pytest.raises(ZooError, match=message):
        read_image(source, 32)
