"""Parquet folders and Hub datasets."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from zoo.core.errors import ZooError
from zoo.core.hub import is_hub_id

if TYPE_CHECKING:
    from datasets import Dataset, DatasetDict

SPLITS = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "val"),
    "test": ("test", "testing"),
    "unlabeled": ("unlabeled", "unlabelled"),
}


def holds_tables(source: str | os.PathLike[str]) -> bool:
    """False for a folder of other files."""
    path = Path(source).expanduser()
    return not path.is_dir() or any(path.glob("*.parquet")) or any(path.glob("data/*.parquet"))


def load_tables(source: str | os.PathLike[str]) -> "DatasetDict":
    """A table for each split."""
    path = Path(source).expanduser()
    if not path.is_dir() and (not isinstance(source, str) or not is_hub_id(source)):
        raise ZooError(f"there is no folder {source}")
    import datasets

    try:
        return datasets.load_dataset(str(path.resolve()) if path.is_dir() else str(source))
    except Exception as error:  # the network, Arrow and the Hub each have their own kinds
        raise ZooError(f"cannot load the dataset {source}: {error.__cause__ or error}") from None


def image_table(source: str | os.PathLike[str], split: str) -> "Dataset | None":
    """One of `SPLITS`, which must have a column of images, or None if the source lacks it."""
    tables = load_tables(source)
    table = next((tables[name] for name in SPLITS[split] if name in tables), None)
    if table is not None and not _image_column(table):
        raise ZooError(f"{source} needs a column of images, but has {table.column_names}")
    return table


def encoded_images(table: "Dataset", rows: Sequence[int] | None = None) -> Iterator[bytes | str]:
    """The bytes or the path of each image, for this project's reader."""
    import datasets

    column = _image_column(table)
    cells = table.cast_column(column, datasets.Image(decode=False)).select_columns(column)
    batches = (cells if rows is None else cells.select(rows)).iter(256)
    return (cell["bytes"] or cell["path"] for batch in batches for cell in batch[column])


def _image_column(table: "Dataset") -> str:
    import datasets

    return next((name for name, kind in table.features.items() if isinstance(kind, datasets.Image)), "")
