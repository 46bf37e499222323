from collections.abc import Iterable
from difflib import get_close_matches


class ZooError(ValueError):
    """A fault in what the user gave. Its message says what came and what to do, in one line."""


def naming(name: str, error: ZooError) -> ZooError:
    """The error, under the name of the input that caused it."""
    return error if name in str(error) else ZooError(f"{name}: {error}")


def unknown(kind: str, name: str, known: Iterable[str]) -> ZooError:
    nearest = get_close_matches(name, list(known), n=5, cutoff=0)
    return ZooError(f"unknown {kind} {name!r}; the nearest are: {', '.join(nearest)}")
