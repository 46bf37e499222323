"""The entities that a question may name, found by matching strings."""

import math
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from .graph import Graph
from .words import split_words

WHOLE, PART, INITIALS, STEM = KINDS = range(4)
FEATURES = len(KINDS) + 7
LONGEST = 12  # words of a mention
NAMESAKES = 4  # for each string and kind of match, the best-connected entities
STEM_LETTERS = 4
SMALL_WORDS = frozenset(["a", "an", "and", "for", "in", "of", "the"])


def plain_words(text: str) -> list[str]:
    """Without Latin accents, which people seldom type."""
    if not text.isascii():
        text = "".join(c for c in unicodedata.normalize("NFKD", text) if not "\u0300" <= c <= "\u036f")
    return split_words(text.replace("_", " "))


@dataclass(frozen=True)
class Mention:
    entity: int
    start: int
    stop: int
    features: tuple[float, ...]  # of the match, for the model to weigh

    @property
    def by_stem(self) -> bool:
        return bool(self.features[STEM])


class NameIndex:
    """Matches a whole name, a run of its words ("Obama"), its initials ("UK"), or a stem ("Japanese")."""

    def __init__(self, graph: Graph) -> None:
        self.names = [plain_words(name) for name in graph.names]
        self.fame = np.log(graph.degrees / np.median(graph.degrees)) / 2  # relative, so that it carries to any graph
        self.entities: dict[tuple[int, str], list[int]] = defaultdict(list)
        for entity, name in enumerate(self.names):
            for key in set(_keys(name)):
                if len(found := self.entities[key]) < NAMESAKES * (4 if key[0] == STEM else 1):
                    found.append(entity)

    def mentions(self, words: Sequence[str]) -> list[Mention]:
        """Each entity once, by its longest and closest match."""
        best: dict[int, tuple[int, int, int, int, float]] = {}
        for length in range(min(LONGEST, len(words)), 0, -1):
            for kind in KINDS:
                for start in range(len(words) - length + 1):
                    for rank, (entity, share) in enumerate(self._matches(kind, words[start : start + length])):
                        best.setdefault(entity, (start, start + length, kind, rank, share))
        wholes = {(start, stop) for start, stop, kind, *_ in best.values() if kind == WHOLE}
        spans = {match[:2] for match in best.values()}
        return [
            Mention(
                entity,
                start,
                stop,
                (
                    *(float(kind == other) for other in KINDS),
                    4 * (1 - share),
                    math.log(stop - start),
                    math.log1p(rank),
                    float(self.fame[entity]),
                    float(kind != WHOLE and (start, stop) in wholes),
                    float(any(a <= start and stop <= b and b - a > stop - start for a, b in spans)),
                    float(kind == PART and self.names[entity][-1] == words[stop - 1]),  # such as a surname
                ),
            )
            for entity, (start, stop, kind, rank, share) in best.items()
        ]

    def _matches(self, kind: int, words: Sequence[str]) -> list[tuple[int, float]]:
        """Entities, each with the share of its name that is matched."""
        text = "".join(words) if kind == INITIALS and max(map(len, words)) == 1 else " ".join(words)
        if kind != STEM:
            found = self.entities.get((kind, text), [])
            return [(entity, len(words) / len(self.names[entity]) if kind == PART else 1.0) for entity in found]
        found = self.entities.get((STEM, text[:STEM_LETTERS]), []) if len(words) == 1 else []
        shares = [(entity, _shared_start(text, self.names[entity][0])) for entity in found]
        return [(entity, share) for entity, share in shares if share >= 0.5][:NAMESAKES]


def _keys(name: list[str]) -> Iterator[tuple[int, str]]:
    yield WHOLE, " ".join(name[:LONGEST])
    name = name[:LONGEST]
    for start, stop in ((a, b) for a in range(len(name)) for b in range(a + 1, len(name) + 1) if b - a < len(name)):
        if not {name[start], name[stop - 1]} & SMALL_WORDS and len(part := " ".join(name[start:stop])) > 2:
            yield PART, part
    if len(initials := "".join(word[0] for word in name if word not in SMALL_WORDS)) > 1:
        yield from ((INITIALS, letters) for letters in (initials, initials[:2]))
    if len(name) == 1:
        yield STEM, name[0][:STEM_LETTERS]


def _shared_start(a: str, b: str) -> float:
    shared = next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
    return shared / max(len(a), len(b))
