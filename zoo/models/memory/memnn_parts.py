"""The four parts of a memory network: I, G, O and R.

O and R score with `s(x, y) = phi(x)' U' U phi(y)`. That is linear in the words of y, so each word gets a score, a
sentence's is the sum of its words', and an answer's is the word's own.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from .stories import Sentence

EDGE, UNSEEN = 0, 1  # rows for what lies beyond a sentence's ends, and for a word with no row of its own
ROLES = 3  # of the words of x: in the question, in the latest support, in the earlier ones
STOP = 0  # the slot that ends the hops; the story's sentences follow it, the oldest first


class Slot(NamedTuple):
    place: int  # in the story
    words: tuple[str, ...]


def bag_of_words(sentence: Sentence) -> tuple[str, ...]:
    """I: a sentence's features."""
    return sentence.words


def next_slot(memory: list[Slot], slot: Slot) -> None:
    """G: write to the next free slot, and change no other."""
    memory.append(slot)


def counts(words: Tensor, kinds: int) -> Tensor:
    """From (B, ...) words to their bags, (B, kinds)."""
    words = words.flatten(1)
    return torch.zeros(len(words), kinds, device=words.device).scatter_add(1, words, (words > 0).float())


class Scorer(nn.Module):
    """R, and the core of O.

    A word of y has three features: itself, the bag of its left neighbours in the story, and that of its right ones.
    It has them again, in another vocabulary, for each part of x that shares it. So an unseen word can be matched and
    be an answer.
    """

    def __init__(self, vocabulary: int, width: int, nonlinear: bool) -> None:
        super().__init__()
        self.U_x = nn.Parameter(0.1 * torch.randn(ROLES, vocabulary, width))
        self.U_y = nn.Parameter(0.01 * torch.randn(3, 1 + ROLES, vocabulary, width))
        self.layer = nn.Sequential(nn.Linear(width, width), nn.Tanh()) if nonlinear else nn.Identity()

    def embed(self, batch: Mapping[str, Tensor], x: Tensor) -> Tensor:
        """`U phi(x)`, from the bags (B, ROLES, kinds)."""
        rows = batch["rows"][:, None].expand_as(x)
        known = x.new_zeros(len(x), *self.U_x.shape[:2]).scatter_add(2, rows, x)
        return self.layer(known.flatten(1) @ self.U_x.flatten(0, 1))

    def word_scores(self, batch: Mapping[str, Tensor], x: Tensor, u: Tensor) -> Tensor:
        own, left, right = (u @ self.U_y.flatten(0, 2).T).view(len(u), *self.U_y.shape[:3]).unbind(1)
        words = batch["story"].flatten(1)  # every sentence ends in padding, which is its edge
        rows = batch["rows"].gather(1, words)

        def pick(scores: Tensor, index: Tensor) -> Tensor:
            return scores.gather(2, index[:, None].expand(-1, 1 + ROLES, -1))

        around = pick(left, rows.roll(1, 1)) + pick(right, rows.roll(-1, 1))
        context = own.new_zeros(len(u), 1 + ROLES, x.shape[2]).scatter_add(2, words[:, None].expand_as(around), around)
        features = pick(own, batch["rows"]) + context / counts(words, x.shape[2]).clamp(min=1)[:, None]
        return features[:, 0] + (features[:, 1:] * (x > 0)).sum(1)

    def forward(self, batch: Mapping[str, Tensor], x: Tensor) -> Tensor:
        return self.word_scores(batch, x, self.embed(batch, x))


class Output(Scorer):
    """O, with time features: of two memories, y beats an older y' if `score(y) + recency > score(y')`."""

    def __init__(self, vocabulary: int, width: int, nonlinear: bool, time_features: bool) -> None:
        super().__init__(vocabulary, width, nonlinear)
        self.U_stop = nn.Parameter(0.01 * torch.randn(width))
        self.U_time = nn.Parameter(torch.zeros(2, width), requires_grad=time_features)

    def forward(self, batch: Mapping[str, Tensor], x: Tensor, latest: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        """Each slot's score, (B, slots), and the recency, (B, 1). `latest` is the slot of the latest support."""
        story, u = batch["story"], self.embed(batch, x)
        scores = (self.word_scores(batch, x, u).gather(1, story.flatten(1)).view_as(story) * (story > 0)).sum(2)
        slots = torch.arange(story.shape[1], device=story.device)
        after_support, recency = (u @ self.U_time.T).split(1, 1)
        scores = scores + after_support * ((slots > latest[:, None]) & (latest[:, None] != STOP))
        return torch.where(slots == STOP, (u @ self.U_stop)[:, None], scores), recency

    def choose(self, scores: Tensor, recency: Tensor, free: Tensor) -> Tensor:
        """Scan the memory from its oldest slot, and keep the winner."""
        winner, best = torch.full_like(free[:, 0], STOP, dtype=torch.long), scores[:, STOP]
        for slot, score in enumerate(scores.masked_fill(~free, -math.inf).unbind(1)[1:], 1):
            wins = score + recency[:, 0] > best
            winner, best = torch.where(wins, slot, winner), torch.where(wins, score, best)
        return winner
