"""Training `SubgraphQA` from questions and their answers alone: no question is marked with its path."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import vstack
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from zoo.core.errors import ZooError
from zoo.core.progress import track
from zoo.core.settings import check_range
from zoo.data.datasets import Source
from zoo.data.step import Step
from zoo.training.loop import fit
from zoo.training.recipe import Fitted, Recipe
from zoo.training.run import Run

from .answering import LONGEST_QUESTION, TOPIC, Answerer, find_graph, linking_batch, linking_rows, masked, ranking_batch
from .graph import Graph, Paths
from .lexicon import commonest
from .mentions import Mention, NameIndex, plain_words
from .questions import Marker, Question, generate_questions, read_questions, relation_words
from .subgraph_qa import SubgraphQA
from .words import numbered

LINKED_PER_RANKED = 4  # questions in a batch


@dataclass(frozen=True)
class QuestionFeed:
    generated: int = 2000  # the most questions that are made from triples
    generated_share: float = 0.25  # of a batch, if there are real ones too
    most_entities: int = 1000  # the best connected get embeddings
    far_paths: int = 16  # two-hop paths among a question's wrong candidates
    random_answers: int = 0  # other questions' right paths among them
    word_dropout: float = 0.1
    validation: float = 0.0  # the share of the training questions that is scored in the place of the test split

    def __post_init__(self) -> None:
        check_range(self, 0, 10**8, "generated", "most_entities", "far_paths", "random_answers")
        check_range(self, 0, 0.9, "generated_share", "word_dropout", "validation")


class Marked(NamedTuple):
    """A question with what the graph says of it."""

    words: list[str]
    mentions: list[Mention]
    topic: int | None  # a place in `mentions`
    paths: Paths | None  # None if none leads to an answer
    f1: np.ndarray

    @property
    def text(self) -> list[str]:
        return masked(self.words, None if self.topic is None else self.mentions[self.topic])


def mark(questions: Sequence[Question], graph: Graph, index: NameIndex, far_paths: int, seed: int) -> list[Marked]:
    marker, numbers, random, marked = Marker(graph), numbered(graph.entities), np.random.default_rng(seed), []
    for question in track(questions, "finding paths", len(questions)):
        words = plain_words(question.question)[:LONGEST_QUESTION]
        mentions = index.mentions(words)
        entities = [mention.entity for mention in mentions]
        topic = numbers.get(question.topic_mid or "")
        if not question.topic_mid and entities:  # the entity from which the answers are best reached
            reached = [marker.f1(graph.one_hop(entity), question).max() for entity in entities]
            topic = entities[int(np.argmax(reached))]
        paths, f1 = None, np.zeros(0)
        if topic is not None and marker.knows(question):
            paths, f1 = _training_paths(graph, topic, question, marker, far_paths, random)
        place = entities.index(topic) if topic in entities else None
        marked.append(Marked(words, mentions, place, paths if f1.any() else None, f1))
    return marked


def _training_paths(
    graph: Graph, topic: int, question: Question, marker: Marker, far_paths: int, random: np.random.Generator
) -> tuple[Paths, np.ndarray]:
    """All of one hop, and some of two. Those are right only where one hop fails: most hit an answer by chance."""
    near = graph.one_hop(topic)
    if (f1 := marker.f1(near, question)).any():
        far = graph.extended(topic, near[np.union1d(f1.argmax(), random.integers(len(near), size=2))])
        rows = random.permutation(np.flatnonzero(marker.f1(far, question) < f1.max()))[:far_paths]
        return near + far[rows], np.concatenate([f1, np.zeros(len(rows))])
    far_f1 = marker.f1(far := graph.extended(topic, near), question)
    rows = np.union1d(np.argsort(-far_f1, kind="stable")[:far_paths], random.permutation(len(far))[:far_paths])
    return near + far[rows], np.concatenate([f1, far_f1[rows]])


class Batches:
    """Questions that the graph can answer teach the ranking, and all of them teach the linking."""

    def __init__(self, answerer: Answerer, sets: list[list[Marked]], recipe: Recipe, device: torch.device) -> None:
        self.feed, self.size, self.device, encode = recipe.feed, recipe.training.batch_size, device, answerer.encode
        self.ranked = [
            [(encode(x.text), answerer.subgraphs.psi(x.paths), torch.from_numpy(x.f1).float()) for x in part if x.paths]
            for part in sets
        ]
        self.linked = [
            [(linking_rows(encode(x.words), x.mentions), x.topic) for x in part if x.mentions] for part in sets
        ]
        if not any(self.ranked) or not any(self.linked):
            raise ZooError("no training question names an entity of the graph within two hops of its answer")

    def __call__(self, step: Step) -> dict[str, Tensor]:
        words, psis, f1 = zip(*self._draw(self.ranked, step, self.size), strict=True)
        if others := min(self.feed.random_answers, len(psis) - 1):
            right = [psi[[int(marks.argmax())]] for psi, marks in zip(psis, f1, strict=True)] * 2
            psis = tuple(vstack([psi, *right[n + 1 : n + 1 + others]], "csr") for n, psi in enumerate(psis))
            f1 = tuple(torch.cat([marks, torch.zeros(others)]) for marks in f1)
        kept = (torch.rand(len(words), LONGEST_QUESTION) >= self.feed.word_dropout).tolist()
        words = tuple(list(compress(row, keep)) or row for row, keep in zip(words, kept, strict=True))
        rows, topics = zip(*self._draw(self.linked, step, LINKED_PER_RANKED * self.size), strict=True)
        batch = ranking_batch(words, psis) | linking_batch(rows) | {"f1": pad_sequence(list(f1), batch_first=True)}
        batch["topic"] = torch.tensor([batch["mentions"].shape[1] if topic is None else topic for topic in topics])
        return {key: tensor.to(self.device) for key, tensor in batch.items()}

    def _draw(self, sets: list[list], step: Step, size: int) -> list:
        real, generated = sets
        share = self.feed.generated_share if real and generated else float(not real)
        made = step.processes * round(share * size / step.processes)
        shares = [(part, count) for part, count in ((real, size - made), (generated, made)) if count]
        return [part[row] for part, count in shares for row in step.rows(len(part), count).tolist()]


def _hold_out(questions: list[Question], share: float, seed: int) -> tuple[list[Question], list[Question]]:
    shuffled = [questions[row] for row in np.random.default_rng(seed).permutation(len(questions))]
    held = math.ceil(share * len(questions))
    return shuffled[held:], shuffled[:held]


def fit_answers(recipe: Recipe, data: Source, run: Run) -> Fitted:
    """`data` is a file of triples, or a folder with the graph and perhaps train.json and test.json."""
    feed, training, folder = recipe.feed, recipe.training, Path(data).expanduser()
    graph = Graph.read(find_graph(None, folder) if folder.is_dir() else folder)
    index, random = NameIndex(graph), np.random.default_rng(training.seed)
    real, test = (
        read_questions(path) if (path := folder / name).is_file() else [] for name in ("train.json", "test.json")
    )
    generated = generate_questions(graph, feed.generated, random)
    sizes = {"train": len(real), "test": len(test), "triples": len(graph.tails) // 2}

    split, scored = ("test", test) if test else ("train", real or generated[:500])
    if feed.validation and real:
        split, (real, scored) = "validation", _hold_out(real, feed.validation, training.seed)
    elif feed.validation:
        split, (generated, scored) = "validation", _hold_out(generated, feed.validation, training.seed)

    sets = [mark(questions, graph, index, feed.far_paths, training.seed) for questions in (real, generated)]
    names = [relation_words(relation) for relation in graph.relations]
    words = [TOPIC, *commonest((x.text for part in sets for x in part), least=2), *commonest(names)]
    config = replace(
        recipe.config,
        vocabulary=" ".join(dict.fromkeys(words)),
        relations="\t".join(graph.relations),
        entities="\t".join(graph.entities[: feed.most_entities]),
    )
    answerer = Answerer(model := SubgraphQA(config), graph, index)
    batches = Batches(answerer, sets, recipe, run.device)
    fit(model, batches, training, run, data_checksum=graph.checksum() ^ zlib.crc32(repr(real).encode()))

    protocol = (
        f"Trained on {len(real):,} questions, of which the graph answers {len(batches.ranked[0]):,}, and on "
        f"{len(generated):,} made from its {sizes['triples']:,} triples, for {training.steps:,} steps of "
        f"{training.batch_size} with seed {training.seed} (one run). Scored by mean F1 on the {len(scored):,} "
        f"questions of the {split} split. The model finds each question's entity by itself. A question is reachable "
        "if a path of one or two hops leads from its marked entity to an answer. The oracle takes the "
        "best such path."
    )
    return Fitted(model, protocol, sizes == recipe.dataset.sizes, split, lambda _: answerer.score(scored))
