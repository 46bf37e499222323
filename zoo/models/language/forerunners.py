"""The two models that learnt word vectors before word2vec. Their batches are `windows` (N, T) of a corpus's tokens."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zoo.core.results import TOP, Ranking, ranking
from zoo.core.settings import check_range

from .corpus import BREAK, UNKNOWN
from .vectors import WordVectors, WordVectorsConfig
from .words import split_words


@dataclass(frozen=True)
class WindowConfig(WordVectorsConfig):
    window: int = 5  # words in all
    hidden: int = 100
    corruptions: int = 4  # of each window, in ranking

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, 2, 1000, "window")
        check_range(self, 1, 2**16, "hidden", "corruptions")


class WindowModel(WordVectors):
    config_class = WindowConfig

    def __init__(self, config: WindowConfig) -> None:
        super().__init__(config)
        self.marks = nn.Parameter(torch.empty(2, config.width))  # of UNKNOWN and BREAK
        for table in (self.vectors, self.marks):
            nn.init.normal_(table, std=0.05)

    def look_up(self, tokens: Tensor) -> Tensor:
        words = F.embedding(tokens.clamp(min=0), self.vectors)
        return torch.where((tokens >= 0)[..., None], words, F.embedding(tokens.clamp(max=BREAK) - UNKNOWN, self.marks))

    def held_out(self, windows: Tensor) -> dict[str, float]:
        """The result on the model's own task."""
        raise NotImplementedError


class NeuralLanguageModel(WindowModel):
    """P(w_t | w_t-n+1 ... w_t-1) = softmax(b + U tanh(d + H x)), where x joins those words' vectors."""

    architecture = "neural-language-model"
    summary = "The neural language model of Bengio, Ducharme, Vincent and Jauvin (2003), and its word vectors."
    commands: ClassVar = (*WordVectors.commands, "next_words")

    def __init__(self, config: WindowConfig) -> None:
        super().__init__(config)
        self.hidden = nn.Linear((config.window - 1) * config.width, config.hidden)
        self.output = nn.Linear(config.hidden, len(self.words) + len(self.marks))

    def forward(self, context: Tensor) -> Tensor:
        """The logits of the next token: the words, then UNKNOWN and BREAK."""
        return self.output(self.hidden(self.look_up(context).flatten(1)).tanh())

    def loss(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        windows = batch["windows"]
        return {"likelihood": F.cross_entropy(self(windows[:, :-1]), windows[:, -1] % self.output.out_features)}

    def held_out(self, windows: Tensor) -> dict[str, float]:
        total = sum(len(part) * self.loss({"windows": part})["likelihood"] for part in windows.split(512))
        return {"perplexity": float(torch.as_tensor(total / len(windows)).exp())}

    def next_words(self, text: str, *, top: int = TOP) -> Ranking:
        """The likeliest words after a text, with their probabilities."""
        reach = self.config.window - 1
        context = [*[BREAK] * reach, *map(self.number, split_words(text)[-reach:])][-reach:]
        with self.inference():
            probabilities = self(torch.tensor([context], device=self.device))[0].softmax(0)[: len(self.words)]
        return ranking(probabilities, self.words, top)


class WindowRanking(WindowModel):
    """max(0, 1 - s(x) + s(x with another word in the middle)), where s = w . hardtanh(d + H x)."""

    architecture = "window-ranking"
    summary = "Word vectors from ranking real windows of text above corrupted ones (Collobert and Weston, 2008)."

    def __init__(self, config: WindowConfig) -> None:
        super().__init__(config)
        self.around = nn.Linear((config.window - 1) * config.width, config.hidden)
        self.middle = nn.Linear(config.width, config.hidden, bias=False)
        self.output = nn.Linear(config.hidden, 1, bias=False)
        nn.init.ones_(self.around.bias)  # at hardtanh's bend: where it is linear, no word can depend on another

    def forward(self, windows: Tensor) -> Tensor:
        """s (N, 1 + K) of each window, then of it with the middle words of the K before it.

        The paper draws those uniformly, which leaves a short run learning little but which words are common.
        """
        x, half = self.look_up(windows), self.config.window // 2
        around, middle = self.around(torch.cat([x[:, :half], x[:, half + 1 :]], 1).flatten(1)), self.middle(x[:, half])
        scores = [self.output(F.hardtanh(around + middle.roll(k, 0))) for k in range(1 + self.config.corruptions)]
        return torch.cat(scores, 1)

    def loss(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        scores = self(batch["windows"])
        return {"ranking": F.relu(1 - scores[:, :1] + scores[:, 1:]).mean()}

    def held_out(self, windows: Tensor) -> dict[str, float]:
        order = torch.randperm(len(windows), generator=torch.Generator().manual_seed(0))
        scores = self(windows[order])
        return {"ranked_first": 100 * float((scores[:, :1] > scores[:, 1:]).float().mean())}
