"""Users' footage: video files, GIFs, folders of frames and tables. Frames are decoded one at a time."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageSequence

from zoo.core.errors import ZooError, naming

from .datasets import Source
from .folders import visible
from .images import FORMATS, MOST_PIXELS, SUFFIXES, ImageInput, faults_of, read_whole
from .tables import SPLITS, encoded_images, holds_tables, image_table

LEAST_FRAMES = 3
VIDEO_SUFFIXES = {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".wmv", ".ogv", ".flv", ".mts"}
ANIMATION_SUFFIXES = {".gif", ".webp"}
TABLE_COLUMNS = (("clip", "frame"), ("label", "pose"))  # which clip a row is of, and its place there


@dataclass(frozen=True)
class Clip:
    name: str
    sources: Callable[[], Iterable[tuple[str, ImageInput]]]  # each frame, under the name that an error gives it

    def frames(self, channels: int | None = None) -> Iterator[np.ndarray]:
        """Each as uint8 (H, W, channels). Frames of unequal size, or too few, are an error when they show."""
        shape, count = None, 0
        for name, source in self.sources():
            try:
                frame = read_whole(source, channels)
            except ZooError as error:
                raise naming(name, error) from None
            shape, count = shape or frame.shape, count + 1
            if frame.shape[:2] != shape[:2]:
                sizes = f"{frame.shape[1]}x{frame.shape[0]}, but the frames before it are {shape[1]}x{shape[0]}"
                raise ZooError(f"{name} is {sizes}")
            yield frame
        if count < LEAST_FRAMES:
            raise ZooError(f"{self.name} has {count} frame{'s' * (count != 1)}, and a clip needs {LEAST_FRAMES}")


def find_clips(source: Source, split: str) -> list[Clip]:
    """The clips of one of `SPLITS`. A source that is not split is all for training."""
    path = Path(source).expanduser()
    if path.is_file():
        return [_file_clip(path)] if split == "train" else []
    if holds_tables(source):
        return _table_clips(source, split)
    found = {name: clips for name in visible(path) if (path / name).is_dir() and (clips := _under(path / name, path))}
    splits = {key: name for key, names in SPLITS.items() for name in found if name.lower() in names}
    # Beside other footage, a lone train/ is a clip of a train.
    if {"train"} < splits.keys() or (splits and len(splits) == len(found) and not _in_folder(path)):
        return found.get(splits.get(split, ""), [])
    return _in_folder(path) + [clip for clips in found.values() for clip in clips] if split == "train" else []


def natural(name: str) -> list[str | int]:
    """A sort key under which 2.png comes before 10.png."""
    return [int(part) if i % 2 else part.casefold() for i, part in enumerate(re.split(r"(\d+)", name))]


def _under(folder: Path, *parents: Path) -> list[Clip]:
    """Links are followed, but not round a loop."""
    if any(map(folder.samefile, parents)):
        return []
    folders = [folder / name for name in sorted(visible(folder), key=natural) if (folder / name).is_dir()]
    return _in_folder(folder) + [clip for child in folders for clip in _under(child, folder, *parents)]


def _in_folder(folder: Path) -> list[Clip]:
    """Each video, and each series of stills whose names differ only in their last number."""
    clips, series = [], defaultdict(list)
    for path in (folder / name for name in sorted(visible(folder), key=natural)):
        if path.is_dir():
            continue
        if path.suffix.lower() in VIDEO_SUFFIXES or _is_animated(path):
            clips.append(_file_clip(path))
        elif path.suffix.lower() in SUFFIXES:
            series[re.sub(r"\d+(?=\D*$)", "*", path.stem.casefold())].append(path)
    for pattern, paths in series.items():
        name = paths[0] if len(paths) == 1 else folder if len(series) == 1 else folder / pattern
        clips.append(Clip(str(name), partial(_stills, paths)))
    return clips


def _stills(paths: list[Path]) -> Iterator[tuple[str, Path]]:
    numbers = [natural(path.stem) for path in paths]
    for place, path in enumerate(paths):
        if place and numbers[place] == numbers[place - 1]:
            raise ZooError(f"{paths[place - 1]} and {path} are both the same frame of their clip")
        yield str(path), path


def _is_animated(path: Path) -> bool:
    if path.suffix.lower() not in ANIMATION_SUFFIXES:
        return False
    try:
        with Image.open(path, formats=FORMATS) as image:
            return getattr(image, "is_animated", False)
    except (OSError, Image.DecompressionBombError):  # it is named when it is read
        return False


def _file_clip(path: Path) -> Clip:
    return Clip(str(path), partial(_animation if path.suffix.lower() in SUFFIXES else _video, path))


def _animation(path: Path) -> Iterator[tuple[str, Image.Image]]:
    with faults_of(path), Image.open(path, formats=FORMATS) as image:
        _check_size(image.width, image.height)
        for number, frame in enumerate(ImageSequence.Iterator(image), 1):
            yield f"frame {number} of {path}", frame.copy()


def _video(path: Path) -> Iterator[tuple[str, Image.Image]]:
    if not find_spec("av"):
        raise ZooError(f"reading the video {path} needs `pip install av`")
    import av

    try:
        # Given an open file and no protocols, a playlist in disguise cannot make FFmpeg fetch anything.
        with (
            faults_of(path),
            path.open("rb") as file,
            av.open(file, "r", options={"protocol_whitelist": "none"}) as video,
        ):
            if not video.streams.video:
                raise ValueError("it holds no video")
            for number, frame in enumerate(video.decode(video=0), 1):
                _check_size(frame.width, frame.height)
                yield f"frame {number} of {path}", frame.to_image().rotate(frame.rotation, expand=True)
    except av.FFmpegError as error:
        raise ZooError(f"cannot read {path}: {error.strerror}") from None


def _check_size(width: int, height: int) -> None:
    if width * height > MOST_PIXELS:
        raise ValueError(f"{width}x{height} is over the limit of {MOST_PIXELS:,} pixels")


def _table_clips(source: Source, split: str) -> list[Clip]:
    """A gap in a clip's frame numbers cuts it in two."""
    if (table := image_table(source, split)) is None:
        return []
    if (keys := next((pair for pair in TABLE_COLUMNS if set(pair) <= set(table.column_names)), None)) is None:
        raise ZooError(f"{source} needs a column of images, and clip and frame, but has {table.column_names}")
    rows: dict[object, dict[int, int]] = defaultdict(dict)
    for row, (clip, frame) in enumerate(zip(*(table.data.column(key).to_pylist() for key in keys), strict=True)):
        if not isinstance(frame, int) or rows[clip].setdefault(frame, row) != row:
            raise ZooError(f"row {row} of {source}: {keys[1]} must be a new whole number in its clip, got {frame!r}")

    def sources(name: str, frames: dict[int, int]) -> Iterator[tuple[str, ImageInput]]:
        names = (f"frame {frame} of {name}" for frame in frames)
        return zip(names, encoded_images(table, list(frames.values())), strict=True)

    clips = []
    for clip in sorted(rows, key=lambda clip: natural(str(clip))):
        name, frames = f"the clip {clip} in {os.fspath(source)}", np.array(sorted(rows[clip]))
        for run in np.split(frames, np.flatnonzero(np.diff(frames) > min(np.diff(frames), default=1)) + 1):
            clips.append(Clip(name, partial(sources, name, {frame: rows[clip][frame] for frame in run.tolist()})))
    return clips
