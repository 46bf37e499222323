"""Questions as numbers, for the models whose vocabulary is fixed."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Self

import numpy as np
import torch
from torch import Tensor

from zoo.core.errors import ZooError
from zoo.core.settings import check_range

from .babi import Splits, flattened
from .stories import MOST_SENTENCES, Question, Sentence

MOST_WORDS = 64  # in a sentence
NO_ANSWER = -1


@dataclass(frozen=True)
class Numbered:
    """Each distinct sentence is stored once, and row 0 is the empty one."""

    sentences: Tensor  # (distinct, J) words, 0 after the end
    stories: Tensor  # (N, slots) rows of `sentences`, the latest first
    questions: Tensor  # (N,) rows of `sentences`
    answers: Tensor  # (N,) places among the labels

    def __len__(self) -> int:
        return len(self.questions)

    def __getitem__(self, rows: Tensor) -> "Numbered":
        stories = self.stories[rows]
        return Numbered(
            self.sentences, stories[:, : int(stories.any(0).sum())], self.questions[rows], self.answers[rows]
        )

    @property
    def lengths(self) -> Tensor:
        return self.stories.count_nonzero(1)

    def checksum(self) -> int:
        return zlib.crc32(b"".join(part.numpy().tobytes() for part in vars(self).values()))


@dataclass(frozen=True)
class Vocabulary:
    """The part of a config that comes from the training data."""

    words: tuple[str, ...] = ()  # numbered from 1
    labels: tuple[str, ...] = ()  # the answers; a list such as "milk,apple" is one
    trained_on: tuple[str, ...] = ()  # the tasks' names
    sentence_length: int = 12
    memory_size: int = 50  # sentences

    def __post_init__(self) -> None:
        check_range(self, 1, MOST_WORDS, "sentence_length")
        check_range(self, 1, MOST_SENTENCES, "memory_size")

    def fitted_to(self, splits: Splits) -> Self:
        """The words of every split get a row, as in the paper. The answers are those of training."""
        questions = [q for tasks in (splits.train, splits.validation, splits.scored) for q in flattened(tasks)]
        distinct = {sentence.words: sentence for q in questions for sentence in (*q.story, q.sentence)}
        longest = distinct[max(distinct, key=len)]
        check_length(longest, MOST_WORDS)
        return replace(
            self,
            trained_on=tuple(splits.train),
            words=tuple(sorted({word for words in distinct for word in words})),
            labels=tuple(sorted({question.answer for question in flattened(splits.train) if question.answer})),
            sentence_length=max(self.sentence_length, len(longest.words)),
        )

    def number(self, questions: Sequence[Question]) -> Numbered:
        numbers = {word: number for number, word in enumerate(self.words, 1)}
        labels = {label: number for number, label in enumerate(self.labels)}
        rows: dict[tuple[str, ...], int] = {(): 0}
        sentences = [[0] * self.sentence_length]

        def row(sentence: Sentence) -> int:
            if sentence.words not in rows:
                if strangers := [word for word in sentence.words if word not in numbers]:
                    nearest = ", ".join(get_close_matches(strangers[0], self.words, n=3, cutoff=0))
                    raise ZooError(f"{sentence.place}: unknown word {strangers[0]!r}; the nearest are: {nearest}")
                check_length(sentence, self.sentence_length)
                rows[sentence.words] = len(rows)
                sentences.append([numbers[word] for word in sentence.words] + sentences[0][len(sentence.words) :])
            return rows[sentence.words]

        stories = np.zeros((len(questions), min(self.memory_size, max(len(q.story) for q in questions))), np.int32)
        for slots, question in zip(stories, questions, strict=True):
            recent = [row(sentence) for sentence in question.story[-self.memory_size :]]
            slots[: len(recent)] = recent[::-1]
        asked = torch.tensor([row(question.sentence) for question in questions])
        answers = torch.tensor([labels.get(question.answer or "", NO_ANSWER) for question in questions])
        return Numbered(torch.tensor(sentences), torch.from_numpy(stories), asked, answers)


def check_length(sentence: Sentence, most: int) -> None:
    if len(sentence.words) > most:
        raise ZooError(f"{sentence.place}: a sentence of {len(sentence.words)} words, and the model reads {most}")
