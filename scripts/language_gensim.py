"""Train gensim's word2vec on a recipe's own tokens, vocabulary and settings, and keep its scores in docs/results/.

Each run gives two results: gensim's vectors as it returns them, and after the recipe's last step (v + u, centred).
"""

import argparse
from collections.abc import Iterator

import gensim
import msgspec
import numpy as np
import torch

import tables
from zoo.core import registry
from zoo.core.record import Measurement
from zoo.data.datasets import locate
from zoo.models.language import word_tests
from zoo.models.language.corpus import BREAK, UNKNOWN, Corpus, read_corpus
from zoo.models.language.vectors import WordVectors
from zoo.models.language.word2vec import Word2Vec
from zoo.training.recipe import Recipe

CBOW_RATE = 0.05  # gensim does not divide the context's gradient by its size, so the recipe's rate does not carry over


def sentences(corpus: Corpus) -> Iterator[list[str]]:
    tokens = corpus.read(0, corpus.length)
    tokens = tokens[tokens != UNKNOWN]
    for line in np.split(tokens, np.flatnonzero(tokens == BREAK) + 1)[:-1]:
        yield [corpus.words[token] for token in line[:-1].tolist()]


def gensim_settings(recipe: Recipe) -> dict:
    config, training = recipe.config, recipe.training
    return {
        "sg": int(config.method == "skip-gram"),
        "vector_size": config.width,
        "window": config.window,
        "negative": config.negatives,
        "epochs": training.epochs,
        "sample": training.sample,
        "alpha": CBOW_RATE if config.method == "cbow" else training.learning_rate,
        "seed": training.seed,
        "workers": torch.get_num_threads(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", help="such as word2vec-wiki")
    parser.add_argument("--data")
    options = parser.parse_args()
    recipe = registry.resolve("recipe", options.recipe)
    with read_corpus(locate(options.data, recipe.dataset), recipe.feed) as corpus:
        peer = gensim.models.Word2Vec(list(sentences(corpus)), min_count=1, **gensim_settings(recipe))

    words, tables_of_peer = peer.wv.index_to_key, Word2Vec(recipe.config, 0)
    tables_of_peer.inputs.data, tables_of_peer.outputs.data = map(torch.from_numpy, (peer.wv.vectors, peer.syn1neg))
    protocol = f"gensim {gensim.__version__} with {gensim_settings(recipe)} (one run). {word_tests.PROTOCOL}"
    for suffix, vectors in (("gensim", peer.wv.vectors), ("gensim-summed", tables_of_peer.vectors())):
        model = WordVectors.from_table(words, vectors)
        command = f"python scripts/language_gensim.py {recipe.name}"
        measured = Measurement(model.digest(), command, protocol, "test", model.evaluate())
        path = tables.RESULTS / f"{recipe.name}-{suffix}.json"
        path.write_bytes(msgspec.json.format(msgspec.json.encode(measured)) + b"\n")
        print(path.stem, measured.results)


if __name__ == "__main__":
    main()
