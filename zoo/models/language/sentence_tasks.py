"""The two tasks for sentence embeddings: people's ratings of pairs, and finding a sentence's neighbour in a text."""

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from zoo.core.errors import ZooError
from zoo.core.pretrained import from_pretrained
from zoo.core.registry import BUNDLED
from zoo.data.datasets import Source
from zoo.data.folders import visible

from . import tsv
from .corpus import texts
from .vectors import WordVectors
from .words import split_words

if TYPE_CHECKING:
    from .sentences import SentenceEmbedding

Task = Literal["relatedness", "neighbour"]
TITLES = {
    "pearson": "Relatedness (Pearson)",
    "spearman": "Relatedness (Spearman)",
    "pearson_of_cosine": "The embeddings' cosine (Pearson)",
    "pearson_of_mean_word_vectors": "The cosine of word2vec-wiki's mean vectors (Pearson)",
    "recall_at_1": "Neighbour first (%)",
    "recall_at_10": "Neighbour among the first ten (%)",
    "recall_at_1_of_mean_word_vectors": "Neighbour first, by word2vec-wiki's mean vectors (%)",
    "recall_at_10_of_mean_word_vectors": "Among the first ten, by those (%)",
}
WORD_VECTORS = f"{BUNDLED}word2vec-wiki"
COLUMNS = ("sentence_a", "sentence_b", "relatedness_score")
ENTAILMENT = ("neutral", "entailment", "contradiction")
FILES = {"train": "train", "validation": "trial|valid|dev", "test": "test"}
CANDIDATES, HELD_OUT_PAIRS = 1000, 10_000
NEIGHBOUR_WORDS = range(4, 41)


class Pair(NamedTuple):
    first: list[str]
    second: list[str]
    rating: float = 0.0
    entailment: int = -1


def pair_file(source: Source, split: str) -> Path | None:
    """The file of a folder that is named for a split, such as SICK_trial.txt or dev.tsv."""
    folder, pattern = Path(source).expanduser(), rf"(.*[_-])?({FILES[split]}).*\.(txt|tsv)(\.gz)?"
    found = [name for name in visible(folder) if re.fullmatch(pattern, name.lower())] if folder.is_dir() else []
    if len(found) > 1:
        raise ZooError(f"{folder} has several files for the {split} split: {', '.join(found)}")
    return folder / found[0] if found else None


def holds_pairs(source: Source) -> bool:
    path = pair_file(source, "test") or Path(source).expanduser()
    return path.is_file() and COLUMNS[0] in map(str.lower, next(tsv.rows(path))[1])


def read_pairs(path: Path) -> list[Pair]:
    """Tab-separated, under a header with COLUMNS and perhaps entailment_judgment."""
    rows = tsv.rows(path)
    number, names = next(rows)
    header, pairs = [name.lower() for name in names], []
    if missing := [name for name in COLUMNS if header.count(name) != 1]:
        raise ZooError(f"{path}, line {number}: the header needs {', '.join(missing)} once, between tabs")
    for number, cells in rows:
        row = dict(zip(header, cells, strict=False))
        first, second, text = (row.get(name, "") for name in COLUMNS)
        rating = tsv.as_number(text)
        pair, judgment = (split_words(first), split_words(second)), row.get("entailment_judgment", "").lower()
        if any(cells[len(header) :]) or not all(pair) or not 1 <= rating <= 5 or judgment not in ("", *ENTAILMENT):
            raise ZooError(
                f"{path}, line {number}: expected two sentences, a rating from 1 to 5, and any judgment to be one of "
                f"{', '.join(ENTAILMENT)}; got {[cell[:30] for cell in cells]}"
            )
        pairs.append(Pair(*pair, rating, ENTAILMENT.index(judgment) if judgment else -1))
    if len({pair.rating for pair in pairs}) < 2:
        raise ZooError(f"{path} needs at least two pairs with different ratings")
    return pairs


def read_neighbours(source: Source, most: int) -> tuple[list[Pair], list[Pair]]:
    """Adjacent sentences of a line: up to `most` pairs for training, and some from earlier documents for testing."""
    pairs: list[Pair] = []
    ends, spellings = [], dict[str, str]()
    for text in texts(source):
        for line in text.split("\n"):
            sentences = [[spellings.setdefault(w, w) for w in split_words(x)] for x in re.split(r"(?<=[.!?])\s", line)]
            pairs += [Pair(*two) for two in pairwise(sentences) if all(len(x) in NEIGHBOUR_WORDS for x in two)]
        ends.append(len(pairs))
        if len(pairs) >= max(10 * HELD_OUT_PAIRS, most + 2 * HELD_OUT_PAIRS):
            break
    if len(pairs) < 20:
        raise ZooError(f"{source} needs 20 pairs of adjacent sentences within its lines, and has {len(pairs)}")
    held = min(HELD_OUT_PAIRS, len(pairs) // 10)
    cut = next((end for end in ends if held <= end <= len(pairs) // 2), held)
    return pairs[cut : cut + most], pairs[: held : max(2, held // CANDIDATES)][:CANDIDATES]


def word_vectors(name: str) -> WordVectors:
    if not isinstance(model := from_pretrained(name), WordVectors):
        raise ZooError(f"{name} holds no word vectors: it is a {model.architecture}")
    return model


def mean_word_vectors(sentences: Sequence[Sequence[str]]) -> Tensor:
    """The baseline: the direction of the mean of the known words' unit vectors."""
    model = word_vectors(WORD_VECTORS)
    table, rows = model.directions(), [[model.numbers[w] for w in words if w in model.numbers] for words in sentences]
    return F.normalize(torch.stack([table[row].sum(0) for row in rows]))


def score_relatedness(model: "SentenceEmbedding", pairs: Sequence[Pair]) -> dict[str, float]:
    from scipy.stats import pearsonr, spearmanr

    firsts, seconds, ratings, _ = zip(*pairs, strict=True)
    u, v = model.encode(firsts + seconds).chunk(2)
    with model.inference():
        cosines = (u * v).sum(1).cpu()
        predicted = cosines if model.head is None else model.compare(u, v)[0].cpu()
    baseline = torch.mul(*mean_word_vectors(firsts + seconds).chunk(2)).sum(1)
    return {
        "pearson": float(pearsonr(predicted, ratings).statistic),
        "spearman": float(spearmanr(predicted, ratings).statistic),
        "pearson_of_cosine": float(pearsonr(cosines, ratings).statistic),
        "pearson_of_mean_word_vectors": float(pearsonr(baseline, ratings).statistic),
    }


def score_neighbours(model: "SentenceEmbedding", pairs: Sequence[Pair]) -> dict[str, float]:
    """Each first sentence looks for its second among all the second ones. A tie counts against it."""
    firsts, seconds, _, _ = zip(*pairs, strict=True)
    results: dict[str, float] = {}
    for suffix, embed in (("", model.encode), ("_of_mean_word_vectors", mean_word_vectors)):
        u, v = embed(firsts + seconds).chunk(2)
        ranks = ((cosines := u @ v.T) >= cosines.diagonal()[:, None]).sum(1)
        results |= {f"recall_at_{k}{suffix}": 100 * int((ranks <= k).sum()) / len(ranks) for k in (1, 10)}
    return results
