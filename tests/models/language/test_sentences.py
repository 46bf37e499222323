import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

import zoo
from family_data.language import write_corpus, write_rated_pairs
from zoo import ZooError
from zoo.models.language.encoders import Convolutional, Recurrent
from zoo.models.language.sentence_recipes import rename
from zoo.models.language.sentence_tasks import Pair, read_neighbours, read_pairs
from zoo.models.language.sentences import SentenceConfig, SentenceEmbedding

SMALL = {"word_vectors": "", "width": 16, "features": 16, "dropout": 0, "learning_rate": 0.02}
HEADER = "sentence_A\tsentence_B\trelatedness_score\n"


@pytest.fixture(scope="module")
def sick():
    return zoo.from_pretrained("sentence-sick")


@given(
    st.sampled_from(["mean", "convolutional", "recurrent"]),
    st.lists(st.lists(st.sampled_from("abcxy"), min_size=1, max_size=7), min_size=1, max_size=4),
)
def test_an_embedding_does_not_depend_on_its_batch(encoder, sentences):
    model = SentenceEmbedding(SentenceConfig(encoder, width=5, features=4, vocabulary="a b c"))
    assert_close(model.encode(sentences), torch.cat([model.encode([words]) for words in sentences]))


def test_the_encoders_equal_pytorchs_layers():
    x, present = torch.randn(1, 6, 3), torch.ones(1, 6, dtype=torch.bool)
    recurrent, lstm = Recurrent(3, 4), nn.LSTM(3, 4, batch_first=True, bidirectional=True)
    nn.utils.vector_to_parameters(nn.utils.parameters_to_vector(recurrent.parameters()), lstm.parameters())
    assert_close(recurrent(x, present), lstm(x)[0].amax(1))
    convolutional = Convolutional(3, 4)
    maps = [
        F.conv1d(x.mT, layer.weight.view(4, h, 3).mT, layer.bias, padding=h // 2)[..., :6]
        for h, layer in zip((3, 4, 5), convolutional.filters, strict=True)
    ]
    assert_close(convolutional(x, present), torch.cat(maps, 1).relu().amax(2))


def test_renaming_changes_only_shared_words_and_keeps_them_shared():
    words = torch.tensor([[[1, 5, 6, 5, 0], [5, 1, 7, 0, 0]]])
    new = rename(words, 1.0, 2, 10**6)
    assert torch.equal(new != words, words == 5) and len(new[words == 5].unique()) == 1


@pytest.mark.parametrize("encoder", ["convolutional", "recurrent"])
def test_it_learns_ratings_of_unseen_pairs(encoder, tmp_path):
    model = zoo.train("sentence-sick", write_rated_pairs(tmp_path), steps=100, encoder=encoder, **SMALL)
    assert model.measurement.results["pearson"] > 0.6
    assert zoo.evaluate(model, tmp_path) == pytest.approx(model.measurement.results)


def test_it_learns_to_find_neighbours(tmp_path):
    model = zoo.train("sentence-wiki", write_corpus(tmp_path / "a.txt"), steps=20, batch_size=16, **SMALL)
    assert model.similarity("cat dog", "goat horse") > model.similarity("cat dog", "harp drum") + 0.02
    assert zoo.evaluate(model, tmp_path / "a.txt") == pytest.approx(model.measurement.results)
    with pytest.raises(ZooError, match="not trained on rated pairs"):
        model.relatedness("cat", "dog")


def test_held_out_neighbours_are_from_other_documents(tmp_path):
    for number in range(6):
        (tmp_path / f"{number}.txt").write_text(f"This is file {number}. " * 9)
    training, held = ({pair.first[-1] for pair in pairs} for pairs in read_neighbours(tmp_path, 100))
    assert (held, training) == ({"0"}, set("12345"))


def test_rated_pairs_as_a_spreadsheet_saves_them(tmp_path):
    text = '\ufeffRelatedness_Score\tsentence_B\tsentence_A\t\r\n\t\t\r\n4.5\t"A cat, sat"\tThe CAT\t\r\n"1"\tb\ta'
    (tmp_path / "a.tsv").write_bytes(text.encode())
    assert read_pairs(tmp_path / "a.tsv") == [Pair(["the", "cat"], ["a", "cat", "sat"], 4.5), Pair(["a"], ["b"], 1)]


@pytest.mark.parametrize("row", ["a\tb", "a\tb\t6", "a\tb\t4,5", "a\t?\t3", "a\tb\t3\t4"])
def test_a_malformed_pair_is_named(row, tmp_path):
    (tmp_path / "a.tsv").write_text(f"{HEADER}a\tb\t2\n{row}\n")
    with pytest.raises(ZooError, match=r"a\.tsv, line 3"):
        read_pairs(tmp_path / "a.tsv")


def test_the_bundled_model_rates_and_ranks(sick):
    sentence, near, far = "A man is playing a guitar", "A person is playing a guitar", "A cat is drinking milk"
    assert sick.relatedness(sentence, near) == pytest.approx(sick.relatedness(near, sentence))
    assert sick.relatedness(sentence, near) > 4 > 2 > sick.relatedness(sentence, far)
    assert [entry["label"] for entry in sick.predict(sentence, [far, near])] == [near, far]


def test_unknown_words_and_empty_sentences_are_named(sick, tmp_path):
    (path := tmp_path / "a.txt").write_bytes(b"\xef\xbb\xbfA  DOG runs.\r\n\r\nA zorblax runs")
    with pytest.warns(UserWarning, match="line 3: 'zorblax'"):
        vectors = sick.embed_file(path)
    assert len(vectors) == 2 and np.allclose(vectors[0], sick.embed("a dog runs"), atol=1e-6)
    with pytest.raises(ZooError, match=r"'\.\.\.' has 0"):
        sick.embed(["a dog", "..."])
