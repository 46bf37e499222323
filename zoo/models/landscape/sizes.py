"""What the two experiments on size share."""

from collections.abc import Sequence

from torch import Tensor

from zoo.core.errors import ZooError


def check_sizes(sizes: Sequence[int]) -> None:
    if not sizes or min(sizes) < 1 or len(set(sizes)) < len(sizes):
        raise ZooError(f"sizes must be positive and distinct, got {list(sizes)}")


def mean_and_spread(sizes: Sequence[int], minima: Tensor) -> dict[str, float]:
    """From a row of final losses for each size. The spread is their standard deviation."""
    kinds = {"mean": minima.mean(1).tolist(), "spread": minima.std(1).tolist()}
    return {f"{kind}_{size}": x for kind, values in kinds.items() for size, x in zip(sizes, values, strict=True)}
