"""The algorithmic patterns of Joulin and Mikolov (2015), as streams of sequences with no separator."""

import re
from collections.abc import Callable, Iterable
from random import Random
from typing import NamedTuple

import numpy as np

LEAST_N = 2


class Pattern(NamedTuple):
    title: str
    alphabet: str
    draw: Callable[[int, Random], tuple[str, str]]  # a sequence of size n: its free part, and the part that follows
    beginning: str  # a regular expression for the free part
    example: str

    @property
    def restarts_with_a(self) -> bool:
        """Sequences with no full stop end where the next one's first "a" comes, so that is determined too."""
        return "." not in self.alphabet

    def can_begin(self, text: str) -> bool:
        """Whether `text` is a free part; in a counting pattern, some of what follows may come too."""
        if not (free := re.match(self.beginning, text)):
            return False
        if not self.restarts_with_a:
            return free.end() == len(text)
        return self.draw(free.end() - 1, Random(0))[1].startswith(text[free.end() :])


class Stream(NamedTuple):
    symbols: np.ndarray
    determined: np.ndarray  # whether each symbol follows from those before it


def _counts(*multiples: int) -> Callable[[int, Random], tuple[str, str]]:
    def draw(n: int, random: Random) -> tuple[str, str]:
        text = "".join(letter * n * multiple for letter, multiple in zip("abcd", multiples, strict=False))
        return text[: n + 1], text[n + 1 :]

    return draw


def _sum_of_counts(n: int, random: Random) -> tuple[str, str]:
    m = random.randint(1, n - 1)
    return "a" * (n - m) + "b" * m + "c", "c" * (n - 1)


def _reversal(n: int, random: Random) -> tuple[str, str]:
    word = "".join(random.choices("ab", k=n))
    return f"{word}=", f"{word[::-1]}."


def _addition(n: int, random: Random) -> tuple[str, str]:
    """The two numbers have n digits together. The sum is written from its least digit."""
    first = random.randint(1, n - 1)
    x, y = (random.getrandbits(digits - 1) | 1 << digits - 1 for digits in (first, n - first))
    return f"{x:b}+{y:b}=", f"{x + y:b}"[::-1] + "."


PATTERNS = {
    "anbn": Pattern("a^n b^n", "ab", _counts(1, 1), "a{2,}b", "aaab"),
    "anbncn": Pattern("a^n b^n c^n", "abc", _counts(1, 1, 1), "a{2,}b", "aaab"),
    "anbncndn": Pattern("a^n b^n c^n d^n", "abcd", _counts(1, 1, 1, 1), "a{2,}b", "aaab"),
    "anb2n": Pattern("a^n b^2n", "ab", _counts(1, 2), "a{2,}b", "aaab"),
    "anbmcnm": Pattern("a^n b^m c^(n+m)", "abc", _sum_of_counts, "a+b+c", "aabbbc"),
    "reversal": Pattern("memorisation", "ab=.", _reversal, "[ab]{2,}=", "abb="),
    "addition": Pattern("binary addition", "01+=.", _addition, r"1[01]*\+1[01]*=", "101+11="),
}
COUNTING = tuple(PATTERNS)[:5]  # the talk's table


def stream(pattern: Pattern, sizes: Iterable[int], random: Random, length: int | None = None) -> Stream:
    """A sequence of each size in turn, up to `length` symbols if that is given."""
    text, marks, joint = "", "", "01"[pattern.restarts_with_a]
    for n in sizes:
        free, fixed = pattern.draw(n, random)
        text, marks = text + free + fixed, marks + joint + "0" * (len(free) - 1) + "1" * len(fixed)
        if length and len(text) >= length:
            break
    if pattern.restarts_with_a:
        text, marks = text + "a", marks + "1"
    return Stream(numbered(pattern, text[:length]), np.frombuffer(marks[:length].encode(), np.uint8) == ord("1"))


def numbered(pattern: Pattern, text: str) -> np.ndarray:
    table = bytes.maketrans(pattern.alphabet.encode(), bytes(range(len(pattern.alphabet))))
    return np.frombuffer(text.encode().translate(table), np.uint8).astype(np.int64)
