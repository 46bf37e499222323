import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

import zoo
from zoo.core.errors import ZooError
from zoo.models.memory.answering import questions_among
from zoo.models.memory.babi import BabiFeed, load_tasks
from zoo.models.memory.stories import Reader, typed

BABI = (
    "1 Mary moved to the bathroom.\n2 John went to the hallway.\n3 Where is Mary? \tbathroom\t1\n"
    "4 Mary took the milk.\n5 What is Mary carrying?\tmilk,apple\t4 1\n"
    "1 Sandra went to the office.\n2 Where is Sandra?\toffice\t1\n"
)


def read(text):
    return list(Reader().read(typed(text), "story.txt"))


def gist(question):
    return [" ".join(sentence.words) for sentence in (*question.story, question.sentence)]


def test_questions_use_up_numbers_but_are_not_memories_and_one_starts_a_story():
    found = [(len(q.story), q.answer, q.supports) for q in read(BABI)]
    assert found == [(2, "bathroom", (0,)), (3, "milk,apple", (2, 0)), (1, "office", (0,))]


def test_tabs_that_an_editor_made_spaces_change_nothing():
    assert read(BABI.replace("\t", "    ")) == read(BABI)


@pytest.mark.parametrize(
    "text",
    [
        "Mary went to the garden. John took the milk. Where is Mary?",
        "mary went to the garden\njohn took the milk\nwhere is mary",
        "Mary went to the garden\nJohn took the milk\nwhere is Mary",
        "  MARY  WENT TO THE GARDEN !\r\n\r\nJohn\xa0took the milk…\r\nWhere is Mary ?",
        "1. Mary went to the garden.\n2. John took the milk.\n3. Where is Mary?",
        "- Mary went to the garden.\n- John took the milk.\n\nWhere is Mary??",
        "Mary went to\nthe garden. John took\nthe milk. Where is\nMary?",
        "“Mary went to the garden.” John took the milk.Where is Mary?",
        "Mary went to the garden; John took the milk.\nWhere is Mary?\nThe End",
    ],
)
def test_a_story_reads_the_same_however_it_is_typed(text):
    assert [gist(q) for q in read(text)] == [["mary went to the garden", "john took the milk", "where is mary"]]


def test_a_name_is_no_question_word_and_a_question_needs_no_mark():
    assert [gist(q) for q in read("Will went home\nis Will home")] == [["will went home", "is will home"]]


def test_words_of_other_scripts_stay_whole():
    (question,) = read("सीता went to Zoe\u0308.\nWhere is सीता?\tदिल्ली")
    assert (question.story[0].words, question.answer) == (("सीता", "went", "to", "zoë"), "दिल्ली")


@given(st.text(st.sampled_from("ab 1.?\t\n,'-"), max_size=40))
def test_any_text_gives_whole_sentences_or_a_named_fault(text):
    try:
        questions = read(text)
    except ZooError as error:
        assert "line" in str(error)
    else:
        assert all(sentence.words for q in questions for sentence in (*q.story, q.sentence))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 A b.\n2 Where?\tb\t7", "line 2: the support 7"),
        ("1 A b.\n2 Where?\tb\tone", "line 2: expected an answer"),
        ("A b.\n" * 1001, "line 1001: a story has at most"),
    ],
    ids=["support", "label", "length"],
)
def test_a_malformed_line_is_named(text, message):
    with pytest.raises(ZooError, match=message):
        read(text)


def test_a_file_starts_a_story_and_text_goes_on_with_it(tmp_path):
    (path := tmp_path / "my story.txt").write_bytes(b"\xef\xbb\xbfMary left.\r\n")
    asked = questions_among(["John slept.", str(path), "Who left?", "John left. Who left?"])
    assert [gist(q) for q in asked] == [["mary left", "who left"], ["mary left", "john left", "who left"]]
    with pytest.raises(ZooError, match=r"cannot read my stroy\.txt"):
        list(questions_among(["my stroy.txt", "Who left?"]))
    with pytest.raises(ZooError, match="no question"):
        list(questions_among([str(path)]))


def test_the_archive_and_its_folder_agree_and_a_missing_10k_file_is_borrowed(tmp_path):
    for name, copies in {"en/qa1_a": 1, "en/qa3_c": 1, "en-10k/qa1_a": 2}.items():
        (path := tmp_path / "tasks" / f"{name}_train.txt").parent.mkdir(parents=True, exist_ok=True)
        path.write_text(BABI * copies)
    with tarfile.open(archive := tmp_path / "tasks.tar.gz", "w:gz") as tar:
        tar.add(tmp_path / "tasks", "tasks")
    tasks, borrowed = load_tasks(archive, "train", "10k")
    assert ({name: len(questions) for name, questions in tasks.items()}, borrowed) == ({"qa1": 6, "qa3": 3}, ["qa3"])
    assert load_tasks(tmp_path / "tasks", "train", "10k") == (tasks, borrowed)


def test_no_story_is_both_trained_on_and_held_out(tmp_path):
    (tmp_path / "train.txt").write_text(BABI * 2)
    splits = BabiFeed(held_out=0.34).load(tmp_path)
    assert (len(splits.train["stories"]), len(splits.validation["stories"])) == (5, 1)
    assert (splits.split, splits.is_babi) == ("validation", False)


def test_a_bad_question_in_a_batch_costs_only_its_own_answer():
    model, story = zoo.from_pretrained("memn2n-babi"), "Mary went to the garden. John went to the office."
    asked = ["Where is Mary?", "Where is Zebedee?", "Where is John?", "Where is Mary?"]
    results = [result for _, result in model.predict_arguments([story, *asked])]
    assert "zebedee" in str(results.pop(1)).lower()
    assert [result[0]["label"] for result in results] == ["garden", "office", "garden"]
