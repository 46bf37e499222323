"""The recipes for word vectors."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from zoo.core.errors import ZooError
from zoo.core.record import Dataset
from zoo.data.datasets import Source
from zoo.data.step import Step
from zoo.training.loop import fit
from zoo.training.recipe import Fitted, Recipe
from zoo.training.run import Run
from zoo.training.settings import Training

from . import word_tests
from .corpus import Reading, read_corpus
from .forerunners import NeuralLanguageModel, WindowConfig, WindowModel, WindowRanking
from .vectors import WordVectors
from .word2vec import Word2Vec, Word2VecConfig
from .word2vec_training import Word2VecTraining, train_word2vec

MOST_HELD_OUT = 50_000  # tokens
WIKIPEDIA = Dataset(
    name="a sample of English Wikipedia",
    hub_id="",
    folder="wiki",
    credit="Wikipedia contributors, 2001-2018",
    terms="The text is under CC BY-SA 3.0.",
    license="cc-by-sa-3.0",
    sizes={"words": 9_211_930},
)


@dataclass(frozen=True)
class TextFeed(Reading):
    validation: bool = False  # score the word tests that are for choosing settings


def with_word_tests(fitted: Fitted, feed: TextFeed) -> Fitted:
    """The tests are English, so they judge other text only when `zoo eval` asks."""
    if not fitted.on_dataset or not (tests := word_tests.default_folder()):
        return fitted
    split: word_tests.Split = "validation" if feed.validation else "test"
    score = partial(word_tests.score, tests=tests, split=split)
    return fitted._replace(protocol=f"{fitted.protocol} {word_tests.PROTOCOL}", split=split, score=score)


def fit_word2vec(recipe: Recipe, data: Source, run: Run) -> Fitted:
    config, training = recipe.config, recipe.training
    with read_corpus(data, recipe.feed, run.output) as corpus:
        tables = Word2Vec(config, len(corpus.words))
        loss = train_word2vec(tables, corpus, training, run)
    model = WordVectors.from_table(corpus.words, tables.vectors()).to(run.device)
    protocol = (
        f"Trained by {config.method.replace('cbow', 'CBOW')} for {training.epochs} epochs on {corpus.size:,} words, "
        f"with a vocabulary of {len(corpus.words):,}, {config.width} dimensions, a window of {config.window}, "
        f"{config.negatives} negatives and seed {training.seed} (one run)."
    )
    on_dataset = corpus.size == recipe.dataset.sizes["words"]
    return with_word_tests(Fitted(model, protocol, on_dataset, "train", lambda _: {"loss": loss}), recipe.feed)


def fit_windows(kind: type[WindowModel], recipe: Recipe, data: Source, run: Run) -> Fitted:
    config, training = recipe.config, recipe.training
    with read_corpus(data, recipe.feed, run.output) as corpus:
        held = min(MOST_HELD_OUT, corpus.length // 10)
        if held < config.window:
            raise ZooError(f"{data} has {corpus.size} words, and this window needs {10 * config.window}")
        model, tokens = kind(replace(config, vocabulary=" ".join(corpus.words))), np.memmap(corpus.path, np.int32, "r")

        def batches(step: Step) -> dict[str, Tensor]:
            starts = torch.randint(corpus.length - held - config.window + 1, (training.batch_size // step.processes, 1))
            windows = torch.from_numpy(tokens[(starts + torch.arange(config.window)).numpy()]).long()
            return {"windows": windows.to(run.device)}

        fit(model, batches, training, run, data_checksum=corpus.checksum)
        last = torch.from_numpy(corpus.read(corpus.length - held, held)).long().unfold(0, config.window, 1)
    protocol = (
        f"Trained on {corpus.size:,} words, less the last {held:,} tokens, which are held out, for {training.steps:,} "
        f"steps of {training.batch_size} windows with seed {training.seed} (one run). The vocabulary has "
        f"{len(corpus.words):,} words; the others are one token, and so is the end of a line."
    )
    on_dataset = corpus.size == recipe.dataset.sizes["words"]
    tested = with_word_tests(Fitted(model, protocol, on_dataset, "validation", lambda _: {}), recipe.feed)

    def score(trained: WindowModel) -> dict[str, float]:
        with trained.inference():
            return tested.score(trained) | trained.held_out(last.to(run.device))

    return tested._replace(score=score)


SKIP_GRAM = Recipe(
    name="word2vec-skip-gram",
    config=Word2VecConfig(width=96, method="skip-gram", window=10, negatives=7),
    feed=TextFeed(),
    training=Word2VecTraining(epochs=5, learning_rate=0.04),
    dataset=WIKIPEDIA,
    fit=fit_word2vec,
    limits=(
        "It knows the commonest words of nine million, in lower case, with one vector for all of a word's senses.",
        "Most of the text is from articles chosen for the countries and capitals of the analogy test, so the "
        "semantic score is higher than a random sample of Wikipedia would give.",
        "The vectors carry the associations of their text, its stereotypes among them.",
    ),
    tiny={"width": 12, "epochs": 1},
)
CBOW = replace(
    SKIP_GRAM,
    name="word2vec-cbow",
    config=Word2VecConfig(width=96, method="cbow", window=10, negatives=15),
    training=Word2VecTraining(epochs=15, learning_rate=0.2),
)
WIKI = replace(CBOW, name="word2vec-wiki", feed=TextFeed(most_words=29_000))

_TINY = {"width": 8, "hidden": 8, "batch_size": 32}
LANGUAGE_MODEL = replace(
    SKIP_GRAM,
    name="neural-language-model",
    config=WindowConfig(width=60, window=5, hidden=64),
    feed=TextFeed(most_words=5000),
    training=Training(steps=2500, batch_size=512, learning_rate=0.01, weight_decay=0.03, compile=False),
    fit=partial(fit_windows, NeuralLanguageModel),
    tiny=_TINY,
)
WINDOW_RANKING = replace(
    LANGUAGE_MODEL,
    name="window-ranking",
    config=WindowConfig(width=50, window=5, hidden=100),
    training=Training(steps=4000, batch_size=1024, learning_rate=0.01, weight_decay=0.03, compile=False),
    fit=partial(fit_windows, WindowRanking),
)
