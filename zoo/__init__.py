"""Trained, fast and readable versions of the models in Yann LeCun's "Obstacles on the path to AI"."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from .core.errors import ZooError
from .core.registry import list_models

if TYPE_CHECKING:
    from .core.model import Model
    from .core.pretrained import from_pretrained
    from .models.swwae.finetune import finetune
    from .training.recipe import train

__all__ = ["ZooError", "evaluate", "finetune", "from_pretrained", "list_models", "train"]

_NEED_TORCH = {"finetune": ".models.swwae.finetune", "from_pretrained": ".core.pretrained", "train": ".training.recipe"}


def evaluate(model: "Model", data: str | os.PathLike[str] | None = None) -> dict[str, float]:
    """A model's results on the test split of `data`, by default the dataset that it was trained on."""
    return model.evaluate(data)


def __getattr__(name: str) -> Any:
    if name not in _NEED_TORCH:
        raise AttributeError(f"module 'zoo' has no attribute {name!r}")
    return getattr(import_module(_NEED_TORCH[name], __name__), name)
