"""A CRF over strings whose segmentation is the latent variable.

A path gives each frame a symbol or the blank, and spells its string once repeats are merged and blanks dropped, as in
CTC (Graves et al. 2006). The transitions are between the string's symbols, however many frames lie between them.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from .answers import Answers
from .chain import CRF, PADDING, Chain

FORBIDDEN = 1e6  # an energy; infinity would turn gradients to NaN


@dataclass(frozen=True)
class Strings(Answers[Tensor]):
    """An answer is (N, L) symbols, padded with -1, and its energy is the free energy of its segmentations."""

    unary: Tensor  # (N, frames, symbols + 1), the blank last
    crf: CRF
    lengths: Tensor | None = None  # in frames

    def energy(self, y: Tensor) -> Tensor:
        symbols, sizes = len(self.crf.start), (y != PADDING).sum(1)
        spelling = Chain(
            self.unary.new_zeros(*y.shape, symbols), self.crf.transitions, self.crf.start, self.crf.end, sizes
        )
        return self._segmentations(y.clamp(min=0), sizes).free_energy() + spelling.energy(y) * (sizes > 0)

    def free_energy(self, beta: float = 1.0) -> Tensor:
        """Over strings and segmentations alike."""
        return self._paths().free_energy(beta)

    def best(self) -> Tensor:
        """The string that the best path spells."""
        path = self._paths().best()
        begins = (path >= 0) & (path < len(self.crf.start)) & (path != F.pad(path, (1, 0), value=PADDING)[:, :-1])
        order = (~begins).int().argsort(dim=1, stable=True)[:, : max(1, int(begins.sum(1).max()))]
        return path.masked_fill(~begins, PADDING).gather(1, order)

    def marginals(self) -> Tensor:
        """The probability of each symbol at each frame, (N, frames, symbols)."""
        return self._paths().marginals()[..., : len(self.crf.start)]

    def _paths(self) -> Chain:
        """The states are each symbol, the blank after each symbol, and the blank before the first."""
        A, start, end = self.crf.transitions, self.crf.start, self.crf.end
        symbols = len(start)
        same = torch.eye(symbols, dtype=torch.bool, device=A.device)
        stay, never = torch.where(same, 0, FORBIDDEN).to(A), A.new_full((symbols, 1), FORBIDDEN)
        first = torch.cat([start, never[:, 0], A.new_zeros(1)])
        moves = torch.cat(
            [torch.cat([A.masked_fill(same, 0), stay, never], 1), torch.cat([A, stay, never], 1), first[None]]
        )
        unary = torch.cat([self.unary, self.unary[..., -1:].expand(-1, -1, symbols)], 2)
        return Chain(unary, moves, first, torch.cat([end, end, A.new_zeros(1)]), self.lengths)

    def _segmentations(self, y: Tensor, sizes: Tensor) -> Chain:
        """The states are the string's symbols, with a blank before, between and after them."""
        blank = self.unary.shape[2] - 1
        spelt = F.pad(torch.stack([torch.full_like(y, blank), y], 2).flatten(1), (0, 1), value=blank)
        place = torch.arange(spelt.shape[1], device=y.device)
        advance, left = place - place[:, None], 2 * sizes[:, None] - place
        allowed = (advance == 0) | (advance == 1) | (advance == 2) & (spelt[:, :, None] != spelt[:, None])
        moves, start, end = (torch.where(ok, 0, FORBIDDEN) for ok in (allowed, place < 2, (left == 0) | (left == 1)))
        unary = self.unary.gather(2, spelt[:, None].expand(-1, self.unary.shape[1], -1))
        return Chain(unary, moves, start, end, self.lengths)
