"""From a network that cleans small grey images at a known noise level, to any photo."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import TYPE_CHECKING, Any, ClassVar

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from zoo.core.allocator import reusing_memory
from zoo.core.errors import ZooError
from zoo.core.results import attempts
from zoo.data.folders import named_images, shown_images
from zoo.data.images import ImageInput
from zoo_kernels import cpu_loops
from zoo_kernels._dispatch import uses_numba

from .image_model import ImageModel, as_picture, check_image, scoring_generator
from .noise import LEAST_SIDE, noise_level
from .photos import Photos

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TILE, HALO = 448, 32  # the most that a tile keeps of a side, and its rim, which only gives context
LEAST_TILE = 160  # a side is cut no finer for the sake of idle threads
GPU_TILES = 16
LOOPS_FROM_PIXELS = 500_000
LEAST_SIGMA = 0.4 / 255  # rounding to 256 greys alone adds 0.29
LEAST_TRAINED_SIGMA = 5 / 255  # below it, the network's own error would exceed the noise
MOST_VALUE = 8.0  # of a pixel under the strongest noise
COARSE_RATIO = 0.75  # halving an image halves white noise; noise that keeps this share is not white
# Brightness and two colour differences. The rows are orthonormal, so white noise stays white and of its level.
OPPONENT = F.normalize(torch.tensor([[1.0, 1, 1], [1, 0, -1], [1, -2, 1]], device="cpu"))
COARSE_SCALES = 0, 2, 2  # of each plane; in brightness, coarse noise cannot be told from texture


class Denoiser(ImageModel):
    """`forward(noisy, sigma)` takes (N, 1, H, W) and (N,). The config has `stride` and `filter_size`."""

    task = "image-to-image"
    metrics: ClassVar = {
        "psnr_25": "PSNR at sigma 25 (dB)",
        "psnr_15": "PSNR at sigma 15 (dB)",
        "psnr_50": "PSNR at sigma 50 (dB)",
        "noisy_psnr_25": "PSNR of the input at sigma 25 (dB)",
        "sigma_error_25": "Mean error of the estimated sigma, at 25",
    }
    usage = 'model.predict("photo.jpg").save("clean.png")  # or pass sigma=25 / 255'

    def predict(self, image: ImageInput, sigma: float | None = None) -> Image.Image:  # type: ignore[override]
        """The photo without its noise, grey if it was grey. `sigma` is as for `denoise`."""
        return as_picture(self.denoise(self.read(image, self.config.filter_size, None), sigma))

    def predict_arguments(self, arguments: Sequence[str], sigma: float | None = None) -> Iterator[tuple[str, Any]]:
        _check_sigma(sigma)
        return attempts(named_images(arguments), lambda file: self.predict(file, sigma))

    def denoise(self, pixels: Tensor, sigma: float | None = None) -> Tensor:
        """Clean images in [0, 1], of the shape, type and device of `pixels`.

        Args:
            pixels: Floats on a scale of 0 to 1, clipped or not: (H, W), (C, H, W) or (N, C, H, W), with C 1 or 3.
            sigma: The deviation of white noise on that scale. By default it is estimated for each image and colour
                plane, and coarser colour noise, such as JPEG leaves, is removed too.
        """
        _check_sigma(sigma)
        pixels = torch.as_tensor(pixels)
        shape = (1,) * (4 - pixels.ndim) + tuple(pixels.shape)
        if not pixels.is_floating_point() or not 2 <= pixels.ndim <= 4 or shape[1] not in (1, 3):
            raise ZooError(
                f"pixels must be floats of (H, W), (C, H, W) or (N, C, H, W) with 1 or 3 channels, got {pixels.dtype} "
                f"of {tuple(pixels.shape)}; `predict` takes files and other arrays"
            )
        clean = pixels.new_empty(shape)
        with self.inference(), cpu_loops(pixels.numel() >= LOOPS_FROM_PIXELS):
            for image, out in zip(pixels.reshape(shape), clean, strict=True):
                out.copy_(self._clean_image(image.to(self.device, torch.float32), sigma)).clamp_(0, 1)
        return clean.view(pixels.shape)

    def _clean_image(self, image: Tensor, sigma: float | None) -> Tensor:
        check_image(image, self.config.filter_size)
        if max(-image.min(), image.max()) > MOST_VALUE:
            raise ZooError(f"pixels must be on a scale of 0 to 1, got {image.min():.4g} to {image.max():.4g}")
        if sigma is None and min(image.shape[1:]) < LEAST_SIDE:
            raise ZooError(f"estimating the noise needs {LEAST_SIDE} pixels a side: give sigma")
        clipped = ((image == 0) | (image == 1)).any(0)
        if all(torch.equal(plane, image[0]) for plane in image[1:]):  # grey saved as colour has one noise, not three
            return self._clean_plane(image[0], sigma, clipped, 0)
        clean = torch.zeros_like(image)
        for axis, scales in zip(OPPONENT.to(image), COARSE_SCALES, strict=True):
            plane = self._clean_plane(torch.einsum("c,chw->hw", axis, image), sigma, clipped, scales)
            clean.addcmul_(axis[:, None, None], plane)
        return clean

    def _clean_plane(self, plane: Tensor, sigma: float | None, clipped: Tensor, scales: int) -> Tensor:
        if sigma is None:
            sigma = noise_level(plane, clipped)
            if scales and min(plane.shape) >= 2 * LEAST_SIDE:
                half, half_clipped = F.avg_pool2d(plane[None], 2, ceil_mode=True)[0], clipped[::2, ::2]
                if noise_level(half, half_clipped) > max(COARSE_RATIO * sigma, LEAST_SIGMA):
                    change = self._clean_plane(half, None, half_clipped, scales - 1) - half
                    change = F.interpolate(change[None, None], scale_factor=2, mode="bicubic")[0, 0]
                    plane = plane + change[: plane.shape[0], : plane.shape[1]]
        if sigma < LEAST_SIGMA:
            return plane
        level = max(sigma, LEAST_TRAINED_SIGMA)  # a small correction grows as the noise's variance (Tweedie)
        threads = torch.get_num_threads() if uses_numba(plane) else 1  # the CPU loops give each a tile
        return self._tiled(plane, level, threads).lerp_(plane, 1 - (sigma / level) ** 2)

    def _tiled(self, plane: Tensor, sigma: float, least_tiles: int = 1) -> Tensor:
        (height, width), stride = plane.shape, self.config.stride
        plane = F.pad(plane[None], (0, -width % stride, 0, -height % stride), "reflect")[0]
        across = _spans(plane.shape[1], stride)
        tiles = list(product(_spans(plane.shape[0], stride, least_tiles // len(across)), across))
        clean, count = torch.empty_like(plane), torch.get_num_threads() if plane.is_cpu else GPU_TILES
        with reusing_memory(plane.device):
            for batch in (tiles[first : first + count] for first in range(0, len(tiles), count)):
                noisy = torch.stack([plane[rows, columns] for (rows, _), (columns, _) in batch])[:, None]
                cleaned = self(noisy, plane.new_full((len(batch),), sigma))[:, 0]
                for ((rows, top), (columns, left)), tile in zip(batch, cleaned, strict=True):
                    clean[rows, columns][top:, left:] = tile[top:, left:]  # later tiles write over its other rims
        return clean[:height, :width]

    def _trials(self, photos: Photos, sigma: float) -> Iterator[tuple[Tensor, Tensor]]:
        generator = scoring_generator()
        for clean in map(photos.__getitem__, range(len(photos))):
            if min(clean.shape[1:]) >= self.config.filter_size:
                yield (
                    clean[0].to(self.device),
                    (clean + sigma * torch.randn(clean.shape, generator=generator))[0].to(self.device),
                )

    def psnr(self, photos: Photos, sigma: float) -> float:
        with self.inference(), cpu_loops(len(photos.pixels) >= LOOPS_FROM_PIXELS):
            return _mean([psnr(self._tiled(y, sigma).clamp(0, 1), x) for x, y in self._trials(photos, sigma)])

    def score(self, photos: Photos) -> dict[str, float]:
        results = {f"psnr_{level}": self.psnr(photos, level / 255) for level in (25, 15, 50)}
        inputs = [
            (psnr(noisy, clean), abs(255 * noise_level(noisy, torch.zeros_like(noisy)) - 25))
            for clean, noisy in self._trials(photos, 25 / 255)
            if min(clean.shape) >= LEAST_SIDE
        ]
        return results | dict(
            zip(("noisy_psnr_25", "sigma_error_25"), map(_mean, zip(*inputs, strict=True)), strict=False)
        )

    def sample_outputs(self) -> tuple[float, ...]:
        pixels = torch.linspace(0, 1, 24) + 0.1 * torch.randn(24, 24, generator=scoring_generator())
        return tuple(self.denoise(pixels, 0.1).diagonal()[::3].tolist())

    def figure(self, inputs: Sequence[ImageInput] = ()) -> "Figure":
        """Of the inputs as they are, or of the samples with noise added."""
        from .figures import before_and_after

        images = [self.read(image, LEAST_SIDE, None) for image in shown_images(inputs)]
        return before_and_after(self, images, None if inputs else 25 / 255)


def psnr(image: Tensor, clean: Tensor) -> float:
    return -10 * F.mse_loss(image, clean).clamp(min=1e-10).log10().item()


def _mean(values: Sequence[float]) -> float:
    if not values:
        raise ZooError("every image to score is smaller than a filter")
    return sum(values) / len(values)


def _check_sigma(sigma: float | None) -> None:
    if sigma is not None and not 0 <= sigma <= 1:
        raise ZooError(f"sigma is on the pixels' scale of 0 to 1, so 25 greys are {25 / 255:.3f}; got {sigma}")


def _spans(side: int, stride: int, wanted: int = 1) -> list[tuple[slice, int]]:
    """Tiles of one length that cover a side, on the stride's grid, each with the rim at its start."""
    count = max(-(-(side - 2 * HALO) // TILE), min(wanted, side // LEAST_TILE))
    if count <= 1:
        return [(slice(0, side), 0)]
    cells, halo = side // stride, -(-HALO // stride)
    inner = -(-(cells - 2 * halo) // count)
    starts = [min(n * inner, cells - inner - 2 * halo) for n in range(count)]
    return [(slice(stride * at, stride * (at + inner + 2 * halo)), stride * halo if at else 0) for at in starts]
