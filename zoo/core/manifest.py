"""A checkpoint's config.json. Reading it needs no torch."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from .errors import ZooError
from .record import Record

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Manifest:
    format_version: int
    architecture: str
    config: dict[str, Any]
    record: Record = Record()  # noqa: RUF009 (frozen)

    def encode(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self)) + b"\n"


def read_manifest(path: Path) -> Manifest:
    try:
        fields = json.loads(path.read_bytes())
    except FileNotFoundError:
        raise ZooError(f"{path.parent} is not a checkpoint: it has no {path.name}") from None
    except (ValueError, RecursionError) as error:
        raise ZooError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(fields, dict) or not isinstance(version := fields.get("format_version"), int):
        raise ZooError(f"{path} is not from energy-zoo: it has no integer format_version")
    if version > FORMAT_VERSION:
        raise ZooError(
            f"{path} has format_version {version}, and this release reads {FORMAT_VERSION}: upgrade energy-zoo"
        )
    try:
        return msgspec.convert(fields, Manifest)
    except msgspec.ValidationError as error:
        raise ZooError(f"{path} is malformed: {error}") from None
