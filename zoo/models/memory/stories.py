"""Stories and their questions, from bAbI's numbered lines or from prose as people type it."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from zoo.core.errors import ZooError

MOST_SENTENCES = 1000  # in one story
ASKING = {"where", "where's", "what", "who", "why", "how", "which", "is", "are", "was", "does", "did"}
DANGLING = {"the", "a", "to", "of", "in", "and", "or", "than", "is"}  # no statement ends with one

NUMBER = re.compile(r"(\d{1,9})[.):]?\s+")
SENTENCE = re.compile(r"[^.?!;]+[.?!;]*")
# The vowel signs of many scripts are marks, which \w leaves out.
MARKS = "".join(filter(lambda c: unicodedata.category(c)[0] == "M", map(chr, range(0x300, 0x2000))))
WORD = re.compile(rf"[\w{MARKS}]+(?:['-][\w{MARKS}]+)*")
# After a question: its answer, then its supports.
LABEL = re.compile(rf"\s*({WORD.pattern}(?:,{WORD.pattern})*)((?:\s+\d{{1,9}})*)")

Lines = Iterable[tuple[int, str]]


class Sentence(NamedTuple):
    text: str
    words: tuple[str, ...]
    source: str
    line: int

    @property
    def place(self) -> str:
        return f"{self.source}, line {self.line}"

    @property
    def asks(self) -> bool:
        return "?" in self.text or self.words[0] in ASKING


class Question(NamedTuple):
    story: tuple[Sentence, ...]  # the statements before it
    sentence: Sentence
    answer: str | None = None
    supports: tuple[int, ...] = ()  # places in `story`


@lru_cache(maxsize=2**14)
def words_of(text: str) -> tuple[str, ...]:
    return tuple(WORD.findall(unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'")))


@dataclass
class Reader:
    """Collects statements, and yields each question with those so far. A line numbered 1 starts a new story."""

    story: list[Sentence] = field(default_factory=list)
    places: dict[int, int] = field(default_factory=dict)  # of the numbered statements

    def read(self, lines: Lines, source: str) -> Iterator[Question]:
        for line, text in _unwrapped(lines):
            number = None
            if numbered := NUMBER.match(text):
                number, text = int(numbered[1]), text[numbered.end() :]
            if number == 1:
                self.story, self.places = [], {}
            asked, mark, rest = text.rpartition("?")
            label = LABEL.fullmatch(rest) if mark else None
            if mark and not label and rest.lstrip(" ").startswith("\t"):
                raise ZooError(f"{source}, line {line}: expected an answer and line numbers, got {rest.strip()!r}")
            parts = [" ".join(part.split()) for part in SENTENCE.findall(asked + mark if label else text)]
            sentences = [Sentence(part, words_of(part), source, line) for part in parts if words_of(part)]
            for sentence in sentences:
                if not sentence.asks:
                    self._remember(sentence, number)
                elif label and sentence is sentences[-1]:
                    yield Question(tuple(self.story), sentence, label[1].casefold(), self._supports(sentence, label[2]))
                else:
                    yield Question(tuple(self.story), sentence)

    def _remember(self, sentence: Sentence, number: int | None) -> None:
        if len(self.story) == MOST_SENTENCES:
            raise ZooError(f"{sentence.place}: a story has at most {MOST_SENTENCES:,} sentences")
        if number is not None:
            self.places[number] = len(self.story)
        self.story.append(sentence)

    def _supports(self, question: Sentence, numbers: str) -> tuple[int, ...]:
        try:
            return tuple(self.places[int(number)] for number in numbers.split())
        except KeyError as missing:
            raise ZooError(f"{question.place}: the support {missing} is not a statement of this story") from None


def typed(text: str) -> Lines:
    return enumerate(text.splitlines(), 1)


def _unwrapped(lines: Lines) -> Iterator[tuple[int, str]]:
    """A line's end closes a sentence, unless the sentence plainly runs on."""
    start, held = 0, ""
    for line, text in lines:
        if not (text := text.strip()):
            continue
        if held and not NUMBER.match(text) and _runs_on(held, text):
            held += " " + text
            continue
        if held:
            yield start, held
        start, held = line, text
    if held:
        yield start, held


def _runs_on(before: str, after: str) -> bool:
    unfinished = re.split(r"[.?!;]", before[-200:])[-1].strip()
    left, right = words_of(unfinished), words_of(after)
    if not left or not right or "?\t" in before[-200:].replace(" ", ""):
        return False
    starts_question = right[0] in ASKING and "." not in after
    return left[-1] in DANGLING or (unfinished[0].isupper() and after[0].islower() and not starts_question)
