"""The what-where auto-encoder's objective (Zhao, Mathieu, Goroshin and LeCun 2015), on any encoder.

Each pool passes *what* it saw up the encoder and *where* it saw it across to the decoder, and one
loss serves labelled and unlabelled images:

    L = L_NLL + lambda_rec |x - x~|^2 + lambda_M sum_l |x_l - x~_l|^2
"""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zoo.core.errors import ZooError
from zoo.data.images import ImageInput, as_ink, short_side

from .classifier import ImageClassifier
from .config import AutoencoderConfig

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Where(NamedTuple):
    positions: list[Tensor]  # one for each pool, lowest first
    size: tuple[int, int]  # the input's height and width


class Encoding(NamedTuple):
    targets: dict[int, Tensor]  # the x_l that the decoder estimates; x_0 is the input
    activations: list[Tensor]
    stages: list[Tensor]  # the last map of each stage; the last of all is the what
    where: Where


class WhatWhereAutoencoder(ImageClassifier):
    """A subclass builds `encoder`, `decoder` and `head`, and writes the ways up and down."""

    config: AutoencoderConfig
    encoder: nn.Module
    decoder: nn.ModuleDict
    mean: Tensor
    std: Tensor

    def __init__(self, config: AutoencoderConfig) -> None:
        super().__init__(config)
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(getattr(config, name)).view(-1, 1, 1), persistent=False)

    def _stages(self, x: Tensor) -> list[Tensor]:
        """The way up for a classifier alone: at least the stages that the head reads."""
        raise NotImplementedError

    def _up(self, x: Tensor) -> Encoding:
        raise NotImplementedError

    def _down(self, what: Tensor, where: Where) -> dict[int, Tensor]:
        """The estimate of each of the encoding's targets."""
        raise NotImplementedError

    def forward(self, pixels: Tensor) -> Tensor:
        """Logits (N, classes) for pixels (N, C, H, W) in [0, 1]."""
        return self._logits(self._stages(self._standardised(pixels)))

    def features(self, pixels: Tensor) -> Tensor:
        """The top map averaged over space, (N, maps): a vector an image, for search and clustering."""
        return self._stages(self._standardised(pixels))[-1].mean((2, 3))

    def head_inputs(self, pixels: Tensor) -> list[Tensor]:
        """What the head reads of each stage: (N, maps, head_grid, head_grid), lowest first."""
        return self._pooled(self._stages(self._standardised(pixels)))

    def encode(self, pixels: Tensor) -> tuple[Tensor, Where]:
        encoding = self._up(self._standardised(pixels))
        return encoding.stages[-1], encoding.where

    def decode(self, what: Tensor, where: Where) -> Tensor:
        """Pixels in [0, 1], at the size that `where` came from."""
        if not self.config.decoder:
            raise ZooError("this model was built with decoder=false, so it cannot decode")
        return (self._down(what, where)[0] * self.std + self.mean).clamp(0, 1)

    def scores(self, pixels: Tensor, labels: Tensor) -> dict[str, Tensor]:
        targets, _, stages, where = self._up(self._standardised(pixels))
        scores = {"accuracy": 100.0 * (self._logits(stages).argmax(1) == labels)}
        if self.config.decoder:
            error = (self.decode(stages[-1], where) - (targets[0] * self.std + self.mean)).square().mean((1, 2, 3))
            scores["psnr"] = -10 * error.clamp(min=1e-10).log10()
        return scores

    def loss(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The weighted terms of the objective, each a mean over its elements.

        `batch` holds `pixels` with `labels`, or unlabelled images, or both; they pass through batch norm together.
        Unlabelled images come as a `weak` view, which is only reconstructed, or as a `strong` one, whose class is
        learnt from `guesses` of its probabilities or else from the model's answer to the `weak` one.
        """
        config, terms = self.config, {}
        views = {name: batch[name] for name in ("strong" if "strong" in batch else "weak", "pixels") if name in batch}
        targets, activations, stages, where = self._up(self._standardised(torch.cat(list(views.values()))))
        logits = dict(zip(views, self._logits(stages).split([len(v) for v in views.values()]), strict=True))

        if "labels" in batch:
            terms["nll"] = F.cross_entropy(logits["pixels"], batch["labels"], label_smoothing=config.label_smoothing)
        if "strong" in batch:  # FixMatch (Sohn et al. 2020)
            with torch.no_grad():
                confidence, guess = (batch["guesses"] if "guesses" in batch else self(batch["weak"]).softmax(1)).max(1)
            errors = F.cross_entropy(logits["strong"], guess, reduction="none")
            terms["consistency"] = config.consistency_weight * (errors * (confidence >= config.confidence)).mean()
        if config.l1_weight:
            terms["l1"] = config.l1_weight * torch.stack([x.abs().mean() for x in activations]).sum()
        if config.decoder:
            some = slice(math.ceil(config.decoded_share * len(targets[0])))
            decoded = self._down(stages[-1][some], Where([p[some] for p in where.positions], where.size))
            error = {i: F.mse_loss(x, targets[i][some]) for i, x in decoded.items()}
            terms["reconstruction"] = config.reconstruction_weight * error.pop(0)
            if error:
                terms["intermediate"] = config.intermediate_weight * torch.stack(list(error.values())).sum()
        return terms

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.modules():
            if self.config.frozen_statistics and isinstance(module, nn.BatchNorm2d):
                module.eval()
        return self

    def _standardised(self, pixels: Tensor) -> Tensor:
        self.check_pixels(pixels)
        pixels = as_ink(pixels) if self.config.ink else pixels
        return ((pixels - self.mean) / self.std).to(memory_format=torch.channels_last)

    def _pooled(self, stages: list[Tensor]) -> list[Tensor]:
        return [F.adaptive_avg_pool2d(x, self.config.head_grid) for x in stages[-self.config.head_stages :]]

    def _logits(self, stages: list[Tensor]) -> Tensor:
        return self.head(torch.cat(self._pooled(stages), 1) if self.config.head_stages > 1 else stages[-1])

    def read(self, image: ImageInput) -> np.ndarray:
        size = self.config.image_size
        if self.config.reframe and short_side(image, size + 1) > size:
            from zoo.data.handwriting import read_digit

            image = read_digit(image)
        return super().read(image)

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
        from .figures import confusion_matrix, what_and_where

        if not len(inputs) and (measured := self.measurement) and measured.confusion:
            return confusion_matrix(self.config.labels, measured)
        with self.inference():
            return what_and_where(self, inputs)
