"""The flagship's training step, beside the same network written plainly."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import replace
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from accelerate import Accelerator
from torch import Tensor, nn

import zoo
from zoo.models.swwae.layers import Activation, Convolution, Residual, WhatWhere
from zoo.models.swwae.model import SWWAE
from zoo.models.swwae.recipes import STL10
from zoo.training.optimizers import build_optimizers
from zoo.training.trainer import Trainer

from .harness import Case, Work, assert_agree, compiled
from .plain import plain


def cases(device: torch.device) -> Iterator[Case]:
    for batch, size in [(128, 64), (128, 96), (24, 72)]:
        yield Case("training", f"batch {batch}, {size}x{size}", partial(training_step, device, batch, size))
    for name, counts in {"swwae-stl10": (1, 37, 1000), "swwae-svhn": (1, 10000)}.items():
        for count in counts:
            yield Case("prediction", f"`{name}`, {count:,} decoded", partial(prediction, device, name, count))


def prediction(device: torch.device, name: str, count: int) -> Work:
    model = zoo.from_pretrained(name, device=device)
    size = model.config.image_size
    pictures = np.random.default_rng(0).integers(256, size=(count, size, size, 3), dtype=np.uint8)

    @torch.no_grad()
    def eager(peer: SWWAE, layout: torch.memory_format) -> list[list[tuple[str, float]]]:
        rankings = []
        for first in range(0, count, 32):
            pixels = peer.as_input(torch.from_numpy(np.stack([peer.read(x) for x in pictures[first : first + 32]])))
            x = (pixels.contiguous(memory_format=layout) - peer.mean) / peer.std
            for layer in peer.encoder:
                x = layer.what(x) if isinstance(layer, WhatWhere) else layer(x)
            scores, numbers = (best.tolist() for best in peer.head(x).softmax(1).topk(5))
            rankings += [
                [(peer.config.labels[i], p) for i, p in zip(*row, strict=True)]
                for row in zip(numbers, scores, strict=True)
            ]
        return rankings

    def check(ours: list[list[dict]], theirs: list[list[tuple[str, float]]]) -> None:
        assert np.mean([x[0]["label"] == y[0][0] for x, y in zip(ours, theirs, strict=True)]) > 0.99

    layouts = {"eager": torch.contiguous_format, "eager, channels-last": torch.channels_last}
    peers = {key: partial(eager, plain(model).to(memory_format=layout), layout) for key, layout in layouts.items()}
    note = "Ours is `predict` on arrays. The peers use the same reader, and batches of 32."
    return Work(partial(model.predict, pictures), peers, check, note=note)


class Plain(nn.Module):
    """The same weights and the same objective, on PyTorch's own ops."""

    def __init__(self, model: SWWAE) -> None:
        super().__init__()
        self.model = deepcopy(model)

    def apply_layer(self, layer: nn.Module, x: Tensor) -> Tensor:
        if isinstance(layer, Convolution):
            return F.conv2d(x, layer.weight, layer.bias, padding=1)
        if isinstance(layer, Activation):
            return F.relu(layer.norm(x), inplace=True)
        inner = self.apply_layer(layer[1], self.apply_layer(layer[0], x))
        return F.relu(x + layer[3].norm(self.apply_layer(layer[2], inner))) if isinstance(layer, Residual) else inner

    def forward(self, pixels: Tensor, labels: Tensor) -> Tensor:
        model, config = self.model, self.model.config
        x, inputs, switches = (pixels - model.mean) / model.std, [], []
        for layer in model.encoder:
            inputs.append(x)
            if isinstance(layer, WhatWhere):
                x, where = F.max_pool2d(x, 2, ceil_mode=True, return_indices=True)
                switches.append(where)
            else:
                x = self.apply_layer(layer, x)
        loss = F.cross_entropy(model.head(x), labels, label_smoothing=config.label_smoothing)
        n = round(config.decoded_share * len(x))
        x = x[:n]
        for i, layer in reversed(list(enumerate(model.encoder))):
            if isinstance(layer, WhatWhere):
                x = F.max_unpool2d(x, switches.pop()[:n], 2, output_size=inputs[i].shape[2:])
            elif isinstance(layer, Convolution):
                x = self.apply_layer(model.decoder[str(i)], x)
                weight = config.intermediate_weight if i else config.reconstruction_weight
                loss = loss + weight * F.mse_loss(x, inputs[i][:n])
        return loss


def training_step(device: torch.device, batch: int, size: int) -> Work:
    """Forward, backward and the recipe's optimisers; ours also keeps its moving average."""
    model = SWWAE(STL10.config).to(device)
    pixels, labels = torch.rand(batch, 3, size, size, device=device), torch.randint(10, (batch,), device=device)
    training = replace(STL10.training, compile=True)
    on_gpu = device.type == "cuda"

    def peer(layout: torch.memory_format, wrap: Callable[..., nn.Module] = lambda x: x) -> Callable[[], Tensor]:
        network = Plain(model).to(memory_format=layout)
        optimizers, objective = build_optimizers(network, training), wrap(network)
        x = pixels.contiguous(memory_format=layout)

        def step() -> Tensor:
            with torch.autocast(device.type, torch.bfloat16, enabled=on_gpu):
                loss = objective(x, labels)
            loss.backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
            return loss.detach()

        return step

    peers = {"eager": peer(torch.contiguous_format), "eager, channels-last": peer(torch.channels_last)}
    if (batch, size) == (128, 64):  # minutes to compile, so at one size only
        peers["compiled, channels-last"] = peer(torch.channels_last, partial(compiled, graphs=on_gpu))
    model.to(memory_format=torch.channels_last)
    accelerator = Accelerator(cpu=not on_gpu, mixed_precision="bf16" if on_gpu else "no", device_placement=False)
    trainer = Trainer(model, build_optimizers(model, training), training, accelerator)
    views = {"pixels": pixels.contiguous(memory_format=torch.channels_last), "labels": labels}
    check = partial(assert_agree, tolerance=0.02 if on_gpu else 1e-4)
    # The heap grows through the first steps, which a run of thousands does not feel.
    return Work(lambda: sum(trainer.step(views).values()), peers, check, rounds=15)
