"""Word vectors against gensim, and the other language models against plain PyTorch."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import zoo
from zoo.data.datasets import locate
from zoo.models.language import samples, word_recipes, word_tests
from zoo.models.language.corpus import read_corpus, texts
from zoo.models.language.lexicon import PADDING
from zoo.models.language.sentences import WORD_SCALE
from zoo.models.language.vectors import WordVectors
from zoo.models.language.word2vec import Word2Vec
from zoo.models.language.word2vec_training import train_word2vec
from zoo.models.language.words import split_words
from zoo.training.recipe import Recipe
from zoo.training.run import Run

from .harness import Case, Work
from .plain import beside, gradient

TABLE = "language"
ARTICLES = (30, 200)  # of about 3,200 words each


def cases(device: torch.device) -> Iterator[Case]:
    for count in (8, 2048):
        yield Case("sentences", f"embed {count:,} sentences", partial(_sentences, count, device))
    for count, learning in (1, False), (320, False), (32, True):
        name = f"{'gradient' if learning else 'scores'} of {count} question{'s' * (count > 1)}, 100 candidates each"
        yield Case("answering", name, partial(_answering, count, learning, device))
    if device.type != "cpu":
        return
    yield Case(TABLE, "the neighbours of a word", _neighbours)
    for suffix in ("bin", "txt"):
        yield Case(TABLE, f"read word2vec-wiki from .{suffix}", partial(_read, suffix))
    if word_tests.default_folder():
        yield Case(TABLE, "score 2,000 analogies", _analogies)
        for recipe, articles in ((r, n) for r in (word_recipes.CBOW, word_recipes.SKIP_GRAM) for n in ARTICLES):
            yield Case(TABLE, f"{recipe.name}, {articles} articles", partial(_training, recipe, articles))


@cache
def _folder() -> tempfile.TemporaryDirectory:
    return tempfile.TemporaryDirectory()


def _exported(suffix: str) -> Path:
    zoo.from_pretrained("word2vec-wiki").save_word2vec(path := Path(_folder().name, f"wiki.{suffix}"), overwrite=True)
    return path


def _gensim_vectors(path: Path):
    from gensim.models import KeyedVectors

    return KeyedVectors.load_word2vec_format(path, binary=path.suffix == ".bin")


def _training(recipe: Recipe, articles: int) -> Work:
    import gensim

    from language_gensim import gensim_settings

    path = Path(_folder().name, "text.txt")
    lines = (line for text in islice(texts(locate(None, recipe.dataset)), articles) for line in text.splitlines())
    path.write_text("".join(f"{' '.join(split_words(line))}\n" for line in lines), encoding="utf-8")

    def ours(recipe: Recipe = recipe) -> WordVectors:
        with read_corpus(path, recipe.feed) as corpus:
            model = Word2Vec(recipe.config, len(corpus.words))
            train_word2vec(model, corpus, recipe.training, Run(torch.device("cpu"), {}))
        return WordVectors.from_table(corpus.words, model.vectors())

    def peer() -> WordVectors:
        model = gensim.models.Word2Vec(
            corpus_file=str(path), min_count=recipe.feed.min_count, **gensim_settings(recipe)
        )
        return WordVectors.from_table(model.wv.index_to_key, model.wv.vectors)

    def check(*models: WordVectors) -> None:
        assert set(models[0].words) == set(models[1].words), "the vocabularies differ"
        ratings = word_tests.folder(None) / word_tests.RATINGS["validation"]["men"]
        first, second = (model.similarity_correlation(ratings)["spearman"] for model in models)
        assert first > second - 5, f"MEN gives {first:.1f} and {second:.1f}"

    ours(replace(recipe, training=replace(recipe.training, epochs=1)))  # loads the compiled loop
    note = "Training is timed from the text file to the vectors, and gensim reads it as its faster `corpus_file`."
    return Work(ours, {"gensim": peer}, check, once=True, note=note)


def _neighbours() -> Work:
    ours, peer = zoo.from_pretrained("word2vec-wiki"), _gensim_vectors(_exported("bin"))

    def check(ranking: list[dict], pairs: list[tuple]) -> None:
        assert [entry["label"] for entry in ranking] == [word for word, _ in pairs]

    peers = {"gensim": lambda: peer.most_similar("violin", topn=5)}
    return Work(lambda: ours.neighbours("violin"), peers, check, least_bytes=ours.vectors.nbytes)


def _read(suffix: str) -> Work:
    def check(ours: WordVectors, peer) -> None:
        assert ours.words == peer.index_to_key and np.array_equal(ours.vectors.detach(), peer.vectors)

    path = _exported(suffix)
    return Work(partial(WordVectors.load_word2vec, path), {"gensim": partial(_gensim_vectors, path)}, check)


def _analogies() -> Work:
    ours, peer, path = (
        zoo.from_pretrained("word2vec-wiki"),
        _gensim_vectors(_exported("bin")),
        Path(_folder().name, "q"),
    )
    every = word_tests.read_analogies(word_tests.folder(None) / word_tests.ANALOGIES)
    path.write_text(": all\n" + "".join(f"{' '.join(words)}\n" for _, words in every[::9][:2000]))

    def check(results: dict[str, float], theirs: tuple) -> None:
        assert abs(results["analogy_accuracy"] - 100 * theirs[0]) < 0.1

    return Work(partial(ours.analogy_accuracy, path), {"gensim": partial(peer.evaluate_word_analogies, path)}, check)


def _sentences(count: int, device: torch.device) -> Work:
    model, random = zoo.from_pretrained("sentence-sick", device=device), np.random.default_rng(0)
    words = split_words(" ".join(samples.SENTENCES))
    sentences = [random.choice(words, length).tolist() for length in random.integers(4, 25, count)]
    lstm = nn.LSTM(model.config.width, model.config.features, batch_first=True, bidirectional=True).to(device)
    for theirs, own in zip(lstm.parameters(), model.encoder.parameters(), strict=True):
        theirs.data.copy_(own)

    @torch.no_grad()
    def packed() -> Tensor:
        vectors = []
        for start in range(0, count, 256):
            rows = [torch.tensor(model.lexicon.encode(x), device=device) for x in sentences[start : start + 256]]
            batch = nn.utils.rnn.pack_sequence(rows, enforce_sorted=False)
            states = lstm(batch._replace(data=WORD_SCALE * model.table[batch.data]))[0]
            vectors.append(nn.utils.rnn.pad_packed_sequence(states, padding_value=-torch.inf)[0].amax(0))
        return F.normalize(torch.cat(vectors))

    flops = 2 * sum(map(len, sentences)) * sum(p.numel() for p in lstm.parameters())
    return Work(partial(model.encode, sentences), {"packed nn.LSTM": packed}, flops=flops)


def _answering(count: int, learning: bool, device: torch.device, candidates: int = 100, each: int = 60) -> Work:
    model = zoo.from_pretrained("subgraph-qa-webquestions", device=device).requires_grad_(learning)
    words = torch.randint(1, len(model.symbols.lexicon), (count, 8), device=device)
    symbols = torch.randint(len(model.table), (count * candidates, each), device=device)
    weights, present = torch.rand(symbols.shape, device=device), words.new_ones(count, candidates, dtype=torch.bool)
    starts = each * torch.arange(len(symbols) + 1, device=device)

    def eager() -> Tensor:
        answers = F.embedding_bag(symbols, model.table, per_sample_weights=weights, mode="sum")
        questions = (F.embedding(words, model.table) * (words != PADDING)[..., None]).sum(1)
        return (answers.view(count, candidates, -1) @ questions[..., None])[..., 0].masked_fill(~present, -torch.inf)

    def run(scores: Callable[[], Tensor]) -> Tensor:
        return gradient(model, {"first": -scores().log_softmax(1)[:, 0].mean()}) if learning else scores()

    ours = partial(model, words, symbols.flatten(), weights.flatten(), starts, present)
    return beside(ours, eager, run, learning, "Eager embeds each candidate with `embedding_bag`.")
