"""word2vec with negative sampling (Mikolov et al. 2013). `word2vec_loop` descends this loss."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zoo.core.settings import check_range

from .vectors import WordVectorsConfig
from .word2vec_loop import padded


@dataclass(frozen=True)
class Word2VecConfig(WordVectorsConfig):
    method: Literal["skip-gram", "cbow"] = "skip-gram"
    window: int = 5  # the largest radius
    negatives: int = 7
    add_outputs: bool = True  # a word's vector is v + u (Pennington et al. 2014), and not v alone
    centre: bool = True  # take away the mean vector, which says little but how common a word is

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, 1, 1000, "window", "negatives")


class Word2Vec(nn.Module):
    """The two tables of training. Columns of zeros, which stay zero, fill their rows to whole SIMD vectors."""

    def __init__(self, config: Word2VecConfig, words: int) -> None:
        super().__init__()
        self.config = config
        inputs = torch.zeros(words, padded(config.width))
        inputs[:, : config.width].uniform_(-0.5 / config.width, 0.5 / config.width)
        self.inputs, self.outputs = nn.Parameter(inputs), nn.Parameter(torch.zeros_like(inputs))

    def loss(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """-log sigmoid(u_o . v) - sum_k log sigmoid(-u_k . v), summed over a window and averaged over the batch.

        The batch has each window's `centre` (N,), its `context` (N, C), with negative numbers where there is no
        word, and its `noise` (N, K). In skip-gram v is each word of the context in turn, and in CBOW their mean.
        """
        centre, context, noise = batch["centre"], batch["context"], batch["noise"]
        present = (context >= 0)[..., None]
        v = self.inputs[context] * present
        if self.config.method == "cbow":
            v, present = (
                v.sum(1, keepdim=True) / present.sum(1, keepdim=True).clamp(min=1),
                present.any(1, keepdim=True),
            )
        positive = -F.logsigmoid(v @ self.outputs[centre, :, None])
        negative = -F.logsigmoid(-v @ self.outputs[noise].mT) * (noise != centre[:, None])[:, None]
        return {
            "positive": (positive * present).sum((1, 2)).mean(),
            "negative": (negative * present).sum((1, 2)).mean(),
        }

    def vectors(self) -> Tensor:
        table = (self.inputs + self.outputs if self.config.add_outputs else self.inputs).detach()[
            :, : self.config.width
        ]
        return table - table.mean(0) if self.config.centre else table
