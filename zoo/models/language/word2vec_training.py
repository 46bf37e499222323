"""Feeding word2vec's loop: pieces of the corpus in random order, on all of PyTorch's CPU threads.

The threads write to the same tables without locks (Hogwild), so only a run on one thread repeats exactly.
"""

import logging
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from zoo.core.errors import ZooError
from zoo.core.progress import track
from zoo.core.settings import check_range
from zoo.training.run import Run

from .corpus import BREAK, Corpus
from .word2vec import Word2Vec
from .word2vec_loop import descend

log = logging.getLogger(__name__)

PIECE = 2**14  # tokens
PIECES_PER_ROUND = 64  # for each thread; between rounds the threads rest, and the state may be saved
SAMPLED = 1000  # windows, for the loss
MOST_NOISE, NOISE_PER_WORD = 2**22, 32


@dataclass(frozen=True)
class Word2VecTraining:
    epochs: int = 10
    learning_rate: float = 0.025  # of one window; it falls linearly to zero
    sample: float = 1e-4  # t: a word of frequency f is kept with probability sqrt(t / f) + t / f; 0 keeps all
    seed: int = 0
    save_every: float = 120.0  # seconds

    def __post_init__(self) -> None:
        check_range(self, 1, 10**6, "epochs")
        check_range(self, 0, 1, "sample")
        check_range(self, 0, 10**30, "learning_rate", "save_every")
        check_range(self, 0, 2**32 - 1, "seed")


class Windows:
    """The random choices of training: the tokens that are kept, each one's radius, and its negatives."""

    def __init__(self, corpus: Corpus, window: int, negatives: int, training: Word2VecTraining) -> None:
        self.corpus, self.window, self.negatives, self.seed = corpus, window, negatives, training.seed
        self.pieces = -(-corpus.length // PIECE)
        ratio = (training.sample or 1) * corpus.counts.sum() / corpus.counts
        self.keep = np.append(np.sqrt(ratio) + ratio, [0, 1]).astype(np.float32)  # UNKNOWN and BREAK come last
        # Negatives are read in a row from a shuffled table, which saves a cache miss for each.
        size = max(min(MOST_NOISE, corpus.length * negatives * training.epochs), NOISE_PER_WORD * len(corpus.words))
        random, weights = np.random.default_rng(training.seed), corpus.counts**0.75
        draws = random.multinomial(max(size, 2 * PIECE * negatives), weights / weights.sum())
        self.noise = np.repeat(np.arange(len(weights), dtype=np.int32), draws)
        random.shuffle(self.noise)

    def draw(self, epoch: int, piece: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        random = np.random.default_rng([self.seed, epoch, piece])
        tokens = self.corpus.read(piece * PIECE, PIECE)
        tokens = tokens.compress(random.random(len(tokens), np.float32) < self.keep.take(tokens))
        radii = random.integers(1, self.window + 1, len(tokens), np.int32)
        size = len(tokens) * self.negatives
        start = random.integers(len(self.noise) - size)
        return tokens, radii, self.noise[start : start + size].reshape(-1, self.negatives)


def as_batch(tokens: np.ndarray, radii: np.ndarray, noise: np.ndarray) -> dict[str, Tensor]:
    """The loop's arguments as `Word2Vec.loss` takes them."""
    reach = int(radii.max(initial=0))
    offsets = np.delete(np.arange(-reach, reach + 1), reach)
    text = np.pad(tokens, reach, constant_values=BREAK)
    line, places = np.cumsum(text == BREAK), np.arange(len(tokens))[:, None] + reach
    near = (line[places + offsets] == line[places]) & (abs(offsets) <= radii[:, None])
    batch = {"centre": tokens, "context": np.where(near, text[places + offsets], BREAK), "noise": noise}
    return {name: torch.from_numpy(values[tokens != BREAK]).long() for name, values in batch.items()}


def train_word2vec(model: Word2Vec, corpus: Corpus, training: Word2VecTraining, run: Run) -> float:
    """Train in place, and return the final loss on a sample of the windows."""
    windows = Windows(corpus, model.config.window, model.config.negatives, training)
    samples = (as_batch(*(x[:SAMPLED] for x in windows.draw(0, piece))) for piece in range(windows.pieces))
    if not (sample := next((batch for batch in samples if (batch["context"] >= 0).any()), None)):
        raise ZooError("the text leaves no two words on a line to learn from: give more of it, or set sample=0")
    inputs, outputs = model.inputs.detach().numpy(), model.outputs.detach().numpy()
    total = training.epochs * windows.pieces
    done, saved_at, threads = 0, time.monotonic(), torch.get_num_threads()
    if state := run.load_state("word2vec", corpus.checksum):
        model.load_state_dict(state["weights"])
        done = state["done"]
        log.info("resuming at piece %d of %d", done, total)

    def learn(order: np.ndarray, step: int) -> None:
        epoch, place = divmod(step, windows.pieces)
        rate = training.learning_rate * (1 - step / total)
        descend(inputs, outputs, *windows.draw(epoch, int(order[place])), model.config.method == "cbow", rate)

    with ThreadPoolExecutor(threads) as pool, track(range(total), "training", total, done) as bar:
        for epoch in range(done // windows.pieces, training.epochs):
            order = np.random.default_rng([training.seed, epoch]).permutation(windows.pieces)
            end = (epoch + 1) * windows.pieces
            while steps := range(done, min(done + PIECES_PER_ROUND * threads, end)):
                bar.update(len(list(pool.map(partial(learn, order), steps))))
                done = steps.stop
                if not np.isfinite(inputs[0]).all():  # the commonest word is the first to go
                    raise ZooError("the vectors turned NaN or infinite: try a lower learning_rate")
                if time.monotonic() - saved_at >= training.save_every:
                    run.save_state("word2vec", corpus.checksum, {"weights": model.state_dict(), "done": done})
                    saved_at = time.monotonic()
    with torch.no_grad():
        return float(sum(model.loss(sample).values()))
