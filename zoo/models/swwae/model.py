"""The stacked what-where auto-encoder (Zhao, Mathieu, Goroshin and LeCun 2015).

A ConvNet and its mirror image. Each pool passes *what* it saw up the encoder and *where* it saw it
across to the decoder, and one loss serves labelled and unlabelled images:

    L = L_NLL + lambda_rec |x - x~|^2 + lambda_M sum_l |x_l - x~_l|^2
"""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zoo.core.errors import ZooError
from zoo.data.images import ImageInput

from .architecture import parse
from .classifier import ImageClassifier
from .config import SWWAEConfig
from .layers import Activation, Convolution, Residual, WhatWhere, convolution

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Where(NamedTuple):
    positions: list[Tensor]  # one for each pool, lowest first
    size: tuple[int, int]  # the input's height and width


class SWWAE(ImageClassifier):
    architecture = "swwae"
    config_class = SWWAEConfig
    summary = (
        "A stacked what-where auto-encoder (Zhao, Mathieu, Goroshin and LeCun, 2015): an image classifier with a "
        "decoder, which rebuilds the picture from what each pool saw and where it saw it."
    )
    config: SWWAEConfig
    mean: Tensor
    std: Tensor

    def __init__(self, config: SWWAEConfig) -> None:
        super().__init__(config)
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(getattr(config, name)).view(-1, 1, 1), persistent=False)
        layers, linear_layers = parse(config.architecture, config.channels)

        # The decoder mirrors each convolution, under its number. A residual block keeps the
        # shape of its map and has no mirror.
        self.encoder, self.decoder = nn.ModuleList(), nn.ModuleDict()
        for kind, size, inputs, outputs in layers:
            if kind == "c":
                if config.decoder:
                    self.decoder[str(len(self.encoder))] = (
                        nn.Sequential(*convolution(outputs, inputs, size, config.batch_norm))
                        if self.encoder
                        else Convolution(outputs, inputs, size, bias=True)  # pixels need no activation
                    )
                self.encoder.extend(convolution(inputs, outputs, size, config.batch_norm, config.conv_dropout))
            elif kind == "r":
                self.encoder.append(Residual(outputs, size, config.batch_norm, config.conv_dropout))
            else:  # max commutes with ReLU, so a hard pool goes first and leaves the activation less to do
                early = config.beta is None and isinstance(self.encoder[-1], Activation)
                self.encoder.insert(len(self.encoder) - early, WhatWhere(size, config))

        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(config.head_grid), nn.Flatten())
        for i, (_, _, inputs, outputs) in enumerate(linear_layers):
            self.head.extend([nn.ReLU()] if i else [])
            self.head.append(nn.Dropout(config.head_dropout))
            self.head.append(nn.Linear(inputs if i else inputs * config.head_grid**2, outputs))

    def forward(self, pixels: Tensor) -> Tensor:
        """Logits (N, classes) for pixels (N, C, H, W) in [0, 1]."""
        return self.head(self._top(pixels))

    def features(self, pixels: Tensor) -> Tensor:
        """The top map averaged over space, (N, maps): a vector an image, for search and clustering."""
        return self._top(pixels).mean((2, 3))

    def encode(self, pixels: Tensor) -> tuple[Tensor, Where]:
        maps, where = self._up(pixels)
        return maps[-1], where

    def decode(self, what: Tensor, where: Where) -> Tensor:
        """Pixels in [0, 1], at the size that `where` came from."""
        if not self.config.decoder:
            raise ZooError("this model was built with decoder=false, so it cannot decode")
        return (self._down(what, where)[0] * self.std + self.mean).clamp(0, 1)

    def scores(self, pixels: Tensor, labels: Tensor) -> dict[str, Tensor]:
        what, where = self.encode(pixels)
        scores = {"accuracy": 100.0 * (self.head(what).argmax(1) == labels)}
        if self.config.decoder:
            error = (self.decode(what, where) - pixels).square().mean((1, 2, 3))
            scores["psnr"] = -10 * error.clamp(min=1e-10).log10()
        return scores

    def loss(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The weighted terms of the objective, each a mean over its elements.

        `batch` holds `pixels` with `labels`, or a `weak` and a `strong` view of unlabelled images,
        or both. They pass through batch norm together.
        """
        config, terms = self.config, {}
        views = {name: batch[name] for name in ("weak", "pixels", "strong") if name in batch}
        maps, where = self._up(torch.cat(list(views.values())))
        logits = dict(zip(views, self.head(maps[-1]).split([len(v) for v in views.values()]), strict=True))

        if "labels" in batch:
            terms["nll"] = F.cross_entropy(logits["pixels"], batch["labels"], label_smoothing=config.label_smoothing)
        if "strong" in batch:  # FixMatch (Sohn et al. 2020)
            confidence, guess = logits["weak"].detach().softmax(1).max(1)
            errors = F.cross_entropy(logits["strong"], guess, reduction="none")
            terms["consistency"] = config.consistency_weight * (errors * (confidence >= config.confidence)).mean()
        if config.l1_weight:
            outputs = zip(self.encoder, maps[1:], strict=True)
            sizes = [x.abs().mean() for layer, x in outputs if isinstance(layer, Activation | Residual)]
            terms["l1"] = config.l1_weight * torch.stack(sizes).sum()
        if config.decoder:
            some = slice(math.ceil(config.decoded_share * len(maps[0])))
            decoded = self._down(maps[-1][some], Where([p[some] for p in where.positions], where.size))
            error = {i: F.mse_loss(x, maps[i][some]) for i, x in decoded.items()}
            terms["reconstruction"] = config.reconstruction_weight * error.pop(0)
            if error:
                terms["intermediate"] = config.intermediate_weight * torch.stack(list(error.values())).sum()
        return terms

    def _standardised(self, pixels: Tensor) -> Tensor:
        self.check_pixels(pixels)
        return (pixels.contiguous(memory_format=torch.channels_last) - self.mean) / self.std

    def _top(self, pixels: Tensor) -> Tensor:
        x = self._standardised(pixels)
        for layer in self.encoder:
            x = layer.what(x) if isinstance(layer, WhatWhere) else layer(x)
        return x

    def _up(self, pixels: Tensor) -> tuple[list[Tensor], Where]:
        """The input of every encoder layer and, last, the top map."""
        x = self._standardised(pixels)
        maps, positions = [x], []
        for layer in self.encoder:
            if isinstance(layer, WhatWhere):
                x, position = layer(x)
                positions.append(position)
            else:
                x = layer(x)
            maps.append(x)
        return maps, Where(positions, (pixels.shape[2], pixels.shape[3]))

    def _down(self, x: Tensor, where: Where) -> dict[int, Tensor]:
        """The decoder's estimate of each convolution's input, by the layer's number."""
        sizes, positions, estimates = [where.size], list(where.positions), {}
        for layer in self.encoder:
            k = layer.window if isinstance(layer, WhatWhere) else 1
            sizes.append(((sizes[-1][0] + k - 1) // k, (sizes[-1][1] + k - 1) // k))
        for i, layer in reversed(list(enumerate(self.encoder))):
            if isinstance(layer, WhatWhere):
                x = layer.unpool(x, positions.pop())[:, :, : sizes[i][0], : sizes[i][1]]
            elif isinstance(layer, Convolution):
                x = estimates[i] = self.decoder[str(i)](x)
        return estimates

    def sample_outputs(self) -> tuple[float, ...]:
        side = self.config.image_size
        waves = torch.arange(side * side * self.config.channels) ** 2 // 7 % 256
        with self.inference():
            pixels = self.as_input(waves.view(1, side, side, -1))
            scores = self.scores(pixels, torch.zeros(1, device=self.device))
            return tuple(
                round(x, 4) for x in [*self(pixels)[0, :10].tolist(), *scores.get("psnr", pixels[:0]).tolist()]
            )

    def figure(self, inputs: Sequence[ImageInput] = ()) -> "Figure":
        from .figures import what_and_where

        with self.inference():
            return what_and_where(self, inputs)
