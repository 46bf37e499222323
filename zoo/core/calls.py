"""Calling a model's method with the words of a command line."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, get_args

import msgspec

from .errors import ZooError


def call(method: Callable[..., Any], words: Sequence[Any], options: Mapping[str, str]) -> Any:
    """Each word becomes the number or truth value that its parameter is annotated as, or stays text."""
    signature = inspect.signature(method)
    try:
        bound = signature.bind(*words, **options)
    except TypeError as error:
        raise ZooError(f"{error}: it takes {', '.join(signature.parameters) or 'nothing'}") from None
    for name, value in bound.arguments.items():
        annotation = signature.parameters[name].annotation
        kinds = get_args(annotation) or (annotation,)
        kind = next((kind for kind in (float, int, bool) if kind in kinds), None)
        if kind and str not in kinds and isinstance(value, str):
            try:
                bound.arguments[name] = msgspec.convert(value, kind, strict=False)
            except msgspec.ValidationError:
                raise ZooError(f"{name} must be of type {kind.__name__}, got {value!r}") from None
    return method(*bound.args, **bound.kwargs)
