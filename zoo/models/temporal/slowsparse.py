"""The slow and sparse auto-encoder, kept with the banks that it is compared with."""

import os
from collections import defaultdict
from typing import TYPE_CHECKING, ClassVar, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zoo.core.allocator import reusing_memory
from zoo.core.errors import ZooError
from zoo.data.datasets import load_images, locate
from zoo.data.images import to_pixels
from zoo.data.store import Images
from zoo.models.gan.judge import CIFAR10
from zoo.models.gan.scoring import linear_probe
from zoo.models.sparse.coder import Coder
from zoo.models.sparse.image_model import check_image, scoring_generator
from zoo.models.sparse.photos import Photos

from .banks import CLASSES, CROP, STRIDE, WINDOW, Bank, SlowSparseConfig, pooled
from .footage import ClipSplits, Footage

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NEAR = 2  # frames either way that count as neighbours
MOST_FRAMES, MOST_PATCHES = 100, 4000  # of a clip, and in all, that are searched
PROBED = 5000  # images a split
TITLES = {
    "slow": "slow and sparse",
    "sparse": "sparse only",
    "group": "group sparse",
    "drlim": "DrLIM",
    "supervised": "supervised on CIFAR-10",
    "random": "random filters",
    "pixels": "whitened pixels",
}


class SlowSparse(Coder):
    architecture = "slow-sparse"
    config_class = SlowSparseConfig
    summary = (
        "A convolutional auto-encoder whose pooled features are sparse, and change slowly from frame to frame "
        "(Goroshin, Bruna, Tompson, Eigen and LeCun, 2015). The filters that it is compared with are kept beside it."
    )
    usage = 'print(model.predict("photo.jpg").shape)  # (rows, columns, pools), four pixels apart'
    metrics: ClassVar = {
        f"{measure}_{name}": f"{words}: {title}"
        for measure, words in {
            "retrieval": "Retrieval of neighbouring frames, mean average precision (%)",
            "probe": "CIFAR-10 linear probe (%)",
        }.items()
        for name, title in TITLES.items()
    }
    most_values = 2**26
    config: SlowSparseConfig

    def __init__(self, config: SlowSparseConfig) -> None:
        super().__init__(config)
        first = torch.get_rng_state()
        self.banks = nn.ModuleDict()
        for name in ("slow", *config.rivals):
            torch.set_rng_state(first)  # all start from the same filters
            self.banks[name] = Bank(config, name)  # type: ignore[arg-type]

    def bank(self, name: str) -> Bank:
        return cast(Bank, self.banks[name])

    def whiten(self, pixels: Tensor) -> Tensor:
        return self.whitening.images(pixels)

    def encode(self, y: Tensor) -> Tensor:
        return self.banks["slow"](y)

    def features(self, z: Tensor) -> Tensor:
        return pooled(z)

    def maps(self, pixels: Tensor, stride: int | None) -> Tensor:
        apart = STRIDE * WINDOW // 2
        if stride and stride % apart:
            raise ZooError(f"the pools are {apart} pixels apart, so stride must be a multiple of that, got {stride}")
        check_image(pixels, STRIDE * WINDOW)
        self.check_size(pixels.numel() // apart**2 * self.config.atoms // 4)
        every = (stride or apart) // apart
        return self(pixels[None])[0, :, ::every, ::every].movedim(0, 2)

    def sample_outputs(self) -> tuple[float, ...]:
        with self.inference():
            return tuple(
                self(torch.rand(4, 1, CROP, CROP, generator=scoring_generator()).to(self.device))
                .mean((1, 2, 3))
                .tolist()
            )

    def compared(self, pixels: Tensor) -> dict[str, Tensor]:
        """Each bank's pools, and the whitened pixels, as unit rows on the CPU."""
        parts = defaultdict(list)
        with self.inference(), reusing_memory(self.device):
            for some in pixels.split(100):
                y = self.whiten(some.to(self.device))
                for name, x in ({name: pooled(bank(y)) for name, bank in self.banks.items()} | {"pixels": y}).items():
                    parts[name].append(F.normalize(x.flatten(1)).cpu())
        return {name: torch.cat(rows) for name, rows in parts.items()}

    def results(self, footage: Footage) -> dict[str, float]:
        """The probe comes with the supervised bank, as both need CIFAR-10."""
        patches, tracks, times = tiles(footage)
        neighbours = (tracks[:, None] == tracks) & ((times[:, None] - times).abs() <= NEAR)
        results = {
            f"retrieval_{name}": 100 * average_precision(x, neighbours) for name, x in self.compared(patches).items()
        }
        if "supervised" in self.banks:
            train, test = (cifar10(split)[:PROBED] for split in ("train", "test"))
            known, asked = (self.compared(to_pixels(images.read())) for images in (train, test))
            for name in known:
                answers = linear_probe(known[name], train.labels)(asked[name])
                results[f"probe_{name}"] = 100 * (answers == test.labels).double().mean().item()
        return results

    def evaluate(self, data: str | os.PathLike[str] | None = None) -> dict[str, float]:
        source = locate(data, self.record.dataset)
        return self.results(ClipSplits.of(source, self.config.frame_side, False, CROP).scored)

    def draw(self, photos: Photos) -> "Figure":
        from .figures import filter_banks

        return filter_banks(self)


def cifar10(split: str) -> Images:
    """In grey."""
    source = locate(None, CIFAR10)
    if (images := load_images(source, split, CROP, 1)) is None or len(images.names) > CLASSES:
        raise ZooError(f"{source} needs a {split} split of at most {CLASSES} classes")
    return images


def tiles(footage: Footage) -> tuple[Tensor, Tensor, Tensor]:
    """Patches (N, 1, CROP, CROP) that tile the clips' first frames, with each one's place in a clip, and its time."""
    footage.starts(1)
    tracks: list[Tensor] = []
    for clip in range(len(footage.clips)):
        if sum(map(len, tracks)) < MOST_PATCHES and len(frames := footage.frames(clip, slice(MOST_FRAMES))) > 1:
            tracks += (
                frames.unfold(1, CROP, CROP)
                .unfold(2, CROP, CROP)
                .flatten(1, 2)
                .unbind(1)[: MOST_PATCHES // len(frames)]
            )
    lengths = torch.tensor([len(track) for track in tracks])
    return (
        torch.cat(tracks)[:, None],
        torch.repeat_interleave(lengths),
        torch.cat([torch.arange(len(x)) for x in tracks]),
    )


def average_precision(features: Tensor, relevant: Tensor) -> float:
    """Each row asks for its `relevant` rows among all the others, by inner product. A tie counts against it."""
    total = 0.0
    for rows in torch.arange(len(features)).split(256):
        scores, wanted = features[rows] @ features.T, relevant[rows]
        scores[range(len(rows)), rows], wanted[range(len(rows)), rows] = -torch.inf, False
        counts = wanted.sum(1)
        found = scores.masked_fill(~wanted, -torch.inf).topk(int(counts.max())).values
        ranks, hits = ((among[:, None] >= found[:, :, None]).sum(2) for among in (scores, found))
        total += ((hits / ranks * found.isfinite()).sum(1) / counts).sum().item()
    return total / len(features)
