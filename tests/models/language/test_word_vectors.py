import json
import struct

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr

import zoo
from zoo import ZooError
from zoo.models.language.vectors import WordVectors

WORDS = ["Paris", "naïve", "no\N{NO-BREAK SPACE}break", "東京", "e-mail", *(f"w{n}" for n in range(15))]


@pytest.fixture
def model():
    vectors = torch.randn(len(WORDS), 4)
    vectors[:2, [0, 3]] = torch.from_numpy(np.frombuffer(b"\n \n \n\r \n" * 2, "<f4").copy()).view(2, 2)
    return WordVectors.from_table(WORDS, vectors)


@pytest.fixture
def peer(model):
    vectors = pytest.importorskip("gensim.models").KeyedVectors(4)
    vectors.add_vectors(WORDS, model.vectors.detach().numpy())
    return vectors


@pytest.mark.parametrize("name", ["a.txt", "a.bin", "a.vec.gz", "a.bin.gz"])
def test_gensim_reads_our_files_and_we_read_its(name, model, peer, tmp_path):
    model.save_word2vec(tmp_path / name)
    theirs = type(peer).load_word2vec_format(tmp_path / name, binary=".bin" in name)
    assert theirs.index_to_key == WORDS and np.array_equal(theirs.vectors, peer.vectors)
    peer.save_word2vec_format(str(tmp_path / f"b{name}"), binary=".bin" in name)
    for path in (tmp_path / name, tmp_path / f"b{name}"):
        ours = WordVectors.load_word2vec(path)
        assert ours.words == WORDS and np.array_equal(ours.vectors.detach(), peer.vectors)
        assert WordVectors.load_word2vec(path, limit=3).words == WORDS[:3]


@pytest.mark.parametrize("end", [b"", b"\n"])  # gensim's, and the original program's
def test_binary_files_have_the_original_programs_layout(end, model, tmp_path):
    rows = [
        f"{word} ".encode() + struct.pack("<4f", *row) for word, row in zip(WORDS, model.vectors.tolist(), strict=True)
    ]
    (tmp_path / "a.bin").write_bytes(b"20 4\n" + end.join(rows) + end)
    WordVectors.load_word2vec(tmp_path / "a.bin").save_word2vec(tmp_path / "b.bin")
    assert (tmp_path / "b.bin").read_bytes() == b"20 4\n" + b"\n".join(rows) + b"\n"


@given(st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=1, max_size=5), st.booleans())
def test_every_float_survives_a_file(tmp_path, values, binary):
    WordVectors.from_table(["a"], torch.tensor([values])).save_word2vec(tmp_path / "a", binary=binary, overwrite=True)
    assert WordVectors.load_word2vec(tmp_path / "a", binary=binary).embed("a").tolist() == values


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b"cat 1 2\n", "must begin with its count"),
        ("a.txt", b"2 2\ncat 1 2\ndog 1\n", "line 3: expected a word, a space and 2 numbers"),
        ("a.txt", b"1 2\ncat 1,5 2\n", "line 2.*1,5"),
        ("a.txt", b"1 2\ncat 1e99 2\n", "'cat' is not finite"),
        ("a.txt", b"99999999999 2\ncat 1 2\n", "has 1 words, but its first line says 99,999,999,999"),
        ("a.bin", b"2 2\ncat abcdefgh\ndog 1234", "word 2 of 2"),
        ("a.bin", b"1 1\ncat abcd\ndog abcd\n", "goes on after its 1 words"),
        ("a.bin", b"1 2\ncat 0.12 0.1\n", "is text"),
    ],
)
def test_a_bad_file_is_named(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ZooError, match=message):
        WordVectors.load_word2vec(tmp_path / name)


def test_a_text_file_may_come_from_windows_and_repeat_a_word(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"\xef\xbb\xbf3 2\r\ncat  1 2 \r\n\r\ndog 3 4\r\ncat 5 6")
    with pytest.warns(UserWarning, match="'cat' at line 5"):
        assert WordVectors.load_word2vec(tmp_path / "a.txt").vectors.tolist() == [[1, 2], [3, 4]]


def test_saving_keeps_an_existing_file(model, tmp_path):
    (tmp_path / "a.txt").write_text("mine")
    with pytest.raises(ZooError, match="exists"):
        model.save_word2vec(tmp_path / "a.txt")
    assert (tmp_path / "a.txt").read_text() == "mine"


def test_queries_equal_gensims(model, peer):
    for ours, theirs in [
        (model.neighbours(" W3", top=99), peer.most_similar("w3", topn=99)),
        (model.predict("e-mail"), peer.most_similar("e-mail", topn=5)),
        (model.analogy("w1", "Paris", "nai\u0308ve"), peer.most_similar(["Paris", "naïve"], ["w1"], topn=5)),
        (model.predict("w2 - e-mail+W4"), peer.most_similar(["w2", "w4"], ["e-mail"], topn=5)),
    ]:
        assert [entry["label"] for entry in ours] == [word for word, _ in theirs]
        assert [entry["score"] for entry in ours] == pytest.approx([score for _, score in theirs], abs=1e-5)
    assert model.similarity("w1", "w2") == pytest.approx(peer.similarity("w1", "w2"), abs=1e-6)


def test_analogies_and_word_tests_equal_a_brute_force_search(model, tmp_path):
    random, unit = np.random.default_rng(0), torch.nn.functional.normalize(model.vectors.detach().double()).numpy()
    rows, right = np.stack([random.choice(range(5, 20), 4, replace=False) for _ in range(200)]), 0
    for a, b, c, d in rows:
        distances = cdist([unit[b] - unit[a] + unit[c]], unit, "cosine")[0]
        best = next(i for i in distances.argsort() if i not in (a, b, c))
        expected = {"label": WORDS[best], "score": pytest.approx(1 - distances[best], abs=1e-5)}
        assert model.analogy(WORDS[a], WORDS[b], WORDS[c])[0] == expected
        right += best == d
    (tmp_path / "analogies").write_text("".join(" ".join(WORDS[i] for i in row) + "\n" for row in rows))
    assert right and model.analogy_accuracy(tmp_path / "analogies")["analogy_accuracy"] == pytest.approx(right / 2)
    (tmp_path / "pairs").write_text("".join(f"{WORDS[a]}\t{WORDS[b]}\t{c}\n" for a, b, c, _ in rows))
    spearman = spearmanr((unit[rows[:, 0]] * unit[rows[:, 1]]).sum(1), rows[:, 2]).statistic
    assert model.similarity_correlation(tmp_path / "pairs")["spearman"] == pytest.approx(100 * spearman, abs=0.1)


def test_a_search_sees_changed_vectors(model):
    model.neighbours("w0")
    with torch.no_grad():
        model.vectors[-1] = 100 * model.vectors[5]
    assert model.neighbours("w0")[0] == {"label": "w14", "score": pytest.approx(1)}


def test_the_word_tests_equal_gensims(model, peer, tmp_path):
    random = np.random.default_rng(0)
    rows = [random.choice([*WORDS[5:], "unknown"], 4, replace=False) for _ in range(300)]
    (tmp_path / "analogies").write_text(": gram1\n" + "".join(f"{' '.join(row)}\n" for row in rows))
    (tmp_path / "pairs").write_text("".join(f"{a}\t{b}\t{random.random():.2f}\r\n" for a, b, *_ in rows[:40]))
    accuracy = 100 * peer.evaluate_word_analogies(tmp_path / "analogies")[0]
    coverage = sum("unknown" not in row for row in rows) / 3
    expected = {"analogy_accuracy": accuracy, "syntactic_accuracy": accuracy, "analogy_coverage": coverage}
    assert accuracy > 0 and model.analogy_accuracy(tmp_path / "analogies") == pytest.approx(expected)
    _, spearman, left_out = peer.evaluate_word_pairs(tmp_path / "pairs")
    expected = {"spearman": 100 * spearman.statistic, "coverage": 100 - left_out}
    assert model.similarity_correlation(tmp_path / "pairs") == pytest.approx(expected, abs=0.1)


def test_the_talks_analogy_and_an_unknown_word_on_the_command_line(cli, tmp_path):
    (path := tmp_path / "words.txt").write_bytes(b"\xef\xbb\xbfBeijing - China + France\r\n\r\nviolinn")
    status, out, err = cli("predict", "word2vec-wiki", path, "--json")
    assert status == 1 and "line 3: unknown word 'violinn'; the nearest are: violin" in err
    assert json.loads(out)[0]["predictions"] == zoo.from_pretrained("word2vec-wiki").analogy(
        "china", "beijing", "france"
    )
    assert "paris" in cli("run", "word2vec-wiki", "analogy", "China", "Beijing", "France", "top=1")[1]


def test_neighbours_follow_vectors_that_are_rescaled_in_place():
    model = WordVectors.from_table(list("abcdefgh"), torch.randn(8, 5))
    before = model.neighbours("a")
    model.vectors.data *= torch.logspace(-1, 1, 8)[:, None]
    assert model.neighbours("a") == [
        {"label": x["label"], "score": pytest.approx(x["score"], abs=1e-5)} for x in before
    ]
