"""The stacked what-where auto-encoder: a ConvNet and its mirror image. `autoencoder.py` has its loss."""

from torch import Tensor, nn

from .architecture import parse
from .autoencoder import Encoding, WhatWhereAutoencoder, Where
from .config import SWWAEConfig
from .layers import Activation, Convolution, Residual, WhatWhere, convolution, fused


class SWWAE(WhatWhereAutoencoder):
    """A stage runs from one of the architecture's convolutions to the next."""

    architecture = "swwae"
    config_class = SWWAEConfig
    summary = (
        "A stacked what-where auto-encoder (Zhao, Mathieu, Goroshin and LeCun, 2015): an image classifier with a "
        "decoder, which rebuilds the picture from what each pool saw and where it saw it."
    )
    config: SWWAEConfig
    encoder: nn.ModuleList

    def __init__(self, config: SWWAEConfig) -> None:
        super().__init__(config)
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

        read = sum([x.outputs for x in layers if x.kind == "c"][-config.head_stages :]) * config.head_grid**2
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(config.head_grid), nn.Flatten())
        for i, (_, _, inputs, outputs) in enumerate(linear_layers):
            self.head.extend([nn.ReLU()] if i else [])
            self.head.append(nn.Dropout(config.head_dropout))
            self.head.append(nn.Linear(inputs if i else read, outputs))

    def _stages(self, x: Tensor) -> list[Tensor]:
        ends: list[Tensor] = []
        for i, (layer, step) in enumerate(fused(self.encoder)):
            if i and isinstance(layer, Convolution):
                ends = [*ends, x][-self.config.head_stages :]
            x = layer.what(x) if isinstance(layer, WhatWhere) else step(x)
        return [*ends, x]

    def _up(self, x: Tensor) -> Encoding:
        inputs, activations, where = {}, [], Where([], (x.shape[2], x.shape[3]))
        for i, layer in enumerate(self.encoder):
            if isinstance(layer, Convolution):
                inputs[i] = x
            if isinstance(layer, WhatWhere):
                x, position = layer(x)
                where.positions.append(position)
            else:
                x = layer(x)
            if isinstance(layer, Activation | Residual):
                activations.append(x)
        return Encoding(inputs, activations, [*inputs.values(), x][1:], where)

    def _down(self, what: Tensor, where: Where) -> dict[int, Tensor]:
        """The decoder's estimate of each convolution's input, by the layer's number."""
        x, sizes, positions, estimates = what, [where.size], list(where.positions), {}
        for layer in self.encoder:
            k = layer.window if isinstance(layer, WhatWhere) else 1
            sizes.append(((sizes[-1][0] + k - 1) // k, (sizes[-1][1] + k - 1) // k))
        for i, layer in reversed(list(enumerate(self.encoder))):
            if isinstance(layer, WhatWhere):
                x = layer.unpool(x, positions.pop())[:, :, : sizes[i][0], : sizes[i][1]]
            elif isinstance(layer, Convolution):
                x = estimates[i] = self.decoder[str(i)](x)
        return estimates
