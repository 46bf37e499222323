"""Question answering with subgraph embeddings (Bordes, Chopra and Weston 2014): S(q, a) = W phi(q) . W psi(a)."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zoo.core.errors import ZooError
from zoo.core.model import Model
from zoo.core.results import TOP
from zoo.core.settings import check_range
from zoo.data.datasets import locate

from .answering import TITLES, Answerer, find_graph
from .encoders import Kind, build_encoder
from .graph import Graph
from .lexicon import PADDING
from .mentions import FEATURES
from .questions import read_questions
from .subgraphs import Symbols
from .texts import each_result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MARGIN = 0.1
MENTION_WIDTH, LINKER_FEATURES = 4, 32
GraphSource = Graph | str | os.PathLike[str] | None


@dataclass(frozen=True)
class SubgraphQAConfig:
    width: int = 64
    representation: Literal["entity", "path", "subgraph"] = "subgraph"
    encoder: Kind = "mean"  # of the question; the paper's is the bag of words
    objective: Literal["softmax", "margin"] = "softmax"  # the paper's is the margin
    beam: int = 10
    dropout: float = 0.3  # on the question's vector, and on the symbols of psi
    buckets: int = 256
    vocabulary: str = ""  # training fills these three; spaces part the words, and tabs the others
    relations: str = ""
    entities: str = ""

    def __post_init__(self) -> None:
        check_range(self, 1, 2**16, "width", "buckets")
        check_range(self, 0, 1000, "beam")
        check_range(self, 0, 0.9, "dropout")

    @property
    def sharpness(self) -> float:
        """From scores to the logits of an answer. Those of the margin lie within the unit ball."""
        return 30.0 if self.objective == "margin" else 2.0


class SubgraphQA(Model):
    architecture = "subgraph-qa"
    config_class = SubgraphQAConfig
    summary = (
        "Answers questions from a knowledge graph that you give it (Bordes, Chopra and Weston, 2014). It finds the "
        "question's entity, and embeds the question near the path and the subgraph of its answer."
    )
    task = "question-answering"
    metrics: ClassVar = TITLES
    usage = (
        "# graph.tsv has a head, a relation and a tail on each line, with tabs between them.\n"
        'best = model.predict("What money do they use in Egypt?", graph="graph.tsv")[0]\n'
        'print(best["answers"], best["evidence"])'
    )

    def __init__(self, config: SubgraphQAConfig) -> None:
        super().__init__(config)
        self.symbols = Symbols(config)
        self.table = nn.Parameter(torch.empty(self.symbols.count, config.width).normal_(std=0.02))
        self.encoder = build_encoder(config.encoder, config.width, config.width)
        self.project = nn.Identity() if config.encoder == "mean" else nn.Linear(self.encoder.width, config.width)
        self.mention_words = nn.Parameter(torch.zeros(len(self.symbols.lexicon), MENTION_WIDTH))
        self.linker = nn.Sequential(
            nn.Linear(FEATURES + 3 * MENTION_WIDTH, LINKER_FEATURES), nn.ReLU(), nn.Linear(LINKER_FEATURES, 1)
        )
        self._answerer: tuple[Any, Answerer] | None = None

    def embed_questions(self, words: Tensor) -> Tensor:
        """W phi(q), for padded word numbers (N, T)."""
        x, present = F.embedding(words, self.table), words != PADDING
        if self.config.encoder != "mean":
            return self.project(self.encoder(x * self.config.width**0.5, present))
        return (x * present[..., None]).sum(1)

    def forward(self, words: Tensor, symbols: Tensor, weights: Tensor, starts: Tensor, candidates: Tensor) -> Tensor:
        """S(q, a) (N, C), and -inf outside the mask `candidates`.

        psi is sparse: `symbols` and `weights` (L,) are its entries, and `starts` (N C + 1,) bounds each candidate's.
        """
        questions, (_, count) = self.embed_questions(words), candidates.shape
        if self.training:
            questions, weights = (F.dropout(x, self.config.dropout) for x in (questions, weights))
        if questions.requires_grad:  # `embedding_bag` would sort every entry for its gradient
            places = torch.repeat_interleave(starts.diff(), output_size=len(symbols))
            rows = torch.repeat_interleave(starts[::count].diff(), output_size=len(symbols))
            terms = weights * (questions @ self.table.T).flatten().gather(0, symbols.add(rows, alpha=len(self.table)))
            scores = terms.new_zeros(candidates.numel()).scatter_add(0, places, terms)
        else:
            answers = F.embedding_bag(
                symbols, self.table, starts, mode="sum", per_sample_weights=weights, include_last_offset=True
            )
            scores = answers.view(len(words), count, -1).bmm(questions[:, :, None])
        return scores.view_as(candidates).where(candidates, -torch.inf)

    def link(self, features: Tensor, mentions: Tensor) -> Tensor:
        """Log-probabilities (N, M + 1) that a question is about each of its mentions or, last, about none of them.

        `mentions` (N, M, 2 + T) has the words before and after each, then its own.
        """
        own = (mentions[..., 2:] != PADDING)[..., None]
        x = F.embedding(mentions, self.mention_words)
        inside = (x[:, :, 2:] * own).sum(2) / own.sum(2).clamp(min=1)
        logits = self.linker(torch.cat([features, x[:, :, :2].flatten(2), inside], 2))
        return F.pad(logits.masked_fill(~own[:, :, 0], -torch.inf).squeeze(2), (0, 1)).log_softmax(1)

    def loss(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """`f1` (N, C) is that of each candidate's answer set, and `topic` the place of the right mention."""
        scores, f1 = self(*(batch[key] for key in ("words", "symbols", "weights", "starts", "candidates"))), batch["f1"]
        if self.config.objective == "margin":
            right, wrong = scores.gather(1, f1.argmax(1, keepdim=True)), batch["candidates"] & (f1 == 0)
            ranking = (F.relu(MARGIN - right + scores) * wrong).sum(1) / wrong.sum(1).clamp(min=1)
        else:  # several paths may give the answer, and the model is free to choose among them
            ranking = -(scores.log_softmax(1) + 2 * (f1 / f1.amax(1, keepdim=True)).log()).logsumexp(1)
        linking = F.nll_loss(self.link(batch["features"], batch["mentions"]), batch["topic"])
        return {"ranking": ranking.mean(), "linking": linking}

    def after_step(self) -> None:
        if self.config.objective == "margin":
            self.table.renorm_(2, 0, 1)

    def over(self, graph: GraphSource = None) -> Answerer:
        """This model on a graph, by default FB15k under ZOO_DATA. The last `Graph` given stays indexed."""
        if not isinstance(graph, Graph):
            return Answerer(self, Graph.read(find_graph(graph)))
        if self._answerer is None or self._answerer[0] is not graph:
            self._answerer = graph, Answerer(self, graph)
        return self._answerer[1]

    def predict(self, questions: str | Iterable[str], graph: GraphSource = None, *, top: int = TOP) -> Any:  # type: ignore[override]
        """The `top` answer sets, best first; for several questions, one such list each.

        An entry has the names as `answers` and joined as `label`, its expected F1 as `score`, the question's entity
        as `topic`, and the path to each answer as `evidence`.
        """
        answerer = self.over(graph)
        return (
            answerer.rank(questions, top) if isinstance(questions, str) else [answerer.rank(x, top) for x in questions]
        )

    def predict_arguments(
        self, arguments: Sequence[str], graph: str | None = None, top: int = TOP
    ) -> Iterator[tuple[str, Any]]:
        answerer = self.over(graph)
        return each_result(arguments, lambda question: answerer.rank(question, top))

    def evaluate(self, data: str | os.PathLike[str] | None = None) -> dict[str, float]:
        """`data` is a folder with test.json, and the graph in it or beside it as fb15k."""
        if not (folder := Path(locate(data, self.record.dataset)).expanduser()).is_dir():
            raise ZooError(f"there is no folder {folder}")
        return self.over(find_graph(None, folder)).score(read_questions(folder / "test.json"))

    def sample_outputs(self) -> tuple[float, ...]:
        words = torch.tensor([self.symbols.lexicon.encode(["who", "is", "the", "wife", "of"])], device=self.device)
        with self.inference():
            return tuple(self.embed_questions(words)[0, :5].tolist())

    def figure(self, inputs: Sequence[str] = ()) -> "Figure":
        from .figures import answers_and_paths

        return answers_and_paths(self, inputs)
