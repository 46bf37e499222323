"""The one reader of users' text files."""

import gzip
import os
import re
import unicodedata
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from zoo.core.errors import ZooError

_NOT_TEXT = re.compile("[\0\udc80-\udcff]")  # UTF-16's zeros, and the escapes of bytes that are not UTF-8


@contextmanager
def opened(path: str | os.PathLike[str], errors: str = "strict") -> Iterator[TextIO]:
    """A UTF-8 file, plain or .gz, with any line ends and no byte order mark."""
    path = Path(path).expanduser()
    try:
        file = (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig", errors=errors)
    except OSError as error:
        raise ZooError(f"cannot read {path}: {error.strerror}") from None
    try:
        with file:
            yield file
    except UnicodeDecodeError:
        raise ZooError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ZooError(f"cannot read {path}: {error}") from None


def lines(path: str | os.PathLike[str]) -> Iterator[tuple[int, str]]:
    """Each line's number and text, with accents composed."""
    with opened(path, errors="surrogateescape") as file:
        for number, line in enumerate(file, 1):
            if _NOT_TEXT.search(line):
                raise ZooError(f"{path}, line {number}, is not UTF-8 text: save the file as UTF-8")
            yield number, unicodedata.normalize("NFC", line.removesuffix("\n"))
