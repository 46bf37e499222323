"""A `SubgraphQA` on one graph: from a question to its entity, its candidate paths and its answers."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.special import softmax
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from zoo.core.errors import ZooError
from zoo.core.progress import track
from zoo.core.results import Ranking, check_top

from .graph import Graph, Paths
from .lexicon import PADDING, pad
from .mentions import FEATURES, LONGEST, Mention, NameIndex, plain_words
from .questions import Marker, Question
from .subgraphs import Subgraphs
from .words import numbered

if TYPE_CHECKING:
    from .subgraph_qa import SubgraphQA

TITLES = {
    "f1_reachable": "F1 on the reachable questions",
    "oracle_f1_reachable": "The best path's F1 on those",
    "share_of_oracle": "Share of the best path's F1 (%)",
    "f1_reachable_given_topic": "F1 on those, given the question's entity",
    "f1": "F1 on all questions",
    "oracle_f1": "The best path's F1 on all: the graph's ceiling",
    "reachable": "Reachable questions (%)",
}
TOPIC = "<topic>"  # stands in a question for its entity's name
LONGEST_QUESTION = 200  # words
TOPICS, LEAST_PROBABILITY = 3, 0.02  # of the mentions that are tried
SECOND_HOP_COST = 3.0  # a logit; the paper, too, favours one hop
COMPARED = 20  # the likeliest paths
SHOWN_ANSWERS = 10


def find_graph(given: str | os.PathLike[str] | None, questions: Path | None = None) -> Path:
    """The graph that is given, or else the one in the questions' folder, or fb15k beside that or under ZOO_DATA."""
    if given:
        return Path(given)
    places = [questions] if questions else []
    if not questions or any(questions.glob("*.json")):
        places += [questions.resolve().parent / "fb15k"] if questions else []
        places += [Path(root, "fb15k")] if (root := os.environ.get("ZOO_DATA")) else []
    for place in places:
        if any(place.glob("triples.tsv*")):
            return place
    raise ZooError(
        f"{questions} needs a triples.tsv" if questions else "give the graph, a file of triples, with graph=PATH"
    )


def ranking_batch(words: Sequence[list[int]], psis: Sequence[csr_array]) -> dict[str, Tensor]:
    """The arguments of `SubgraphQA.forward`, from each question's words and its candidates' rows."""
    counts = np.array([psi.shape[0] for psi in psis])
    lengths = [np.pad(np.diff(psi.indptr), (0, counts.max() - psi.shape[0])) for psi in psis]
    return {
        "words": pad(words),
        "symbols": torch.from_numpy(np.concatenate([psi.indices for psi in psis])).long(),
        "weights": torch.from_numpy(np.concatenate([psi.data for psi in psis])),
        "starts": torch.from_numpy(np.concatenate([[0], *lengths]).cumsum()),
        "candidates": torch.from_numpy(np.arange(counts.max()) < counts[:, None]),
    }


def linking_rows(words: list[int], mentions: Sequence[Mention]) -> tuple[Tensor, Tensor]:
    """One question's share of the arguments of `SubgraphQA.link`."""
    around = [PADDING, *words, PADDING]
    rows = [[around[m.start], around[m.stop + 1], *words[m.start : m.stop]] for m in mentions]
    table = pad([*rows, [PADDING] * (2 + LONGEST)])[:-1]
    return torch.tensor([m.features for m in mentions]).view(-1, FEATURES), table


def linking_batch(rows: Sequence[tuple[Tensor, Tensor]]) -> dict[str, Tensor]:
    features, mentions = (pad_sequence(list(column), batch_first=True) for column in zip(*rows, strict=True))
    return {"features": features, "mentions": mentions}


def masked(words: list[str], mention: Mention | None) -> list[str]:
    return [*words[: mention.start], TOPIC, *words[mention.stop :]] if mention else words


def expected_f1(paths: Paths, probabilities: np.ndarray) -> np.ndarray:
    """Of each path's answer set, if each is the true one with its probability. Paths that agree support each other."""
    members = csr_array((np.ones(len(paths.ends)), (paths.owners, paths.ends)))
    return 2 * (members @ members.T).toarray() / (paths.sizes + paths.sizes[:, None]) @ probabilities


def _best(scores: np.ndarray, count: int) -> np.ndarray:
    return np.argsort(-scores, kind="stable")[:count]


class Candidates(NamedTuple):
    """Best first."""

    topics: np.ndarray
    paths: Paths
    scores: np.ndarray  # expected F1
    rest: list[str]  # the question, less what surely names the best path's entity


class Answerer:
    def __init__(self, model: "SubgraphQA", graph: Graph, index: NameIndex | None = None) -> None:
        self.model, self.graph, self.index = model, graph, index or NameIndex(graph)
        self.subgraphs, self.encode = (
            Subgraphs(graph, model.symbols, model.config.representation),
            model.symbols.lexicon.encode,
        )

    def rank(self, question: str, top: int) -> Ranking:
        check_top(top)
        if len(words := plain_words(question)) > LONGEST_QUESTION:
            raise ZooError(f"a question may have {LONGEST_QUESTION} words, and {question[:40]!r}... has {len(words)}")
        found = self.candidates(words)
        unknown = self.model.symbols.lexicon.unknown(found.rest if found else words)
        strangers = ", ".join(word for word in unknown if word not in self.subgraphs.words)
        if found is None:
            raise ZooError(f"{question!r} names no entity of the graph" + (strangers and f"; unknown: {strangers}"))
        if strangers:
            about = self.graph.names[found.topics[0]]
            warnings.warn(f"{question!r} is taken to be about {about}; unknown: {strangers}", stacklevel=3)
        ranking: dict[tuple[str, ...], dict[str, Any]] = {}  # several paths often lead to one set
        for row, (topic, relations) in enumerate(zip(found.topics, found.paths.relations, strict=True)):
            ends = found.paths[[row]].ends
            answers = tuple(dict.fromkeys(self.graph.names[end] for end in ends))
            if answers not in ranking and len(ranking) < top:
                more = f"; and {len(answers) - SHOWN_ANSWERS} more" if len(answers) > SHOWN_ANSWERS else ""
                ranking[answers] = {
                    "label": "; ".join(answers[:SHOWN_ANSWERS]) + more,
                    "score": float(found.scores[row]),
                    "answers": list(answers),
                    "topic": self.graph.names[topic],
                    "evidence": [self.graph.describe(topic, relations, end) for end in ends[:SHOWN_ANSWERS]],
                }
        return list(ranking.values())

    def candidates(self, words: list[str]) -> Candidates | None:
        """The paths from the likeliest entities, or None if the question seems to be about none in the graph."""
        if not (mentions := self.index.mentions(words)):
            return None
        with self.model.inference():
            batch = linking_batch([linking_rows(self.encode(words), mentions)])
            linked = self.model.link(*(x.to(self.model.device) for x in batch.values()))[0, :-1].exp().cpu().numpy()
        tried = [i for i in _best(linked, TOPICS) if linked[i] >= LEAST_PROBABILITY]
        return self.search(words, [(mentions[i].entity, mentions[i], linked[i]) for i in tried]) if tried else None

    def search(self, words: list[str], topics: Sequence[tuple[int, Mention | None, float]]) -> Candidates:
        """Every one-hop path, and the two-hop paths from the `beam` best of those through the `beam` best relations."""
        config, found, logits = self.model.config, [], []
        for topic, mention, probability in topics:
            question, near = self.encode(masked(words, mention)), self.graph.one_hop(topic)
            with self.model.inference():
                vector = self.model.embed_questions(torch.tensor([question], device=self.model.device))[0]
                affinities = config.sharpness * (self.model.table @ vector).float().cpu().numpy()
            first = self.subgraphs.psi(near) @ affinities
            relations = _best(self.subgraphs.of_relation @ affinities, config.beam)
            far = self.graph.extended(topic, near[_best(first, config.beam)], relations)
            found.append(near + far)
            logits += [x + np.log(probability) for x in (first, self.subgraphs.psi(far) @ affinities - SECOND_HOP_COST)]
        kept = _best(joint := np.concatenate(logits), COMPARED)
        entities, mentions, probabilities = zip(*topics, strict=True)
        owners = np.repeat(np.arange(len(topics)), list(map(len, found)))[kept]
        paths = sum(found[1:], found[0])[kept]
        order = _best(scores := expected_f1(paths, softmax(joint)[kept]).round(9), COMPARED)
        rest = words if (best := mentions[owners[order[0]]]) and best.by_stem else masked(words, best)
        return Candidates(np.array(entities)[owners[order]], paths[order], scores[order] * sum(probabilities), rest)

    def score(self, questions: Sequence[Question]) -> dict[str, float]:
        """Mean F1. A question is reachable if a path of one or two hops leads from its entity to an answer."""
        marker, numbers, rows = Marker(self.graph), numbered(self.graph.entities), []
        for question in track(questions, "answering", len(questions)):
            words = plain_words(question.question)[:LONGEST_QUESTION]
            found, oracle, given = self.candidates(words), 0.0, 0.0
            topic = numbers.get(question.topic_mid) if question.topic_mid else found and int(found.topics[0])
            if (
                topic is not None
                and marker.knows(question)
                and (oracle := marker.f1(self.graph.all_paths(topic), question).max())
            ):
                mention = next((m for m in self.index.mentions(words) if m.entity == topic), None)
                given = marker.f1(self.search(words, [(topic, mention, 1.0)]).paths[[0]], question)[0]
            rows.append((marker.f1(found.paths[[0]], question)[0] if found else 0.0, oracle, given))
        ours, oracle, given = 100 * np.array(rows).reshape(-1, 3).T
        if not (reachable := oracle > 0).any():
            raise ZooError(f"the graph leads to an answer for none of the {len(questions):,} questions")
        results = {
            "f1_reachable": ours[reachable].mean(),
            "oracle_f1_reachable": oracle[reachable].mean(),
            "share_of_oracle": 100 * ours[reachable].sum() / oracle.sum(),
            "f1_reachable_given_topic": given[reachable].mean(),
            "f1": ours.mean(),
            "oracle_f1": oracle.mean(),
            "reachable": 100 * reachable.mean(),
        }
        return {name: float(value) for name, value in results.items()}
