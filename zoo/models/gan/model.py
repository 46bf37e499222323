"""LAPGAN: `I_k = up(I_k+1) + G_k(z_k, up(I_k+1), class)`, from the coarsest level to the finest."""

import os
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, ClassVar

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from zoo.core.allocator import reusing_memory
from zoo.core.errors import ZooError, unknown
from zoo.core.model import Model, evaluating
from zoo.core.results import attempts
from zoo.data.datasets import locate
from zoo.data.folders import named_images
from zoo.data.images import ImageInput, read_whole, to_pixels
from zoo.models.sparse.image_model import as_picture
from zoo_kernels import cpu_loops

from .config import LAPGANConfig
from .networks import COLOURS, Generator, Refiner
from .pyramid import down, size_of, up

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_PIXELS = 2**24  # of an enlarged image
MOST_SAMPLED_PIXELS = 2**27  # of all the images of one call
BATCH_PIXELS = {"cpu": 2**16, "cuda": 2**21}
LOOPS_FROM_PIXELS = 2**20
STRIP_PIXELS, LEAST_ROWS = 2**18, 128


class LAPGAN(Model):
    """The generators alone: `duel.py` trains each against its discriminator. With one size, it is a plain GAN."""

    architecture = "lapgan"
    config_class = LAPGANConfig
    task = "unconditional-image-generation"
    summary = (
        "A Laplacian pyramid of generative adversarial networks (Denton, Chintala, Szlam and Fergus, 2015): one "
        "draws a tiny image of a class, and each of the others adds the detail of a finer scale."
    )
    metrics: ClassVar = {
        "frechet_dinov2": "Frechet distance on DINOv2-small features at 56 pixels (not FID)",
        "frechet_dinov2_real": "The same for real images",
        "frechet_pixels": "Frechet distance on 8x8 pixels",
        "frechet_pixels_real": "The same for real images",
        "named": "Samples that convnet-cifar10 names as requested (%)",
        "named_real": "Real images that it names rightly (%)",
        "probed": "Samples that a linear probe of those features names as requested (%)",
        "probed_real": "Real images that the probe names rightly (%)",
        "residual_diversity": "Share of the finest residual's energy that comes from z (%)",
    }
    usage = 'model.sample(1, seed=0)[0].save("sample.png")\nmodel.predict("photo.jpg").save("twice-the-size.png")'
    commands = ("sample", "grid", "nearest")
    config: LAPGANConfig

    def __init__(self, config: LAPGANConfig) -> None:
        super().__init__(config)
        self.levels = nn.ModuleList([Generator(config), *(Refiner(config, k) for k in range(1, len(config.sizes)))])

    def forward(self, noises: Sequence[Tensor], classes: Tensor) -> Tensor:
        """Pixels (N, 3, H, W) in [0, 1], for a draw of `noises` and classes (N, classes), one-hot or mixed."""
        return as_pixels(self.grow(noises, classes)[-1])

    def grow(self, noises: Sequence[Tensor], classes: Tensor) -> list[Tensor]:
        """Each `I_k`, about [-1, 1]. A noise plane sets its level's size; past the last level, that one is reused."""
        images = [self.levels[0](noises[0], classes)]
        for k, z in enumerate(noises[1:], 1):
            images.append(self._refine(images[-1], z, classes, min(k, len(self.levels) - 1)))
        return images

    def noises(self, count: int, doublings: int = 0, generator: torch.Generator | None = None) -> list[Tensor]:
        """Each level's z. They are drawn on the CPU, so that a seed means the same on any device."""
        sizes = [*self.config.sizes[1:], *(self.config.sizes[-1] << k + 1 for k in range(doublings))]
        shapes = [(self.config.noise,), *((1, size, size) for size in sizes)]
        return [self.like_weights(torch.randn(count, *shape, generator=generator)) for shape in shapes]

    def generate(self, labels: Tensor, seed: int | None = None, doublings: int = 0) -> Tensor:
        """Pixels (N, 3, H, W) in [0, 1], an image for each class number in `labels`."""
        pixels = self._enlarged_pixels(self.config.sizes[-1] ** 2, doublings)
        generator, classes = seeded_by(seed), self.one_hot(labels)
        batches = classes.split(max(1, BATCH_PIXELS.get(classes.device.type, 2**18) // pixels))
        memory = reusing_memory(classes.device) if len(batches) > 1 else nullcontext()
        # Inference mode spares each small op some work. Joined outside it, the images are ordinary tensors.
        with evaluating(self), torch.inference_mode(), memory, cpu_loops(len(labels) * pixels >= LOOPS_FROM_PIXELS):
            images = [self(self.noises(len(some), doublings, generator), some) for some in batches]
        return torch.cat(images)

    def sample(
        self, n: int = 1, label: str | None = None, seed: int | None = None, doublings: int = 0
    ) -> list[Image.Image]:
        """`n` images of `label`, or of random classes, each enlarged `doublings` times by the finest generator."""
        most = MOST_SAMPLED_PIXELS // self._enlarged_pixels(self.config.sizes[-1] ** 2, doublings)
        if not 1 <= n <= most:
            raise ZooError(f"n must be from 1 to {most:,} at this size, got {n}")
        if label is None:
            labels = torch.randint(self.config.classes, (n,), generator=seeded_by(seed, stream=1))
        else:
            labels = torch.full((n,), self._number(label))
        return [as_picture(pixels) for pixels in self.generate(labels, seed, doublings)]

    def grid(self, columns: int = 10, seed: int | None = None) -> Image.Image:
        """Samples in one picture, a row for each of the first ten classes."""
        from .figures import class_rows, tiled

        return as_picture(tiled(class_rows(self, columns, seed)))

    def nearest(self, data: str | None = None, n: int = 10, seed: int | None = None) -> Image.Image:
        """`n` samples, each followed by the training images nearest to it in pixels."""
        from .figures import tiled
        from .scoring import beside_nearest

        return as_picture(tiled(beside_nearest(self, locate(data, self.record.dataset), n, seed)))

    def predict(  # type: ignore[override]
        self, image: ImageInput, *, doublings: int = 1, label: str | None = None, seed: int = 0
    ) -> Image.Image:
        """Super-resolution: the image at twice its size, `doublings` times over. The new detail is invented."""
        picture = torch.from_numpy(read_whole(image, COLOURS))
        pixels = self._enlarged_pixels(picture.shape[0] * picture.shape[1], doublings)
        classes = self.one_hot(torch.tensor([self._number(label)] if label else range(self.config.classes)))
        x, generator = 2 * self.like_weights(to_pixels(picture[None])) - 1, seeded_by(seed)
        with self.inference(), reusing_memory(x.device), cpu_loops(pixels >= LOOPS_FROM_PIXELS):
            for _ in range(doublings):
                z = self.like_weights(torch.randn(1, 1, 2 * x.shape[2], 2 * x.shape[3], generator=generator))
                fine = self._refine(x, z, classes.mean(0, keepdim=True), len(self.levels) - 1)
                x = fine + up(x - down(fine, size_of(x)), size_of(fine))  # a photo's coarse part needs no repair
        return as_picture(as_pixels(x[0]))

    def predict_arguments(
        self, arguments: Sequence[str], doublings: int = 1, label: str | None = None, seed: int = 0
    ) -> Iterator[tuple[str, Any]]:
        files = named_images(arguments)
        return attempts(files, lambda file: self.predict(file, doublings=doublings, label=label, seed=seed))

    def evaluate(self, data: str | os.PathLike[str] | None = None) -> dict[str, float]:
        from .scoring import Real, score

        return score(self, Real.of(locate(data, self.record.dataset), self.config))

    def sample_outputs(self) -> tuple[float, ...]:
        return tuple(self.generate(torch.arange(2) % self.config.classes, seed=0)[:, :, 1, 1].flatten().tolist())

    def figure(self, inputs: Any = ()) -> "Figure":
        from .figures import enlargements, samples

        return enlargements(self, inputs) if inputs else samples(self)

    def animation(self, inputs: Any = ()) -> list[Image.Image]:
        from .figures import growing

        if inputs:
            raise ZooError("the animation shows samples as they grow, and takes no input")
        return growing(self)

    def one_hot(self, labels: Tensor) -> Tensor:
        return self.like_weights(F.one_hot(labels, self.config.classes))

    def _refine(self, coarse: Tensor, z: Tensor, classes: Tensor, level: int) -> Tensor:
        low = up(coarse, size_of(z))
        refiner, rows = self.levels[level], max(LEAST_ROWS, STRIP_PIXELS // z.shape[3] // 2 * 2)
        if torch.compiler.is_compiling() or refiner.training or z.shape[2] <= rows:
            return low + refiner(z, classes, low)
        reach, strips = 2 * (self.config.depth + 1), []  # in strips, whose maps stay small
        for top in range(0, z.shape[2], rows):
            seen = slice(max(top - reach, 0), top + rows + reach)
            strips.append(refiner(z[:, :, seen], classes, low[:, :, seen])[:, :, top - seen.start :][:, :, :rows])
        return low + torch.cat(strips, 2)

    def _number(self, label: str) -> int:
        if not self.config.labels:
            raise ZooError(f"this model was trained without classes, so it takes no label, but got {label!r}")
        if label not in self.config.labels:
            raise unknown("label", str(label), self.config.labels)
        return self.config.labels.index(label)

    def _enlarged_pixels(self, pixels: int, doublings: int) -> int:
        if doublings and len(self.levels) == 1:
            raise ZooError("a plain GAN has no level that adds detail, so it cannot enlarge an image")
        if not 0 <= doublings <= 12 or pixels * 4**doublings > MOST_PIXELS:
            raise ZooError(f"cannot double {pixels:,} pixels {doublings} times: the limit is {MOST_PIXELS:,} pixels")
        return pixels * 4**doublings


def as_pixels(images: Tensor) -> Tensor:
    """Only the finished image is clipped: a residual is signed, and a coarse image may overshoot."""
    return (images / 2 + 0.5).clamp(0, 1)


def seeded_by(seed: int | None, stream: int = 0) -> torch.Generator | None:
    if seed is not None and not 0 <= seed < 2**31:
        raise ZooError(f"seed must be from 0 to {2**31 - 1}, got {seed}")
    return None if seed is None else torch.Generator().manual_seed(2 * seed + stream)
