"""The one image reader, for training and prediction alike."""

import io
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from zoo.core.errors import ZooError
from zoo.core.results import attempt

type ImageInput = str | os.PathLike[str] | bytes | Image.Image | np.ndarray | Tensor

SAMPLES = Path(__file__).with_name("samples")
FAINTEST_INK = 0.1  # from the paper's shade; a blank page's grain is not stretched to white
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
MOST_PIXELS = 120_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "PPM")
SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif", ".ppm", ".pgm"}


def read_image(source: ImageInput, size: int, channels: int = 3) -> np.ndarray:
    """The picture as a person sees it, as uint8 (size, size, channels).

    It is turned upright, laid over white, and its central square is scaled to `size`.
    """
    with faults_of(source):
        image = _as_seen(_open(source, size), channels)
        side = min(image.size)
        left, top = (image.width - side) / 2, (image.height - side) / 2
        square = image.resize((size, size), Image.Resampling.BICUBIC, (left, top, left + side, top + side), 3.0)
    return np.asarray(square).reshape(size, size, channels)


def read_whole(source: ImageInput, channels: int | None = None) -> np.ndarray:
    """As `read_image`, but neither cropped nor scaled. With no `channels`, a grey file has one."""
    with faults_of(source):
        return np.atleast_3d(np.array(_as_seen(_open(source, None), channels)))


def short_side(source: ImageInput, enough: int) -> int:
    """An image's shorter side, or `enough` if it is longer."""
    with faults_of(source):
        return min(*_open(source, enough).size, enough)


def read_batches[T](
    images: Iterable[ImageInput], read: Callable[[ImageInput], T], size: int
) -> Iterator[list[T | ZooError]]:
    """`read` of each image, `size` at a time on several threads, with the error in place of one that fails."""
    tried = partial(attempt, read)
    for batch in batched(images, size):
        # Only files go to the threads: one PIL image, listed twice, cannot be loaded by two.
        if len(batch) > 1 and all(isinstance(image, str | os.PathLike | bytes) for image in batch):
            with ThreadPoolExecutor(torch.get_num_threads()) as readers:
                yield list(readers.map(tried, batch))
        else:
            yield list(map(tried, batch))


def one_or_several(images: Any, answers: Callable[[Iterable[Any]], Iterable[Any]], single_axes: int = 3) -> Any:
    """The answer to an image, or a list for several, where one that fails gives a warning and an empty list."""
    several = isinstance(images, Iterable) and not isinstance(images, str | bytes)
    if isinstance(images, np.ndarray | Tensor):
        several = images.ndim > single_axes
    results = []
    for number, result in enumerate(answers(images if several else [images])):
        if isinstance(result, ZooError):
            if not several:
                raise result
            warnings.warn(f"image {number}: {result}", stacklevel=3)
        results.append([] if isinstance(result, ZooError) else result)
    return results if several else results[0]


def to_pixels(images: Tensor) -> Tensor:
    """From uint8 (N, H, W, C) to what models take: float (N, C, H, W) in [0, 1]."""
    return images.permute(0, 3, 1, 2) / 255


def as_ink(pixels: Tensor) -> Tensor:
    """Writing (N, 1, H, W) as MNIST has it, white on black, whatever its ink and paper. Most of it must be paper."""
    flat = pixels.flatten(1)
    marks = flat - flat.median(1, keepdim=True).values
    darkest, lightest = marks.amin(1, keepdim=True), marks.amax(1, keepdim=True)
    peak = torch.where(lightest >= -darkest, lightest.clamp(min=FAINTEST_INK), darkest.clamp(max=-FAINTEST_INK))
    return (marks / peak).clamp(min=0).view(pixels.shape)


def name_of(source: ImageInput) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "the image"


@contextmanager
def faults_of(source: ImageInput) -> Iterator[None]:
    name = name_of(source)
    try:
        yield
    except Image.UnidentifiedImageError:
        raise ZooError(f"cannot read {name}: it is damaged, or not one of {', '.join(FORMATS)}") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise ZooError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from None


def _as_seen(image: Image.Image, channels: int | None) -> Image.Image:
    if image.width * image.height == 0:
        raise ValueError(f"it is {image.width}x{image.height} pixels")
    if image.getexif().get(0x0112, 1) != 1:
        image = ImageOps.exif_transpose(image)
    grey = channels == 1 if channels else Image.getmodebase(image.mode) == "L"
    return _opaque(image, "L" if grey else "RGB")


def _open(source: ImageInput, size: int | None) -> Image.Image:
    if isinstance(source, Image.Image):
        return source
    if isinstance(source, np.ndarray | Tensor):
        return _from_array(source)
    if not isinstance(source, str | os.PathLike | bytes):
        raise ValueError(f"expected a path, a PIL image, an array or a tensor, got {type(source).__name__}")
    with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file:  # noqa: PTH123
        image = Image.open(file, formats=FORMATS)
        if image.width * image.height > MOST_PIXELS:
            raise ValueError(f"{image.width}x{image.height} is over the limit of {MOST_PIXELS:,} pixels")
        if size:
            image.draft(None, (2 * size, 2 * size))  # a JPEG decodes at down to an eighth of its size
        image.load()
        image.getexif()  # a TIFF reads it from the open file
    return image


def _from_array(source: np.ndarray | Tensor) -> Image.Image:
    if isinstance(source, Tensor):
        source = (source.float() if source.is_floating_point() else source).numpy(force=True)
    array = source[:, :, None] if source.ndim == 2 else source
    if array.ndim == 3 and array.shape[2] not in (1, 3, 4):
        array = array.transpose(1, 2, 0)
    elif source.ndim == 3 and array.shape[0] in (1, 3, 4) and array.shape != (1, 1, array.shape[2]):
        raise ValueError(f"the shape {source.shape} could be (H, W, C) or (C, H, W); pass a PIL image")
    if array.ndim != 3 or array.shape[2] not in (1, 3, 4) or not array.size:
        raise ValueError(f"expected (H, W), (H, W, C) or (C, H, W) with 1, 3 or 4 channels, got {source.shape}")
    if array.dtype != np.uint8:
        top = {"f": 1, "b": 1, "i": 255, "u": 65535 if array.itemsize == 2 else 255}.get(array.dtype.kind)
        if top is None:
            raise ValueError(f"expected numbers, got {array.dtype}")
        if not -1e-3 <= array.min() <= array.max() <= top + 1e-3:
            raise ValueError(f"{array.dtype} values must be from 0 to {top}, got {array.min()} to {array.max()}")
        array = np.rint(array * np.float32(255 / top)).astype(np.uint8)
    return Image.fromarray(array[:, :, 0] if array.shape[2] == 1 else array)


def _opaque(image: Image.Image, mode: str) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow would clip these deep greys at 255, not scale them
        deep = np.asarray(image)
        image = _from_array(deep.astype(np.uint16) if image.mode == "I" and image.format == "PPM" else deep)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)
