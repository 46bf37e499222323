import runpy
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import zoo
from family_data.memory import STORY, training_data
from zoo.core import registry
from zoo.core.errors import ZooError
from zoo.models.memory import sentence_vectors as op
from zoo.models.memory.babi_training import clip_restarts
from zoo.models.memory.columns import COLUMNS, settings_of
from zoo.models.memory.lstm import StoryLSTM, StoryLSTMConfig
from zoo.models.memory.memn2n import MemN2N, MemN2NConfig
from zoo.models.memory.story_batches import with_noise

VOCABULARY = {"words": tuple("abcde"), "labels": ("b", "a,b"), "sentence_length": 4, "memory_size": 5}
STORIES = torch.tensor([[[1, 2, 0, 0], [3, 4, 5, 1], [2, 0, 0, 0]], [[5, 5, 1, 0], [0, 0, 0, 0], [0, 0, 0, 0]]])
QUESTIONS = torch.tensor([[2, 3, 0, 0], [1, 4, 2, 0]])


def by_the_paper(model, story, question):
    """One question of one restart, word by word."""
    config, d = model.config, model.config.width

    def embed(table, words):
        words, total = [word for word in words.tolist() if word], 0
        for j, word in enumerate(words, 1):
            k, J, padded = torch.arange(1, d + 1), len(words), config.sentence_length
            weights = {
                "bag": 1,
                "position": (1 - j / J) - (k / d) * (1 - 2 * j / J),
                "centred": 1 + 4 * (k - (d + 1) / 2) * (j - (padded + 1) / 2) / (d * padded),
            }
            total = total + weights[config.encoding] * table[word]
        return total

    def memory(k):
        slots = [embed(model.tables[0, k], x) + model.temporal[0, k, i] for i, x in enumerate(story) if x.any()]
        return torch.stack(slots + [torch.zeros(d)] * config.blank_slots)

    adjacent = config.tying == "adjacent"
    u = embed(model.tables[0, 0] if adjacent else model.B[0, 0], question)
    for k in range(config.hops):
        m, c = (memory(k), memory(k + 1)) if adjacent else (memory(0), memory(1))
        o = ((m @ u).softmax(0) if model.softmax else m @ u) @ c
        kept = u if adjacent else u @ model.H[0]
        if config.gated:
            g = torch.sigmoid(u @ model.gates[k].weight[0] + model.gates[k].bias[0, 0])
        u = g * o + (1 - g) * kept if config.gated else kept + o
    return (model.tables[0, -1, [2, 6]] if adjacent else model.W[0]) @ u


def shaken(**settings):
    model = MemN2N(MemN2NConfig(**VOCABULARY, width=6, **settings))
    for weights in model.parameters():
        weights.data.normal_(0, 0.4)
    return model


@pytest.mark.parametrize(
    ("settings", "softmax"),
    [
        ({"blank_slots": 0}, True),
        ({"encoding": "bag", "hops": 1}, True),
        ({"encoding": "centred", "blank_slots": 3}, True),
        ({"tying": "layerwise"}, True),
        ({"gated": True}, True),
        ({}, False),
        ({"tying": "layerwise"}, False),
    ],
    ids=str,
)
def test_it_computes_the_papers_equations(settings, softmax):
    model = shaken(**settings)
    model.softmax = softmax
    expected = torch.stack([by_the_paper(model, *pair) for pair in zip(STORIES, QUESTIONS, strict=True)])
    assert_close(model(STORIES, QUESTIONS)[0][0], expected, atol=1e-4, rtol=1e-4)


@given(st.integers(0, 1000), st.integers(1, 3), st.integers(1, 41))
def test_the_loop_equals_the_reference_with_its_gradients(seed, restarts, width):
    torch.manual_seed(seed)
    words = torch.randint(1, 6, (9, 4)) * (torch.arange(4) < torch.randint(5, (9, 1)))
    times, upstream = torch.randint(-1, 3, (9,)), torch.randn(2, restarts, 9, width)
    weights = [torch.randn(restarts, *shape, width, requires_grad=True) for shape in [(2, 6), (4, 4), (2, 3)]]
    ours, theirs = (function(words, times, *weights) for function in (op.sentence_vectors, op.reference))
    assert_close(*((y, *torch.autograd.grad(y, weights, upstream)) for y in (ours, theirs)), atol=1e-4, rtol=1e-4)


def test_numbers_outside_the_tables_are_refused():
    with pytest.raises(IndexError):
        shaken()(STORIES + 9, QUESTIONS)
    with pytest.raises(IndexError):
        shaken()(STORIES.repeat(1, 3, 1), QUESTIONS)


def test_each_restart_gets_the_clipped_gradient_that_it_would_alone():
    model = shaken(restarts=3, encoding="learned", gated=True, feedforward=5)
    times = torch.tensor([[0, 2, 3], [1, -1, -1]])
    batch = {"story0": STORIES, "question0": QUESTIONS, "times0": times, "answer0": torch.tensor([0, 1])}
    alone = model.restart(1)
    for net in (model, alone):
        net.loss(batch)["answer"].backward()
    clip_restarts(model.parameters(), 0.01, each_matrix=False)
    assert torch.nn.utils.clip_grad_norm_(alone.parameters(), 0.01) > 0.01
    assert_close([p.grad[1:2] for p in model.parameters()], [p.grad for p in alone.parameters()], atol=1e-7, rtol=1e-3)


@pytest.mark.parametrize("empty_memories", [False, True])
def test_noise_keeps_the_order_and_opens_a_tenth_of_gaps(empty_memories):
    stories = torch.arange(1, 31).repeat(500, 1) * (torch.arange(30) < 20)
    noisy, times = with_noise(stories, 0.1, 50, empty_memories)
    assert (noisy[noisy > 0].view(500, 20) == stories[:, :20]).all()
    assert (times[noisy > 0].view(500, 20).diff() > 0).all()
    assert times.amax(1).float().mean() == pytest.approx(21, abs=0.2)
    assert (times >= 0).sum(1).float().mean() == pytest.approx(22 if empty_memories else 20, abs=0.2)


def test_the_lstm_reads_the_story_in_order_and_no_padding():
    model = StoryLSTM(StoryLSTMConfig(**VOCABULARY, width=5))
    texts = [[2, 3, 4, 5, 1, 1, 2, 2, 3], [5, 5, 1, 1, 4, 2]]
    lstm = torch.nn.LSTM(5, 5)
    lstm.load_state_dict({f"{name}_l0": weights for name, weights in model.lstm.state_dict().items()})
    expected = [model.output(lstm(model.embedding(torch.tensor(text)))[0][-1]) for text in texts]
    assert_close(model(STORIES, QUESTIONS)[0][0], torch.stack(expected))


@pytest.mark.parametrize("training", ["ours", "paper", "program"])
def test_every_column_is_a_recipes_settings(training):
    recipes = [
        registry.resolve("recipe", c.recipe).with_settings(settings_of(n, "10k", training)) for n, c in COLUMNS.items()
    ]
    assert len({str(recipe.settings()) for recipe in recipes}) == len(COLUMNS)


@pytest.mark.parametrize("training", ["paper", "program"])
def test_the_published_training_learns(training, tmp_path):
    settings = settings_of("PE LS RN joint", training=training) | {"steps": 150, "restarts": 2, "width": 20, "hops": 1}
    stories = [
        f"1 {a} is in {x}.\n2 {b} is in {y}.\n3 Where is {a}?\t{x}" for a, b in ("pq", "qp") for x, y in ("uv", "vu")
    ]
    (tmp_path / "train.txt").write_text("\n".join(stories * 10))
    assert zoo.train("memn2n-babi-1k", tmp_path, **settings).measurement.results["mean_error"] == 0


def test_a_users_data_is_not_credited_as_babi(tmp_path):
    model = zoo.train("memn2n-babi-1k", training_data("memn2n-babi-1k", tmp_path), steps=2, restarts=1, width=4)
    assert (model.record.dataset, model.measurement.published) == (None, None)
    assert zoo.evaluate(model, tmp_path) == model.measurement.results


def test_the_shipped_model_answers_and_shows_what_it_read():
    model = zoo.from_pretrained("memn2n-babi")
    best = model.predict(STORY, "where is the milk")[0]
    assert best["label"] == "garden"
    assert any("[2] Mary went to the garden." in line for line in best["evidence"])
    assert model.predict(f"{STORY}Where is John?")[0]["label"] == "office"
    assert model.predict(STORY.splitlines(), "Is John in the garden?")[0]["label"] == "no"


@pytest.mark.parametrize(
    ("story", "message"),
    [
        ("Mary went to the garden.\nMary went to the gardn.", "line 2: unknown word 'gardn'; the nearest are: garden"),
        ("Mary went to the garden. " * 51, "51 sentences and the memory holds 50"),
        ("Mary and " * 6 + "John went to the garden.", "a sentence of 17 words"),
        ("", "no story"),
    ],
    ids=["word", "story", "sentence", "empty"],
)
def test_what_it_cannot_read_is_named(story, message):
    with pytest.raises(ZooError, match=message):
        zoo.from_pretrained("memn2n-babi").predict(story, "Where is Mary?")


def test_forgetting_keeps_the_sentences_numbers():
    story = "John went to the office. " * 59 + "Mary went to the garden."
    best = zoo.from_pretrained("memn2n-babi").predict(story, "Where is Mary?", forget=True)[0]
    assert best["label"] == "garden"
    assert any("[60] Mary" in line for line in best["evidence"])


def test_the_docs_tables_are_rendered_from_the_records(monkeypatch):
    monkeypatch.syspath_prepend(scripts := Path(__file__).parents[3] / "scripts")
    script = runpy.run_path(scripts / "memory_table.py")
    assert script["PAGE"].read_text(encoding="utf-8") == script["rendered_page"](), "run scripts/memory_table.py"
