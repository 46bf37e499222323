"""From word vectors (N, T, D) to one vector a sentence. `present` (N, T) marks the words, which precede the padding."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Kind = Literal["mean", "convolutional", "recurrent"]
WIDTHS = (3, 4, 5)


def build_encoder(kind: Kind, inputs: int, features: int) -> "Mean | Convolutional | Recurrent":
    return {"mean": Mean, "convolutional": Convolutional, "recurrent": Recurrent}[kind](inputs, features)  # type: ignore[return-value]


def max_over_time(states: Tensor, present: Tensor) -> Tensor:
    return states.masked_fill(~present[..., None], -torch.inf).max(1).values


class Mean(nn.Module):
    """A bag of words."""

    def __init__(self, inputs: int, features: int) -> None:
        super().__init__()
        self.width = inputs

    def forward(self, x: Tensor, present: Tensor) -> Tensor:
        return (x * present[..., None]).sum(1) / present.sum(1, keepdim=True)


class Convolutional(nn.Module):
    """max_t relu(w . x[t : t + h] + b), with `features` filters for each width h (Kim 2014)."""

    def __init__(self, inputs: int, features: int) -> None:
        super().__init__()
        self.filters = nn.ModuleList(nn.Linear(h * inputs, features) for h in WIDTHS)
        self.width = len(WIDTHS) * features

    def forward(self, x: Tensor, present: Tensor) -> Tensor:
        reach, length = max(WIDTHS) // 2, x.shape[1]
        x = F.pad(x * present[..., None], (0, 0, reach, reach))
        windows = torch.cat([x[:, i : i + length] for i in range(2 * reach + 1)], 2)  # centred on each word
        pooled = []
        for h, filters in zip(WIDTHS, self.filters, strict=True):
            start = (reach - h // 2) * x.shape[2]
            pooled.append(max_over_time(filters(windows[..., start : start + h * x.shape[2]]), present))
        return torch.cat(pooled, 1).relu()


class Recurrent(nn.Module):
    """max_t of the states of an LSTM that reads forwards and one that reads backwards (Conneau et al. 2017)."""

    def __init__(self, inputs: int, features: int) -> None:
        super().__init__()
        self.directions = nn.ModuleList(nn.LSTMCell(inputs, features) for _ in range(2))
        self.width = 2 * features

    def forward(self, x: Tensor, present: Tensor) -> Tensor:
        backwards = (present.sum(1, keepdim=True) - 1 - torch.arange(x.shape[1], device=x.device)).clamp(min=0)
        readings = x, x.gather(1, backwards[..., None].expand_as(x))
        states = [self._read(cell, words) for cell, words in zip(self.directions, readings, strict=True)]
        return max_over_time(torch.cat(states, 2), present)

    def _read(self, cell: nn.Module, x: Tensor) -> Tensor:
        """The fused op that `nn.LSTM` calls. `torch.compile` traces it, and refuses that module."""
        start = x.new_zeros(1, len(x), self.width // 2)
        return torch.lstm(x, (start, start), list(cell.parameters()), True, 1, 0.0, self.training, False, True)[0]
