"""A split of images, from a Hub dataset, parquet files, class folders or a dataset's own files."""

import logging
import os
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, compress, islice
from pathlib import Path

import numpy as np
import torch

from zoo.core.errors import ZooError
from zoo.core.progress import track
from zoo.core.record import Dataset

from .folders import image_files, visible
from .images import SUFFIXES, ImageInput, read_batches, read_image, read_whole, short_side
from .official import holds_official, official_split
from .store import NO_LABEL, Images
from .tables import SPLITS, encoded_images, holds_tables, image_table

log = logging.getLogger(__name__)

Source = str | os.PathLike[str]


def locate(data: Source | None, dataset: Dataset | None) -> Source:
    """`data` if it is given, else the dataset's folder under ZOO_DATA, else its Hub id."""
    if data is not None:
        return data
    if dataset is None:
        raise ZooError("this model names no dataset of its own: give one with --data")
    if not dataset.folder:
        return ""
    if (root := os.environ.get("ZOO_DATA")) and (Path(root) / dataset.folder).is_dir():
        return Path(root) / dataset.folder
    if not dataset.hub_id:
        raise ZooError(f"give the folder of {dataset.name} with --data, or put it in $ZOO_DATA/{dataset.folder}")
    return dataset.hub_id


def check_apart(source: Source | None, output: Path | None) -> None:
    """A model's folder among the images would be read as a class, and its figure as an image."""
    if source is None or output is None or holds_tables(source) or holds_official(Path(source).expanduser()):
        return
    root = Path(source).expanduser().resolve()
    if any(output.resolve().is_relative_to(folder) for folder in _split_folders(root).values()):
        raise ZooError(f"the output folder {output} lies among the images of {source}: pass another --output")


def whole_images(source: Source, split: str, channels: int | None) -> Iterator[np.ndarray] | None:
    """The pictures of a split at their own size, whatever their classes, or None if the source lacks it."""
    if (found := _find(source, split, with_labels=False)) is None:
        return None
    return (picture for _, picture in _readable(found, split, lambda image: read_whole(image, channels), 2))


def load_images(source: Source, split: str, size: int, channels: int) -> Images | None:
    """One of `SPLITS`, or None if the source lacks it. An unreadable image is named and left out."""
    if (found := _find(source, split, with_labels=split != "unlabeled")) is None:
        return None
    images = Images.of(_readable(found, split, lambda image: read_image(image, size, channels)), found[2])
    if not images:
        raise ZooError(f"the {split} split of {source} has no readable image")
    return images


def load_unlabeled(source: Source, splits: Sequence[str], size: int, channels: int, most: int) -> Images:
    """The images of `splits`, whatever their classes. Of more than `most`, only a sample is decoded."""
    found = [part for split in splits if (part := _find(source, split, with_labels=False))]
    count = sum(len(labels) for _, labels, _ in found)
    drawn = compress(chain(*(images for images, _, _ in found)), np.random.default_rng(0).permutation(count) < most)
    sample: Found = (drawn, [NO_LABEL] * min(count, most), ())
    return Images.of(_readable(sample, "unlabelled", lambda image: read_image(image, size, channels)))


def typical_side(source: Source, enough: int) -> int:
    """The median of the training images' shorter sides, over a sample, up to `enough`."""
    images, labels, _ = _find(source, "train", with_labels=False) or ([], [], ())
    sample = islice(images, 0, None, len(labels) // 16 + 1)
    sides = chain.from_iterable(read_batches(sample, lambda image: short_side(image, enough), 16))
    return int(np.median([side for side in sides if isinstance(side, int)] or enough))


Found = tuple[Iterable[ImageInput], list[int], tuple[str, ...]]


def _find(source: Source, split: str, with_labels: bool) -> Found | None:
    if holds_tables(source):
        return _from_table(source, split, with_labels)
    root = Path(source).expanduser()
    return official_split(root, split) if holds_official(root) else _from_folders(root, split, with_labels)


def _readable(
    found: Found, split: str, read: Callable[[ImageInput], np.ndarray], per_thread: int = 32
) -> Iterator[tuple[int, np.ndarray]]:
    sources, labels, _ = found
    pictures = chain.from_iterable(read_batches(sources, read, per_thread * torch.get_num_threads()))
    for row, picture in enumerate(track(pictures, f"reading {split}", len(labels))):
        if isinstance(picture, ZooError):
            log.warning("left out image %d of the %s split: %s", row, split, picture)
        else:
            yield labels[row], picture


def _split_folders(root: Path) -> dict[str, Path]:
    """`root` holds a folder for each split or, being the training set, one for each class."""
    children = {name.lower(): root / name for name in visible(root) if (root / name).is_dir()}
    splits = {key: children[name] for key, names in SPLITS.items() for name in names if name in children}
    others = any(any(image_files(path)) for path in children.values() if path not in splits.values())
    labeled = splits.keys() - {"unlabeled"}
    if labeled and (not others or {"train"} < labeled):  # beside car/ and bus/, train/ is a class
        return splits
    return {"train": root} | {key: splits[key] for key in splits.keys() - labeled}


def _from_folders(root: Path, split: str, with_labels: bool) -> Found | None:
    splits = _split_folders(root)
    if (folder := splits.get(split)) is None:
        return None
    if not with_labels:
        apart = splits.get("unlabeled") if split != "unlabeled" else None
        files = [file for file in image_files(folder) if not (apart and file.startswith(f"{apart}{os.sep}"))]
        return (files, [NO_LABEL] * len(files), ()) if files else None
    entries = [folder / name for name in visible(folder)]
    classes = {path: list(image_files(path)) for path in entries if path.is_dir() and path != splits.get("unlabeled")}
    if not classes:
        raise ZooError(f"{folder} holds neither parquet files nor a folder of images for each class")
    if split == "train" and (empty := [str(path) for path, files in classes.items() if not files]):
        raise ZooError(f"no images in the class folder {', '.join(empty)}: fill it or remove it")
    if loose := [path for path in entries if path.suffix.lower() in SUFFIXES and path not in classes]:
        log.warning("left out %d images that are in no class folder, such as %s", len(loose), loose[0])
    labels = [label for label, files in enumerate(classes.values()) for _ in files]
    names = tuple(unicodedata.normalize("NFC", path.name) for path in classes)  # macOS stores accents apart
    return [file for files in classes.values() for file in files], labels, names


def _from_table(source: Source, split: str, with_labels: bool) -> Found | None:
    if (table := image_table(source, split)) is None:
        return None
    import datasets

    sources = encoded_images(table)
    if not with_labels:
        return sources, [NO_LABEL] * len(table), ()
    if "label" not in table.features:
        raise ZooError(f"{source} needs a column of images and one named label, but has {table.column_names}")
    values = table.data.column("label").to_pylist()
    if isinstance(kind := table.features["label"], datasets.ClassLabel):
        numbers, names = {i: i for i in range(kind.num_classes)}, kind.names
    else:
        names = sorted(set(values) - {None, NO_LABEL})
        numbers = {name: i for i, name in enumerate(names)}
    return sources, [numbers.get(value, NO_LABEL) for value in values], tuple(map(str, names))
