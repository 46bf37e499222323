"""The baseline with no memory but its state: an LSTM reads the story and the question word by word."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zoo.core.settings import check_range

from .answering import Classifier
from .story_batches import groups_of
from .vocabulary import Vocabulary


class LSTM(nn.LSTMCell):
    """`torch.compile` refuses `nn.LSTM`, so this is a cell that can also run over a sequence."""

    def states(self, inputs: Tensor) -> Tensor:
        """From (B, T, inputs) to (B, T, hidden)."""
        h = c = inputs.new_zeros(len(inputs), self.hidden_size)
        if not torch.compiler.is_compiling():
            weights: list[Tensor] = list(self.parameters())
            return torch.lstm(inputs, (h[None], c[None]), weights, True, 1, 0.0, self.training, False, True)[0]
        states = []
        for x in inputs.unbind(1):
            h, c = self(x, (h, c))
            states.append(h)
        return torch.stack(states, 1)


@dataclass(frozen=True)
class StoryLSTMConfig(Vocabulary):
    width: int = 64

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, 1, 4096, "width")


class StoryLSTM(Classifier):
    architecture = "story-lstm"
    config_class = StoryLSTMConfig
    summary = "An LSTM that reads a story and a question word by word, and answers from its last state."

    def __init__(self, config: StoryLSTMConfig) -> None:
        super().__init__(config)
        self.embedding = nn.Embedding(len(config.words) + 1, config.width)
        self.lstm = LSTM(config.width, config.width)
        self.output = nn.Linear(config.width, len(config.labels))

    def forward(self, story: Tensor, question: Tensor) -> tuple[Tensor, Tensor]:
        """As `MemN2N.forward`, with one restart and no hops."""
        words = torch.cat([story.flip(1).flatten(1), question], 1)
        words = words.gather(1, (words == 0).byte().argsort(dim=1, stable=True))  # the padding goes last
        lengths = words.count_nonzero(1)
        if not torch.compiler.is_compiling():
            words = words[:, : int(lengths.max())]
        states = self.lstm.states(self.embedding(words))
        logits = self.output(states[torch.arange(len(words), device=words.device), lengths - 1])
        return logits[None], logits.new_zeros(1, len(words), 0, story.shape[1])

    def loss(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        groups, answers = groups_of(batch)
        logits = torch.cat([self(story, question)[0][0] for story, question, _ in groups])
        return {"answer": F.cross_entropy(logits, answers)}
