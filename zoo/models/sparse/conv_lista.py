"""Convolutional LISTA with untied steps and noise-adaptive thresholds, after CDLNet (Janjusevic et al. 2022)."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zoo.core.errors import ZooError
from zoo.core.settings import check_range
from zoo_kernels import conv_lista
from zoo_kernels.conv_lista.reference import NEIGHBOURS

from .convolution import lipschitz
from .denoiser import Denoiser
from .whitening import local_mean

MEAN_WINDOW = 21  # the codes describe the image less its mean over this many pixels a side
TYPICAL_SIGMA = 0.1
CONTEXT_GAIN = 4.0  # thresholds must move further than filters do, at one learning rate


@dataclass(frozen=True)
class ConvLISTAConfig:
    atoms: int = 64
    filter_size: int = 6
    stride: int = 2
    depth: int = 15
    pools: int = 32  # of nearby magnitudes, which set the thresholds
    adaptive: bool = True  # without it, thresholds depend on the noise level alone, as in CDLNet

    def __post_init__(self) -> None:
        check_range(self, 1, 1024, "atoms", "filter_size", "stride", "depth", "pools")
        if self.filter_size % (2 * self.stride) != self.stride:
            raise ZooError(f"filter_size must be an odd multiple of stride, got {self.filter_size} and {self.stride}")


class ConvLISTA(Denoiser):
    """`z <- shrink(z + A_t'(y - x), theta_t)`, then `x = D_t z`, on `y` in units of the noise's deviation.

    It starts as ISTA. Each threshold then learns to follow the magnitudes around it, as in lateral inhibition.
    Each parameter holds all the steps, along its first axis.
    """

    architecture = "conv-lista"
    config_class = ConvLISTAConfig
    summary = "A convolutional LISTA, trained end to end, that removes noise from grey and colour photos."

    def __init__(self, config: ConvLISTAConfig) -> None:
        super().__init__(config)
        depth, atoms, pools = config.depth, config.atoms, config.pools
        window = torch.hann_window(config.filter_size + 2, periodic=False)[1:-1].sqrt()
        dictionary = nn.init.orthogonal_(torch.empty(atoms, len(window) ** 2)) * torch.outer(window, window).flatten()
        dictionary = F.normalize(dictionary)
        self.analysis = nn.Parameter(dictionary.repeat(depth, 1, 1))  # A
        self.synthesis = nn.Parameter(dictionary.repeat(depth, 1, 1))  # D
        phases = F.pixel_unshuffle(dictionary.view(atoms, 1, len(window), -1), config.stride)  # take out the stride
        self.gain: Tensor
        self.register_buffer("gain", lipschitz(phases).rsqrt().half().float())
        self.gather = nn.Parameter(torch.randn(depth, pools, atoms) / atoms**0.5, config.adaptive)
        self.spread = nn.Parameter(
            torch.full((depth, pools, NEIGHBOURS**2), config.adaptive / NEIGHBOURS**2), config.adaptive
        )
        self.offset = nn.Parameter(torch.zeros(depth, pools).add(0.1))
        self.noise_slope = nn.Parameter(torch.zeros(depth, pools))
        self.scatter = nn.Parameter(torch.randn(depth, atoms, pools) / 100)
        self.bias = nn.Parameter(torch.full((depth, atoms), -2.5 / CONTEXT_GAIN))

    def forward(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        """Clean grey images from `noisy` (N, 1, H, W) and `sigma` (N,). The stride divides H and W."""
        level = (sigma / TYPICAL_SIGMA).clamp(0.1, 4).log()  # beyond the levels of training, only the scale changes
        mean, sigma, size = local_mean(noisy, MEAN_WINDOW), sigma.view(-1, 1, 1, 1), self.config.filter_size
        x = conv_lista(
            ((noisy - mean) / sigma)[:, 0],
            analysis=(self.gain * self.analysis).unflatten(-1, (size, size)),
            synthesis=(self.gain * self.synthesis).unflatten(-1, (size, size)),
            gather=self.gather,
            spread=self.spread.unflatten(-1, (NEIGHBOURS, NEIGHBOURS)),
            offset=self.offset[:, None] + self.noise_slope[:, None] * level[:, None],
            scatter=CONTEXT_GAIN * self.scatter,
            bias=CONTEXT_GAIN * self.bias,
            stride=self.config.stride,
        )
        return mean + sigma * x[:, None]

    def loss(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Dividing by sigma gives every noise level about the same say."""
        errors = (self(batch["noisy"], batch["sigma"]) - batch["clean"]).square().mean((1, 2, 3))
        return {"error": 100 * (errors / batch["sigma"]).mean()}
