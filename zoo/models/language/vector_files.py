"""word2vec's two file formats. Both begin with the line `count width`, and may be gzipped.

In text, a line holds a word and its numbers, separated by spaces. In binary, a word and a space come before its
little-endian float32s, and a newline may follow them.
"""

import gzip
import re
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from io import BufferedReader
from itertools import islice
from pathlib import Path
from typing import cast

import numpy as np

from zoo.core.errors import ZooError
from zoo.core.files import write_atomically
from zoo.data.text import lines, opened

WIDEST, LONGEST_WORD = 2**16, 2**12
BLOCK = 2**20  # bytes: more than the longest entry
Entry = tuple[int, str, bytes]  # where it stands, the word and its float32s


def named_binary(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith(".bin")


def write_vectors(path: Path, words: Sequence[str], vectors: np.ndarray, binary: bool) -> None:
    numbers = " ".join(["%.9g"] * vectors.shape[1])  # nine digits keep every float32
    zipped = path.suffix.lower() == ".gz"
    with write_atomically(path) as raw, gzip.GzipFile("", "wb", 1, raw) if zipped else nullcontext(raw) as file:
        file.write(f"{len(words)} {vectors.shape[1]}\n".encode())
        for word, vector in zip(words, vectors.astype("<f4", copy=False), strict=True):
            values = vector.tobytes() if binary else (numbers % tuple(vector.tolist())).encode()
            file.write(b"%s %s\n" % (word.encode(), values))


def read_vectors(path: Path, binary: bool, limit: int | None = None) -> tuple[list[str], np.ndarray]:
    """The first `limit` entries. Memory is taken as they come, whatever the first line promises."""
    places: dict[str, int] = {}
    values, repeated, unit = bytearray(), [], "word" if binary else "line"
    with np.errstate(over="ignore"):
        for place, word, vector in islice(_binary(path) if binary else _text(path), limit):
            if places.setdefault(word, place) == place:
                values += vector
            else:
                repeated.append(f"{word!r} at {unit} {place}")
    words, vectors = list(places), np.frombuffer(values, "<f4").reshape(len(places), -1)
    if not (finite := np.isfinite(vectors).all(1)).all():
        word = words[finite.argmin()]
        raise ZooError(f"{path}, {unit} {places[word]}: the vector of {word!r} is not finite")
    if repeated:
        warnings.warn(f"{path} repeats {len(repeated)} words, such as {repeated[0]}: the first is kept", stacklevel=3)
    return words, vectors


def _header(path: Path, line: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"\s*([1-9]\d{0,11})\s+([1-9]\d{0,11})\s*", line)) or int(match[2]) > WIDEST:
        raise ZooError(
            f"{path} must begin with its count of words and their width, such as '5000 100', not {line[:40]!r}"
        )
    return int(match[1]), int(match[2])


def _text(path: Path) -> Iterator[Entry]:
    rows = ((number, line) for number, line in lines(path) if line.strip(" \t"))
    (count, width), seen = _header(path, next(rows, (1, ""))[1]), 0
    for seen, (number, line) in enumerate(rows, 1):  # noqa: B007
        word, _, rest = line.lstrip(" ").partition(" ")  # other kinds of space may be part of a word
        try:
            vector = np.array(rest.split(), "<f4")
        except ValueError as error:
            raise ZooError(f"{path}, line {number}: {error}") from None
        if len(vector) != width:
            raise ZooError(f"{path}, line {number}: expected a word, a space and {width} numbers, got {len(vector)}")
        yield number, word, vector.tobytes()
    if seen != count:
        raise ZooError(f"{path} has {seen:,} words, but its first line says {count:,}")


def _binary(path: Path) -> Iterator[Entry]:
    with opened(path) as text:
        file = cast(BufferedReader, text.buffer)
        count, width = _header(path, file.readline(100).decode("latin-1"))
        entry = re.compile(rb"\n?([^ \n]{1,%d}) (.{%d})" % (LONGEST_WORD, 4 * width), re.DOTALL)
        block, start = b"", 0
        for number in range(1, count + 1):
            if not (match := entry.match(block, start)):
                match = entry.match(block := block[start:] + file.read(BLOCK))
            try:
                word = match[1].decode() if match else ""
            except UnicodeDecodeError:
                word = ""
            if not match or not word:
                raise ZooError(f"{path}, word {number:,} of {count:,}: the file is cut short, damaged or not binary")
            if number == 1 and re.fullmatch(rb"[-+.e\d\s]{8,}", match[2]):
                raise ZooError(f"{path} is text, and not binary: name it .txt, or pass binary=False")
            start = match.end()
            yield number, unicodedata.normalize("NFC", word), match[2]
        if block[start:] + file.read(2) not in b"\n":
            raise ZooError(f"{path} goes on after its {count:,} words: it is damaged, or not binary")
