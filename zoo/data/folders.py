"""Finding the images in a user's folder."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from zoo.core.errors import ZooError

from .images import SAMPLES, SUFFIXES, ImageInput


def visible(folder: Path) -> list[str]:
    """The names in a folder, sorted, without what tools and operating systems leave there."""
    return sorted(name for name in os.listdir(folder) if not name.startswith(".") and name != "__MACOSX")  # noqa: PTH208


def image_files(folder: Path, parents: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Every image under `folder`, at any depth. Links are followed, but not round a loop."""
    if (real := folder.resolve()) in parents:
        return
    for name in visible(folder):
        if (path := folder / name).is_dir():
            yield from image_files(path, parents | {real})
        elif path.suffix.lower() in SUFFIXES:
            yield path


def named_images(arguments: Iterable[str]) -> list[str]:
    """The files among a command's arguments, and the images in its folders."""
    files: list[str] = []
    for argument in arguments:
        if not Path(argument).is_dir():
            files.append(argument)
        elif found := [str(path) for path in image_files(Path(argument))]:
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
