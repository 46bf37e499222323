"""A run's folder: what may be resumed there, and what must not be overwritten."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from zoo.core.errors import ZooError
from zoo.core.files import MODEL_FILES, find, write_atomically

UNFINISHED = ".unfinished"


@dataclass(frozen=True)
class Run:
    """One call of `train`. With no `output`, nothing is written."""

    device: torch.device
    settings: dict[str, Any]  # a saved state resumes only under the same
    output: Path | None = None
    overwrite: bool = False
    tensorboard: bool = False

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Hold the folder while training, and clear the saved states once the block succeeds."""
        if self.output is None:
            yield
            return
        states = self.output / UNFINISHED
        kept = [name for name in MODEL_FILES if find(self.output, name).exists()]
        if kept and not self.overwrite and not any(states.glob("*.pt")):
            raise ZooError(f"{self.output} already holds {', '.join(kept)}: pass --overwrite, or another --output")
        states.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(states / "lock").acquire(blocking=False)
        except Timeout:
            raise ZooError(f"another run is training in {self.output}") from None
        finished = False
        try:
            with lock:
                yield
                finished = True
        finally:
            if finished or not any(states.glob("*.pt")):
                shutil.rmtree(states)

    def load_state(self, stage: str, data: int) -> dict[str, Any] | None:
        if self.output is None or not (path := self.output / UNFINISHED / f"{stage}.pt").exists():
            return None
        state = torch.load(path, map_location="cpu", weights_only=True)
        before, now = state["settings"], self.settings | {"data": data}
        if before == now:
            return state
        if self.overwrite:
            return None
        differences = ", ".join(key for key in before | now if before.get(key) != now.get(key))
        raise ZooError(
            f"{self.output} holds an unfinished run that differs in {differences}: "
            "repeat its command to resume it, or pass --overwrite"
        )

    def save_state(self, stage: str, data: int, state: dict[str, Any]) -> None:
        if self.output is not None:
            with write_atomically(self.output / UNFINISHED / f"{stage}.pt") as file:
                torch.save(state | {"settings": self.settings | {"data": data}}, file)
