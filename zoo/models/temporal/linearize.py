"""Learning to linearize (Goroshin, Mathieu and LeCun 2015): codes in which video moves along straight lines."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from zoo.core.errors import ZooError
from zoo.core.model import Model
from zoo.data.datasets import locate
from zoo.data.images import ImageInput, read_whole
from zoo.models.sparse.image_model import as_picture, scoring_generator
from zoo_kernels import cpu_loops

from .footage import ClipSplits, scaled
from .networks import LinearizerConfig, build_network

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MEAN, SPREAD = 0.4, 0.25  # of grey pixels, roughly
MOST_DELTA = 3.0
CHUNK_PIXELS, LOOPS_FROM_PIXELS = 2**16, 2**17
MOST_FRAMES, MOST_PIXELS = 256, 2**22


class Linearizer(Model):
    """`L = 0.5 |G(z^) - x_t+1|^2 - lambda cos(z_t - z_t-1, z_t+1 - z_t)`, where `z^` is extrapolated from two codes."""

    architecture = "linearizer"
    config_class = LinearizerConfig
    task = "image-to-image"
    summary = (
        "A network that learnt to linearize video (Goroshin, Mathieu and LeCun, 2015). It predicts a frame by "
        "carrying on the straight line through the codes of the two before it, and fills in the frames between two."
    )
    metrics: ClassVar = {
        "psnr": "PSNR of the predicted frame (dB)",
        "copy_psnr": "The same for copying the last frame",
        "pixel_psnr": "The same for extrapolating pixels",
        "filter_psnr": "The same for the best linear 5x5 filter of both frames, fitted to the scored frames",
        "mse": "Mean squared error of the predicted frame",
        "oracle_psnr": "PSNR with delta fitted to the answer (an oracle)",
        "sampled_psnr": "PSNR with another triplet's delta",
        "far_psnr": "PSNR at twice the step",
        "far_copy_psnr": "The same for copying",
        "far_pixel_psnr": "The same for extrapolating pixels",
        "code_cosine": "Cosine of successive steps of the extrapolated code",
        "pixel_cosine": "Cosine of successive steps of the pixels",
        "middle_psnr": "PSNR of the interpolated middle frame",
        "fade_psnr": "The same for a cross-fade",
    }
    usage = (
        'model.predict("1.png", "2.png").save("3.png")\n'
        'first, *rest = model.interpolate("1.png", "2.png", frames=5)\n'
        'first.save("between.gif", save_all=True, append_images=rest)'
    )
    commands = ("interpolate",)
    config: LinearizerConfig

    def __init__(self, config: LinearizerConfig) -> None:
        super().__init__(config)
        self.network = build_network(config)
        if config.latent:  # not zero, or neither it nor delta would ever move
            self.W = nn.Parameter(
                0.5 * torch.randn(config.latent, math.prod(self.network.moving_shape)) / config.latent**0.5
            )

    def encode(self, pixels: Tensor) -> Tensor:
        """The codes (N, parts, C, H', W') of grey frames (N, 1, H, W) in [0, 1]."""
        rows, columns = (-side % self.network.grain for side in pixels.shape[2:])
        padded = F.pad(pixels, (0, columns, 0, rows), "replicate") if rows or columns else pixels
        return self.network.encode((padded - MEAN) / SPREAD)

    def decode(self, z: Tensor, size: Sequence[int]) -> Tensor:
        """Frames of `size`, not clipped."""
        return self.network.decode(z)[:, :, : size[0], : size[1]] * SPREAD + MEAN

    def extrapolate(self, before: Tensor, now: Tensor, delta: Tensor | None = None) -> Tensor:
        """`z^`: magnitudes are averaged, and the rest goes on by `2 z_t - z_t-1`, as `delta` (N, latent) bends it."""
        if self.config.network == "deep-1":
            return torch.cat([before, now], 1)
        still = self.network.still_parts
        if not self.config.latent:  # in one pass: halfway, and twice as far
            return before.lerp(now, before.new_tensor([0.5] * still + [2] * (now.shape[1] - still)).view(-1, 1, 1, 1))
        p, step = now[:, still:], (now - before)[:, still:]
        gain = 0 if delta is None else (delta @ self.W).unflatten(1, self.network.moving_shape)
        moved = p + gain * (p + step) if self.config.latent_form == "talk" else p + (1 + gain) * step
        return torch.cat([(before + now)[:, :still] / 2, moved], 1)

    def between(self, first: Tensor, last: Tensor, tau: float) -> Tensor:
        z = first.lerp(last, tau)
        return torch.cat([z, z], 1) if self.config.network == "deep-1" else z

    def forward(self, before: Tensor, now: Tensor, delta: Tensor | None = None) -> Tensor:
        """The next frames, from grey (N, 1, H, W) in [0, 1]. With no `delta`, it is zero."""
        z0, z1 = self.encode(torch.cat([before, now])).chunk(2)
        return self.decode(self.extrapolate(z0, z1, delta), now.shape[2:]).clamp(0, 1)

    def next_frames(self, before: Tensor, now: Tensor) -> Tensor:
        """`forward` with no gradients, a few frames at a time so that their maps stay in a CPU's cache."""
        count = max(1, CHUNK_PIXELS // now[0].numel()) if now.is_cpu else len(now)
        with self.inference(), cpu_loops(now.numel() >= LOOPS_FROM_PIXELS):
            return torch.cat([self(*pair) for pair in zip(before.split(count), now.split(count), strict=True)])

    def loss(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """For `frames` (N, 3, H, W) and, with a latent variable, the `delta` that `infer` found for them."""
        config, (x0, x1, x2) = self.config, batch["frames"].split(1, 1)
        z0, z1, z2 = self.encode(torch.cat([x0, x1, x2])).chunk(3)
        terms = {"prediction": self._errors(self.extrapolate(z0, z1, batch.get("delta")), x2).mean()}
        if config.curvature:
            terms["curvature"] = -config.curvature * cosines(*(self.moving(z) for z in (z0, z1, z2))).mean()
        if config.interpolation:
            few = slice(len(x1) // 4 + 1)  # it is the easier task
            terms["interpolation"] = (
                config.interpolation * self._errors(self.between(z0[few], z2[few], 0.5), x1[few]).mean()
            )
        return terms

    def infer(self, frames: Tensor) -> Tensor:
        """Algorithm 1's inner loop: each triplet's delta, by descent through the decoder alone. It sees the answer."""
        with torch.no_grad():
            z0, z1 = self.encode(torch.cat([frames[:, :1], frames[:, 1:2]])).chunk(2)
        delta = frames.new_zeros(len(frames), self.config.latent)
        rate = self.config.inner_rate * 32**2 / frames[0, 0].numel()
        for _ in range(self.config.inner_steps):
            with torch.enable_grad():
                errors = self._errors(self.extrapolate(z0, z1, delta.requires_grad_()), frames[:, 2:])
                (gradient,) = torch.autograd.grad(errors.sum(), delta)
            delta = (delta.detach() - rate * gradient).clamp(-MOST_DELTA, MOST_DELTA)
        return delta

    def moving(self, z: Tensor) -> Tensor:
        return z[:, self.network.still_parts :]

    def _errors(self, z: Tensor, target: Tensor) -> Tensor:
        return 0.5 * (self.decode(z, target.shape[2:]) - target).square().sum((1, 2, 3))

    def predict(self, before: ImageInput, now: ImageInput, side: int | None = None) -> Image.Image:  # type: ignore[override]
        """The frame after two. They are scaled down to a shorter side of `side`, by default that of training."""
        return as_picture(self.next_frames(*self.read(before, now, side))[:, 0])

    def interpolate(
        self, first: ImageInput, last: ImageInput, frames: int = 9, side: int | None = None
    ) -> list[Image.Image]:
        """`frames` frames from `first` to `last`, both included, decoded along the line between their codes."""
        if not 2 <= frames <= MOST_FRAMES:
            raise ZooError(f"frames must be from 2 to {MOST_FRAMES}, got {frames}")
        with self.inference():
            pixels = self.read(first, last, side)
            a, b = map(self.encode, pixels)
            codes = (self.between(a, b, step / (frames - 1)) for step in range(frames))
            return [as_picture(self.decode(z, pixels[0].shape[2:])[:, 0]) for z in codes]

    def read(self, first: ImageInput, second: ImageInput, side: int | None = None) -> tuple[Tensor, Tensor]:
        """Each as (colours, 1, H, W): a colour is treated as a grey frame."""
        config, a, b = self.config, read_whole(first), read_whole(second)
        if a.shape[:2] != b.shape[:2]:
            x, y = (os.fspath(x) if isinstance(x, str | os.PathLike) else "a frame" for x in (first, second))
            raise ZooError(f"{x} is {a.shape[1]}x{a.shape[0]}, but {y} is {b.shape[1]}x{b.shape[0]}")
        if side is not None and (not 1 <= side <= MOST_PIXELS**0.5 or (config.is_deep and side != config.frame_side)):
            allowed = config.frame_side if config.is_deep else f"from 1 to {MOST_PIXELS**0.5:.0f}"
            raise ZooError(f"side must be {allowed} for this model, got {side}")
        small = np.broadcast_arrays(*(scaled(frame, side or config.frame_side, config.square) for frame in (a, b)))
        if (area := small[0].shape[0] * small[0].shape[1]) > MOST_PIXELS:
            raise ZooError(f"frames of {area:,} pixels are over the limit of {MOST_PIXELS:,}: give a smaller side")
        pixels = self.like_weights(torch.from_numpy(np.stack(small)).movedim(3, 1)[:, :, None]) / 255
        return pixels[0], pixels[1]

    def predict_arguments(self, arguments: Sequence[str], side: int | None = None) -> Iterator[tuple[str, Any]]:
        """Two frames, or one clip, whose last two are taken."""
        from .samples import last_frames

        if len(arguments) not in (1, 2):
            raise ZooError(f"give two frames, or one clip, but got {len(arguments)} inputs")
        before, now = arguments if len(arguments) == 2 else last_frames(arguments[0], 2)
        yield arguments[-1], self.predict(before, now, side)

    def evaluate(self, data: str | os.PathLike[str] | None = None) -> dict[str, float]:
        from .triplets import score

        config = self.config
        return score(self, ClipSplits.of(locate(data, self.record.dataset), config.frame_side, config.square, 1).scored)

    def sample_outputs(self) -> tuple[float, ...]:
        with self.inference():
            frames = torch.rand(2, 1, 1, 32, 32, generator=scoring_generator()).to(self.device)
            return tuple(self(*(0.4 + 0.2 * frames))[0, 0, 16, 8:14].tolist())

    def figure(self, inputs: Any = ()) -> "Figure":
        from .figures import strips

        return strips(self, inputs)

    def animation(self, inputs: Any = ()) -> list[Image.Image]:
        from .figures import morphing

        return morphing(self, inputs)


def cosines(first: Tensor, second: Tensor, third: Tensor) -> Tensor:
    """Between each example's two steps. It is 1 along a straight line, and 0 where a step is zero."""
    return F.cosine_similarity((second - first).flatten(1), (third - second).flatten(1), eps=1e-4)
