import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from zoo.core.errors import ZooError
from zoo.core.settings import check_range

from .architecture import parse


@dataclass(frozen=True)
class SWWAEConfig:
    architecture: str
    labels: tuple[str, ...]
    image_size: int = 96  # `predict` scales and crops to this square
    mean: tuple[float, ...] = (0.45, 0.44, 0.41)  # one value a channel: three for colour, one for grey
    std: tuple[float, ...] = (0.26, 0.26, 0.27)
    batch_norm: bool = False
    head_grid: int = 1  # the classifier reads the top map averaged down to this side
    beta: float | None = None  # of the pools' softmax; None is max pooling with switches
    unpool: Literal["where", "switches", "mask", "upsample"] = "where"
    decoder: bool = True
    conv_dropout: float = 0.0
    head_dropout: float = 0.0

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
        classes = parse(self.architecture, self.channels)[1][-1].outputs
        if classes != len(self.labels):
            raise ZooError(
                f"the architecture ends in {classes} classes, but there are {len(self.labels)} labels; "
                "training fits the last layer to the data by itself"
            )
        if len(set(self.labels)) != classes:
            raise ZooError(f"labels must differ from each other, got {self.labels}")
        if self.beta is not None and not 0 <= self.beta < math.inf:
            raise ZooError(f"beta must be finite and not negative, or null for max pooling, got {self.beta}")
        check_range(self, 1, 1024, "image_size", "head_grid")
        check_range(self, 0.001, 1, "decoded_share")
        check_range(self, 0, 1, "conv_dropout", "head_dropout", "label_smoothing", "confidence")
        check_range(self, 0, 1e6, "reconstruction_weight", "intermediate_weight", "l1_weight", "consistency_weight")

    def with_labels(self, labels: Sequence[str]) -> "SWWAEConfig":
        """The same network with a last layer for other classes."""
        architecture = re.sub(r"\d+fc\s*$", f"{len(labels)}fc", self.architecture)
        return replace(self, architecture=architecture, labels=tuple(labels))

    @property
    def channels(self) -> int:
        return len(self.mean)
