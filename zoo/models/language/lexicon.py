"""Numbers for words, for the models that must read any sentence."""

import zlib
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from .words import numbered, unpack

PADDING = 0


class Lexicon:
    """After PADDING come the `buckets` that unknown words share by hash, so that one still matches itself."""

    def __init__(self, vocabulary: str, buckets: int) -> None:
        self.buckets, self.numbers = buckets, numbered(unpack(vocabulary), 1 + buckets)

    def __len__(self) -> int:
        return 1 + self.buckets + len(self.numbers)

    def encode(self, words: Iterable[str]) -> list[int]:
        return [self.numbers.get(word) or 1 + zlib.crc32(word.encode()) % self.buckets for word in words]

    def unknown(self, words: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(word for word in words if word not in self.numbers))


def commonest(texts: Iterable[Iterable[str]], least: int = 1) -> list[str]:
    """The words that occur at least so often, the commonest first."""
    return [word for word, count in Counter(word for text in texts for word in text).most_common() if count >= least]


def pad(rows: Sequence[Sequence[int]]) -> Tensor:
    lengths = np.array(list(map(len, rows)))
    table = np.full((len(rows), lengths.max(initial=1)), PADDING)
    table[np.arange(table.shape[1]) < lengths[:, None]] = [number for row in rows for number in row]
    return torch.from_numpy(table)
