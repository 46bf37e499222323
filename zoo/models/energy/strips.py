"""Strips of noisy digits, whose strings come from a Markov chain."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from zoo.core.errors import ZooError
from zoo.core.settings import check_range
from zoo.data.store import NO_LABEL

from .chain import PADDING
from .mnist import SIDE, Digits

MARGIN = 8  # pixels before the first digit and after the last
GAPS = (-1, 12)  # between the ink of neighbours, which may therefore touch
STEPS = (1, 3)  # a digit is mostly followed by itself plus one of these


@dataclass(frozen=True)
class Task:
    shortest: int = 4
    longest: int = 6
    regularity: float = 0.9  # the chance that a digit follows the rule, and is not drawn uniformly
    noise: float = 0.6  # the deviation of Gaussian noise on pixels in [0, 1], which are then clipped

    def __post_init__(self) -> None:
        check_range(self, 1, 100, "longest")
        check_range(self, 1, self.longest, "shortest")
        check_range(self, 0, 1, "regularity")
        check_range(self, 0, 10, "noise")

    def strings(self, count: int, symbols: int) -> Tensor:
        """(count, longest), padded with -1."""
        shape = count, self.longest
        regular = torch.tensor(STEPS)[torch.randint(len(STEPS), shape)]
        steps = torch.where(torch.rand(shape) < self.regularity, regular, torch.randint(symbols, shape))
        strings = (torch.randint(symbols, (count, 1)) + steps.cumsum(1)) % symbols
        sizes = torch.randint(self.shortest, self.longest + 1, (count, 1))
        return strings.masked_fill(torch.arange(self.longest) >= sizes, PADDING)


class Scribe:
    """Writes strings with the pictures of a dataset."""

    def __init__(self, digits: Digits) -> None:
        digits = digits.take(digits.labels != NO_LABEL)
        self.pictures, self.counts = digits.pictures, digits.labels.bincount(minlength=len(digits.names))
        if not self.counts.all():
            raise ZooError(f"there is no image of the class {digits.names[self.counts.argmin()]!r}")
        self.by_class, self.firsts = digits.labels.argsort(stable=True), self.counts.cumsum(0) - self.counts

    def strips(self, task: Task, count: int, augment: bool = False) -> dict[str, Tensor]:
        """Pixels (count, 1, 28, W), each strip's own width, and the strings."""
        strings = task.strings(count, len(self.counts))
        symbols = strings.clamp(min=0)
        rows = self.by_class[self.firsts[symbols] + torch.randint(2**30, symbols.shape) % self.counts[symbols]]
        glyphs = self.pictures[rows] / 255
        pixels, widths = side_by_side(_distorted(glyphs) if augment else glyphs, strings != PADDING)
        # Half of the training strips have less noise, so that clean pictures are read too.
        noise = task.noise * (2 * torch.rand(count, 1, 1, 1)).clamp(max=1) if augment else task.noise
        return {"pixels": (pixels + noise * torch.randn_like(pixels)).clamp(0, 1), "widths": widths, "strings": strings}


def side_by_side(glyphs: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
    """Strips and their widths from glyphs (N, L, 28, 28), each as wide as its ink, with random gaps."""
    inked = (glyphs.amax(2) > 0.2).int()
    left, right = inked.argmax(2), SIDE - inked.flip(2).argmax(2)
    advances = (right - left + torch.randint(GAPS[0], GAPS[1] + 1, left.shape)) * present
    starts, widths = MARGIN + advances.cumsum(1) - advances, advances.sum(1) + 2 * MARGIN
    width = -(-int(widths.max()) // 16) * 16  # few shapes, so that PyTorch's plans for them are reused
    columns = ((starts - left)[..., None] + torch.arange(SIDE)).clamp(0, width - 1).flatten(1)
    ink = (glyphs * present[..., None, None]).transpose(1, 2).flatten(2)
    strips = ink.new_zeros(len(ink), SIDE, width).scatter_add_(2, columns[:, None].expand_as(ink), ink)
    return strips.clamp_(max=1)[:, None], widths


def _distorted(glyphs: Tensor) -> Tensor:
    """Other sizes, slants and heights on the line."""
    flat = glyphs.flatten(0, 1)[:, None]
    spread = torch.tensor([[0.2, 0.2, 0.0], [0.08, 0.12, 0.1]])
    matrices = torch.eye(2, 3) + spread * (2 * torch.rand(len(flat), 2, 3) - 1)
    grid = F.affine_grid(matrices, list(flat.shape), align_corners=False)
    return F.grid_sample(flat, grid, align_corners=False).view_as(glyphs)
