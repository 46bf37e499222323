"""Decoded images in a temporary file, so that memory does not grow with their number."""

import tempfile
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from zoo.core.devices import sent
from zoo.core.errors import ZooError

NO_LABEL = -1
MOST_BYTES_ON_A_GPU = 4 * 2**30


class Store:
    """Pictures of one shape, read by number. The file is not mapped, as mapped pages would stay with the process."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.file.close)
        self.shape: tuple[int, ...] = ()
        self.checksum = 0

    def append(self, picture: np.ndarray) -> None:
        content = picture.tobytes()
        self.shape, self.checksum = picture.shape, zlib.crc32(content, self.checksum)
        try:
            self.file.write(content)
        except OSError as error:
            problem = f"cannot keep the decoded images in {tempfile.gettempdir()}: {error.strerror}"
            raise ZooError(f"{problem}; set TMPDIR to a larger disk") from None

    def read(self, rows: Tensor) -> Tensor:
        pictures = np.empty((len(rows), *self.shape), np.uint8)
        for picture, row in zip(pictures, rows.tolist(), strict=True):
            self.file.seek(row * picture.nbytes)
            self.file.readinto(picture)
        return torch.from_numpy(pictures)


@dataclass(frozen=True)
class Images:
    """Some of a store's pictures. Indexing picks among them, and copies none."""

    store: Store
    rows: Tensor
    labels: Tensor  # int64: places in `names`, or NO_LABEL
    names: tuple[str, ...]

    @classmethod
    def of(cls, examples: Iterable[tuple[int, np.ndarray]], names: tuple[str, ...] = ()) -> "Images":
        store, labels = Store(), []
        for label, picture in examples:
            store.append(picture)
            labels.append(label)
        return cls(store, torch.arange(len(labels)), torch.tensor(labels, dtype=torch.int64), names)

    @classmethod
    def pooled(cls, *parts: "Images | None") -> "Images":
        """The pictures of several sets together, without their labels."""
        filled = [part for part in parts if part]
        if len(filled) == 1:
            return replace(filled[0], labels=torch.full_like(filled[0].labels, NO_LABEL))
        batches = chain.from_iterable(part.split(64) for part in filled)
        return cls.of((NO_LABEL, picture) for batch in batches for picture in batch.read().numpy())

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, places: Tensor | slice) -> "Images":
        return replace(self, rows=self.rows[places], labels=self.labels[places])

    def read(self) -> Tensor:
        """uint8 (N, size, size, channels)."""
        return self.store.read(self.rows)

    def split(self, size: int) -> Iterator["Images"]:
        return (self[start : start + size] for start in range(0, len(self), size))

    def reader(self, device: torch.device) -> Callable[[Tensor], Tensor]:
        """From places to their pictures on `device`. A GPU keeps them all, if they are few enough."""
        if device.type == "cpu" or not 0 < len(self) * np.prod(self.store.shape) <= MOST_BYTES_ON_A_GPU:
            return lambda places: sent(self[places].read(), device)
        pictures = torch.cat([batch.read().to(device) for batch in self.split(1024)])
        return lambda places: pictures[sent(places, device)]

    def named(self, names: Sequence[str]) -> "Images":
        """The same images, with their labels numbered as in `names`."""
        used = [self.names[i] for i in self.labels.unique().tolist() if i != NO_LABEL]
        if strangers := [name for name in used if name not in names]:
            raise ZooError(f"the data has the classes {strangers}, but the model knows only {list(names)}")
        numbers = {name: i for i, name in enumerate(names)}
        renumbered = torch.tensor([*(numbers.get(name, NO_LABEL) for name in self.names), NO_LABEL])
        return replace(self, labels=renumbered[self.labels], names=tuple(names))

    def checksum(self) -> int:
        return zlib.crc32(torch.cat([self.rows, self.labels]).numpy().tobytes(), self.store.checksum)
