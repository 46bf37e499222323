"""What the models that answer questions about a story have in common."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import batched
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from zoo.core.errors import ZooError
from zoo.core.model import Model
from zoo.core.results import TOP, Ranking, attempt, check_top, ranking
from zoo.data.datasets import Source, locate
from zoo.data.text import lines

from .babi import BABI, TITLES, Tasks, load_tasks
from .stories import Question, Reader, Sentence, typed
from .vocabulary import Numbered

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FAILED_ABOVE = 5.0  # per cent of errors
SHOWN_WEIGHT = 0.2  # a hop shows the sentence that it read most, and any other with this much
BATCH = 250


class Reading(NamedTuple):
    """What a model made of one question."""

    labels: Sequence[str]
    scores: Tensor  # (labels,)
    attention: Tensor  # (hops, sentences), in the story's order
    unseen: Sequence[str] = ()  # words that it knew only by their neighbours

    @property
    def answer(self) -> str:
        return self.labels[int(self.scores.argmax())]


class StoryModel(Model):
    task = "question-answering"
    memory_format = torch.contiguous_format
    metrics: ClassVar[dict[str, str]] = {
        "mean_error": "Mean error of the tasks, %",
        "failed_tasks": "Tasks with over 5% error",
        **{f"qa{number}": f"Error on task {number}, {title}, %" for number, title in enumerate(TITLES, 1)},
    }
    usage = """story = "Mary took the milk there. Mary went to the garden. John went to the office."
best = model.predict(story, "Where is the milk?")[0]
print(best["label"], best["score"], *best["evidence"], sep="\\n")"""

    def read(self, questions: Sequence[Question]) -> list[Reading]:
        raise NotImplementedError

    def sample(self) -> Question:
        """A question that this model can read."""
        question = next(Reader().read(typed(SAMPLE), "the sample"))
        if all(word in self.config.words for s in (*question.story, question.sentence) for word in s.words):
            return question
        *story, asked = (Sentence(word, (word,), "the sample", 1) for word in (self.config.words * 2)[:4])
        return Question(tuple(story), asked)

    def predict(  # type: ignore[override]
        self, story: str | os.PathLike[str] | Sequence[str], question: str = "", *, top: int = TOP, forget: bool = False
    ) -> Ranking:
        """The answers to one question, best first. The best has "evidence": the sentences that each hop read.

        Args:
            story: text, a list of sentences, or a file. It may end with the question.
            forget: read only the latest sentences of a story that is longer than the memory.
        """
        reader = Reader()
        text = os.fspath(story) if isinstance(story, str | os.PathLike) else "\n".join(story)
        asked = _questions_in(text, reader, isinstance(story, os.PathLike) or _names_file(text))
        if question:
            asked = list(
                reader.read(typed(question if "?" in question else f"{question.rstrip('. ')}?"), "the question")
            )
        if len(asked) != 1:
            raise ZooError(f"expected one question, got {len(asked)}")
        check_top(top)
        return _with_evidence(asked[0], self.read_whole(asked, forget)[0], top)

    def predict_arguments(
        self, arguments: Sequence[str], top: int = TOP, forget: bool = False
    ) -> Iterator[tuple[str, Any]]:
        def rankings(questions: Sequence[Question]) -> list[Ranking | ZooError]:
            """A batch with a bad question is halved until that one stands alone."""
            readings, half = attempt(self.read_whole, questions, forget), len(questions) // 2
            if isinstance(readings, ZooError):
                return rankings(questions[:half]) + rankings(questions[half:]) if half else [readings]
            return [_with_evidence(*pair, top) for pair in zip(questions, readings, strict=True)]

        check_top(top)
        for batch in batched(questions_among(arguments), BATCH):
            yield from zip((question.sentence.text for question in batch), rankings(batch), strict=True)

    def read_whole(self, questions: Sequence[Question], forget: bool = False) -> list[Reading]:
        for question in questions:
            if not question.story:
                raise ZooError(f"{question.sentence.place}: the question has no story before it")
            if len(question.story) > self.config.memory_size and not forget:
                raise ZooError(
                    f"{question.sentence.place}: the story has {len(question.story)} sentences and the memory holds "
                    f"{self.config.memory_size}; set forget=true to read only the latest"
                )
        return self.read(questions)

    def error(self, questions: Sequence[Question]) -> float:
        wrong = sum(reading.answer != q.answer for reading, q in zip(self.read(questions), questions, strict=True))
        return 100 * wrong / len(questions)

    def score(self, tasks: Tasks) -> dict[str, float]:
        errors = {name: self.error(questions) for name, questions in tasks.items()}
        failed = sum(error > FAILED_ABOVE for error in errors.values())
        return {"mean_error": sum(errors.values()) / len(errors), "failed_tasks": float(failed), **errors}

    def evaluate(self, data: Source | None = None) -> dict[str, float]:
        source = locate(data, self.record.dataset or BABI)
        if not (tasks := load_tasks(source, "test")[0]):
            raise ZooError(f"{source} has no test file: expected a name that ends in test.txt")
        # A model of some of the tasks is scored on those.
        return self.score({name: tasks[name] for name in self.config.trained_on if name in tasks} or tasks)

    def sample_outputs(self) -> tuple[float, ...]:
        reading = self.read([self.sample()])[0]
        return (*reading.scores.sort(descending=True).values[:4].tolist(), *reading.attention.flatten()[:12].tolist())

    def figure(self, inputs: Any = ()) -> "Figure":
        from .figures import attention_beside_story

        question = next(questions_among(inputs)) if inputs else self.sample()
        return attention_beside_story(question, self.read_whole([question], forget=not inputs)[0])


class Classifier(StoryModel):
    """Its config is a `Vocabulary`, and its `forward` is that of `MemN2N`."""

    def read(self, questions: Sequence[Question]) -> list[Reading]:
        readings: dict[int, Reading] = {}
        for rows, logits, attention in self._in_batches(self.config.number(questions)):
            for row, scores, weights in zip(rows.tolist(), logits[0].softmax(1), attention[0], strict=True):
                length = len(questions[row].story)  # padding restores the sentences that were forgotten
                weights = torch.nn.functional.pad(weights, (0, length - weights.shape[1])).flip(1)
                readings[row] = Reading(self.config.labels, scores, weights)
        return [readings[row] for row in range(len(questions))]

    def errors(self, data: Numbered) -> Tensor:
        """The percentage of wrong answers, for each restart."""
        wrong = [logits.argmax(2) != data.answers[rows] for rows, logits, _ in self._in_batches(data)]
        return 100 * torch.cat(wrong, 1).double().mean(1)

    def error(self, questions: Sequence[Question]) -> float:
        return self.errors(self.config.number(questions))[0].item()

    def _in_batches(self, data: Numbered) -> list[tuple[Tensor, Tensor, Tensor]]:
        outputs = []
        with self.inference():
            for rows in data.lengths.argsort().split(BATCH):
                part = data[rows]
                story, question = (data.sentences[x].to(self.device) for x in (part.stories, part.questions))
                logits, attention = self(story, question)
                outputs.append((rows, logits.float().cpu(), attention.float().cpu()))
        return outputs


def _with_evidence(question: Question, reading: Reading, top: int) -> Ranking:
    answers = ranking(reading.scores, reading.labels, top)
    answers[0]["evidence"] = [
        f"hop {hop}, {weights[i]:4.0%}: [{i + 1}] {question.story[i].text}"
        for hop, weights in enumerate(reading.attention.tolist(), 1)
        for least in [min(SHOWN_WEIGHT, max(weights))]
        for i in range(len(weights))
        if weights[i] > 0 and weights[i] >= least
    ]
    answers[0]["evidence"] += [f"unseen words: {', '.join(reading.unseen)}"] if reading.unseen else []
    return answers


SAMPLE = """1 John went to the kitchen.
2 Mary picked up the milk there.
3 Sandra got the apple there.
4 Mary travelled to the office.
5 Sandra journeyed to the hallway.
6 Mary went back to the garden.
7 Mary dropped the milk.
8 Mary moved to the bedroom.
9 Where is the milk?\tgarden\t6 7"""


def questions_among(arguments: Sequence[str]) -> Iterator[Question]:
    """A file starts a story, and text goes on with the story before it."""
    reader, count = Reader(), 0
    for argument in map(str, arguments):
        if is_file := _names_file(argument):
            reader = Reader()
        for question in _questions_in(argument, reader, is_file):
            count += 1
            yield question
    if not count:
        raise ZooError('there is no question: end the story with one, such as "Where is Mary?"')


def _names_file(text: str) -> bool:
    """One word is no sentence, so it is a file's name even if there is no such file."""
    return bool(re.fullmatch(r"[^\s?]+|[^?\n]+\.(?:txt|md|gz)", text)) or os.path.isfile(text)  # noqa: PTH113 (text may be too long for a Path)


def _questions_in(text: str, reader: Reader, is_file: bool) -> list[Question]:
    return list(reader.read(lines(text), text) if is_file else reader.read(typed(text), "the text"))
