import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

from zoo.core.errors import ZooError
from zoo.core.settings import check_range

from .architecture import parse


@dataclass(frozen=True, kw_only=True)
class AutoencoderConfig:
    """What holds whatever the encoder is."""

    labels: tuple[str, ...]
    image_size: int = 96  # `predict` scales and crops to this square
    mean: tuple[float, ...] = (0.45, 0.44, 0.41)  # one value a channel: three for colour, one for grey
    std: tuple[float, ...] = (0.26, 0.26, 0.27)
    ink: bool = False  # a grey model of writing, to which dark on light is the same as light on dark
    reframe: bool = False  # `predict` finds the digit on a larger page, and frames it as MNIST does
    head_stages: int = 1  # the classifier reads this many of the highest stages' maps,
    head_grid: int = 1  # each averaged down to this side
    decoder: bool = True
    frozen_statistics: bool = False  # batch norm keeps its running statistics while training

    label_smoothing: float = 0.0
    reconstruction_weight: float = 1.0  # lambda_rec
    intermediate_weight: float = 0.2  # lambda_M
    decoded_share: float = 1.0  # of a training batch that the decoder sees, unlabelled images first
    l1_weight: float = 0.0
    consistency_weight: float = 1.0
    confidence: float = 0.95  # the least probability at which a guess becomes a target

    def __post_init__(self) -> None:
        if len(self.mean) not in (1, 3) or len(self.std) != len(self.mean) or not min(self.std) > 0:
            raise ZooError(f"mean and a positive std need 1 or 3 values each, got {self.mean} and {self.std}")
        if not all(map(math.isfinite, (*self.mean, *self.std))):
            raise ZooError(f"mean and std must be finite, got {self.mean} and {self.std}")
        if self.ink and self.channels != 1:
            raise ZooError("ink needs a grey model, with one value each in mean and std")
        if len(set(self.labels)) != len(self.labels):
            raise ZooError(f"labels must differ from each other, got {self.labels}")
        check_range(self, 1, 1024, "image_size", "head_stages", "head_grid")
        check_range(self, 0.001, 1, "decoded_share")
        check_range(self, 0, 1, "label_smoothing", "confidence")
        check_range(self, 0, 1e6, "reconstruction_weight", "intermediate_weight", "l1_weight", "consistency_weight")

    def with_labels(self, labels: Sequence[str], *, linear: bool = False) -> Self:
        """The same network with a last layer for other classes and, if `linear`, no hidden one before it."""
        return replace(self, labels=tuple(labels), reframe=False)

    @property
    def channels(self) -> int:
        return len(self.mean)


@dataclass(frozen=True, kw_only=True)
class SWWAEConfig(AutoencoderConfig):
    architecture: str
    batch_norm: bool = False
    beta: float | None = None  # of the pools' softmax; None is max pooling with switches
    unpool: Literal["where", "switches", "mask", "upsample"] = "where"
    conv_dropout: float = 0.0
    head_dropout: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        classes = parse(self.architecture, self.channels)[1][-1].outputs
        if classes != len(self.labels):
            raise ZooError(
                f"the architecture ends in {classes} classes, but there are {len(self.labels)} labels; "
                "training fits the last layer to the data by itself"
            )
        if self.beta is not None and not 0 <= self.beta < math.inf:
            raise ZooError(f"beta must be finite and not negative, or null for max pooling, got {self.beta}")
        check_range(self, 0, 1, "conv_dropout", "head_dropout")

    def with_labels(self, labels: Sequence[str], *, linear: bool = False) -> Self:
        architecture = re.sub(r"\d+fc.*" if linear else r"\d+fc\s*$", f"{len(labels)}fc", self.architecture, flags=re.S)
        return replace(self, architecture=architecture, labels=tuple(labels), reframe=False)
