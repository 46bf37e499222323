"""A what-where decoder on a pretrained ResNet from the Hub."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Literal

import torch
import torch.nn.functional as F
from huggingface_hub.errors import StrictDataclassError
from torch import Tensor, nn

from zoo.core.checkpoint import read_weights
from zoo.core.errors import ZooError
from zoo.core.files import CONFIG, WEIGHTS
from zoo.core.settings import build, names
from zoo.data.images import IMAGENET_MEAN, IMAGENET_STD
from zoo_kernels import phase_pool, phase_unpool

from .autoencoder import Encoding, WhatWhereAutoencoder, Where
from .config import AutoencoderConfig

PREPROCESSING = "preprocessor_config.json"
IMAGE_SIZE = 160  # half the work of the 224 that these nets were trained at
STEM_STRIDE = 4
MOST_BLOCKS = 256


@dataclass(frozen=True)
class ResNetShape:
    """The fields of `transformers.ResNetConfig` that shape the network."""

    embedding_size: int
    hidden_sizes: tuple[int, ...]
    depths: tuple[int, ...]
    layer_type: Literal["basic", "bottleneck"]
    hidden_act: Literal["relu"] = "relu"
    downsample_in_first_stage: bool = False
    downsample_in_bottleneck: bool = False

    def __post_init__(self) -> None:
        if len(self.depths) != len(self.hidden_sizes) or not 0 < sum(max(1, n) for n in self.depths) <= MOST_BLOCKS:
            raise ZooError(f"a ResNet needs a depth for each stage, and at most {MOST_BLOCKS} blocks")


@dataclass(frozen=True, kw_only=True)
class ResNetConfig(AutoencoderConfig):
    resnet: ResNetShape


class ResNetSWWAE(WhatWhereAutoencoder):
    """A ResNet strides where a SWWAE pools, so the where comes from a pool beside each stride."""

    architecture = "swwae-resnet"
    config_class = ResNetConfig
    summary = (
        "A ResNet (He, Zhang, Ren and Sun, 2016) with the decoder of a stacked what-where auto-encoder (Zhao, Mathieu, "
        "Goroshin and LeCun, 2015): an image classifier that also learns from unlabelled images. "
        "It needs the `transformers` package."
    )
    config: ResNetConfig

    def __init__(self, config: ResNetConfig) -> None:
        super().__init__(config)
        shape, transformers = config.resnet, _transformers()
        widths = [shape.embedding_size, *shape.hidden_sizes]
        fields = {key: list(x) if isinstance(x, tuple) else x for key, x in vars(shape).items()}
        self.encoder = transformers.AutoBackbone.from_config(
            transformers.ResNetConfig(**fields, num_channels=config.channels, out_indices=list(range(len(widths))))
        )
        self.strided = range(1 if shape.downsample_in_first_stage else 2, len(widths))
        self.decoder = nn.ModuleDict()
        if config.decoder:
            for i, outputs in enumerate([config.channels * STEM_STRIDE**2, *widths[:-1]]):
                self.decoder[str(i)] = nn.Conv2d(widths[i], outputs, 3, padding=1)
        read = sum(widths[-config.head_stages :]) * config.head_grid**2
        self.head = nn.Sequential(
            nn.AdaptiveAvgPool2d(config.head_grid), nn.Flatten(), nn.Linear(read, len(config.labels))
        )

    def _stages(self, x: Tensor) -> list[Tensor]:
        return list(self.encoder(x).feature_maps)

    def _up(self, x: Tensor) -> Encoding:
        stages, targets, positions = self._stages(x), {0: x}, []
        for i, below in enumerate(stages[:-1], 1):
            targets[i] = below.detach()  # or a new decoder's error would be lowered by shrinking the features
            if i in self.strided:
                even = F.pad(targets[i], (0, below.shape[3] % 2, 0, below.shape[2] % 2))
                targets[i], position = phase_pool(even, 2, beta=math.inf)
                positions.append(position)
        return Encoding(targets, stages, stages, Where(positions, (x.shape[2], x.shape[3])))

    def _down(self, what: Tensor, where: Where) -> dict[int, Tensor]:
        x, positions, estimates = what, list(where.positions), {}
        for i in reversed(range(1, len(self.decoder))):
            x = estimates[i] = F.relu(self.decoder[str(i)](x))
            if i in self.strided:
                x = phase_unpool(x, positions.pop(), 2)
                height, width = (-(-side // (STEM_STRIDE << len(positions))) for side in where.size)
                x = x[:, :, :height, :width]
        pixels = F.pixel_shuffle(self.decoder["0"](x), STEM_STRIDE)
        return estimates | {0: pixels[:, :, : where.size[0], : where.size[1]]}


def from_transformers(folder: Path) -> ResNetSWWAE:
    """The ResNet that `transformers` saved in `folder`, under a new decoder and a head for no classes yet.

    `AutoBackbone.from_pretrained` would ask the Hub even about a folder, and so fail offline.
    """
    try:
        theirs = _transformers().ResNetConfig.from_json_file(folder / CONFIG).to_dict()
        if (path := folder / PREPROCESSING).exists():  # its own class would need torchvision
            theirs |= json.loads(path.read_bytes())
    except (ValueError, TypeError, StrictDataclassError) as error:
        raise ZooError(f"cannot read the settings in {folder}: {error}") from None
    mean, std = theirs.get("image_mean", IMAGENET_MEAN), theirs.get("image_std", IMAGENET_STD)
    shape = {key: theirs[key] for key in names(ResNetShape)}
    config = build(ResNetConfig, {"labels": [""], "image_size": IMAGE_SIZE, "mean": mean, "std": std, "resnet": shape})

    with torch.device("meta"):  # the config may ask for far more than the file holds
        shapes = {name: list(x.shape) for name, x in ResNetSWWAE(config).encoder.state_dict().items()}
    tensors = read_weights(folder / WEIGHTS, shapes, _in_backbone)
    model = ResNetSWWAE(config)
    model.encoder.load_state_dict(tensors)
    return model.eval()


def _in_backbone(name: str) -> str | None:
    return None if name.startswith("classifier.") else name.removeprefix("resnet.")


def _transformers() -> ModuleType:
    try:
        import transformers
    except ImportError:
        raise ZooError("a ResNet encoder needs one more package: pip install transformers") from None
    return transformers
