"""A text of any size as word numbers in a temporary file. Memory grows with the vocabulary's limit alone."""

import tempfile
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path

import numpy as np

from zoo.core.errors import ZooError
from zoo.core.progress import track
from zoo.core.settings import check_range
from zoo.data.datasets import Source
from zoo.data.folders import visible
from zoo.data.tables import holds_tables, load_tables
from zoo.data.text import opened

from .words import LINE_END, numbered, split_lines

BREAK, UNKNOWN = -1, -2  # the end of a line, and a word outside the vocabulary
CHUNK = 2**16  # characters
LONGEST_WORD = 1000
COUNTED_PER_KEPT = 10
LEAST_COUNTED = 2**20


@dataclass(frozen=True)
class Reading:
    min_count: int = 5
    most_words: int = 1_000_000  # the commonest are kept

    def __post_init__(self) -> None:
        check_range(self, 1, 10**8, "min_count", "most_words")


@dataclass(frozen=True)
class Corpus:
    words: list[str]  # the commonest first
    counts: np.ndarray
    path: Path  # int32: word numbers, UNKNOWN, and a BREAK after each line
    length: int  # of that file, in numbers
    size: int  # of the text, in words
    checksum: int

    def read(self, start: int, count: int) -> np.ndarray:
        return np.fromfile(self.path, np.int32, min(count, self.length - start), offset=4 * start)


@contextmanager
def read_corpus(source: Source, reading: Reading, scratch: Path | None = None) -> Iterator[Corpus]:
    """Two passes over the text: one counts its words, and one writes their numbers under `scratch`."""
    common = _count(source, max(LEAST_COUNTED, COUNTED_PER_KEPT * reading.most_words)).most_common(reading.most_words)
    words = [word for word, count in common if count >= reading.min_count]
    if len(words) < 2:
        raise ZooError(
            f"{source} has {len(words)} words that occur {reading.min_count} times or more: "
            "give more text, or a lower min_count"
        )
    numbers = numbered(words) | {LINE_END: BREAK}
    counts, length, size, checksum, last = np.zeros(len(words), np.int64), 0, 0, 0, BREAK
    with tempfile.TemporaryDirectory(prefix="corpus-", dir=scratch) as folder:
        with (path := Path(folder, "tokens")).open("wb") as file:
            for text in track(texts(source), "reading", None):
                if not (found := split_lines(text)):
                    continue
                tokens = np.fromiter(map(numbers.get, found, repeat(UNKNOWN)), np.int32, len(found))
                blank = (tokens == BREAK) & (np.append(last, tokens[:-1]) == BREAK)
                last, tokens = int(tokens[-1]), tokens[~blank]
                np.add.at(counts, tokens[tokens >= 0], 1)
                length, size = length + len(tokens), size + int(np.count_nonzero(tokens != BREAK))
                checksum = zlib.crc32(tokens.data, checksum)
                file.write(tokens.data)
        yield Corpus(words, counts, path, length, size, checksum)


def texts(source: Source) -> Iterator[str]:
    """Pieces that end between words: of a text file, a folder of .txt or .gz files, or a table's column `text`."""
    path = Path(source).expanduser()
    if not path.is_file() and holds_tables(source):
        if not path.exists() and path.suffix.lower() in (".txt", ".gz"):
            raise ZooError(f"there is no file {source}")
        yield from (f"{document}\n" for document in documents(source))
        return
    for name in _text_files(path) if path.is_dir() else [path]:
        with opened(name) as file:
            while text := file.read(CHUNK):
                if "\0" in text:
                    raise ZooError(f"{name} is not UTF-8 text: save it as UTF-8")
                for _ in range(LONGEST_WORD):
                    if text[-1].isspace() or not (character := file.read(1)):
                        break
                    text += character
                yield text
        yield "\n"


def documents(source: Source) -> Iterator[str]:
    tables = load_tables(source)
    if "train" not in tables or "text" not in tables["train"].column_names:
        raise ZooError(f"{source} needs a train split with a column named text, but has {tables.column_names}")
    for rows in tables["train"].select_columns("text").iter(64):
        yield from filter(None, rows["text"])


def _text_files(folder: Path) -> Iterator[Path]:
    for path in (folder / name for name in visible(folder)):
        if path.is_dir():
            yield from _text_files(path)
        elif path.suffix.lower() in (".txt", ".gz"):
            yield path


def _count(source: Source, most: int) -> Counter[str]:
    """When over `most` distinct words have been seen, the rarer half is forgotten."""
    counts: Counter[str] = Counter()
    for text in track(texts(source), "counting", None):
        counts.update(split_lines(text))
        if len(counts) > most:
            counts = Counter(dict(counts.most_common(most // 2)))
    counts.pop(LINE_END, None)
    return counts
