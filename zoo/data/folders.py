"""Finding the images in a user's folder."""

import os
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from pathlib import Path

from zoo.core.errors import ZooError

from .images import SAMPLES, SUFFIXES, ImageInput


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    """Sorted, without what tools and operating systems leave in a folder."""
    with os.scandir(folder) as entries:
        kept = [entry for entry in entries if not entry.name.startswith(".") and entry.name != "__MACOSX"]
    return sorted(kept, key=attrgetter("name"))


def visible(folder: Path) -> list[str]:
    return [entry.name for entry in _entries(folder)]


def image_files(folder: Path, parents: frozenset[Path] = frozenset()) -> Iterator[str]:
    """Every image under `folder`, at any depth. Links are followed, but not round a loop."""
    if (real := folder.resolve()) in parents:
        return
    for entry in _entries(folder):
        if Path(entry.path).is_dir() if entry.is_symlink() else entry.is_dir():  # the entry's would raise on a loop
            yield from image_files(folder / entry.name, parents | {real})
        elif entry.name.lower().endswith(tuple(SUFFIXES)):
            yield entry.path.removeprefix(os.curdir + os.sep)


def named_images(arguments: Iterable[str]) -> list[str]:
    """The files among a command's arguments, and the images in its folders."""
    files: list[str] = []
    for argument in arguments:
        if not Path(argument).is_dir():
            files.append(argument)
        elif found := list(image_files(Path(argument))):
            files += found
        else:
            raise ZooError(f"there are no images in {argument}")
    return files


def shown_images(inputs: Sequence[ImageInput], most: int = 8) -> Sequence[ImageInput]:
    """The inputs of a figure, or the samples."""
    images = [x for given in inputs for x in (named_images([given]) if isinstance(given, str) else [given])]
    if len(images) > most:
        raise ZooError(f"a figure takes at most {most} images, got {len(images)}")
    return images or named_images([str(SAMPLES)])
