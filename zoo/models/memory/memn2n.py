"""The end-to-end memory network (Sukhbaatar, Szlam, Weston and Fergus 2015).

Every weight has a first axis of restarts, so that several runs train side by side as one model.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zoo.core.settings import check_range
from zoo_kernels import memory_hops, memory_read

from .answering import Classifier
from .sentence_vectors import NO_TIME, sentence_vectors
from .story_batches import groups_of
from .vocabulary import Vocabulary


@dataclass(frozen=True)
class MemN2NConfig(Vocabulary):
    width: int = 50
    hops: int = 3
    # "position" is the paper's formula, from which "learned" starts; "centred" is its authors' program's.
    encoding: Literal["bag", "position", "centred", "learned"] = "position"
    tying: Literal["adjacent", "layerwise"] = "adjacent"
    blank_slots: int = 1  # zero vectors that stay in the softmax, so that a hop can attend to nothing
    gated: bool = False  # Liu and Perez 2017
    feedforward: int = 0  # hidden units of a residual layer after each hop
    restarts: int = 1
    deviation: float = 0.25  # of the first weights; the paper's 0.1 is too faint for linear start to solve task 16

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, 1, 4096, "width", "hops", "restarts")
        check_range(self, 0, 4096, "blank_slots", "feedforward", "deviation")


def position_weights(encoding: str, longest: int, width: int, device: torch.device) -> Tensor:
    """`l_kj`, of shape (J, j, k): by the sentence's length, the word's place and the dimension."""
    j, k = torch.arange(1, longest + 1, device=device)[:, None], torch.arange(1, width + 1, device=device)
    if encoding in ("position", "learned"):
        length = j[:, None]
        return (1 - j / length) - (k / width) * (1 - 2 * j / length)
    tilt = 4 * (k - (width + 1) / 2) * (j - (longest + 1) / 2) / (width * longest)
    return (1 + tilt * (encoding != "bag")).expand(longest, -1, -1)


class Linear(nn.Module):
    """A linear layer for each restart, from (restarts, B, inputs)."""

    def __init__(self, restarts: int, inputs: int, outputs: int, deviation: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(deviation * torch.randn(restarts, inputs, outputs))
        self.bias = nn.Parameter(torch.zeros(restarts, 1, outputs))

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x, self.weight)


class MemN2N(Classifier):
    architecture = "memn2n"
    config_class = MemN2NConfig
    summary = (
        "An end-to-end memory network. It answers a question about a story by reading the story's sentences "
        "several times with a softmax, and learned where to look from the answers alone."
    )

    def __init__(self, config: MemN2NConfig) -> None:
        super().__init__(config)
        restarts, width, hops = config.restarts, config.width, config.hops
        self.adjacent = config.tying == "adjacent"

        def normal(*shape: int) -> nn.Parameter:
            return nn.Parameter(config.deviation * torch.randn(restarts, *shape, width))

        # An answer that is also a word shares that word's row.
        rows = {token: row for row, token in enumerate(dict.fromkeys(("", *config.words, *config.labels)))}
        self.answer_rows = [rows[label] for label in config.labels]
        count = hops + 1 if self.adjacent else 2
        self.tables = normal(count, len(rows))  # A_1, C_1 = A_2, ..., C_K; or A and C
        self.temporal = normal(count, config.memory_size)
        if not self.adjacent:
            self.B, self.W = normal(1, len(rows)), normal(len(config.labels))
            self.H = nn.Parameter(torch.eye(width).repeat(restarts, 1, 1))
        if config.encoding == "learned":
            self.position_change = nn.Parameter(torch.zeros(restarts, 2, config.sentence_length, width))
        self.gates = nn.ModuleList(Linear(restarts, width, width, 0) for _ in range(hops * config.gated))
        self.feedforwards = nn.ModuleList(
            nn.Sequential(
                nn.RMSNorm(width, elementwise_affine=False),
                Linear(restarts, width, config.feedforward, width**-0.5),
                nn.ReLU(),
                Linear(restarts, config.feedforward, width, 0.01),
            )
            for _ in range(hops if config.feedforward else 0)
        )
        self.softmax = True  # false during linear start

    def forward(self, story: Tensor, question: Tensor, times: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """
        Args:
            story: (B, slots, J) words, the latest sentence first, padded with zeros.
            question: (B, J).
            times: (B, slots), each slot's age or NO_TIME; by default its place.

        Returns:
            Logits (restarts, B, labels), and each hop's attention (restarts, B, hops, slots).
        """
        config, (batch, slots, _) = self.config, story.shape
        if times is None:
            times = torch.where(story[..., 0] > 0, torch.arange(slots, device=story.device), NO_TIME)
        blanks = config.blank_slots
        story, times = F.pad(story, (0, 0, blanks, 0)), F.pad(times, (blanks, 0), value=NO_TIME)
        mask = (times != NO_TIME) | (torch.arange(blanks + slots, device=story.device) < blanks)

        positions = self._positions()
        B = self.tables[:, :1] if self.adjacent else self.B
        W = self.tables[:, -1, self.answer_rows] if self.adjacent else self.W
        u = sentence_vectors(question, times.new_full((batch,), NO_TIME), B, positions, self.temporal[:, :1])[0]
        memories = sentence_vectors(story.flatten(0, 1), times.flatten(), self.tables, positions, self.temporal)
        memories = memories.reshape(len(memories), -1, blanks + slots, config.width)

        u, attention = self._hops(u, memories, mask.repeat(config.restarts, 1))
        return u @ W.mT, attention.unflatten(1, (-1, batch)).movedim(0, 2)[..., blanks:]

    def _positions(self) -> Tensor:
        config, device = self.config, self.tables.device
        fixed = position_weights(config.encoding, config.sentence_length, config.width, device).to(self.tables.dtype)
        if config.encoding != "learned":
            return fixed.expand(config.restarts, -1, -1, -1)
        from_start, from_end = self.position_change.unbind(1)
        j = torch.arange(config.sentence_length, device=device)
        return fixed + from_start[:, None] + from_end[:, (j[:, None] - j).abs()]

    def _hops(self, u: Tensor, memories: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        gated, deep = self.config.gated and self.softmax, self.config.feedforward and self.softmax
        if self.adjacent and not gated and not deep:
            last, attention = memory_hops(u.flatten(0, 1), memories, mask, softmax=self.softmax, return_weights=True)
            return last.view_as(u), attention
        tables, attentions = memories.unbind(), []
        for k in range(self.config.hops):
            m, c = tables[k : k + 2] if self.adjacent else tables
            o, p = self._read(u.flatten(0, 1), m, c, mask)
            o, kept = o.view_as(u), u if self.adjacent else u @ self.H
            u = torch.lerp(kept, o, self.gates[k](u).sigmoid()) if gated else kept + o
            if deep:
                u = u + self.feedforwards[k](u)
            attentions.append(p)
        return u, torch.stack(attentions)

    def _read(self, u: Tensor, m: Tensor, c: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        if self.softmax:
            return memory_read(u, m, c, mask, return_weights=True)
        p = u[:, None] @ m.mT  # a slot that is not in use is a zero vector
        return (p @ c)[:, 0], p[:, 0]

    def loss(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The mean over questions, summed over restarts. A batch is in groups, each padded to its own length."""
        (groups, answers), restarts = groups_of(batch), self.config.restarts
        logits = torch.cat([self(*group)[0] for group in groups], 1)
        return {"answer": restarts * F.cross_entropy(logits.flatten(0, 1), answers.repeat(restarts))}

    @contextmanager
    def linear_start(self, temporal: bool) -> Iterator[None]:
        """Within this block the hops have no softmax, gate or feed-forward layer. Without `temporal`, T stays zero."""
        resting: list[Tensor] = [*self.gates.parameters(), *self.feedforwards.parameters()]
        resting += [self.position_change] if self.config.encoding == "learned" else []
        resting += [] if temporal else [nn.init.zeros_(self.temporal)]
        for weights in resting:
            weights.requires_grad_(False)
        self.softmax = False
        try:
            yield
        finally:
            self.softmax = True
            self.requires_grad_(True)

    def restart(self, number: int) -> "MemN2N":
        """One of the runs, as a model of its own."""
        model = MemN2N(replace(self.config, restarts=1)).to(self.device)
        model.load_state_dict({name: weights[number : number + 1] for name, weights in self.state_dict().items()})
        return model.train(self.training)
