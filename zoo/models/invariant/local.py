"""A locally connected auto-encoder with pooled sparsity (Gregor and LeCun 2010; Le et al. 2012)."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zoo.core.errors import ZooError
from zoo.core.settings import check_range
from zoo.models.sparse.coder import CoderConfig
from zoo.models.sparse.constraints import along_unit, unit_rows
from zoo.models.sparse.photos import Photos

from .layouts import Layout, torus_layout
from .measured import METRICS, Mapped
from .pools import EPS, Sheet, check_window

SIDE = 2  # each position has SIDE^2 units, which lie in a square on the sheet
SHOWN_POSITIONS = 12  # a side, of the corner of the sheet that is measured and drawn
STRIP_POSITIONS = 2**17


@dataclass(frozen=True)
class LocalConfig(CoderConfig):
    patch_size: int = 15  # of a kernel
    components: int = 150
    atoms: int = SIDE**2
    period: int = 101  # positions after which the weights repeat: on a 115x115 image, 101 shares none
    window: int = 5
    pool_sigma: float = 1.2

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, 2, 256, "period")
        check_range(self, SIDE**2, SIDE**2, "atoms")
        check_window(self.window, self.pool_sigma)
        if self.patch_size % 2 == 0:
            raise ZooError(f"patch_size must be odd, got {self.patch_size}")


class LocallyConnected(Mapped):
    """`0.5 |y - D z|^2 + alpha penalty(z)` at `z = W y / 4`. Each unit has its own kernels, of unit norm in D.

    Codes are sheets of (N, 2 rows, 2 columns), for the rows and columns at which a kernel fits in the image.
    """

    architecture = "locally-connected"
    config_class = LocalConfig
    summary = "A locally connected auto-encoder, whose unshared kernels form an orientation map over the image."
    metrics = METRICS | {"explained": "Variance explained (%)"}
    usage = 'print(model.predict("photo.jpg").shape)  # (rows, columns, 4)'
    most_values = 2**27

    def __init__(self, config: LocalConfig) -> None:
        super().__init__(config)
        bell = torch.signal.windows.gaussian(
            config.patch_size, std=config.patch_size / 7
        )  # compact kernels learn sooner
        kernels = unit_rows(
            torch.randn(config.period**2, config.atoms, len(bell) ** 2) * torch.outer(bell, bell).flatten()
        )
        self.D, self.W = nn.Parameter(kernels), nn.Parameter(kernels.clone())
        self.sheet = Sheet(config.window, config.pool_sigma)

    def untied(self, period: int) -> "LocallyConnected":
        """A model of a longer period that begins with these kernels, repeated."""
        model, old = LocallyConnected(replace(self.config, period=period)).to(self.device), self.config.period
        places = torch.arange(period) % old
        sources = (places[:, None] * old + places).flatten()
        model.load_state_dict(self.state_dict() | {"W": self.W[sources], "D": self.D[sources]})
        return model

    def whiten(self, pixels: Tensor) -> Tensor:
        return self.whitening.images(pixels)

    def _local(self, x: Tensor, matrices: Tensor) -> Tensor:
        """Each position of (N, rows, columns, inputs) times its own one of (period^2, inputs, outputs)."""
        (rows, columns), period = x.shape[1:3], self.config.period
        down, across = min(rows, period), min(columns, period)
        if rows % down or columns % across:
            x = F.pad(x, (0, 0, 0, -columns % across, 0, -rows % down))
        matrices = matrices.unflatten(0, (period, period))[:down, :across]
        out = torch.einsum("nipjqk,pqko->nipjqo", x.unflatten(2, (-1, across)).unflatten(1, (-1, down)), matrices)
        return out.flatten(3, 4).flatten(1, 2)[:, :rows, :columns]

    def _patches(self, y: Tensor) -> Tensor:
        return y[:, 0].unfold(1, self.config.patch_size, 1).unfold(2, self.config.patch_size, 1).flatten(3)

    def encode(self, y: Tensor) -> Tensor:
        return F.pixel_shuffle(self._local(self._patches(y / self.config.atoms), self.W.mT).movedim(-1, 1), SIDE)[:, 0]

    def decode(self, z: Tensor) -> Tensor:
        parts, size = self._local(_by_position(z), along_unit(self.D)), self.config.patch_size
        return F.fold(parts.flatten(1, 2).mT, (parts.shape[1] + size - 1, parts.shape[2] + size - 1), size)

    def features(self, z: Tensor) -> Tensor:
        return self.sheet.pool(z, 0.0, wrap=False)

    def loss(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """For a pixel. Those near the border, which fewer kernels reach, are not scored."""
        z, rim = self.encode(batch["y"]), self.config.patch_size - 1
        if min(z.shape[1:]) <= SIDE * rim:
            raise ZooError(f"crops must be at least {2 * rim + 1} pixels a side, got {batch['y'].shape[-1]}")
        misfit = 0.5 * (batch["y"] - self.decode(z))[..., rim:-rim, rim:-rim].square().mean()
        penalty = self.config.atoms * self.sheet.pool(z, EPS, wrap=False).mean()
        return {"reconstruction": misfit, "penalty": self.config.alpha * penalty}

    def after_step(self) -> None:
        unit_rows(self.D)

    def maps(self, pixels: Tensor, stride: int | None) -> Tensor:
        """By default at every position. Past a period, the kernels repeat."""
        self.check_size(pixels.numel() * self.config.atoms)
        y, period, rim = self.whiten(pixels[None]), self.config.period, self.config.patch_size - 1
        rows = period * max(1, STRIP_POSITIONS // (period * y.shape[3]))
        z = torch.cat([self.encode(y[:, :, top : top + rows + rim]) for top in range(0, y.shape[2] - rim, rows)], 1)
        return _by_position(self.features(z))[0, ::stride, ::stride].contiguous()

    @property
    def shown(self) -> int:
        return min(self.config.period, SHOWN_POSITIONS)

    def layout(self) -> Layout:
        return torus_layout(SIDE * self.shown, wrap=self.shown == self.config.period)

    def filters(self) -> Tensor:
        period, size = self.config.period, self.config.patch_size
        kernels = self.D.detach().view(period, period, SIDE, SIDE, size, size)[: self.shown, : self.shown]
        return kernels.transpose(1, 2).flatten(0, 3)

    def responses(self, photos: Photos) -> Tensor:
        return self.encode(self.signals(photos, 512, self.shown + self.config.patch_size - 1)).flatten(1)

    def score(self, photos: Photos) -> dict[str, float]:
        rim = self.config.patch_size - 1
        y = self.signals(photos, 16, photos.at_most(115))
        misfit = self.loss({"y": y})["reconstruction"] / (0.5 * y[..., rim:-rim, rim:-rim].square().mean())
        return super().score(photos) | {"explained": 100 * (1 - misfit.item())}


def _by_position(sheet: Tensor) -> Tensor:
    return F.pixel_unshuffle(sheet[:, None], SIDE).movedim(1, -1)
