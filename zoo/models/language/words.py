"""From text to words. Every model of the family reads text this way."""

import unicodedata
from collections.abc import Iterable
from functools import cache

import numpy as np

LINE_END = "</s>"  # no word has these signs


def split_words(text: str) -> list[str]:
    """The runs of letters, digits, marks and underscores, in lower case."""
    return _blanked(text).split()


def split_lines(text: str) -> list[str]:
    """The words, with LINE_END for each newline."""
    return _blanked(text).replace("\n", f" {LINE_END} ").split()


def numbered(words: Iterable[str], first: int = 0) -> dict[str, int]:
    return {word: number for number, word in enumerate(words, first)}


def unpack(names: str, separator: str = " ") -> list[str]:
    """A config keeps a list of names as one string, which takes half the room of a JSON list."""
    return names.split(separator) if names else []


def _blanked(text: str) -> str:
    """By a table, since `re` is slower, and its `\\w` would cut Hindi or Thai words at their vowel marks."""
    codes = np.frombuffer(unicodedata.normalize("NFC", text.lower()).encode("utf-32-le", "replace"), "<u4")
    return str(_kept_codes(int(codes.max(initial=0)).bit_length()).take(codes), "utf-32-le")  # type: ignore[call-overload]


@cache
def _kept_codes(bits: int) -> np.ndarray:
    characters = map(chr, range(min(2**bits, 0x110000)))
    return np.array([ord(c if unicodedata.category(c)[0] in "LMN" or c in "_\n" else " ") for c in characters], "<u4")
