"""Triplets of frames: drawn at random for training, and all of them for scoring."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from zoo.core.allocator import reusing_memory
from zoo.core.errors import ZooError
from zoo.core.settings import check_range
from zoo.data.step import Step
from zoo.models.sparse.image_model import scoring_generator
from zoo_kernels import cpu_loops

from .footage import Footage
from .linearize import CHUNK_PIXELS, Linearizer, cosines

FILTER = 5
LOOPS_FROM_FRAMES = 200


@dataclass(frozen=True)
class Triplets:
    crop: int = 32
    strides: tuple[int, ...] = (1,)  # one is drawn for each triplet
    gain: float = 0.3  # the largest change of brightness, as a logarithm
    score_test: bool = True  # false while choosing settings

    def __post_init__(self) -> None:
        check_range(self, 8, 4096, "crop")
        check_range(self, 0, 5, "gain")
        if not self.strides or min(self.strides) < 1:
            raise ZooError(f"strides must be one or more positive numbers, got {list(self.strides)}")

    def batches(self, model: Linearizer, footage: Footage, batch_size: int) -> Callable[[Step], dict[str, Tensor]]:
        """Time runs either way, so the motion must be read from the frames. The three are augmented alike."""
        surprise, reach = model.config.surprise, 3 if model.config.surprise else 2
        starts = torch.cat([F.pad(footage.starts(reach * k), (0, 1), value=k) for k in self.strides])

        def batch(step: Step) -> dict[str, Tensor]:
            clips, first, strides = starts[step.rows(len(starts), batch_size)].T
            times = offsets(len(clips), surprise)
            times = torch.where(torch.rand(len(clips), 1) < 0.5, reach - times, times)
            x = footage.crops(clips, first[:, None] + strides[:, None] * times, self.crop).to(model.device)
            draws = torch.rand(3, len(x), 1, 1, 1, device=x.device)
            x = torch.where(draws[0] < 0.5, x.flip(3), x)
            x = torch.where(draws[1] < 0.5, x.flip(2), x)
            x = (x * (self.gain * (2 * draws[2] - 1)).exp()).clamp(max=1)
            return {"frames": x} | ({"delta": model.infer(x)} if model.config.latent else {})

        return batch


def offsets(count: int, surprise: float, generator: torch.Generator | None = None) -> Tensor:
    """(count, 3), in steps: 0, 1, 2 or, by surprise, 0, 1, 3 and 0, 1, 0."""
    draw = torch.rand(count, generator=generator)
    third = torch.where(draw >= surprise, 2, torch.where(draw < surprise / 2, 3, 0))
    return torch.stack([torch.zeros_like(third), torch.ones_like(third), third], 1)


def every_triplet(footage: Footage, stride: int, surprise: float) -> Iterator[Tensor]:
    """Whole frames (N, 3, H, W), a few at a time."""
    generator = scoring_generator()
    for number, clip in enumerate(footage.clips):
        count = len(clip) - (3 if surprise else 2) * stride
        if count > 0:
            numbers = torch.arange(count)[:, None] + stride * offsets(count, surprise, generator)
            for some in numbers.split(max(1, CHUNK_PIXELS // (clip.store.shape[0] * clip.store.shape[1]))):
                yield footage.frames(number, some.flatten()).unflatten(0, some.shape)


def score(model: Linearizer, footage: Footage) -> dict[str, float]:
    """A PSNR is that of the mean squared error over all the triplets, so a still scene cannot carry it."""
    config, values = model.config, defaultdict(list)
    footage.starts((3 if config.surprise else 2) * config.stride)
    moments = torch.zeros(2 * FILTER**2 + 2, 2 * FILTER**2 + 2, dtype=torch.float64)

    def record(name: str, guess: Tensor, truth: Tensor) -> None:
        values[name].append((guess.clamp(0, 1) - truth).square().mean((1, 2, 3)))

    with model.inference(), reusing_memory(model.device), cpu_loops(len(footage) >= LOOPS_FROM_FRAMES):
        for prefix, stride in {"": config.stride, "far_": 2 * config.stride}.items():
            for frames in every_triplet(footage, stride, config.surprise):
                x0, x1, x2 = (frames := frames.to(model.device)).split(1, 1)
                for name, guess in {"psnr": model(x0, x1), "copy_psnr": x1, "pixel_psnr": 2 * x1 - x0}.items():
                    record(prefix + name, guess, x2)
                if not prefix:
                    moments += _moments(frames).cpu() / frames[0, 0].numel()
                if config.latent and not prefix:
                    values["delta"].append(delta := model.infer(frames))
                    record("oracle_psnr", model(x0, x1, delta), x2)
        if config.latent:
            deltas = torch.cat(values.pop("delta"))
            others = iter(
                deltas[torch.randperm(len(deltas), generator=scoring_generator())].split(list(map(len, values["psnr"])))
            )
            for frames, delta in zip(every_triplet(footage, config.stride, config.surprise), others, strict=True):
                x0, x1, x2 = frames.to(model.device).split(1, 1)
                record("sampled_psnr", model(x0, x1, delta), x2)
        for frames in every_triplet(footage, config.stride, surprise=0):
            x0, x1, x2 = frames.to(model.device).split(1, 1)
            z0, z1, z2 = map(model.encode, (x0, x1, x2))
            values["code_cosine"].append(cosines(*map(model.moving, (z0, z1, z2))))
            values["pixel_cosine"].append(cosines(x0, x1, x2))
            record("middle_psnr", model.decode(model.between(z0, z2, 0.5), x1.shape[2:]), x1)
            record("fade_psnr", (x0 + x2) / 2, x1)

    means = {name: torch.cat(parts).double().mean() for name, parts in values.items()}
    moments /= sum(map(len, values["psnr"]))
    explained = moments[-1, :-1] @ torch.linalg.pinv(moments[:-1, :-1], hermitian=True) @ moments[:-1, -1]
    means |= {"mse": means["psnr"], "filter_psnr": moments[-1, -1] - explained}
    in_decibels = {name: -10 * x.clamp(min=1e-10).log10() for name, x in means.items() if name.endswith("psnr")}
    return {name: (means | in_decibels)[name].item() for name in model.metrics if name in means}


def _moments(frames: Tensor) -> Tensor:
    """The sums of products among a pixel's neighbours in two frames, a constant, and its value in the third."""
    around = F.unfold(F.pad(frames[:, :2], (FILTER // 2,) * 4, "replicate"), FILTER)
    rows = torch.cat([around, torch.ones_like(around[:, :1]), frames[:, 2:].flatten(2)], 1).double()
    return (rows @ rows.mT).sum(0)
