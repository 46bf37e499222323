"""Analogies and similarity ratings. A question with a word outside the vocabulary is left out, and lowers coverage."""

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import torch

from zoo.core.errors import ZooError

from . import tsv

if TYPE_CHECKING:
    from .vectors import WordVectors

FOLDER = "word-tests"  # under ZOO_DATA
ANALOGIES = "questions-words.txt"
RATINGS = {
    "test": {"wordsim": "EN-WS-353-ALL.txt", "simlex": "EN-SIMLEX-999.txt"},
    "validation": {"men": "EN-MEN-TR-3k.txt"},
}
PROTOCOL = (
    "Settings were chosen on MEN and on every fourth analogy; the test split is WordSim-353, SimLex-999 and the other "
    "14,658 analogies. Scores are over the questions whose words are all in the vocabulary."
)
TITLES = {
    "analogy_accuracy": "Analogies (%)",
    "semantic_accuracy": "Semantic analogies (%)",
    "syntactic_accuracy": "Syntactic analogies (%)",
    "analogy_coverage": "Analogies covered (%)",
    "wordsim_spearman": "WordSim-353 (Spearman x 100)",
    "wordsim_coverage": "WordSim-353 covered (%)",
    "simlex_spearman": "SimLex-999 (Spearman x 100)",
    "simlex_coverage": "SimLex-999 covered (%)",
    "men_spearman": "MEN (Spearman x 100)",
    "men_coverage": "MEN covered (%)",
    "paris_rank": "Rank of Paris for Beijing - China + France",
}
COSINES_AT_ONCE = 2**22
Split = Literal["test", "validation"]
Analogy = tuple[bool, list[str]]  # whether it is syntactic, and a, b, c, d
Pair = tuple[list[str], float]


def default_folder() -> Path | None:
    root = os.environ.get("ZOO_DATA")
    return Path(root, FOLDER) if root and Path(root, FOLDER).is_dir() else None


def folder(data: str | os.PathLike[str] | None) -> Path:
    if not (found := default_folder() if data is None else Path(data).expanduser()) or not found.is_dir():
        raise ZooError(f"--data must be a folder with {', '.join([ANALOGIES, *RATINGS['test'].values()])}")
    return found


def score(model: "WordVectors", tests: Path, split: Split) -> dict[str, float]:
    every = read_analogies(tests / ANALOGIES)
    results = score_analogies(model, [x for i, x in enumerate(every) if (i % 4 == 0) == (split == "validation")])
    for name, file in RATINGS[split].items():
        results |= {f"{name}_{key}": value for key, value in score_pairs(model, read_pairs(tests / file)).items()}
    if split == "test" and None not in map(model.find, ("china", "beijing", "france", "paris")):
        ranking = model.analogy("china", "beijing", "france", top=len(model.words))
        results["paris_rank"] = 1.0 + [entry["label"] for entry in ranking].index("paris")
    return results


def read_analogies(path: str | os.PathLike[str]) -> list[Analogy]:
    """`: name` starts a section, which is syntactic if its name begins with "gram"."""
    analogies, syntactic = [], False
    for number, line, words in _lines(path):
        if line.startswith(":"):
            syntactic = line.lstrip(": ").lower().startswith("gram")
        elif len(words) == 4:
            analogies.append((syntactic, words))
        else:
            raise ZooError(f"{path}, line {number}: expected four words or ': section', got {line[:80]!r}")
    return analogies


def read_pairs(path: str | os.PathLike[str]) -> list[Pair]:
    pairs = []
    for number, line, (*words, last) in _lines(path):
        if len(words) != 2 or not math.isfinite(rating := tsv.as_number(last)):
            raise ZooError(f"{path}, line {number}: expected two words and a number, got {line[:80]!r}")
        pairs.append((words, rating))
    return pairs


def _lines(path: str | os.PathLike[str]) -> Iterator[tuple[int, str, list[str]]]:
    """Words may be parted by tabs or spaces, and # starts a comment line."""
    texts = ((number, " ".join(cells).strip()) for number, cells in tsv.rows(path))
    return ((number, text, text.split()) for number, text in texts if text and not text.startswith("#"))


def score_analogies(model: "WordVectors", analogies: list[Analogy]) -> dict[str, float]:
    """An answer is right if d is nearer to b - a + c than is any word but those three."""
    numbers = {word: model.find(word) for word in {word for _, words in analogies for word in words}}
    covered = [[kind, *row] for kind, words in analogies if None not in (row := [numbers[word] for word in words])]
    if not covered:
        raise ZooError(f"none of the {len(analogies):,} analogies has all its words in the vocabulary")
    table, questions, hits = model.directions(), torch.tensor(covered, device=model.device), []
    room = table.new_empty(max(1, COSINES_AT_ONCE // len(table)), len(table))
    for batch in questions[:, 1:].split(len(room)):
        a, b, c = table[batch[:, :3]].unbind(1)
        cosines = torch.mm(b - a + c, table.T, out=room[: len(batch)]).scatter_(1, batch[:, :3], -torch.inf)
        expected = cosines.gather(1, batch[:, 3:]).squeeze(1)
        hits.append(expected > cosines.scatter_(1, batch[:, 3:], -torch.inf).amax(1))
    right, syntactic = torch.cat(hits), questions[:, 0].bool()
    parts = {"analogy": right, "semantic": right[~syntactic], "syntactic": right[syntactic]}
    results = {f"{name}_accuracy": 100 * int(part.sum()) / len(part) for name, part in parts.items() if len(part)}
    return results | {"analogy_coverage": 100 * len(covered) / len(analogies)}


def score_pairs(model: "WordVectors", pairs: list[Pair]) -> dict[str, float]:
    from scipy.stats import spearmanr

    covered = [(row, rating) for words, rating in pairs if None not in (row := list(map(model.find, words)))]
    if len({rating for _, rating in covered}) < 2:
        raise ZooError(f"{len(covered)} of the {len(pairs):,} pairs are in the vocabulary: too few for a correlation")
    first, second = model.directions(torch.tensor([row for row, _ in covered])).cpu().unbind(1)
    spearman = spearmanr((first * second).sum(1), [rating for _, rating in covered]).statistic
    return {"spearman": 100 * float(spearman), "coverage": 100 * len(covered) / len(pairs)}
