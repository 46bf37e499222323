"""A ReLU net with no biases, as a sum over the paths from its inputs to its outputs (Choromanska et al. 2015)."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from zoo.core.errors import ZooError

MOST_TERMS = 2**26


class Paths(NamedTuple):
    units: Tensor  # (paths, depth + 1): the unit that each takes in each layer, from the input to the output
    products: Tensor  # (paths,): `prod_{(ij) in P} W_ij`
    inputs: Tensor  # (N, paths): `x_P a_P`, the path's input if all its units are active, and otherwise zero

    def outputs(self) -> Tensor:
        """`sum_P x_P a_P prod W`, which is the net's output, (N, outputs)."""
        return (self.inputs * self.products).unflatten(1, (-1, int(self.units[-1, -1]) + 1)).sum(1)

    def hinge(self, signs: Tensor) -> tuple[Tensor, Tensor]:
        """C and the number of violated margins, such that `sum max(0, 1 - sign output) = C @ products + violated`.

        `signs` is (N, outputs) of 1 and -1. C stays the same until a unit or a margin switches, so the loss is
        piecewise a polynomial in the weights, whose degree is the depth.
        """
        violated = signs * self.outputs() < 1
        return -(self.inputs * (signs * violated)[:, self.units[:, -1]]).sum(0), violated.sum()


def paths(weights: Sequence[Tensor], x: Tensor) -> Paths:
    """`weights` are (outputs, inputs) each, as `nn.Linear` holds them, with a ReLU between each and the next."""
    widths = [x.shape[1], *(len(W) for W in weights)]
    if [W.shape[1] for W in weights] != widths[:-1] or not weights:
        raise ZooError(f"weights {[tuple(W.shape) for W in weights]} do not follow from inputs {tuple(x.shape)}")
    if math.prod(widths) * (len(x) + len(widths)) > MOST_TERMS:
        raise ZooError(f"{math.prod(widths):,} paths are too many to list for {len(x):,} inputs")
    units = torch.cartesian_prod(*(torch.arange(width, device=x.device) for width in widths))
    products = torch.stack([W[units[:, layer + 1], units[:, layer]] for layer, W in enumerate(weights)]).prod(0)
    inputs, h = x[:, units[:, 0]], x
    for layer, W in enumerate(weights[:-1], 1):
        h = (h @ W.T).relu()
        inputs = inputs * (h > 0)[:, units[:, layer]]
    return Paths(units, products, inputs)
