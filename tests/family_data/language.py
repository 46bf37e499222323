"""Tiny texts, rated sentences and a graph, each with a structure that a model can learn."""

import json
import random
from itertools import product

TOPICS = (("cat", "dog", "horse", "sheep", "goat"), ("piano", "violin", "flute", "drum", "harp"))
PEOPLE = [f"{first} {last}" for first, last in product(("Ada", "Boris", "Chen", "Dara"), ("Quill", "Rook", "Stone"))]
TOWNS, TRADES = ("Arden", "Belmont", "Corinth", "Delphi"), ("baker", "judge", "pilot")


def write_corpus(path, lines=400):
    """Each line keeps to one of the two topics."""
    draw = random.Random(0)
    sentences = ([" ".join(draw.choices(TOPICS[n % 2], k=4)).capitalize() for _ in range(2)] for n in range(lines))
    path.write_text("".join(f"{first}. {second}.\n" for first, second in sentences))
    return path


def write_rated_pairs(folder):
    """The rating is 1 plus the number of words in common."""
    draw, words = random.Random(0), sum(TOPICS, ())
    for name, count in (("SICK_train.txt", 300), ("SICK_test_annotated.txt", 40)):
        pairs = [(draw.sample(words, 4), draw.sample(words, 4)) for _ in range(count)]
        rows = [f"{' '.join(a)}\t{' '.join(b)}\t{1 + len({*a} & {*b})}\n" for a, b in pairs]
        (folder / name).write_text("".join(["sentence_A\tsentence_B\trelatedness_score\n", *rows]))
    return folder


def write_questions(folder):
    """A person's country lies two hops away."""
    triples, questions = [(town, "in_country", f"Land{n % 2}") for n, town in enumerate(TOWNS)], []
    for n, person in enumerate(PEOPLE):
        triples += [(person, "born_in", TOWNS[n % 4]), (person, "works_as", TRADES[n % 3])]
        asked = {
            "Where is {} from?": TOWNS[n % 4],
            "What does {} do?": TRADES[n % 3],
            "Which nation has {}?": f"Land{n % 2}",
        }
        questions += [{"question": form.format(person), "answers": [answer]} for form, answer in asked.items()]
    (folder / "triples.tsv").write_text("".join("\t".join(triple) + "\n" for triple in triples))
    (folder / "train.json").write_text(json.dumps(questions[:-9]))
    (folder / "test.json").write_text(json.dumps(questions[-9:]))
    return folder


def training_data(recipe, folder):
    if recipe.startswith("subgraph-qa"):
        return write_questions(folder)
    return write_rated_pairs(folder) if recipe.startswith("sentence-sick") else write_corpus(folder / "text.txt")


def inputs(name, folder):
    if name.startswith("subgraph-qa"):
        (folder / "graph.tsv").write_text("Egypt\tcapital\tCairo\nEgypt\tcurrency\tEgyptian pound\n")
        return ["What money do they use in Egypt?", "--set", "graph=graph.tsv"]
    return ["A man is singing", "A person is singing"] if name.startswith("sentence") else ["Beijing - China + France"]
