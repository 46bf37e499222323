"""A vector for each word, and what users ask of them, whichever model learnt them."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zoo.core.errors import ZooError, unknown
from zoo.core.model import Model
from zoo.core.results import TOP, Ranking, ranking
from zoo.core.settings import check_range

from . import word_tests
from .texts import each_result
from .vector_files import WIDEST, named_binary, read_vectors, write_vectors
from .words import numbered, unpack

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SUGGESTED_FROM = 50_000  # the commonest words
_SIGN = re.compile(r"(\+|(?<!\S)-|-(?!\S)|\N{MINUS SIGN}|\N{EN DASH})")  # a hyphen between letters is part of a word


@dataclass(frozen=True)
class WordVectorsConfig:
    width: int = 96
    vocabulary: str = ""  # the words with spaces between them, the commonest first; training fills it

    def __post_init__(self) -> None:
        check_range(self, 1, WIDEST, "width")


class WordVectors(Model):
    architecture = "word-vectors"
    config_class: ClassVar[type] = WordVectorsConfig
    summary = (
        "Word vectors, as word2vec learns them (Mikolov et al., 2013): words of like meaning lie close together, and "
        "a relation such as that of a country to its capital is a direction."
    )
    task = "feature-extraction"
    metrics: ClassVar = word_tests.TITLES | {
        "loss": "Loss of a window",
        "perplexity": "Perplexity of held-out text",
        "ranked_first": "Held-out windows that outscore a corrupted one (%)",
    }
    usage = (
        'print(model.neighbours("violin", top=3))  # [{"label": ..., "score": cosine}, ...], best first\n'
        'print(model.analogy("china", "beijing", "france", top=3))  # beijing - china + france\n'
        'model.save_word2vec("vectors.bin")  # for gensim and others'
    )
    commands: ClassVar[tuple[str, ...]] = (
        "neighbours",
        "analogy",
        "similarity",
        "embed",
        "save_word2vec",
        "analogy_accuracy",
        "similarity_correlation",
    )
    score_format = ".3f"

    def __init__(self, config: WordVectorsConfig) -> None:
        super().__init__(config)
        self.words = unpack(config.vocabulary)
        self.vectors = nn.Parameter(torch.zeros(len(self.words), config.width))
        self._kept: tuple[tuple[int, int], np.ndarray, np.ndarray] | None = None

    @staticmethod
    def from_table(words: Sequence[str], vectors: Tensor | np.ndarray) -> "WordVectors":
        """Row i of `vectors` is that of `words[i]`."""
        with torch.device("meta"):
            model = WordVectors(WordVectorsConfig(vectors.shape[-1], " ".join(words)))
        if model.words != list(words) or len(model.numbers) != len(words) or vectors.shape[:-1] != (len(words),):
            raise ZooError(f"expected {len(vectors)} distinct words without spaces, one for each row of a table")
        model.vectors = nn.Parameter(torch.as_tensor(vectors).detach().float().contiguous())
        return model.eval()

    @staticmethod
    def load_word2vec(
        path: str | os.PathLike[str], *, binary: bool | None = None, limit: int | None = None
    ) -> "WordVectors":
        """The first `limit` words of a word2vec file. By default it is binary if named .bin or .bin.gz."""
        if limit is not None and limit < 1:
            raise ZooError(f"limit must be at least 1, got {limit}")
        path = Path(path).expanduser()
        return WordVectors.from_table(*read_vectors(path, named_binary(path) if binary is None else binary, limit))

    def save_word2vec(
        self, path: str | os.PathLike[str], *, binary: bool | None = None, overwrite: bool = False
    ) -> None:
        """Write word2vec's format: by default binary if named .bin or .bin.gz, else text."""
        if (path := Path(path).expanduser()).exists() and not overwrite:
            raise ZooError(f"{path} exists: choose another name, or pass overwrite=true")
        path.parent.mkdir(parents=True, exist_ok=True)
        vectors = self.vectors.detach().float().cpu().numpy()
        write_vectors(path, self.words, vectors, named_binary(path) if binary is None else binary)

    def forward(self, words: Tensor) -> Tensor:
        """The vectors of word numbers."""
        return F.embedding(words, self.vectors)

    @cached_property
    def numbers(self) -> dict[str, int]:
        return numbered(self.words)

    def find(self, word: str) -> int | None:
        """The number of a word as it is written, or else in lower case."""
        word = unicodedata.normalize("NFC", word)
        return next((self.numbers[w] for w in (word, word.strip(), word.strip().lower()) if w in self.numbers), None)

    def number(self, word: str) -> int:
        if (number := self.find(word)) is None:
            first = word.strip()[:1].lower()
            alike = [known for known in self.words[:SUGGESTED_FROM] if known[:1].lower() == first]
            raise unknown("word", word.strip()[:100], alike or self.words[:SUGGESTED_FROM])
        return number

    def embed(self, word: str) -> np.ndarray:
        """A copy of the word's vector."""
        return self.vectors[self.number(word)].detach().float().cpu().numpy().copy()

    def similarity(self, first: str, second: str) -> float:
        """The cosine of two words."""
        a, b = self.directions([self.number(first), self.number(second)])
        return float(a @ b)

    def neighbours(self, word: str, *, top: int = TOP) -> Ranking:
        """The nearest other words, by cosine."""
        return self.nearest([word], top=top)

    def analogy(self, a: str, b: str, c: str, *, top: int = TOP) -> Ranking:
        """`a` is to `b` as `c` is to what? The words nearest to b - a + c, other than these three."""
        return self.nearest([b, c], [a], top=top)

    def nearest(self, plus: Sequence[str], minus: Sequence[str] = (), *, top: int = TOP) -> Ranking:
        """The other words by their cosine with a signed sum of these words' unit vectors."""
        given = [self.number(word) for word in (*plus, *minus)]
        table, scales = self._searched()
        directions = table[given] * scales[given, None]
        query = directions[: len(plus)].sum(0) - directions[len(plus) :].sum(0)
        cosines = table @ (query / max(np.linalg.norm(query), 1e-12))
        cosines *= scales
        cosines[given] = -np.inf
        found = ranking(cosines, self.words, top)
        used = given + [self.numbers[entry["label"]] for entry in found]
        if (abs(_inverse_lengths(table[used]) - scales[used]) > 1e-4 * scales[used]).any():
            self._kept = None  # they were written to through `.data` or NumPy, which moves no version
            return self.nearest(plus, minus, top=top)
        return found

    def _searched(self) -> tuple[np.ndarray, np.ndarray]:
        """The vectors and their inverse lengths, until they are written to or moved. NumPy dispatches sooner."""
        state = (self.vectors.data_ptr(), self.vectors._version)
        if self._kept is None or self._kept[0] != state:
            table = self.vectors.detach().float().numpy(force=True)
            self._kept = state, table, _inverse_lengths(table)
        return self._kept[1:]

    def directions(self, rows: Any = slice(None)) -> Tensor:
        return F.normalize(self.vectors.detach()[rows].float(), dim=-1)

    def predict(self, text: str | Iterable[str], *, top: int = TOP) -> Any:  # type: ignore[override]
        """The words nearest to a word, or to a sum such as "Beijing - China + France"; for several, a list each."""
        if not isinstance(text, str):
            return [self.predict(one, top=top) for one in text]
        parts = ["+", text] if self.find(text) is not None else ["+", *_SIGN.split(text)]
        terms = [(sign, word) for sign, word in zip(parts[::2], parts[1::2], strict=True) if word.strip()]
        if not terms:
            raise ZooError(f"expected a word, or a sum such as 'Beijing - China + France', got {text!r}")
        return self.nearest([w for sign, w in terms if sign == "+"], [w for sign, w in terms if sign != "+"], top=top)

    def predict_arguments(self, arguments: Sequence[str], top: int = TOP) -> Iterator[tuple[str, Any]]:
        return each_result(arguments, lambda text: self.predict(text, top=top))

    def analogy_accuracy(self, path: str | os.PathLike[str]) -> dict[str, float]:
        """The accuracy and coverage, in percent, on a file of four words a line."""
        return word_tests.score_analogies(self, word_tests.read_analogies(path))

    def similarity_correlation(self, path: str | os.PathLike[str]) -> dict[str, float]:
        """Spearman's correlation and the coverage, in percent, on a file of two words and a rating a line."""
        return word_tests.score_pairs(self, word_tests.read_pairs(path))

    def evaluate(self, data: str | os.PathLike[str] | None = None) -> dict[str, float]:
        """`data` is the folder of the word tests."""
        return word_tests.score(self, word_tests.folder(data), "test")

    def sample_outputs(self) -> tuple[float, ...]:
        return tuple(entry["score"] for entry in self.neighbours(self.words[len(self.words) // 100]))

    def figure(self, inputs: Sequence[str] = ()) -> "Figure":
        from .figures import word_pairs

        return word_pairs(self, inputs)


def _inverse_lengths(rows: np.ndarray) -> np.ndarray:
    return 1 / np.sqrt(np.einsum("ij,ij->i", rows, rows)).clip(min=1e-12)
