"""Questions with their answers: read from JSON, or made from a graph's triples."""

from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np

from zoo.core.errors import ZooError
from zoo.data.text import opened

from .graph import Graph, Paths, distinct
from .mentions import plain_words


@dataclass(frozen=True)
class Question:
    question: str
    answers: tuple[str, ...]  # names
    topic_mid: str | None = None  # the id of the entity that it is about


def read_questions(path: Path) -> list[Question]:
    """A JSON list of objects with `question`, `answers` and perhaps `topic_mid`."""
    with opened(path) as file:
        try:
            questions = msgspec.json.decode(file.read(), type=list[Question])
        except msgspec.DecodeError as error:
            raise ZooError(f"{path}: {error}") from None
    if blank := [n for n, x in enumerate(questions, 1) if not (plain_words(x.question) and x.answers)]:
        raise ZooError(f"{path}: question {blank[0]} has no words, or no answers")
    return [replace(x, topic_mid=" ".join((x.topic_mid or "").split()) or None) for x in questions]


def relation_words(relation: str) -> list[str]:
    """Of `bornIn` or `/people/person/place_of_birth`; the most telling come last."""
    return plain_words(
        "".join(f" {b}" if a.islower() and b.isupper() else b for a, b in zip(f" {relation}", relation, strict=False))
    )


def generate_questions(graph: Graph, count: int, random: np.random.Generator) -> list[Question]:
    """Up to `count`, such as "what is the capital of Peru", for each relation and its inverse in turn."""
    heads, by_kind = np.repeat(np.arange(len(graph.entities)), graph.degrees), np.argsort(graph.kinds, kind="stable")
    topics = [
        random.permutation(np.unique(x)) for x in np.split(heads[by_kind], np.cumsum(np.bincount(graph.kinds))[:-1])
    ]
    turns = np.concatenate([np.arange(len(x)) + 1 / (1 + len(x)) for x in topics])  # the commoner relations first
    kinds, chosen = np.repeat(np.arange(len(topics)), list(map(len, topics))), np.argsort(turns, kind="stable")[:count]
    questions = []
    for kind, topic in zip(kinds[chosen].tolist(), np.concatenate(topics)[chosen].tolist(), strict=True):
        name, predicate = graph.names[topic], " ".join(relation_words(graph.relations[kind // 2].rpartition("/")[2]))
        forms = ("who {0} {1}", "what has {0} {1}") if kind % 2 else ("what is the {0} of {1}", "what did {1} {0}")
        answers = tuple(graph.names[end] for end in graph.follow(topic, kind))
        questions.append(Question(forms[random.integers(2)].format(predicate, name), answers, graph.entities[topic]))
    return questions


class Marker:
    """Compares answers by name, whatever their case or accents."""

    def __init__(self, graph: Graph) -> None:
        self.numbers: dict[str, int] = defaultdict(lambda: len(self.numbers))
        self.names = np.array([self._number(name) for name in graph.names])
        self.last = len(self.numbers) - 1

    def knows(self, question: Question) -> bool:
        """Whether the graph has any of the answers."""
        return any(self._number(answer) <= self.last for answer in question.answers)

    def f1(self, paths: Paths, question: Question) -> np.ndarray:
        """Of the set of names at the end of each path."""
        answers = list({self._number(answer) for answer in question.answers})
        owners, names = np.divmod(
            distinct(paths.owners * len(self.numbers) + self.names[paths.ends]), len(self.numbers)
        )
        hits = np.bincount(owners, np.isin(names, answers), len(paths))
        return 2 * hits / (np.bincount(owners, minlength=len(paths)) + len(answers))

    def _number(self, name: str) -> int:
        return self.numbers[" ".join(plain_words(name)) or name]
