from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from zoo.core.errors import ZooError


@dataclass(frozen=True)
class Step:
    """All that a batch may depend on. The training loop seeds PyTorch from it too."""

    number: int
    total: int
    seed: int
    process: int = 0
    processes: int = 1

    @property
    def progress(self) -> float:
        return self.number / self.total

    def random_seed(self) -> int:
        return int(np.random.SeedSequence([self.seed, self.number, self.process]).generate_state(1)[0])

    def rows(self, count: int, batch_size: int) -> Tensor:
        """This process's share of the step's batch, from `count` examples shuffled anew each epoch."""
        if batch_size % self.processes:
            raise ZooError(f"a batch of {batch_size} cannot be shared among {self.processes} processes")
        start = self.number * batch_size
        epochs, places = np.divmod(np.arange(start + self.process, start + batch_size, self.processes), count)
        rows = [_order(count, self.seed, int(epoch))[places[epochs == epoch]] for epoch in np.unique(epochs)]
        return torch.from_numpy(np.concatenate(rows))


@lru_cache(maxsize=16)
def _order(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, count, epoch]).permutation(count)
