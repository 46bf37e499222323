"""Writing files so that a kill or a full disk leaves the earlier ones whole."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

CONFIG, WEIGHTS, CARD, FIGURE = MODEL_FILES = ("config.json", "model.safetensors", "README.md", "figure.png")
_WRITING, _WRITTEN = ".writing", ".written"


@contextmanager
def write_atomically(path: Path, mode: str = "wb") -> Iterator[Any]:
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open(mode, encoding=None if "b" in mode else "utf-8") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_together(folder: Path, contents: Mapping[str, bytes]) -> None:
    """Replace several files as one, for a reader who goes through `find`.

    They are written to a hidden folder, whose renaming is the moment of the change, and then
    moved out. If that is cut short, `find` sees the rest where they are.
    """
    folder.mkdir(parents=True, exist_ok=True)
    _move_out(folder)
    writing = folder / _WRITING
    writing.mkdir(exist_ok=True)
    try:
        for leftover in writing.iterdir():
            leftover.unlink()
        for name, content in contents.items():
            with write_atomically(writing / name) as file:
                file.write(content)
        writing.rename(folder / _WRITTEN)
    finally:
        shutil.rmtree(writing, ignore_errors=True)
    _move_out(folder)


def find(folder: Path, name: str) -> Path:
    waiting = folder / _WRITTEN / name
    return waiting if waiting.exists() else folder / name


def _move_out(folder: Path) -> None:
    if (written := folder / _WRITTEN).exists():
        for path in sorted(written.iterdir()):
            path.replace(folder / path.name)
        written.rmdir()
