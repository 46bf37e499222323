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
        self.lstm = nn.LSTM(config.width, config.width, batch_first=True)
        self.output = nn.Linear(config.width, len(config.labels))

    def forward(self, story: Tensor, question: Tensor) -> tuple[Tensor, Tensor]:
        """As `MemN2N.forward`, with one restart and no hops."""
        words = torch.cat([story.flip(1).flatten(1), question], 1)
        words = words.gather(1, (words == 0).byte().argsort(dim=1, stable=True))  # the padding goes last
        lengths = words.count_nonzero(1)
        if not torch.compiler.is_compiling():
            words = words[:, : int(lengths.max())]
        states = run_lstm(self.lstm, self.embedding(words))
        logits = self.output(states[torch.arange(len(words), device=words.device), lengths - 1])
        return logits[None], logits.new_zeros(1, len(words), 0, story.shape[1])

    def loss(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        groups, answers = groups_of(batch)
        logits = torch.cat([self(story, question)[0][0] for story, question, _ in groups])
        return {"answer": F.cross_entropy(logits, answers)}


def run_lstm(lstm: nn.LSTM, inputs: Tensor) -> Tensor:
    """The states of a one-layer LSTM. `torch.compile` refuses the module, so there the steps are spelt out."""
    if not torch.compiler.is_compiling():
        return lstm(inputs)[0]
    h = c = inputs.new_zeros(len(inputs), lstm.hidden_size)
    states = []
    for x in inputs.unbind(1):
        h, c = torch.lstm_cell(x, (h, c), *lstm.parameters())
        states.append(h)
    return torch.stack(states, 1)
