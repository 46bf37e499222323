import gzip
import tracemalloc
from collections import Counter
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import zoo
from family_data.language import TOPICS, write_corpus
from zoo import ZooError
from zoo.models.language import corpus as corpora
from zoo.models.language import word2vec_training
from zoo.models.language.corpus import BREAK, UNKNOWN, Reading, read_corpus
from zoo.models.language.word2vec import Word2Vec, Word2VecConfig
from zoo.models.language.word2vec_loop import descend
from zoo.models.language.word2vec_training import Windows, Word2VecTraining, as_batch
from zoo.models.language.words import split_words

TEXT = "The café's cat sat.\nThe dog sat; the cat ran!\n"


def read(path, min_count=1, **settings):
    with read_corpus(path, Reading(min_count, **settings)) as corpus:
        return corpus.words, corpus.counts.tolist(), corpus.read(0, corpus.length).tolist()


def test_words_are_runs_of_letters_in_any_script():
    assert split_words("Don\N{RIGHT SINGLE QUOTATION MARK}t, NEW_york 3.5\N{NO-BREAK SPACE}हिन्दी 🙂") == [
        *("don", "t", "new_york", "3", "5", "हिन्दी")
    ]


@pytest.mark.parametrize(
    "saved",
    [
        TEXT,
        "\ufeff" + TEXT.replace("\n", "\r\n"),
        "\n\n" + TEXT.replace("\n", " \n\n").replace(" ", "  ").upper(),
        TEXT.replace("é", "e\u0301").rstrip(),
    ],
)
@pytest.mark.parametrize("chunk", [3, 1000])
def test_a_corpus_is_the_same_however_it_is_saved_or_cut(saved, chunk, tmp_path, monkeypatch):
    monkeypatch.setattr(corpora, "CHUNK", chunk)
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(saved.encode()))
    tokens = [0, UNKNOWN, UNKNOWN, 1, 2, BREAK, 0, UNKNOWN, 2, 0, 1, UNKNOWN, BREAK]
    assert read(tmp_path / "a.txt.gz", 2) == read(tmp_path, 2) == (["the", "cat", "sat"], [3, 2, 2], tokens)


@pytest.mark.parametrize(
    ("content", "message"),
    [(TEXT.encode("utf-16-le"), "not UTF-8"), (TEXT.encode("cp1252"), "not UTF-8"), (b"", "more text")],
)
def test_a_bad_corpus_is_named(content, message, tmp_path):
    (tmp_path / "a.txt").write_bytes(content)
    with pytest.raises(ZooError, match=rf"a\.txt.*{message}"):
        read(tmp_path / "a.txt")


def test_memory_does_not_grow_with_one_long_line_of_new_words(tmp_path, monkeypatch):
    monkeypatch.setattr(corpora, "LEAST_COUNTED", 1000)
    monkeypatch.setattr(corpora, "CHUNK", 2000)
    peaks = []
    for size in (5000, 40_000):
        (path := tmp_path / "a.txt").write_text("".join(f"cat w{n} dog " for n in range(size)))
        tracemalloc.start()
        with read_corpus(path, Reading(most_words=10)) as corpus:
            peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert (corpus.words, corpus.counts.tolist()) == (["cat", "dog"], [size, size])
        assert not corpus.path.exists()
    assert peaks[1] < 1.5 * peaks[0]


@given(
    st.sampled_from(["skip-gram", "cbow"]),
    st.lists(st.integers(BREAK, 5), min_size=1, max_size=12),
    st.integers(1, 18),
    st.integers(1, 20),
)
def test_the_loop_is_gradient_descent_on_the_loss_a_window_at_a_time(method, text, negatives, width):
    random, rate = np.random.default_rng(width), 0.1
    model = Word2Vec(Word2VecConfig(width=width, method=method), 6)
    for table in model.parameters():
        table.data[:, :width].normal_(std=0.7)
    tokens = np.array([*text, 0], np.int32)
    radii, noise = (
        random.integers(1, 5, len(tokens), np.int32),
        random.integers(0, 6, (len(tokens), negatives), np.int32),
    )
    tables = [table.detach().numpy().copy() for table in model.parameters()]
    descend(*tables, tokens, radii, noise, method == "cbow", rate)

    batch, optimizer = as_batch(tokens, radii, noise), torch.optim.SGD(model.parameters(), rate)
    for row in range(len(batch["centre"])):
        optimizer.zero_grad()
        sum(model.loss({name: x[row : row + 1] for name, x in batch.items()}).values()).backward()
        optimizer.step()
    assert_close(list(map(torch.from_numpy, tables)), list(model.parameters()), atol=2e-4, rtol=2e-4)


def test_the_loss_is_the_papers():
    model = Word2Vec(Word2VecConfig(width=8), 5)
    v, u = model.inputs.data.normal_(), model.outputs.data.normal_()
    batch = {"centre": torch.tensor([0]), "context": torch.tensor([[1, BREAK, 2]]), "noise": torch.tensor([[3, 4]])}

    def paper(h):
        return -(u[0] @ h).sigmoid().log() - (-u[3] @ h).sigmoid().log() - (-u[4] @ h).sigmoid().log()

    assert_close(sum(model.loss(batch).values()), paper(v[1]) + paper(v[2]))
    model.config = Word2VecConfig(width=8, method="cbow")
    assert_close(sum(model.loss(batch).values()), paper((v[1] + v[2]) / 2))


def test_subsampling_radii_and_negatives_follow_their_laws(tmp_path):
    (tmp_path / "a.txt").write_text("a a a a a a a a a b " * 1500)
    with read_corpus(tmp_path / "a.txt", Reading()) as corpus:
        tokens, radii, noise = Windows(corpus, 4, 5, Word2VecTraining(sample=0.02)).draw(0, 0)
    ratios = 0.02 / np.array([0.9, 0.1])
    assert np.bincount(tokens[tokens >= 0]) / [13_500, 1500] == pytest.approx(ratios**0.5 + ratios, rel=0.06)
    assert (noise == 1).mean() == pytest.approx(1 / (1 + 9**0.75), abs=0.01)
    assert sorted(Counter(radii.tolist())) == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        ("word2vec-cbow", {}),
        ("word2vec-cbow", {"sample": 0}),
        ("word2vec-skip-gram", {"sample": 0}),
        ("neural-language-model", {"steps": 40, "batch_size": 64, "width": 8}),
        ("window-ranking", {"steps": 100, "batch_size": 256, "width": 8, "hidden": 16, "learning_rate": 0.05}),
    ],
)
def test_words_of_one_topic_become_neighbours(recipe, settings, tmp_path):
    model = zoo.train(recipe, write_corpus(tmp_path / "a.txt", 2000), **settings)
    for topic in TOPICS:
        assert {entry["label"] for entry in model.neighbours(topic[0], top=4)} == set(topic[1:])
    assert model.record.dataset is None
    if recipe == "neural-language-model":
        assert {entry["label"] for entry in model.next_words("Harp, drum")} == set(TOPICS[1])
        assert model.measurement.results["perplexity"] < 8  # five words to a topic, and the line's end


def test_an_interrupted_run_resumes_to_the_same_vectors(tmp_path, monkeypatch, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)
    path, settings, calls = write_corpus(tmp_path / "a.txt"), {"epochs": 4, "save_every": 0, "sample": 0}, []
    whole = zoo.train("word2vec-cbow", path, **settings)

    def counted(*arguments):
        calls.append(None)
        if len(calls) == 3:
            raise KeyboardInterrupt
        descend(*arguments)

    monkeypatch.setattr(word2vec_training, "descend", counted)
    monkeypatch.setattr("zoo.core.model.Model.save_pretrained", lambda *_, **__: None)
    with pytest.raises(KeyboardInterrupt):
        zoo.train("word2vec-cbow", path, output=tmp_path / "run", **settings)
    assert zoo.train("word2vec-cbow", path, output=tmp_path / "run", **settings).digest() == whole.digest()
    assert len(calls) == 5


def test_divergence_is_an_error(tmp_path):
    with pytest.raises(ZooError, match="lower learning_rate"):
        zoo.train("word2vec-skip-gram", write_corpus(tmp_path / "a.txt"), learning_rate=50, sample=0)


def test_a_list_of_words_is_no_corpus(tmp_path):
    (tmp_path / "a.txt").write_text("cat\ndog\n" * 50)
    with pytest.raises(ZooError, match="no two words on a line"):
        zoo.train("word2vec-cbow", tmp_path / "a.txt")
