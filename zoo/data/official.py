"""STL-10 and SVHN in the files that their authors publish."""

from pathlib import Path

import numpy as np
from torch import Tensor, tensor

from zoo.core.errors import ZooError

from .store import NO_LABEL
from .text import lines

Split = tuple[np.ndarray, list[int], tuple[str, ...]]  # uint8 (N, H, W, 3), labels, the classes' names
DIGITS = tuple("0123456789")
STL10_CLASSES = ("airplane", "bird", "car", "cat", "deer", "dog", "horse", "monkey", "ship", "truck")
FOLDS = "fold_indices.txt"


def holds_official(root: Path) -> bool:
    return any(root.glob("*_X.bin")) or any(root.glob("*_32x32.mat"))


def official_split(root: Path, split: str) -> Split | None:
    readers = {root / f"{split}_X.bin": _stl10, root / f"{split}_32x32.mat": _svhn}
    if (path := next(filter(Path.exists, readers), None)) is None:
        return None
    try:
        images, labels, names = readers[path](path)
        if len(labels) != len(images) or not all(NO_LABEL <= label < len(names) for label in labels):
            raise ValueError("its labels do not fit its images")
    except Exception as error:  # SciPy has several kinds for a damaged file
        raise ZooError(f"cannot read {path}, which may be cut short: {error}") from None
    return images, labels, names


def _stl10(path: Path) -> Split:
    """Each plane is stored column by column, and labels count from 1."""
    images = np.memmap(path, np.uint8, "r").reshape(-1, 3, 96, 96).transpose(0, 3, 2, 1)
    if path.name.startswith("unlabeled"):
        return images, [NO_LABEL] * len(images), STL10_CLASSES
    return images, [label - 1 for label in path.with_name(path.name.replace("_X", "_y")).read_bytes()], STL10_CLASSES


def _svhn(path: Path) -> Split:
    """The digit 0 has the label 10."""
    from scipy.io import loadmat

    arrays = loadmat(path)
    return np.moveaxis(arrays["X"], -1, 0), (arrays["y"].ravel().astype(int) % 10).tolist(), DIGITS


def fold_rows(root: Path, fold: int, count: int) -> Tensor:
    """The training images of one of STL-10's folds, which have a line each."""
    if not (path := root / FOLDS).is_file():
        raise ZooError(f"a fold needs a folder with {FOLDS}, such as STL-10's own, and {root} is not one")
    folds = [(number, line.split()) for number, line in lines(path) if line.strip()]
    if not 0 <= fold < len(folds):
        raise ZooError(f"there is no fold {fold}: {path} has {len(folds)} lines, which count from 0")
    number, words = folds[fold]
    if not all(word.isdecimal() and int(word) < count for word in words):
        raise ZooError(f"{path}, line {number}: expected numbers from 0 to {count - 1}, with spaces between")
    return tensor(list(map(int, words)))
