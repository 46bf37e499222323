"""What fine-tuning starts from: a checkpoint of this family, or a ResNet that `transformers` saved."""

import json
import os
from pathlib import Path
from typing import Any

from zoo.core import checkpoint, registry
from zoo.core.errors import ZooError
from zoo.core.files import CONFIG, find
from zoo.core.manifest import read_manifest
from zoo.core.model import Model
from zoo.core.pretrained import folder_of, local_folder
from zoo.core.record import Origin

from .autoencoder import WhatWhereAutoencoder
from .resnet import PREPROCESSING, from_transformers


def load_origin(source: Model | str | os.PathLike[str], **hub_options: Any) -> tuple[WhatWhereAutoencoder, Origin]:
    if isinstance(source, Model):
        model, name, hub_id = source, f"a {source.architecture} model", ""
    else:
        folder = folder_of(source, check=_is_resnet, optional=[PREPROCESSING], **hub_options)
        model = from_transformers(folder) if _is_resnet(find(folder, CONFIG)) else checkpoint.load(folder)
        hub_id = "" if local_folder(source) else str(source)
        name = hub_id or ("" if folder.parent == registry.bundled_root() else "./") + folder.resolve().name
    if not isinstance(model, WhatWhereAutoencoder):
        raise ZooError(f"{name} does not classify images: start from swwae-stl10 or microsoft/resnet-18")
    record = model.record
    return model, Origin(name, hub_id, record.licensed)


def _is_resnet(config: Path) -> bool:
    """False for one of the zoo's own. Anything else is refused."""
    try:
        kind = json.loads(config.read_bytes())["model_type"]
    except (OSError, ValueError, RecursionError, KeyError, TypeError):
        read_manifest(config)
        return False
    if kind != "resnet":
        raise ZooError(f"this model's type is {kind!r}, and of transformers' models only a resnet can be fine-tuned")
    return True
