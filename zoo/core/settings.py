"""Frozen dataclasses as settings: built from JSON or from `key=value`, with their types checked."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import msgspec

from .errors import ZooError, unknown


def names(settings: Any) -> list[str]:
    return [field.name for field in fields(settings)]


def build[T](kind: type[T], values: Mapping[str, Any]) -> T:
    """An instance of the dataclass `kind`. A key that it lacks is an error, never ignored."""
    for key in values:
        if key not in names(kind):
            raise unknown("setting", key, names(kind))
    try:
        return msgspec.convert(values, kind)
    except msgspec.ValidationError as error:
        raise ZooError(f"bad setting: {str(error).replace('$.', '')}") from None


def changed[T](settings: T, changes: Mapping[str, Any]) -> T:
    return build(type(settings), {**msgspec.to_builtins(settings), **changes})


def check_range(settings: Any, low: float, high: float, *keys: str) -> None:
    for key in keys:
        if not low <= (value := getattr(settings, key)) <= high:
            raise ZooError(f"{key} must be from {low} to {high}, got {value}")
