"""Whether neighbouring units have like filters."""

import math

import torch
from torch import Tensor

from zoo.models.sparse.image_model import scoring_generator

from .gabor import Gabors
from .layouts import Layout

PERMUTATIONS = 999


def angle_between(a: Tensor, b: Tensor, period: float) -> Tensor:
    return ((a - b + period / 2) % period - period / 2).abs()


def topography(gabors: Gabors, usable: Tensor, layout: Layout) -> dict[str, float]:
    """Mean differences between usable neighbours, and between the same places once their filters are shuffled.

    `order_p` is the share of shuffles whose orientations are as ordered. With no two usable neighbours it is empty.
    """
    a, b = layout.neighbours()
    both = usable[a] & usable[b]
    if not both.any():
        return {}
    orders, (units,) = torch.arange(len(usable)).repeat(1 + PERMUTATIONS, 1), torch.where(usable)
    generator = scoring_generator()
    for order in orders[1:]:
        order[units] = units[torch.randperm(len(units), generator=generator)]
    a, b = orders[:, a[both]], orders[:, b[both]]
    differences = {
        "orientation": angle_between(gabors.orientation[a], gabors.orientation[b], math.pi).rad2deg(),
        "octave": (gabors.frequency[a] / gabors.frequency[b]).log2().abs(),
        "position": (gabors.position[a] - gabors.position[b]).norm(dim=-1),
        "phase": angle_between(gabors.phase[a], gabors.phase[b], math.pi).rad2deg(),  # a filter's sign is arbitrary
    }
    results: dict[str, float] = {}
    for name, values in differences.items():
        means = values.mean(1)
        results |= {f"{name}_difference": means[0].item(), f"{name}_shuffled": means[1:].mean().item()}
        if name == "orientation":
            results["order_p"] = (means <= means[0]).double().mean().item()
    if layout.kind in ("torus", "sheet"):
        results["pinwheels"] = float(pinwheels(gabors.orientation, usable, layout.kind == "torus").count_nonzero())
    return results


def pinwheels(orientation: Tensor, usable: Tensor, wrap: bool) -> Tensor:
    """The turns of the doubled angle round each 2x2 cell of a square map, whose top left unit names it."""
    side, corners = math.isqrt(len(usable)), ((0, 0), (0, -1), (-1, -1), (-1, 0))
    angles, good = (torch.stack([x.view(side, side).roll(to, (0, 1)) for to in corners]) for x in (orientation, usable))
    turns = (2 * (angles.roll(-1, 0) - angles) + math.pi) % (2 * math.pi) - math.pi
    windings = (turns.sum(0) / (2 * math.pi)).round() * good.all(0)
    return windings if wrap else windings[:-1, :-1]


def energy_correlation(z: Tensor, layout: Layout) -> tuple[Tensor, Tensor]:
    """Distances on the map, rounded, and the mean correlation of the squared responses at each."""
    correlations, distances = z.square().T.corrcoef().cpu(), layout.distances.round()
    found = distances.unique()[1:]
    return found, torch.stack([correlations[distances == distance].nanmean() for distance in found])
