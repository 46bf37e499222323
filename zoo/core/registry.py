"""What the zoo holds. Nothing here imports torch until a model or a recipe is asked for.

Each family's `__init__.py` lists its `ARCHITECTURES` and `RECIPES` as `name: "module.attribute"`.
Those lists are the only way from a name, such as one in a downloaded config, to code.
"""

import os
from importlib import import_module, resources
from pathlib import Path
from pkgutil import iter_modules
from typing import Any

from .errors import unknown

BUNDLED = "bundled:"  # before a name, rules out a folder
FAMILIES = "zoo.models"


def bundled_root() -> Path:
    return Path(str(resources.files("zoo_checkpoints"))).resolve()


def bundled() -> dict[str, Path]:
    """The folder of each checkpoint that ships with the package."""
    return {config.parent.name: config.parent for config in sorted(bundled_root().glob("*/config.json"))}


def list_models() -> list[str]:
    """The names of the pretrained models."""
    return list(bundled())


def entries(kind: str) -> dict[str, str]:
    """Where each "architecture" or each "recipe" is defined."""
    families = [f"{FAMILIES}.{module.name}" for module in iter_modules(import_module(FAMILIES).__path__)]
    return {
        name: f"{family}.{target}"
        for family in families
        for name, target in getattr(import_module(family), f"{kind.upper()}S").items()
    }


def resolve(kind: str, name: str) -> Any:
    known = entries(kind)
    if name not in known:
        raise unknown(kind, name, known)
    module, _, attribute = known[name].rpartition(".")
    return getattr(import_module(module), attribute)


def lacks_weights(source: str | os.PathLike[str]) -> bool:
    """Whether it names a recipe, and neither a bundled model nor a folder."""
    return source in entries("recipe") and source not in bundled() and not Path(source).is_dir()
