"""The family's pictures."""

import textwrap
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from matplotlib.figure import Figure

from zoo.core.errors import ZooError

from . import samples
from .texts import given_texts

if TYPE_CHECKING:
    from .sentences import SentenceEmbedding
    from .subgraph_qa import SubgraphQA
    from .vectors import WordVectors

BLUE, ORANGE, GREEN, RED = "#1f5fa8", "#c9590a", "#1c7a3c", "#b3261e"
MOST_WORDS, MOST_SENTENCES, MOST_QUESTIONS = 60, 20, 12


def word_pairs(model: "WordVectors", inputs: Sequence[str]) -> Figure:
    """Pairs of words on the first two principal components of just their vectors.

    By default they are countries and capitals or, where those are unknown, the commonest words with no lines.
    """
    words = [word for _, text in given_texts(inputs) for word in text.split()]
    if len(words) % 2 or len(words) > MOST_WORDS:
        raise ZooError(
            f"give up to {MOST_WORDS // 2} pairs of words, such as: king queen man woman; got {len(words)} words"
        )
    words = words or [word for pair in samples.CAPITALS if None not in map(model.find, pair) for word in pair]
    paired, words = bool(words), words or model.words[:24]
    vectors = model.directions([model.number(word) for word in words]).cpu()
    left, values, _ = torch.linalg.svd(vectors - vectors.mean(0), full_matrices=False)
    points = torch.nn.functional.pad(left * values, (0, 1))[:, :2].numpy()
    points *= np.where(points[0] > 0, -1, 1)  # the signs are arbitrary

    figure = Figure(figsize=(7.2, 5.6), layout="constrained")
    axis = figure.subplots()
    if paired:
        axis.plot(*points.reshape(-1, 2, 2).T, color="0.75", linewidth=1, zorder=0)
    partners = points[np.arange(len(points)) ^ 1] if paired else points
    heights = _label_heights(points, np.where(points[:, 1] < partners[:, 1], -1, 1))
    for number, (word, (x, y), height) in enumerate(zip(words, points, heights, strict=True)):
        axis.scatter(x, y, s=14, color=(colour := ORANGE if paired and number % 2 else BLUE))
        axis.text(x, height, word, color=colour, ha="center", va="center", fontsize=9, parse_math=False)
    axis.margins(0.08)
    axis.set(xlabel="first principal component", ylabel="second principal component")
    return figure


def _label_heights(points: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Above or below each point, as `sides` says, and further out where one label would cover another."""
    reach, gap = np.ptp(points, axis=0) * (0.08, 0.03)
    heights, placed = points[:, 1] + sides * gap, list[int]()
    for i in np.argsort(sides * points[:, 1]):
        while any(abs(points[j, 0] - points[i, 0]) < reach and abs(heights[j] - heights[i]) < gap for j in placed):
            heights[i] += sides[i] * gap / 4
        placed.append(i)
    return heights


def _quiet_about_samples(inputs: Sequence[str]) -> warnings.catch_warnings:
    """A model of a user's own data need not know the samples' words."""
    return warnings.catch_warnings(action=None if inputs else "ignore", category=UserWarning)


def sentence_cosines(model: "SentenceEmbedding", inputs: Sequence[str]) -> Figure:
    """The cosine of every two sentences."""
    sentences = [text for _, text in given_texts(inputs)] or list(samples.SENTENCES)
    if (count := len(sentences)) > MOST_SENTENCES:
        raise ZooError(f"a figure shows at most {MOST_SENTENCES} sentences, got {count}")
    with _quiet_about_samples(inputs):
        vectors = model.embed(sentences)
    cosines = vectors @ vectors.T
    figure = Figure(figsize=(4 + 0.55 * count, 0.7 + 0.5 * count), layout="tight")
    axis = figure.subplots()
    axis.imshow(cosines, cmap="Blues", vmin=min(cosines.min(), 0.5), vmax=1, aspect="auto")
    for (row, column), cosine in np.ndenumerate(cosines):
        colour = "white" if cosine > (1 + min(cosines.min(), 0.5)) / 2 else "black"
        axis.text(column, row, f"{cosine:.2f}", ha="center", va="center", fontsize=9, color=colour)
    labels = [f"{textwrap.shorten(text, 50)}  {n}" for n, text in enumerate(sentences, 1)]
    axis.set_yticks(range(count), labels, parse_math=False)
    axis.set_xticks(range(count), map(str, range(1, count + 1)))
    axis.set_title("Cosine of the embeddings", fontsize=11)
    return figure


def answers_and_paths(model: "SubgraphQA", inputs: Sequence[str]) -> Figure:
    """Each question with its predicted set, its gold set and the path.

    The inputs are a graph, then questions, or a JSON file of questions with their answers.
    """
    from .graph import Graph
    from .questions import Question, read_questions

    graph, questions = Graph(samples.triples()), [Question(text, answers) for text, answers in samples.QUESTIONS]
    if inputs:
        graph, questions = Graph.read(inputs[0]), []
        for _, text in given_texts(inputs[1:]):
            questions += read_questions(Path(text)) if text.lower().endswith(".json") else [Question(text, ())]
        if not 0 < len(questions) <= MOST_QUESTIONS:
            raise ZooError(f"give a graph, then 1 to {MOST_QUESTIONS} questions; got {len(questions)}")
    figure = Figure(figsize=(9.6, 0.2 + 0.95 * len(questions)))
    source = Path(inputs[0]).name if inputs else f"{len(samples.triples())} sample triples"
    figure.text(0.98, 0.99, f"graph: {source}", ha="right", va="top", color="0.35", parse_math=False)
    for row, question in enumerate(questions):
        try:
            with _quiet_about_samples(inputs):
                (best,) = model.predict(question.question, graph, top=1)
        except ZooError:
            best = {"answers": [], "label": "none", "evidence": ["no entity of the graph is named"]}
        predicted, gold = set(best["answers"]), set(question.answers)
        colour = "black" if not gold else GREEN if predicted == gold else ORANGE if predicted & gold else RED
        texts = [
            (0.02, 0, question.question, {"weight": "bold"}),
            (0.04, 1, f"predicted: {textwrap.shorten(best['label'], 55)}", {"color": colour}),
            (0.52, 1, f"gold: {textwrap.shorten('; '.join(question.answers), 50)}" if gold else "", {}),
            (0.04, 2, best["evidence"][0], {"color": "0.35", "fontsize": 8.5}),
        ]
        for x, line, text, style in texts:
            figure.text(x, 1 - (row + 0.33 + 0.24 * line) / (len(questions) + 0.1), text, parse_math=False, **style)  # type: ignore[arg-type]
    return figure
