from collections.abc import Iterator
from contextlib import contextmanager

import torch

SCORING_SEED = 314159  # not a likely seed of training, whose numbers it would repeat


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """The same random numbers each time, with the caller's random state put back afterwards."""
    with torch.random.fork_rng([device] if device and device.type == "cuda" else []):
        torch.manual_seed(seed)
        yield
