import json
import warnings
from collections import defaultdict

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from torch.testing import assert_close

import zoo
from family_data.language import write_questions
from zoo import ZooError
from zoo.models.language import samples
from zoo.models.language.answering import expected_f1, ranking_batch
from zoo.models.language.graph import NO_RELATION, Graph
from zoo.models.language.mentions import NameIndex, plain_words
from zoo.models.language.questions import Marker, Question, read_questions
from zoo.models.language.subgraph_qa import SubgraphQA, SubgraphQAConfig

entities = st.sampled_from("abcde")
graphs = st.lists(st.tuples(entities, st.sampled_from("rs"), entities), min_size=1, max_size=12)
SMALL = {"width": 16, "steps": 80, "batch_size": 16, "generated": 40, "learning_rate": 0.03, "dropout": 0.1}


@pytest.fixture(scope="module")
def bundled():
    return zoo.from_pretrained("subgraph-qa-webquestions")


def answer_sets(graph, paths):
    def name(kind):
        return graph.relations[kind // 2] + "'" * (kind % 2)

    return {
        tuple(name(kind) for kind in relations if kind != NO_RELATION): {graph.entities[e] for e in paths[[row]].ends}
        for row, relations in enumerate(paths.relations.tolist())
    }


@given(graphs, st.sets(entities, min_size=1))
def test_paths_and_their_f1_equal_brute_force(triples, gold):
    graph, topic, expected = Graph(triples), triples[0][0], defaultdict(set)
    edges = triples + [(tail, f"{relation}'", head) for head, relation, tail in triples]
    for first, middle in ((relation, tail) for head, relation, tail in edges if head == topic):
        expected[first,].add(middle)
        for head, second, tail in edges:
            if head == middle and tail != topic:
                expected[first, second].add(tail)
    paths = graph.all_paths(graph.entities.index(topic))
    found = answer_sets(graph, paths)
    assert found == expected

    def f1(truth):
        return [2 * len(ends & truth) / (len(ends) + len(truth)) for ends in found.values()]

    assert Marker(graph).f1(paths, Question("?", tuple(map(str.upper, gold)))) == pytest.approx(f1(gold))
    assert expected_f1(paths, np.eye(len(paths))[0]) == pytest.approx(f1(next(iter(found.values()))))
    assert Graph(triples[::-1] * 2).checksum() == graph.checksum()


@pytest.mark.parametrize("representation", ["entity", "path", "subgraph"])
def test_the_score_is_the_product_of_two_sums_of_embeddings(representation):
    config = SubgraphQAConfig(4, representation, vocabulary="likes who", relations="likes", entities="a\tb")
    model, graph = SubgraphQA(config).eval(), Graph([("a", "likes", "b")])
    at, (likes, who) = model.symbols, model.symbols.lexicon.encode(["likes", "who"])
    rows = [at.entity + 1] + [at.relation, likes, at.size] * (representation != "entity")
    rows += [at.near_relation + 1, at.near_entity] * (representation == "subgraph")
    scores = model(**ranking_batch([[who, likes]], [model.over(graph).subgraphs.psi(graph.one_hop(0))]))
    assert_close(scores[0, 0], model.table[[who, likes]].sum(0) @ model.table[rows].sum(0))


@pytest.mark.parametrize("gradients", [False, True])
def test_a_ragged_batch_scores_as_dense_rows_do(gradients):
    model = SubgraphQA(SubgraphQAConfig(4, vocabulary="a b c")).eval()
    words, psis = [[2, 3, 4], [3]], [(torch.randn(n, len(model.table)) - 1).relu() for n in (2, 5)]
    psis[1][3] = 0
    with torch.set_grad_enabled(gradients):
        scores = model(**ranking_batch(words, [csr_array(psi.numpy()) for psi in psis]))
    for row, question, psi in zip(scores, words, psis, strict=True):
        assert_close(row[: len(psi)], psi @ model.table @ model.table[question].sum(0))
    assert scores[0, 2:].isneginf().all()


@pytest.mark.parametrize(
    ("question", "name"),
    [
        ("Who is BEYONCE?", "Beyoncé"),
        ("Obama's wife", "Barack Obama"),
        ("the U.K.", "United Kingdom"),
        ("Japanese", "Japan"),
    ],
)
def test_names_match_as_people_type_them(question, name):
    graph = Graph([("Beyoncé", "r", "Barack_Obama"), ("United Kingdom", "r", "Japan")])
    assert [graph.names[m.entity] for m in NameIndex(graph).mentions(plain_words(question))] == [name]


@pytest.mark.parametrize(
    "settings", [{}, {"objective": "margin", "random_answers": 2}, {"encoder": "convolutional", "learning_rate": 0.01}]
)
def test_it_learns_one_and_two_hops_from_answers_alone(settings, tmp_path):
    model = zoo.train("subgraph-qa-webquestions", write_questions(tmp_path), **SMALL | settings)
    assert model.measurement.results["f1"] == zoo.evaluate(model, tmp_path)["f1"] == 100
    best = model.predict("Which nation has Dara Stone?", tmp_path)[0]
    assert best["evidence"] == ["Dara Stone -[born_in]-> Delphi -[in_country]-> Land1"]
    assert model.config.objective != "margin" or model.table.norm(dim=1).max() < 1.001


def test_it_learns_from_triples_alone(tmp_path):
    path = write_questions(tmp_path) / "triples.tsv"
    model = zoo.train("subgraph-qa-webquestions", path, **SMALL)
    with pytest.warns(UserWarning, match="unknown: where, was"):
        assert model.predict("Where was Ada Rook born?", path)[0]["answers"] == ["Belmont"]


def test_a_graph_is_the_same_however_it_is_saved(tmp_path):
    text = '\ufeffHead\tRelation\tTail\r\n\r\nm1\tborn in \tCafe\u0301\t\r\n\t\t\r\nm1\t"born\u00a0in"\tCafé'
    (tmp_path / "triples.tsv").write_bytes(text.encode())
    (tmp_path / "names.tsv").write_text("m1\tAda\n")
    graph = Graph.read(tmp_path)
    assert (graph.names, graph.relations, graph.degrees.tolist()) == (["Café", "Ada"], ["born in"], [1, 1])


def test_a_header_orders_the_columns_and_ids_that_differ_in_case_are_named(tmp_path):
    (tmp_path / "a.tsv").write_text("subject\tobject\tpredicate\nAda\tBo\tlikes\nADA\tBo\tlikes\n")
    with pytest.warns(UserWarning, match="both 'ADA' and 'Ada'"):
        assert Graph.read(tmp_path / "a.tsv").relations == ["likes"]


@pytest.mark.parametrize("row", ["a,r,b", "a\t\tb", "a\tr\tb\tc", "\ta\tr"])
def test_a_malformed_triple_is_named(row, tmp_path):
    (tmp_path / "a.tsv").write_text(f"a\tr\tb\n{row}\n")
    with pytest.raises(ZooError, match=r"a\.tsv, line 2"):
        Graph.read(tmp_path / "a.tsv")


def test_a_malformed_question_is_named(tmp_path):
    (tmp_path / "a.json").write_text('[{"question": "Who?", "answers": "Ada"}]')
    with pytest.raises(ZooError, match=r"a\.json.*\[0\]\.answers"):
        read_questions(tmp_path / "a.json")


def test_the_command_line_shows_the_path_and_names_an_unknown_entity(cli, tmp_path):
    (graph := tmp_path / "g.tsv").write_text("".join("\t".join(triple) + "\n" for triple in samples.triples()))
    (questions := tmp_path / "q.txt").write_text("WHO  was Lenin's wife?\nWhat is the capital of Zorblax?\n")
    status, out, err = cli("predict", "subgraph-qa-webquestions", questions, "--set", f"graph={graph}")
    assert status == 1 and "line 2" in err and "unknown: zorblax" in err
    assert "    Vladimir Lenin -[/people/person/spouse_s./people/marriage/spouse]-> Nadezhda Krupskaya" in out
    out = cli("predict", "subgraph-qa-webquestions", "Who was Lenin's wife?", "--set", f"graph={graph}", "--json")[1]
    assert json.loads(out)[0]["predictions"][0]["topic"] == "Vladimir Lenin"


@pytest.mark.parametrize(("name", "unknown"), [("Zorblax Roosevelt", "zorblax"), ("Sacramenta", "sacramenta")])
def test_a_name_that_half_matches_is_not_passed_off(bundled, name, unknown):
    with pytest.raises((UserWarning, ZooError), match=f"unknown: {unknown}"), warnings.catch_warnings(action="error"):
        bundled.predict(f"Where is {name}?", Graph(samples.triples()))
