"""From pixels to the signals that the models code. It is fitted once, and kept with the weights."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zoo.core.errors import ZooError

ROUNDS = 3  # dividing by the contrast changes the covariance, so the two are fitted in turn
LEAST_VARIANCE = 1e-7  # well below that of rounding to 256 greys


class Whitening(nn.Module):
    """The leading principal components of mean-free patches, each times its variance to the `-power / 2`.

    With a `contrast_floor`, a signal is then divided by `sqrt(floor^2 + its mean square)`. The mean variance is one.
    """

    basis: Tensor
    scales: Tensor
    gain: Tensor

    def __init__(self, size: int, components: int, power: float, contrast_floor: float | None) -> None:
        super().__init__()
        self.size, self.power, self.contrast_floor = size, power, contrast_floor
        self.register_buffer("basis", torch.eye(components, size * size))
        self.register_buffer("scales", torch.ones(components))
        self.register_buffer("gain", torch.ones(()))

    def fit(self, patches: Tensor) -> None:
        x = centred(patches)
        contrast = torch.ones_like(x[:, :1])
        for _ in range(ROUNDS):
            variances, vectors = torch.linalg.eigh(((x / contrast).T @ (x / contrast)).double() / len(x))
            variances, vectors = variances.flip(0)[: len(self.basis)], vectors.T.flip(0)[: len(self.basis)]
            if not variances[0] > LEAST_VARIANCE:
                raise ZooError("the training images are constant, so there is nothing to learn")
            self.basis.copy_(vectors)
            self.scales.copy_(variances.clamp(min=LEAST_VARIANCE) ** (-self.power / 2))
            self.scales /= self._project(x).square().mean().sqrt()
            contrast = self._contrast(self._project(x).square().mean(-1, keepdim=True))
        self.gain.copy_((self._project(x) / contrast).square().mean().rsqrt())

    def forward(self, patches: Tensor) -> Tensor:
        """From (..., size, size) to (..., components)."""
        w = self._project(centred(patches))
        return self.gain * w / self._contrast(w.square().mean(-1, keepdim=True))

    def undo(self, y: Tensor, patches: Tensor) -> Tensor:
        """Pixels again, with the mean and the contrast of `patches`."""
        contrast = self._contrast(self._project(centred(patches)).square().mean(-1, keepdim=True))
        return self.as_pictures(y * contrast / (self.gain * self.scales)) + patches.mean((-2, -1), keepdim=True)

    def as_pictures(self, vectors: Tensor) -> Tensor:
        """Signals or atoms as (..., size, size), still whitened."""
        return (vectors @ self.basis).unflatten(-1, (self.size, self.size))

    def images(self, pixels: Tensor) -> Tensor:
        """The same for whole (N, 1, H, W) images: the filter that whitens a patch's middle pixel, at every pixel."""
        kernel = self.as_pictures(self.scales * self.basis[:, self.size**2 // 2])[None, None]
        kernel = (kernel - kernel.mean()) * self.size / len(self.basis) ** 0.5
        w = F.conv2d(F.pad(pixels, (self.size // 2,) * 4, "reflect"), kernel)
        return self.gain * w / self._contrast(local_mean(w.square(), self.size))

    def _project(self, x: Tensor) -> Tensor:
        return x @ self.basis.T * self.scales

    def _contrast(self, energy: Tensor) -> Tensor:
        return torch.ones_like(energy) if self.contrast_floor is None else (self.contrast_floor**2 + energy).sqrt()


def centred(patches: Tensor) -> Tensor:
    return (patches - patches.mean((-2, -1), keepdim=True)).flatten(-2)


def local_mean(images: Tensor, window: int) -> Tensor:
    """Over the part of an odd, square window that lies inside the image."""
    rows = F.avg_pool2d(images, (1, window), 1, (0, window // 2), count_include_pad=False)
    return F.avg_pool2d(rows, (window, 1), 1, (window // 2, 0), count_include_pad=False)
