"""psi(a): a candidate answer as a weighted bag of symbols, each a row of the model's one table."""

from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse import csr_array

from .graph import NO_RELATION, Graph, Paths, distinct
from .lexicon import Lexicon
from .questions import relation_words
from .words import numbered, unpack

if TYPE_CHECKING:
    from .subgraph_qa import SubgraphQAConfig

SIZES = 8  # classes of an answer set's size, by its logarithm
REPRESENTATIVES = 8  # of an answer set: its best-connected entities
NEIGHBOURS = 16  # of an entity: the best connected


class Symbols:
    """Where each kind of symbol starts in the table. Relations and entities have a second row for the subgraph."""

    def __init__(self, config: "SubgraphQAConfig") -> None:
        self.lexicon = Lexicon(config.vocabulary, config.buckets)
        self.relations, self.entities = (numbered(unpack(x, "\t")) for x in (config.relations, config.entities))
        sizes = [len(self.lexicon), 1, SIZES, *[2 * len(self.relations), len(self.entities)] * 2]
        self.two_hops, self.size, self.relation, self.entity, self.near_relation, self.near_entity, self.count = (
            np.cumsum(sizes).tolist()
        )


class Subgraphs:
    """One graph in a model's symbols. Its other relations count by the words of their names, and its other entities
    by what surrounds them.
    """

    def __init__(self, graph: Graph, symbols: Symbols, representation: str) -> None:
        self.graph, self.symbols, self.representation = graph, symbols, representation
        entities = np.array([symbols.entities.get(entity, -1) for entity in graph.entities])
        relations = np.array([symbols.relations.get(relation, -1) for relation in graph.relations])
        kinds = (2 * relations[:, None] + np.arange(2)).ravel()
        self.of_entity = self._rows(len(entities), np.arange(len(entities)), entities, symbols.entity)

        names = list(map(relation_words, graph.relations))
        self.words = {word for name in names for word in name}
        words = [symbols.lexicon.encode(name) for name in names for _ in range(2)]
        owners = np.repeat(np.arange(len(kinds)), list(map(len, words)))
        self.of_relation = self._rows(len(kinds), np.arange(len(kinds)), kinds, symbols.relation)
        self.of_relation += self._rows(len(kinds), owners, np.array([w for name in words for w in name], int), 0)

        if representation == "subgraph":
            heads = np.repeat(np.arange(len(entities)), graph.degrees)
            self.of_entity += self._rows(len(entities), heads, kinds[graph.kinds], symbols.near_relation)
            self.of_entity += self._rows(len(entities), heads, entities[graph.tails], symbols.near_entity, NEIGHBOURS)

    def psi(self, paths: Paths) -> csr_array:
        """(paths, symbols): the mean over the answer set and, unless the entity stands alone, the path to it."""
        count, owners = len(paths), paths.owners
        shown = np.arange(len(owners)) - paths.starts[owners] < REPRESENTATIVES
        shares = 1 / np.minimum(paths.sizes, REPRESENTATIVES).astype(np.float32)
        answers = csr_array(
            (shares[owners[shown]], (owners[shown], paths.ends[shown])), (count, len(self.graph.entities))
        )
        psi = answers @ self.of_entity
        if self.representation == "entity":
            return psi
        owners, hops = np.nonzero(paths.relations != NO_RELATION)
        shares = 1 / np.bincount(owners).astype(np.float32)
        steps = csr_array((shares[owners], (owners, paths.relations[owners, hops])), (count, self.of_relation.shape[0]))
        sizes = self.symbols.size + np.minimum(np.ceil(np.log2(paths.sizes)), SIZES - 1).astype(int)
        rows = np.concatenate([np.arange(count), far := owners[hops == 1]])
        columns = np.concatenate([sizes, np.full(len(far), self.symbols.two_hops)])
        return psi + steps @ self.of_relation + csr_array((np.ones(len(rows), np.float32), (rows, columns)), psi.shape)

    def _rows(self, count: int, rows: np.ndarray, numbers: np.ndarray, offset: int, most: int = 2**31) -> csr_array:
        """Unit rows over the first `most` distinct symbols of each. A negative number has no symbol."""
        keys = distinct((rows * self.symbols.count + numbers + offset)[numbers >= 0])
        rows, columns = np.divmod(keys, self.symbols.count)
        kept = np.arange(len(rows)) - np.searchsorted(rows, rows) < most
        rows, columns = rows[kept], columns[kept]
        weights = np.bincount(rows)[rows].astype(np.float32) ** -0.5
        return csr_array((weights, (rows, columns)), (count, self.symbols.count))
