"""How near the samples are to real images, and whether they show the class that was asked for."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor

from zoo.core import registry
from zoo.core.allocator import reusing_memory
from zoo.core.errors import ZooError
from zoo.core.pretrained import from_pretrained
from zoo.core.progress import track
from zoo.data.datasets import Source, load_images, load_unlabeled
from zoo.data.folders import visible
from zoo.data.images import IMAGENET_MEAN, IMAGENET_STD, to_pixels
from zoo.data.store import NO_LABEL, Images
from zoo.data.tables import holds_tables
from zoo.models.sparse.image_model import SCORING_SEED, scoring_generator

from .config import LAPGANConfig
from .judge import CONVNET
from .model import LAPGAN
from .networks import COLOURS
from .pyramid import down, up

SCORED = 2000  # images a side
DINOV2, DINOV2_SIZE = "facebook/dinov2-small", 56
NEIGHBOURS = 5

Features = Callable[[Tensor], Tensor]


def frechet_distance(a: Tensor, b: Tensor) -> float:
    """`|mu_a - mu_b|^2 + tr(C_a + C_b - 2 (C_a C_b)^(1/2))`, between two sets of rows.

    With `C = R'R`, the root's trace is the sum of the singular values of `R_a R_b'`, which holds at any rank.
    """
    a, b = a.cpu().double(), b.cpu().double()
    root_a, root_b = (torch.linalg.qr(x - x.mean(0), "r").R / (len(x) - 1) ** 0.5 for x in (a, b))
    spread = root_a.square().sum() + root_b.square().sum() - 2 * torch.linalg.svdvals(root_a @ root_b.T).sum()
    return float((a.mean(0) - b.mean(0)).square().sum() + spread)


def linear_probe(rows: Tensor, labels: Tensor) -> Callable[[Tensor], Tensor]:
    """A linear discriminant. It has a closed form, so its answers do not hang on an optimiser."""
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    fitted = LinearDiscriminantAnalysis("lsqr", shrinkage=0.1).fit(rows.double().numpy(), labels.numpy())
    return lambda others: torch.from_numpy(fitted.predict(others.double().numpy()))


@cache
def feature_function(kind: str, device: torch.device) -> Features:
    if kind == "pixels":
        return lambda pixels: down(pixels, 8).flatten(1)
    advice = "or measure on pixels with --set features=pixels"
    if not find_spec("transformers"):
        raise ZooError(f"the Frechet distance needs `pip install transformers`, {advice}")
    from transformers import Dinov2Model

    try:
        network = Dinov2Model.from_pretrained(DINOV2, use_safetensors=True).to(device)  # type: ignore[arg-type]
    except OSError:
        raise ZooError(f"cannot fetch {DINOV2} from the Hub: go online, {advice}") from None
    mean, std = torch.tensor([IMAGENET_MEAN, IMAGENET_STD], device=device)[..., None, None]
    return lambda pixels: network((down(pixels, DINOV2_SIZE).clamp(0, 1) - mean) / std).pooler_output


@dataclass(frozen=True)
class Real:
    train: Images
    scored: Images
    split: str  # the name of `scored`

    @classmethod
    def of(cls, source: Source, config: LAPGANConfig) -> "Real":
        """A folder with no folders in it, or a config with no labels, gives images of no class."""
        root = Path(source).expanduser()
        flat = not holds_tables(source) and not any((root / name).is_dir() for name in visible(root))

        def load(split: str) -> Images | None:
            if flat or not config.labels:
                return load_unlabeled(source, [split], config.sizes[-1], COLOURS, 2**31)
            images = load_images(source, split, config.sizes[-1], COLOURS)
            return images and images[images.labels != NO_LABEL]

        if len(train := load("train") or ()) < 2:
            raise ZooError(f"a GAN needs two or more training images, and {source} has {len(train)}")
        assert isinstance(train, Images)
        for split in ("test", "validation"):
            if (scored := load(split)) and len(scored) > 1:
                return cls(train, scored.named(train.names), split)
        return cls(train, train, "train")


@torch.no_grad()
def score(model: LAPGAN, real: Real) -> dict[str, float]:
    """The samples have the classes of the scored images, and 8 bits a colour as those do."""
    config, device, generator = model.config, model.device, scoring_generator()
    scored, train = (x[torch.randperm(len(x), generator=generator)[:SCORED]] for x in (real.scored, real.train))
    if config.labels:
        scored, train = scored.named(config.labels), train.named(config.labels)
    labels = scored.labels.clamp(min=0)
    fake = model.generate(labels, SCORING_SEED).float().mul(255).round() / 255
    true, other = (to_pixels(images.read().to(device)) for images in (scored, train))
    features = feature_function(config.features, device)
    of_fake, of_true, of_other = (_batched(features, pixels) for pixels in (fake, true, other))

    def accuracy(answers: Tensor) -> float:
        return 100 * (answers == labels).double().mean().item()

    results = {f"frechet_{config.features}": frechet_distance(of_fake, of_true)}
    if real.split != "train":
        results[f"frechet_{config.features}_real"] = frechet_distance(of_other, of_true)
    if (config.labels, config.sizes[-1]) == (CONVNET.config.labels, CONVNET.config.image_size):
        judge = from_pretrained(registry.BUNDLED + CONVNET.name, device=device)
        results["named"], results["named_real"] = (accuracy(_batched(judge, x).argmax(1)) for x in (fake, true))
    if len(train.labels.unique()) > 1:
        probe = linear_probe(of_other, train.labels)
        results["probed"], results["probed_real"] = accuracy(probe(of_fake)), accuracy(probe(of_true))
    if len(config.sizes) > 1:
        results["residual_diversity"] = residual_diversity(model, labels[:256])
    return results


def residual_diversity(model: LAPGAN, labels: Tensor) -> float:
    """Of two residuals for one l: 0 if the finest generator ignores z, and 100 if it ignores all else."""
    generator, classes = scoring_generator(), model.one_hot(labels)
    with model.inference():
        *coarser, z = model.noises(len(labels), generator=generator)
        low = up(model.grow(coarser, classes)[-1], model.config.sizes[-1])
        first, second = (model.levels[-1](plane, classes, low) for plane in (z, z.roll(1, 0)))
    return 100 * ((first - second).square().sum() / (first.square() + second.square()).sum()).item()


def beside_nearest(model: LAPGAN, source: Source, count: int, seed: int | None) -> Tensor:
    """(count, 1 + NEIGHBOURS, 3, H, W). A mirror image counts as the image, since training may flip."""
    if not 1 <= count <= 100:
        raise ZooError(f"n must be from 1 to 100, got {count}")
    train = Real.of(source, model.config).train
    fake = model.generate(torch.arange(count) % model.config.classes, seed).float().cpu()
    views = torch.stack([fake, fake.flip(3)]).flatten(2)
    distances = [torch.cdist(views, to_pixels(part.read()).flatten(1)[None]).amin(0) for part in train.split(1024)]
    places = torch.cat(distances, 1).argsort(1)[:, :NEIGHBOURS]
    return torch.cat([fake[:, None], to_pixels(train[places.flatten()].read()).unflatten(0, places.shape)], 1)


def _batched(function: Features, pixels: Tensor) -> Tensor:
    with reusing_memory(pixels.device):
        batches = pixels.split(50)
        return torch.cat([function(batch).cpu() for batch in track(batches, "scoring", len(batches))])
