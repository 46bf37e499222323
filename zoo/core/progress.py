"""Progress bars on stderr, with the time left."""

import os
import sys
from collections.abc import Iterable

from tqdm import tqdm

QUIET_SECONDS = 1.0  # a shorter job shows no bar


def is_first_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def track[T](items: Iterable[T], title: str, total: int | None, done: int = 0) -> "tqdm[T]":
    """Of several processes, the first draws. A log file gets a line a minute."""
    return tqdm(
        items,
        title,
        total,
        initial=done,
        leave=False,
        delay=QUIET_SECONDS,
        mininterval=0.2 if sys.stderr.isatty() else 60,
        maxinterval=60,
        smoothing=0.02,
        disable=not is_first_process(),
    )
