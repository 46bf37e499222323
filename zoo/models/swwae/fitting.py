"""Training a SWWAE from random weights, on as many labels as the recipe keeps."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from torch import Tensor

from zoo.core.errors import ZooError
from zoo.core.settings import check_range
from zoo.data.datasets import Source, check_apart, load_images
from zoo.data.step import Step
from zoo.data.store import Images
from zoo.training.loop import fit
from zoo.training.recipe import Fitted, Recipe
from zoo.training.run import Run
from zoo.training.settings import Training

from .model import SWWAE


@dataclass(frozen=True)
class Stages(Training):
    """The paper's ablations that learn from unlabelled and labelled images in turn, and not together."""

    pretraining_steps: int = 0  # of reconstruction alone; `steps` on the labels alone follow, with no decoder
    frozen_encoder: bool = False  # in those later steps

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, 0, 10**9, "pretraining_steps")


def fit_classifier(recipe: Recipe, data: Source, run: Run) -> Fitted:
    config, feed, training = recipe.config, recipe.feed, recipe.training

    def load(split: str) -> Images | None:
        return load_images(data, split, config.image_size, config.channels)

    if training.pretraining_steps and not (config.decoder and feed.unlabeled_ratio):
        raise ZooError("pretraining_steps needs a decoder, and an unlabeled_ratio above 0")
    check_apart(data, run.output)
    if (images := load("train")) is None:
        raise ZooError(f"{data} has no train split")
    if len(images.names) < 2:
        raise ZooError(f"{data} has the one class {images.names[0]!r}, and a classifier needs two")
    labeled, rest, validation = feed.split(images, training.seed, Path(data).expanduser())
    if not len(validation) and (given := load("validation")):
        validation = given.named(images.names)
    # A run that holds images out is choosing settings, and must not see the test split.
    split, scored = ("validation", validation) if feed.validation else ("test", load("test"))
    if scored is None:
        split, scored = ("validation", validation) if len(validation) else ("train", labeled)
    scored = scored.named(images.names)

    unlabeled = Images.pooled(rest, load("unlabeled")) if feed.unlabeled_ratio else rest[:0]
    if feed.unlabeled_ratio and not unlabeled:
        raise ZooError(f"unlabeled_ratio is {feed.unlabeled_ratio}, but {data} has no unlabelled images")

    def batches(others: Images, strong: bool) -> Callable[[Step], dict[str, Tensor]]:
        return feed.batches(labeled, others, training.batch_size, run.device, strong=strong)

    sizes = recipe.dataset.sizes
    on_dataset = images.names == config.labels and len(images) == sizes["train"]
    on_dataset &= split != "test" or len(scored) == sizes.get("test", len(scored))
    model = SWWAE(config if on_dataset else config.with_labels(images.names))
    checksum = labeled.checksum() ^ validation.checksum() ^ len(unlabeled)
    if training.pretraining_steps:
        model = _pretrained(model, batches(unlabeled, strong=False), training, run, checksum)
    if training.frozen_encoder:
        model.encoder.requires_grad_(False)
    together = batches(unlabeled[:0] if training.pretraining_steps else unlabeled, config.consistency_weight > 0)
    validate = (lambda averaged: averaged.score(validation)) if len(validation) else None
    fit(model, together, training, run, validate=validate, data_checksum=checksum)

    first = f"{training.pretraining_steps:,} steps without labels and then " * bool(training.pretraining_steps)
    protocol = (
        f"Trained from random weights on {len(labeled):,} labelled and {len(unlabeled):,} unlabelled images, for "
        f"{first}{training.steps:,} steps of {training.batch_size}, with seed {training.seed} (one run). The weights "
        f"are the moving average at {'the step with the best validation accuracy' if validate else 'the last step'}. "
        f"Scored on the {len(scored):,} images of the {split} split, one view each, at {config.image_size} pixels. "
        "PSNR is the mean over images."
    )
    return Fitted(model.requires_grad_(), protocol, on_dataset, split, lambda trained: trained.score(scored))


def _pretrained(
    model: SWWAE, batches: Callable[[Step], dict[str, Tensor]], training: Stages, run: Run, checksum: int
) -> SWWAE:
    """The encoder of `model`, trained as an auto-encoder, under an untrained head."""
    model.head.requires_grad_(False)
    unsupervised = replace(training, steps=training.pretraining_steps)
    fit(
        model, lambda step: {"weak": batches(step)["weak"]}, unsupervised, run, data_checksum=checksum, stage="pretrain"
    )
    classifier = SWWAE(replace(model.config, decoder=False, frozen_statistics=training.frozen_encoder))
    classifier.encoder.load_state_dict(model.encoder.state_dict())
    return classifier
