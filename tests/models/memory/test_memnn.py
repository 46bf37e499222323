import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import zoo
from zoo.core.errors import ZooError
from zoo.models.memory import world
from zoo.models.memory.memnn import MemNN, MemNNConfig
from zoo.models.memory.memnn_parts import EDGE, UNSEEN
from zoo.models.memory.stories import Reader, typed


@pytest.fixture
def model():
    return zoo.from_pretrained("memnn-world")


def small(text, **settings):
    model = MemNN(MemNNConfig(words=("is", "took", "went", "where"), labels=("unknown",), width=3, **settings))
    for weights in model.parameters():
        weights.data.normal_()
    return model, model.encode(list(Reader().read(typed(text), "story")))[0]


def test_a_words_score_is_the_bilinear_form_of_its_features():
    model, batch = small("Ann went home. Ann took it. Where is Ann?")
    x, R, rows = model._state(batch, torch.tensor([[1]]))[0], model.R, batch["rows"][0]
    u = sum(x[0, role, word] * R.U_x[role, rows[word]] for role in range(3) for word in range(len(rows)))
    ann, went, took = batch["story"][0, 1, 0], *(model.tokens.index(word) for word in ("went", "took"))
    # Ann is unseen, starts both sentences, and is in the question and the latest support.
    v = sum(R.U_y[0, k, UNSEEN] + R.U_y[1, k, EDGE] + (R.U_y[2, k, went] + R.U_y[2, k, took]) / 2 for k in (0, 1, 2))
    assert_close(R(batch, x)[0, ann], u @ v)


def test_the_scan_gives_a_newer_memory_the_recency_and_can_stop():
    choose = small("A b. Where is a?")[0].O.choose
    scores = torch.tensor([[0, 3.0, 2.5, 1.0], [0, 3.0, 1.5, 2.5], [5, 1, 2, 3]])
    free = torch.tensor([[True] * 4, [True, True, True, False], [True] * 4])
    assert choose(scores, torch.ones(3, 1), free).tolist() == [2, 1, 0]


def test_weak_supervision_uses_word_overlap_and_no_supports():
    text = "1 Ann took it.\n2 Bo went home.\n3 Ann went out.\n4 Ann slept.\n5 Where is it?\tout\t1 3"
    model, batch = small(text, supervision="weak")
    x, _, free = model._state(batch, batch["supports"][:, :0])
    assert model._overlapping(batch, x[:, 0], free, last=False).nonzero()[:, 1].tolist() == [1]
    x, _, free = model._state(batch, torch.tensor([[1]]))
    assert model._overlapping(batch, x[:, 1], free, last=True).nonzero()[:, 1].tolist() == [3]
    assert model.loss(batch) == model.loss(batch | {"supports": 0 * batch["supports"]})


@given(st.integers(0, 10**6))
def test_the_worlds_answers_follow_from_replaying_its_text(seed):
    for question in world.questions(3, seed):
        places, holders = {}, {}
        for sentence in question.story:
            actor, *rest = (word for word in sentence.words if word not in ("the", "a", "there"))
            verb = " ".join(rest[:-1])
            if verb in world.GOING + world.RARE_GOING:
                places[actor] = rest[-1]
            elif verb in world.TAKING:
                holders[rest[-1]] = actor
            elif verb in world.DROPPING:
                holders.pop(rest[-1], None)
                places[rest[-1]] = places.get(actor, "unknown")
        subject = [word for word in question.sentence.words if word != "now"][-1]
        assert question.answer == places.get(holders.get(subject, subject), "unknown")


def test_the_bilbo_story_with_names_that_it_never_saw(model):
    assert not {"bilbo", "frodo", "ring", "shire", "mount-doom", "grey-havens"} & set(model.tokens)
    answers = [ranking[0] for _, ranking in model.predict_arguments([world.BILBO])]
    assert [best["label"] for best in answers] == ["Mount-Doom", "Grey-havens", "Shire"]
    assert answers[0]["evidence"][:2] == [
        "hop 1, 100%: [8] Frodo dropped the ring there.",
        "hop 2, 100%: [7] Frodo journeyed to Mount-Doom.",
    ]


def test_the_test_stories_names_are_unseen(model):
    assert {q.answer for q in world.questions(50, 0, unseen_names=True)} & set(model.tokens) == {"unknown"}


def test_a_long_story_is_read_whole(model):
    story = "Zoë took the key. Zoë went to Paris. " + "Al went to Rome. Bo got the cup. Bo left the cup. " * 300
    assert model.predict(story, "Where is the key?")[0]["label"] == "Paris"


@pytest.mark.parametrize("question", ["Where are the keys?", "where's Tom", "Where is the keys now"])
def test_everyday_wording(model, question):
    assert model.predict("Tom went to a shop. Tom picked up the keys. Tom went home.", question)[0]["label"] == "home"


def test_a_question_about_someone_absent_is_refused(model):
    with pytest.raises(ZooError, match="unknown word 'gandalf'"):
        model.predict("Frodo went to the Shire.", "Where is Gandalf?")


def test_its_parts_can_be_replaced(model):
    story = "Sam went to Bree. Samwise went to Mordor."
    assert model.predict(story, "Where is Sam?")[0]["label"] == "Bree"
    model.I = lambda sentence: tuple("sam" if word == "samwise" else word for word in sentence.words)
    assert model.predict(story, "Where is Sam?")[0]["label"] == "Mordor"
    model.G = lambda memory, slot: memory or memory.append(slot)  # keeps only the first sentence
    assert model.predict(story, "Where is Sam?")[0]["label"] == "Bree"
