"""Where a model's weights came from. It is kept in config.json, and cards and tables are rendered from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

TALK = 'LeCun\'s 2015 talk "Obstacles on the path to AI"'


@dataclass(frozen=True)
class Dataset:
    name: str
    hub_id: str  # empty if no copy is known there
    folder: str  # under ZOO_DATA; empty if the recipe generates its data
    credit: str
    terms: str
    license: str  # the Hub's identifier for what the terms allow of the weights
    sizes: dict[str, int]  # of its splits; other data is not passed off as this


def generated(name: str, credit: str) -> Dataset:
    return Dataset(name, "", "", credit, "The recipe generates it.", "mit", {})


@dataclass(frozen=True)
class Published:
    metric: str
    value: float
    source: str
    protocol: str  # how it differs from ours


@dataclass(frozen=True)
class Measurement:
    """True of one set of weights only."""

    weights: str  # their digest
    command: str
    protocol: str
    split: str
    results: dict[str, float]  # the headline first
    published: Published | None = None
    sample_outputs: tuple[float, ...] = ()  # show that a later release still computes the same
    confusion: tuple[tuple[int, int, int], ...] = ()  # of a classifier: (true label, answer, how often)


@dataclass(frozen=True)
class Origin:
    """The model that a fine-tuned one started from."""

    name: str
    hub_id: str = ""
    dataset: Dataset | None = None  # whose terms still hold


@dataclass(frozen=True)
class Record:
    """The data's credit and terms stay with a model whatever is done to it; its measurement does not."""

    dataset: Dataset | None = None
    limits: tuple[str, ...] = ()
    measurement: Measurement | None = None
    origin: Origin | None = None

    @property
    def licensed(self) -> Dataset | None:
        """The dataset whose terms bind the weights."""
        return self.dataset or (self.origin.dataset if self.origin else None)


def figure(value: float) -> str:
    """A result as cards, tables and the terminal show it: two decimals, or three digits of a small one."""
    return f"{value:.2f}" if abs(value) >= 1 or value == 0 else f"{value:#.3g}"


def ranking_text(ranking: Sequence[Mapping[str, Any]], score_format: str) -> str:
    return ", ".join(f"{entry['label']} {entry['score']:{score_format}}" for entry in ranking)


def accuracy_by_class(labels: Sequence[str], measured: Measurement) -> list[tuple[str, int, float | None]]:
    """Each label, its number of images, and the percentage of them named rightly."""
    totals, right = [0] * len(labels), [0] * len(labels)
    for truth, answer, count in measured.confusion:
        totals[truth] += count
        right[truth] += count * (truth == answer)
    return [(label, n, 100 * good / n if n else None) for label, n, good in zip(labels, totals, right, strict=True)]
