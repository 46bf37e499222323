"""Starting the residual banks from an ImageNet classifier."""

from pathlib import Path

from zoo.core.checkpoint import read_weights
from zoo.core.errors import ZooError
from zoo.core.files import WEIGHTS

from .detector import Detector, ResidualBanks

PARTS = {
    "resnet.embedder.embedder.": "stem.",
    "resnet.encoder.stages.0.layers.": "first.",
    "resnet.encoder.stages.1.layers.": "second.",
}


def start_from(detector: Detector, folder: Path) -> None:
    """Load the stem and two stages of the ResNet that `transformers` saved in `folder`, and fix all but the second."""
    if not isinstance(banks := detector.banks, ResidualBanks):
        raise ZooError("only residual banks can start from a ResNet: set trunk to an empty string")
    shapes = {name: list(x.shape) for name, x in banks.state_dict().items() if name.startswith(tuple(PARTS.values()))}
    banks.load_state_dict(read_weights(folder / WEIGHTS, shapes, _our_name), strict=False)
    banks.stem.requires_grad_(False)
    banks.first.requires_grad_(False)


def _our_name(name: str) -> str | None:
    return next((name.replace(theirs, ours) for theirs, ours in PARTS.items() if name.startswith(theirs)), None)
