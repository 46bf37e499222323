"""The recipes for sentence embeddings."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from zoo.core.errors import ZooError
from zoo.core.record import Dataset
from zoo.core.registry import BUNDLED
from zoo.core.settings import check_range
from zoo.data.datasets import Source
from zoo.data.step import Step
from zoo.training.loop import fit
from zoo.training.recipe import Fitted, Recipe
from zoo.training.run import Run
from zoo.training.settings import Training

from . import sentence_tasks as tasks
from .lexicon import PADDING, commonest, pad
from .sentence_tasks import Pair
from .sentences import SentenceConfig, SentenceEmbedding
from .word_recipes import WIKIPEDIA

NEVER_RENAMED = 20  # the commonest words
LONGEST_TRAINED = 256  # words of a sentence


@dataclass(frozen=True)
class PairFeed:
    word_vectors: str = tasks.WORD_VECTORS  # the model to start from; empty for none
    most_words: int = 4000  # those of the pairs first, and then that model's commonest
    renamed: float = 0.0  # the chance that a word of both sentences becomes another, the same in both
    most_pairs: int = 100_000  # of neighbours
    validation: bool = False  # score the validation split of rated pairs, and leave the test split unread

    def __post_init__(self) -> None:
        check_range(self, 1, 10**8, "most_words", "most_pairs")
        check_range(self, 0, 1, "renamed")


def build(recipe: Recipe, pairs: list[Pair]) -> SentenceEmbedding:
    config, feed = recipe.config, recipe.feed
    start = tasks.word_vectors(feed.word_vectors) if feed.word_vectors else None
    if start and start.config.width != config.width:
        raise ZooError(f"width is {config.width}, but that of {feed.word_vectors} is {start.config.width}")
    words = [*commonest(words for pair in pairs for words in pair[:2]), *(start.words if start else ())]
    words = list(dict.fromkeys(words))[: feed.most_words]
    model = SentenceEmbedding(replace(config, vocabulary=" ".join(words)))
    with torch.no_grad():
        if start and (known := [word for word in words if word in start.numbers]):
            model.table[model.lexicon.encode(known)] = start.directions([start.numbers[word] for word in known])
        model.table.copy_(F.normalize(model.table) * config.width**0.5)
    return model


def rename(words: Tensor, chance: float, least: int, count: int) -> Tensor:
    """Teaches the model to match words that it has seldom seen. `words` are (N, 2, T), and from `least` may change."""
    first, flat = words[:, 0], words.flatten(1)
    chosen = (first[:, :, None] == words[:, 1, None]).any(2) & (first >= least) & (torch.rand(first.shape) < chance)
    found, place = ((flat[:, :, None] == first[:, None]) & chosen[:, None]).max(2)
    return torch.where(found, torch.randint(PADDING + 1, count, first.shape).gather(1, place), flat).view_as(words)


def pair_batches(
    model: SentenceEmbedding, pairs: list[Pair], recipe: Recipe, run: Run
) -> Callable[[Step], dict[str, Tensor]]:
    """Pairs of like length come together, which halves the padding."""
    words = pad([model.lexicon.encode(x[:LONGEST_TRAINED]) for pair in pairs for x in pair[:2]]).unflatten(0, (-1, 2))
    ratings, entailments = (
        torch.tensor([pair.rating for pair in pairs]),
        torch.tensor([pair.entailment for pair in pairs]),
    )
    lengths, size = (words != PADDING).sum(2).amax(1).numpy(), recipe.training.batch_size
    per_epoch = -(-len(pairs) // size)

    @lru_cache(maxsize=1)
    def batches_of(epoch: int) -> np.ndarray:
        random = np.random.default_rng([recipe.training.seed, epoch])
        rows = np.resize(random.permutation(len(pairs)), per_epoch * size)
        return random.permutation(rows[np.argsort(lengths[rows] + 4 * random.random(len(rows)))].reshape(-1, size))

    def batch(step: Step) -> dict[str, Tensor]:
        rows = batches_of(step.number // per_epoch)[step.number % per_epoch, step.process :: step.processes]
        least = 1 + model.lexicon.buckets + NEVER_RENAMED
        shown = rename(words[rows, :, : lengths[rows].max()], recipe.feed.renamed, least, len(model.lexicon))
        tensors = {"words": shown, "rating": ratings[rows], "entailment": entailments[rows]}
        return {key: tensor.to(run.device) for key, tensor in tensors.items()}

    return batch


def fit_sentences(recipe: Recipe, data: Source, run: Run) -> Fitted:
    feed, training, split = recipe.feed, recipe.training, "test"
    if recipe.config.task == "neighbour":
        (pairs, scored), score = tasks.read_neighbours(data, feed.most_pairs), tasks.score_neighbours
        sizes = {"test_words": sum(len(pair.first) + len(pair.second) for pair in scored)}
    else:
        files = {name: tasks.pair_file(data, name) for name in ("test", "validation", "train")}
        files["train"] = files["train"] or Path(data)
        if feed.validation and not files["validation"]:
            raise ZooError(f"{data} has no validation file, such as dev.tsv")
        split = "validation" if feed.validation else next(name for name, path in files.items() if path)
        pairs, scored = (tasks.read_pairs(files[name] or Path()) for name in ("train", split))
        score, sizes = tasks.score_relatedness, {"train": len(pairs), split: len(scored)}
    model = build(recipe, pairs)
    fit(model, pair_batches(model, pairs, recipe, run), training, run, data_checksum=zlib.crc32(repr(pairs).encode()))
    start = feed.word_vectors.removeprefix(BUNDLED) or "random vectors"
    protocol = (
        f"A {recipe.config.encoder} encoder whose words start from {start}, trained on {len(pairs):,} pairs for "
        f"{training.steps:,} steps of {training.batch_size} with seed {training.seed} (one run). The weights are the "
        f"moving average at the last step. Scored on the {len(scored):,} pairs of the {split} split."
    )
    return Fitted(model, protocol, sizes.items() <= recipe.dataset.sizes.items(), split, partial(score, pairs=scored))


SICK = Recipe(
    name="sentence-sick",
    config=SentenceConfig(),
    feed=PairFeed(renamed=0.3),
    training=Training(steps=1700, batch_size=32, learning_rate=0.003, weight_decay=0.05, compile=False),
    dataset=Dataset(
        name="SICK",
        hub_id="",
        folder="sentences",
        credit="Marelli, Menini, Baroni, Bentivogli, Bernardi and Zamparelli, 2014; labelled by CrowdFlower workers",
        terms="It is under CC BY-NC-SA 3.0, which forbids commercial use. The word vectors come from Wikipedia.",
        license="cc-by-nc-sa-3.0",
        sizes={"train": 4500, "validation": 500, "test": 4927},
    ),
    fit=fit_sentences,
    limits=(
        "It learnt from short English captions of people and animals in action. Other text is far from its training.",
        "It knows a few thousand words. Any other is named in a warning, and matches itself but not its synonyms.",
        "SICK's test pairs reuse many sentences of its training pairs, so the score flatters it on new sentences.",
        "Related is not the same as agreeing: a sentence and its negation are rated as related.",
    ),
    tiny={"word_vectors": "", "width": 8, "features": 8, "batch_size": 8, "dropout": 0},
)
WIKI = replace(
    SICK,
    name="sentence-wiki",
    config=SentenceConfig(encoder="convolutional", task="neighbour", buckets=1024),
    feed=PairFeed(most_words=15_000),
    training=Training(steps=400, batch_size=128, learning_rate=0.003, weight_decay=0.05, compile=False),
    dataset=replace(WIKIPEDIA, sizes={"test_words": 40_322}),
    limits=(),
)
