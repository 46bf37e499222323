"""Saving and strictly loading a model. Only JSON and safetensors are ever read."""

import io
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import msgspec
import safetensors.torch
import torch
from torch import Tensor

from . import registry
from .errors import ZooError
from .files import CARD, CONFIG, FIGURE, MODEL_FILES, WEIGHTS, find, write_together
from .manifest import FORMAT_VERSION, Manifest, read_manifest
from .model import Model
from .settings import build


def model_files(model: Model, source: str) -> dict[str, bytes]:
    """Each file of a checkpoint, whose card will load it as `source`."""
    from .cards import render_card

    record = replace(model.record, measurement=model.measurement)
    manifest = Manifest(FORMAT_VERSION, model.architecture, msgspec.to_builtins(model.config), record)
    tensors = {name: _compact(tensor) for name, tensor in _distinct_tensors(model).items()}
    files = {
        CONFIG: manifest.encode(),
        WEIGHTS: safetensors.torch.save(tensors, {"format": "pt"}),
        CARD: render_card(model, record, source).encode(),
    }
    if record.measurement:
        model.figure().savefig(picture := io.BytesIO(), format="png", metadata={"Software": None})
        files[FIGURE] = picture.getvalue()
    return files


def save(model: Model, folder: Path, overwrite: bool) -> None:
    present = [name for name in MODEL_FILES if find(folder, name).exists()]
    earlier = _manifest_in(folder)
    # An earlier checkpoint owns its files, but has no figure unless it was measured.
    own = () if earlier is None else MODEL_FILES if earlier.record.measurement else (CONFIG, WEIGHTS, CARD)
    # A bare name would load the bundled model of that name, and not this one.
    real = folder.resolve()
    files = model_files(model, real.name if real.parent == registry.bundled_root() else f"./{real.name}")
    if not overwrite and (others := [name for name in present if name in files and name not in own]):
        raise ZooError(f"{folder} has its own {', '.join(others)}: choose another folder, or pass overwrite=True")
    write_together(folder, files)
    if FIGURE in own and FIGURE not in files:
        (folder / FIGURE).unlink(missing_ok=True)


def load(folder: Path) -> Model:
    manifest = read_manifest(config_path := find(folder, CONFIG))
    try:
        kind: type[Model] = registry.resolve("architecture", manifest.architecture)
        config: object = build(kind.config_class, manifest.config)
        # The meta device takes no memory, however large a model the config asks for. Its imports can take over a
        # second, so a bundled config, which is known to fit, goes without.
        model = _built(kind, config, "cpu" if folder.parent == registry.bundled_root() else "meta")
    except (ZooError, RuntimeError) as error:
        raise ZooError(f"{config_path}: {error}") from None
    shapes = {name: list(tensor.shape) for name, tensor in _distinct_tensors(model).items()}
    tensors = read_weights(find(folder, WEIGHTS), shapes)
    model = _built(kind, config, "cpu") if model.device.type == "meta" else model
    with torch.no_grad():
        for name, tensor in _distinct_tensors(model).items():
            tensor.copy_(tensors[name])
    model.record = manifest.record
    return model.eval()


def _built(kind: type[Model], config: object, device: str) -> Model:
    with torch.random.fork_rng(devices=[]), torch.device(device), torch.no_grad():
        return kind(config)


def _manifest_in(folder: Path) -> Manifest | None:
    try:
        return read_manifest(find(folder, CONFIG))
    except ZooError:
        return None


def _distinct_tensors(model: Model) -> dict[str, Tensor]:
    """The state, with a tied weight under its first name only."""
    first: dict[int, tuple[str, Tensor]] = {}
    for name, tensor in model.state_dict(keep_vars=True).items():
        first.setdefault(id(tensor), (name, tensor))
    return dict(first.values())


def _compact(tensor: Tensor) -> Tensor:
    """In half precision where that loses nothing."""
    tensor = tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
    return tensor.half() if tensor.is_floating_point() and (tensor.half() == tensor).all() else tensor


def read_weights(
    path: Path, shapes: dict[str, list[int]], rename: Callable[[str], str | None] = str
) -> dict[str, Tensor]:
    """Exactly the tensors of `shapes`, once `rename` has changed or dropped the file's names."""
    if not path.exists():
        raise ZooError(f"{path} is missing; weights in any other format, such as a pickle, are never loaded")
    try:
        with safetensors.safe_open(path, "pt") as file:
            stored = {name: theirs for theirs in file.keys() if (name := rename(theirs))}  # noqa: SIM118 (not a dict)
            found = {name: file.get_slice(theirs).get_shape() for name, theirs in stored.items()}
            if found != shapes:
                raise ZooError(f"{path} does not fit its config: {_differences(found, shapes)}")
            return {name: file.get_tensor(theirs) for name, theirs in stored.items()}
    except safetensors.SafetensorError as error:
        with path.open("rb") as start:
            if start.read(64).startswith(b"version https://git-lfs"):
                raise ZooError(f"{path} is a Git LFS pointer, not the weights: run `git lfs pull`") from None
        raise ZooError(f"{path} is truncated or damaged: {error}") from None


def _differences(found: dict[str, list[int]], shapes: dict[str, list[int]]) -> str:
    faults = {
        "missing": [name for name in shapes if name not in found],
        "unexpected": [name for name in found if name not in shapes],
        "of the wrong shape": [
            f"{name} is {found[name]}, not {shape}" for name, shape in shapes.items() if found.get(name, shape) != shape
        ],
    }
    return "; ".join(f"{len(names)} {fault} ({names[0]})" for fault, names in faults.items() if names)
