"""A knowledge graph, and the paths of one or two relations that lead from an entity."""

import os
import warnings
import zlib
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import count
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from zoo.core.errors import ZooError

from . import tsv

NO_RELATION = -1
SYNONYMS = {"subject": "head", "predicate": "relation", "object": "tail"}


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`arange(start, start + length)` for each pair, joined."""
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())


@dataclass(frozen=True)
class Paths:
    """A path has `relations` (N, 2), the second perhaps NO_RELATION, and `sizes` (N,) entities at its end."""

    relations: np.ndarray
    sizes: np.ndarray
    ends: np.ndarray  # path after path, the best-connected entity first

    def __len__(self) -> int:
        return len(self.sizes)

    def __add__(self, other: "Paths") -> "Paths":
        return Paths(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))

    def __getitem__(self, rows: np.ndarray | list[int]) -> "Paths":
        return Paths(self.relations[rows], self.sizes[rows], self.ends[ranges(self.starts[rows], self.sizes[rows])])

    @property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.sizes) - self.sizes

    @property
    def owners(self) -> np.ndarray:
        """The path of each of `ends`."""
        return np.repeat(np.arange(len(self)), self.sizes)


class Graph:
    """Triples (head, relation, tail). Relation 2r is the r-th as given, and 2r + 1 its inverse.

    Entities are numbered from the best connected, so nothing depends on the order of the triples. One that is not
    in `names` is called by its id, with spaces for underscores.
    """

    def __init__(self, triples: Iterable[tuple[str, str, str]], names: Mapping[str, str] | None = None) -> None:
        entities, relations = defaultdict(count().__next__), defaultdict(count().__next__)  # type: ignore[var-annotated]
        numbers = array("q")
        for head, relation, tail in triples:
            numbers.extend((entities[head], relations[relation], entities[tail]))
        if not numbers:
            raise ZooError("the graph has no triples")
        if len(entities) * (2 * len(relations) + 1) * max(len(entities), 2 * len(relations)) >= 2**63:
            raise ZooError(f"{len(entities):,} entities and {len(relations):,} relations are too many to index")
        heads, kinds, tails = np.frombuffer(numbers, np.int64).reshape(-1, 3).T
        shape = (len(entities), len(relations), len(entities))
        heads, kinds, tails = np.unravel_index(distinct(np.ravel_multi_index((heads, kinds, tails), shape)), shape)
        degrees = np.bincount(np.concatenate([heads, tails])).tolist()
        self.entities = sorted(entities, key=lambda entity: (-degrees[entities[entity]], entity))
        self.relations = sorted(relations)
        self.names = [(names or {}).get(entity) or entity.replace("_", " ") for entity in self.entities]
        _warn_of_twins(self.relations)
        _warn_of_twins(entity for entity in self.entities if entity not in (names or ()))

        place = np.argsort([entities[entity] for entity in self.entities])
        heads, kinds, tails = place[heads], 2 * np.argsort([relations[r] for r in self.relations])[kinds], place[tails]
        both = np.concatenate([(heads, kinds, tails), (tails, kinds + 1, heads)], axis=1)
        shape = (len(entities), 2 * len(relations), len(entities))
        heads, self.kinds, self.tails = np.unravel_index(np.sort(np.ravel_multi_index(tuple(both), shape)), shape)
        self.degrees = np.bincount(heads)
        self.starts = np.cumsum(self.degrees) - self.degrees  # of each entity's edges in `kinds` and `tails`

    @staticmethod
    def read(source: str | os.PathLike[str]) -> "Graph":
        """A file of tab-separated triples, or a folder with triples.tsv and perhaps names.tsv (id, name)."""
        path = Path(source).expanduser()
        triples, names = (_table_in(path, "triples"), _table_in(path, "names")) if path.is_dir() else (path, None)
        if triples is None:
            raise ZooError(f"{path} has no triples.tsv or triples.tsv.gz")
        return Graph(
            _columns(triples, "head", "relation", "tail"), dict(_columns(names, "id", "name") if names else ())
        )

    def checksum(self) -> int:
        return zlib.crc32(
            (self.kinds * len(self.entities) + self.tails).data, zlib.crc32("\n".join(self.names).encode())
        )

    def edges(self, entities: np.ndarray) -> np.ndarray:
        return ranges(self.starts[entities], self.degrees[entities])

    def one_hop(self, topic: int) -> Paths:
        edges = self.edges(np.array([topic]))
        return self._grouped(self.kinds[edges], np.full(len(edges), NO_RELATION), self.tails[edges])

    def extended(self, topic: int, paths: Paths, relations: np.ndarray | None = None) -> Paths:
        """One-hop paths continued by any of `relations`, or by any at all. None leads back to the topic."""
        edges, firsts = self.edges(paths.ends), np.repeat(paths.relations[paths.owners, 0], self.degrees[paths.ends])
        kept = self.tails[edges] != topic
        if relations is not None:
            kept &= np.isin(self.kinds[edges], relations)
        return self._grouped(firsts[kept], self.kinds[edges[kept]], self.tails[edges[kept]])

    def all_paths(self, topic: int) -> Paths:
        return (near := self.one_hop(topic)) + self.extended(topic, near)

    def describe(self, topic: int, relations: np.ndarray, answer: int) -> str:
        """The triples that lead to an answer. An arrow points from a triple's head to its tail."""
        first, second = relations.tolist()
        stops = [answer]
        if second != NO_RELATION:
            stops.insert(0, np.intersect1d(self.follow(topic, first), self.follow(answer, second ^ 1))[0])
        steps = [f"{self._arrow(kind)} {self.names[stop]}" for kind, stop in zip((first, second), stops, strict=False)]
        return " ".join([self.names[topic], *steps])

    def _arrow(self, kind: int) -> str:
        return f"<-[{self.relations[kind // 2]}]-" if kind % 2 else f"-[{self.relations[kind // 2]}]->"

    def follow(self, entity: int, kind: int) -> np.ndarray:
        edges = self.edges(np.array([entity]))
        return self.tails[edges[self.kinds[edges] == kind]]

    def _grouped(self, firsts: np.ndarray, seconds: np.ndarray, ends: np.ndarray) -> Paths:
        base = 2 * len(self.relations) + 1
        paths, ends = np.divmod(distinct((firsts * base + seconds + 1) * len(self.entities) + ends), len(self.entities))
        starts = np.flatnonzero(np.diff(paths, prepend=-1))
        firsts, seconds = np.divmod(paths[starts], base)
        return Paths(np.stack([firsts, seconds - 1], axis=1), np.diff(starts, append=len(ends)), ends)


def distinct(keys: np.ndarray) -> np.ndarray:
    """Sorted. `np.unique` hashes first, which takes many times as long."""
    keys = np.sort(keys)
    return keys[np.diff(keys, prepend=-1) != 0]


def _columns(path: Path, *names: str) -> Iterator[Any]:
    """Each row's cells. A header, which may be left out, gives their order."""
    in_order = itemgetter(*range(len(names)))
    for row, (number, cells) in enumerate(tsv.rows(path)):
        if len(cells) != len(names) or not all(cells):
            shown = [cell[:40] for cell in cells[:5]]
            raise ZooError(f"{path}, line {number}: expected {', '.join(names)} between tabs, got {shown}")
        if not row and set(header := [SYNONYMS.get(cell.lower(), cell.lower()) for cell in cells]) == set(names):
            in_order = itemgetter(*map(header.index, names))
        else:
            yield in_order(cells)


def _warn_of_twins(ids: Iterable[str]) -> None:
    first: dict[str, str] = {}
    if twin := next((x for x in ids if first.setdefault(x.casefold(), x) != x), None):
        warnings.warn(f"the graph has both {first[twin.casefold()]!r} and {twin!r}, which stay apart", stacklevel=3)


def _table_in(folder: Path, stem: str) -> Path | None:
    return next((path for suffix in (".tsv", ".tsv.gz") if (path := folder / f"{stem}{suffix}").is_file()), None)
