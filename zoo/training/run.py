"""A run's folder: what may be resumed there, and what must not be overwritten."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from zoo.core.errors import ZooError
from zoo.core.files import MODEL_FILES, find, write_atomically
from zoo.core.progress import is_first_process

from .machine import own_device

UNFINISHED = ".unfinished"


@dataclass(frozen=True)
class Run:
    """One call of `train` or `finetune`. With no `output`, nothing is written."""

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
        new = [folder for folder in states.parents if not folder.exists()]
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
            with suppress(OSError):  # a run that failed at once leaves no empty folder behind
                for folder in new:
                    folder.rmdir()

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


@contextmanager
def started(
    settings: dict[str, Any],
    seed: int,
    output: str | os.PathLike[str] | None,
    device: str | torch.device | None,
    overwrite: bool,
    tensorboard: bool,
) -> Iterator[Run]:
    """A run that holds its folder, with PyTorch seeded. The caller's random state comes back afterwards."""
    if tensorboard and not (output and find_spec("tensorboard")):
        raise ZooError("logging to TensorBoard needs an output folder, and `pip install tensorboard`")
    run = Run(
        own_device(device), settings, None if output is None else Path(output).expanduser(), overwrite, tensorboard
    )
    gpus = [run.device] if run.device.type == "cuda" else []
    with run.claim() if is_first_process() else nullcontext(), torch.random.fork_rng(gpus):
        torch.manual_seed(seed)
        yield run
