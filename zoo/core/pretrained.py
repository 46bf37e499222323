import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from . import checkpoint, hub, registry
from .devices import choose_device
from .errors import ZooError, unknown
from .files import CONFIG, find
from .manifest import read_manifest
from .model import Model
from .registry import BUNDLED


def from_pretrained(
    source: str | os.PathLike[str],
    *,
    labels: Sequence[str] | None = None,
    device: str | torch.device | None = "cpu",
    revision: str | None = None,
    token: str | bool | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    local_files_only: bool = False,
) -> Model:
    """Load a model, in eval mode.

    Args:
        source: a bundled name, a folder, or a Hub id `owner/name` that is not a folder. A name
            that is both bundled and a checkpoint here is refused: write `./name` or `bundled:name`.
        labels: for a classifier, the classes of a new, untrained last layer.
        device: None takes the best that there is.
        revision, token, cache_dir, local_files_only: as in `huggingface_hub`.
    """
    device = choose_device(device)
    folder = folder_of(source, revision=revision, token=token, cache_dir=cache_dir, local_files_only=local_files_only)
    model = checkpoint.load(folder)
    return (model if labels is None else model.with_labels(labels)).to(device)


def folder_of(
    source: str | os.PathLike[str],
    *,
    check: Callable[[Path], object] = read_manifest,
    optional: Sequence[str] = (),
    **hub_options: Any,
) -> Path:
    """Where a model's files are. From the Hub, the weights come only if `check` passes the config."""
    if (folder := local_folder(source)) is None:
        return hub.download(str(source), check, optional, **hub_options)
    if hub_options.get("revision") is not None:
        raise ZooError(f"{source} is on this machine, and only a model on the Hub has revisions")
    return folder


def local_folder(source: str | os.PathLike[str]) -> Path | None:
    """The folder that `source` names, or None for a Hub id."""
    path, bundled = Path(source).expanduser(), registry.bundled()
    if isinstance(source, str) and (name := source.removeprefix(BUNDLED)) in bundled:
        if find(path, CONFIG).exists() and path.resolve() != bundled[name]:
            raise ZooError(f"{name} is both a bundled model and a folder here: write ./{name} or {BUNDLED}{name}")
        return bundled[name]
    if path.is_dir():
        return path
    if path.exists():
        raise ZooError(f"{source} is a file: give the folder that holds {CONFIG}")
    if isinstance(source, str) and hub.is_hub_id(source):
        return None
    if registry.lacks_weights(source):
        raise ZooError(f"{source} has no bundled weights: run `zoo train {source}`, and then give runs/{source}")
    if isinstance(source, str) and path.name == source:
        raise unknown("model", source, bundled)
    raise ZooError(f"there is no folder {source}")
