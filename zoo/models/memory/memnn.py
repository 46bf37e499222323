"""The memory network (Weston, Chopra and Bordes 2014): hard hops, trained on the true supports."""

import math
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from zoo.core.errors import ZooError
from zoo.core.settings import check_range
from zoo.data.datasets import Source

from . import world
from .answering import BATCH, Reading, StoryModel
from .memnn_parts import EDGE, ROLES, STOP, UNSEEN, Output, Scorer, Slot, bag_of_words, counts, next_slot
from .stories import WORD, Question, Reader, Sentence, typed
from .vocabulary import MOST_WORDS, Vocabulary, check_length

WORLD = "world"
WORLD_TEST = {"stories": 1000, "seed": 2**32}  # no run can have this seed


@dataclass(frozen=True)
class MemNNConfig(Vocabulary):
    width: int = 32
    hops: int = 2  # at most: O may choose to stop
    supervision: Literal["strong", "weak"] = "strong"  # weak is WSH: word overlap stands in for the supports
    time_features: bool = True
    nonlinear: bool = False  # a tanh layer on the embedding of x
    margin: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, 1, 4096, "width", "hops")
        check_range(self, 0, 1000, "margin")


class MemNN(StoryModel):
    architecture = "memnn"
    config_class = MemNNConfig
    summary = (
        "A memory network. It picks the sentences of a story that support an answer, one after another, and "
        "answers with a word. It knows a new name by the words around it."
    )
    usage = """story = "Frodo took the ring. Frodo went to Mount-Doom. Frodo dropped the ring. Sauron died."
best = model.predict(story, "Where is the ring?")[0]
print(best["label"], *best["evidence"], sep="\\n")"""
    metrics: ClassVar[dict[str, str]] = StoryModel.metrics | {
        "unseen_names_accuracy": "Accuracy on stories with unseen names, %",
        "known_names_accuracy": "Accuracy on stories with the names of training, %",
        "bilbo_answers": "Right answers of the Bilbo story's three",
    }
    score_format = ".2f"

    def __init__(self, config: MemNNConfig) -> None:
        super().__init__(config)
        self.tokens = ["", "", *dict.fromkeys((*config.words, *config.labels))]
        self.I: Callable[[Sentence], tuple[str, ...]] = bag_of_words
        self.G: Callable[[list[Slot], Slot], None] = next_slot
        self.O = Output(len(self.tokens), config.width, config.nonlinear, config.time_features)
        self.R = Scorer(len(self.tokens), config.width, config.nonlinear)

    def forward(self, batch: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The score of each word as the answer, (B, kinds), and the slot that each hop chose, (B, hops)."""
        supports = batch["supports"][:, :0]
        for _ in range(self.config.hops):
            x, latest, free = self._state(batch, supports)
            scores, recency = self.O(batch, x, latest)
            supports = torch.cat([supports, self.O.choose(scores, recency, free)[:, None]], 1)
        x = self._state(batch, supports)[0]
        return self.R(batch, x).masked_fill(~self._candidates(batch), -math.inf), supports

    def loss(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Margin ranking at each stage, given the true earlier supports."""
        supports, terms = batch["supports"][:, :0], {}
        slots = torch.arange(batch["story"].shape[1], device=supports.device)
        for hop in range(self.config.hops):
            x, latest, free = self._state(batch, supports)
            scores, recency = self.O(batch, x, latest)
            if self.config.supervision == "strong":
                valid = slots == batch["supports"][:, hop, None]
            else:
                valid = self._overlapping(batch, x[:, min(hop, 1)], free, hop == self.config.hops - 1)
            true = scores.masked_fill(~valid, -math.inf).argmax(1, keepdim=True)
            lead = scores.gather(1, true) - scores + recency * (true - slots).sign()
            terms[f"hop_{hop + 1}"] = (F.relu(self.config.margin - lead) * (free & ~valid)).sum(1).mean()
            supports = torch.cat([supports, true], 1)
        scores, answer = self.R(batch, self._state(batch, supports)[0]), batch["answer"][:, None]
        wrong = self._candidates(batch).scatter(1, answer, False)
        return terms | {
            "answer": (F.relu(self.config.margin - scores.gather(1, answer) + scores) * wrong).amax(1).mean()
        }

    def _state(self, batch: Mapping[str, Tensor], supports: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The bags of x, the latest support, and the slots that may come next."""
        story, kinds = batch["story"], batch["rows"].shape[1]
        used = supports != STOP
        padded = F.pad(supports, (1, 0), value=STOP)
        last = torch.arange(padded.shape[1], device=story.device) == used.sum(1, keepdim=True)
        latest = (padded * last).sum(1, keepdim=True)

        # One scatter fills all the bags: Inductor gives wrong values for a stack of three.
        question, words = batch["question"], story.gather(1, padded[..., None].expand(-1, -1, story.shape[2]))
        places = torch.cat([question, (words + kinds * torch.where(last, 1, 2)[..., None]).flatten(1)], 1)
        present = torch.cat([question, words.flatten(1)], 1) > 0
        x = torch.zeros(len(story), ROLES * kinds, device=story.device).scatter_add(1, places, present.float())
        x = x.view(-1, ROLES, kinds)
        free = (story[..., 0] > 0).scatter(1, padded, False) & used.all(1, keepdim=True)
        return x, latest[:, 0], free.scatter(1, padded[:, :1], True)

    def _overlapping(self, batch: Mapping[str, Tensor], before: Tensor, free: Tensor, last: bool) -> Tensor:
        """WSH: a support shares a word with the one before it, or the question; the last also with the answer."""
        story = batch["story"]
        valid = free & (before.gather(1, story.flatten(1)).view_as(story) > 0).any(2)
        if last:
            answering = valid & (story == batch["answer"][:, None, None]).any(2)
            valid = torch.where(answering.any(1, keepdim=True), answering, valid)
        return torch.cat([~valid.any(1, keepdim=True), valid[:, 1:]], 1)

    def _candidates(self, batch: Mapping[str, Tensor]) -> Tensor:
        return (counts(batch["story"], batch["rows"].shape[1]) > 0) | batch["labels"]

    def encode(self, questions: Sequence[Question]) -> tuple[dict[str, Tensor], list[list[str]], list[list[Slot]]]:
        """The batch, each question's unseen words, which are numbered after the vocabulary, and its memory."""
        known = {token: number for number, token in enumerate(self.tokens) if token}
        stories, asked, answers, supports, unseen, memories = [], [], [], [], [], []
        for question in questions:
            memory: list[Slot] = []
            for place, sentence in list(enumerate(question.story))[-self.config.memory_size :]:
                check_length(sentence, MOST_WORDS)
                self.G(memory, Slot(place, self.I(sentence)))
            new = list(dict.fromkeys(word for slot in memory for word in slot.words if word not in known))
            numbers = ChainMap(known, {word: number for number, word in enumerate(new, len(self.tokens))})
            check_length(question.sentence, MOST_WORDS)
            if strangers := [word for word in self.I(question.sentence) if word not in numbers]:
                raise ZooError(f"{question.sentence.place}: unknown word {strangers[0]!r}, which the story lacks too")
            slots = {slot.place: number for number, slot in enumerate(memory, 1)}
            stories.append([[], *([numbers[word] for word in slot.words] for slot in memory)])
            asked.append([numbers[word] for word in self.I(question.sentence)])
            answers.append(numbers.get(question.answer or "", UNSEEN))
            supports.append([slots[place] for place in dict.fromkeys(question.supports) if place in slots])
            unseen.append(new)
            memories.append(memory)
        rows = torch.arange(len(self.tokens) + max(map(len, unseen)))
        labels = torch.isin(rows, torch.tensor([known[label] for label in self.config.labels], dtype=torch.long))
        batch = {
            "story": _padded_stories(stories),
            "question": _padded(asked, max(map(len, asked))),
            "supports": _padded(supports, self.config.hops),
            "answer": torch.tensor(answers),
            "rows": torch.where(rows < len(self.tokens), rows, UNSEEN).expand(len(questions), -1),
            "labels": labels.expand(len(questions), -1),
        }
        return batch, unseen, memories

    def read(self, questions: Sequence[Question]) -> list[Reading]:
        readings = []
        for start in range(0, len(questions), BATCH):
            batch, unseen, memories = self.encode(part := questions[start : start + BATCH])
            with self.inference():
                outputs = self({name: tensor.to(self.device) for name, tensor in batch.items()})
            for question, new, memory, scores, slots in zip(part, unseen, memories, *outputs, strict=True):
                places = [memory[slot - 1].place for slot in slots.tolist() if slot != STOP]
                attention = F.one_hot(torch.tensor(places, dtype=torch.long), len(question.story)).float()
                tokens, candidates = self.tokens + new, scores.isfinite()
                labels = [tokens[number] for number in candidates.nonzero()[:, 0].tolist()]
                readings.append(Reading(labels, scores[candidates].float().cpu(), attention, new))
        return readings

    def read_whole(self, questions: Sequence[Question], forget: bool = False) -> list[Reading]:
        return list(map(_as_the_story_spells, questions, super().read_whole(questions, forget)))

    def evaluate(self, data: Source | None = None) -> dict[str, float]:
        if data or self.config.trained_on != (WORLD,):
            return super().evaluate(data)
        return self.score_world(**WORLD_TEST)

    def score_world(self, stories: int, seed: int) -> dict[str, float]:
        bilbo = list(Reader().read(typed(world.BILBO), "the Bilbo story"))
        return {
            "unseen_names_accuracy": 100 - self.error(world.questions(stories, seed, unseen_names=True)),
            "known_names_accuracy": 100 - self.error(world.questions(stories, seed)),
            "bilbo_answers": float(round(len(bilbo) * (1 - self.error(bilbo) / 100))),
        }

    def sample(self) -> Question:
        if self.config.trained_on != (WORLD,):
            return super().sample()
        return next(Reader().read(typed(world.BILBO), "the Bilbo story"))


def _as_the_story_spells(question: Question, reading: Reading) -> Reading:
    spelt = {word.casefold(): word for sentence in question.story for word in WORD.findall(sentence.text)}
    return reading._replace(labels=[spelt.get(label, label) for label in reading.labels])


def _padded(rows: list[list[int]], length: int) -> Tensor:
    return torch.tensor([(row + [EDGE] * length)[:length] for row in rows])


def _padded_stories(stories: list[list[list[int]]]) -> Tensor:
    slots, length = max(map(len, stories)), 1 + max(len(words) for story in stories for words in story)
    padded = np.full((len(stories), slots, length), EDGE)
    for sentences, story in zip(padded, stories, strict=True):
        for row, words in zip(sentences, story, strict=False):
            row[: len(words)] = words
    return torch.from_numpy(padded)
