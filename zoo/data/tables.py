"""Parquet folders and Hub datasets."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from zoo.core.errors import ZooError
from zoo.core.hub import is_hub_id

if TYPE_CHECKING:
    from datasets import DatasetDict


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
