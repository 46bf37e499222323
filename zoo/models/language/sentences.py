"""Sentence embeddings: word vectors under a convolutional or a recurrent encoder."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zoo.core.allocator import reusing_memory
from zoo.core.errors import ZooError
from zoo.core.model import Model
from zoo.core.results import TOP, Ranking, ranking
from zoo.core.settings import check_range
from zoo.data.datasets import locate

from . import samples, sentence_tasks
from .encoders import Kind, build_encoder
from .lexicon import PADDING, Lexicon, pad
from .texts import file_texts, given_texts
from .words import split_words

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LONGEST = 10_000  # words of a sentence
WORDS_AT_ONCE = 2048
SHOWN_UNKNOWN = 10
WORD_SCALE = 0.5  # so that the words' vectors learn at half the encoder's rate
NEIGHBOUR_SCALE = 20.0  # from cosines to logits
HEAD_FEATURES, ENTAILMENT_WEIGHT = 64, 0.3


@dataclass(frozen=True)
class SentenceConfig:
    encoder: Kind = "recurrent"
    width: int = 96  # of a word's vector
    features: int = 128  # for each direction, or each width of filter
    task: sentence_tasks.Task = "relatedness"
    dropout: float = 0.1
    buckets: int = 128
    vocabulary: str = ""  # the words with spaces between them; training fills it

    def __post_init__(self) -> None:
        check_range(self, 1, 2**16, "width", "features", "buckets")
        check_range(self, 0, 0.9, "dropout")


class SentenceEmbedding(Model):
    architecture = "sentence-embedding"
    config_class = SentenceConfig
    summary = "Embeds a sentence as a unit vector, so that the cosine of two says how related they are."
    task = "sentence-similarity"
    metrics: ClassVar = sentence_tasks.TITLES
    usage = (
        'print(model.relatedness("A man is playing a guitar", "A person is playing an instrument"))  # from 1 to 5\n'
        'print(model.predict("A dog runs on the beach", ["A woman is cooking", "An animal is near the sea"]))\n'
        'vectors = model.embed(["A man is singing", "A cat is drinking milk"])'
    )
    commands: ClassVar = ("embed", "embed_file", "similarity", "relatedness")
    score_format = ".3f"

    def __init__(self, config: SentenceConfig) -> None:
        super().__init__(config)
        self.lexicon = Lexicon(config.vocabulary, config.buckets)
        self.table = nn.Parameter(torch.empty(len(self.lexicon), config.width).normal_())
        self.encoder = build_encoder(config.encoder, config.width, config.features)
        self.head = None
        if config.task == "relatedness":  # a rating, and the logits of the entailment classes
            self.head = nn.Sequential(
                nn.Linear(2 * self.encoder.width + 1, HEAD_FEATURES),
                nn.ReLU(),
                nn.Linear(HEAD_FEATURES, 1 + len(sentence_tasks.ENTAILMENT)),
            )

    def forward(self, words: Tensor) -> Tensor:
        """Unit vectors, from padded word numbers (N, T)."""
        x = F.dropout(WORD_SCALE * F.embedding(words, self.table), self.config.dropout, self.training)
        return F.normalize(self.encoder(x, words != PADDING), dim=1)

    def compare(self, u: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        """A rating from 1 to 5 and entailment logits, from |u - v| and u * v (Tai et al. 2015), scaled to near 1."""
        if self.head is None:
            raise ZooError("this model was not trained on rated pairs: `similarity` gives its cosine")
        width, product = u.shape[1], u * v
        out = self.head(torch.cat([(u - v).abs() * width**0.5, 0.3 * width * product, 4 * product.sum(1, True)], 1))
        return 1 + 4 * out[:, 0].sigmoid(), out[:, 1:]

    def loss(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """`words` (N, 2, T) are neighbours, or else come with a `rating` and an `entailment`, negative if unknown."""
        u, v = self(batch["words"].flatten(0, 1)).unflatten(0, (-1, 2)).unbind(1)
        if self.config.task == "neighbour":  # the batch's other sentences are the negatives
            logits = NEIGHBOUR_SCALE * u @ v.T
            return {"neighbour": -(logits.log_softmax(0) + logits.log_softmax(1)).diagonal().mean() / 2}
        rating, logits = self.compare(u, v)
        entailment = F.cross_entropy(logits, batch["entailment"], ignore_index=-1, reduction="none")
        return {
            "rating": F.mse_loss(rating, batch["rating"]),
            "cosine": F.mse_loss(1 + 4 * (u * v).sum(1), batch["rating"]),
            "entailment": ENTAILMENT_WEIGHT * entailment.mean(),
        }

    def encode(self, sentences: Sequence[Sequence[str]]) -> Tensor:
        """The embeddings of lists of words, computed in batches of like length."""
        order = sorted(range(len(sentences)), key=lambda n: -len(sentences[n]))
        vectors, start = self.table.new_empty(len(order), self.encoder.width), 0
        with self.inference(), reusing_memory(self.device):
            while start < len(order):
                rows = order[start : start + max(1, WORDS_AT_ONCE // len(sentences[order[start]]))]
                vectors[rows] = self(pad([self.lexicon.encode(sentences[n]) for n in rows]).to(self.device))
                start += len(rows)
        return vectors

    def embed(self, sentences: str | Iterable[str]) -> np.ndarray:
        """A unit vector for a sentence or, for several, a row each. Words that the model does not know are named."""
        vectors = self._embed(("", text) for text in ([sentences] if isinstance(sentences, str) else sentences))
        return (vectors[0] if isinstance(sentences, str) else vectors).float().cpu().numpy()

    def embed_file(self, path: str | os.PathLike[str]) -> np.ndarray:
        """A row for each line that is not blank."""
        return self._embed(file_texts(path)).float().cpu().numpy()

    def similarity(self, first: str, second: str) -> float:
        """The cosine of two sentences."""
        u, v = self.embed([first, second])
        return float(u @ v)

    def relatedness(self, first: str, second: str) -> float:
        """From 1, for unrelated sentences, to 5."""
        with self.inference():
            return float(self.compare(*self._embed([("", first), ("", second)])[:, None])[0])

    def predict(self, sentence: str, candidates: Iterable[str], *, top: int = TOP) -> Ranking:  # type: ignore[override]
        """The candidates nearest to a sentence, with their cosines."""
        others = [candidates] if isinstance(candidates, str) else candidates
        return self._rank([("", text) for text in (sentence, *others)], top)

    def predict_arguments(self, arguments: Sequence[str], top: int = TOP) -> Iterator[tuple[str, Ranking]]:
        """The first sentence is compared with the rest."""
        ranking = self._rank(texts := list(given_texts(arguments)), top)
        yield texts[0][1], ranking

    def _rank(self, texts: list[tuple[str, str]], top: int) -> Ranking:
        if len(texts) < 2:
            raise ZooError("give a sentence and at least one other to compare it with; `embed` gives a vector")
        vectors = self._embed(texts)
        return ranking(vectors[1:] @ vectors[0], [text for _, text in texts[1:]], top)

    def _embed(self, texts: Iterable[tuple[str, str]]) -> Tensor:
        """Each text comes with its place, for the messages."""
        sentences, strangers = [], dict[str, str]()
        for place, text in texts:
            if not 0 < len(words := split_words(text)) <= LONGEST:
                raise ZooError(f"{place}a sentence needs 1 to {LONGEST:,} words, and {text[:40]!r} has {len(words):,}")
            sentences.append(words)
            strangers |= {word: place for word in self.lexicon.unknown(words) if word not in strangers}
        if strangers:
            shown = ", ".join(f"{place}{word!r}" for word, place in islice(strangers.items(), SHOWN_UNKNOWN))
            warnings.warn(f"{len(strangers):,} unknown words, which match only themselves: {shown}", stacklevel=3)
        return self.encode(sentences)

    def evaluate(self, data: str | os.PathLike[str] | None = None) -> dict[str, float]:
        """`data` is rated pairs or, for a model of neighbours, it may be text."""
        source = locate(data, self.record.dataset)
        if self.config.task == "neighbour" and not sentence_tasks.holds_pairs(source):
            return sentence_tasks.score_neighbours(self, sentence_tasks.read_neighbours(source, 1)[1])
        path = sentence_tasks.pair_file(source, "test") or Path(source)
        return sentence_tasks.score_relatedness(self, sentence_tasks.read_pairs(path))

    def sample_outputs(self) -> tuple[float, ...]:
        vectors = self.encode([split_words(text) for text in samples.SENTENCES])
        return tuple((vectors[1:] @ vectors[0]).tolist())

    def figure(self, inputs: Sequence[str] = ()) -> "Figure":
        from .figures import sentence_cosines

        return sentence_cosines(self, inputs)
