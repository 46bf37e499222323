"""The paper's notation for a network, such as `(64)5c-2p-(64)3c-2p-10fc`."""

import re
from typing import NamedTuple

from zoo.core.errors import ZooError

MOST_LAYERS = 256
LARGEST_WINDOW = 64
_LAYER = re.compile(r"(?:\((?P<maps>[1-9]\d{0,5})\))?(?P<size>[1-9]\d{0,6})(?P<kind>(?(maps)[cr]|(?:p|fc)))")


class Layer(NamedTuple):
    kind: str  # c: convolution, r: residual block, p: pooling, fc: linear
    size: int  # the side of the kernel or window; for fc, the outputs
    inputs: int
    outputs: int


def parse(architecture: str, channels: int) -> tuple[list[Layer], list[Layer]]:
    """The layers that work on maps, and the linear layers that end the string."""
    layers: list[Layer] = []
    for token in re.split(r"\s*-\s*", architecture.strip(), maxsplit=MOST_LAYERS):
        if len(layers) == MOST_LAYERS:
            raise ZooError(f"an architecture has at most {MOST_LAYERS} layers")
        if not (match := _LAYER.fullmatch(token)):
            raise ZooError(f"cannot read the layer {token!r}: expected one like (64)3c, (64)3r, 2p or 10fc")
        kind, size = match["kind"], int(match["size"])
        layer = Layer(kind, size, channels, size if kind == "fc" else int(match["maps"] or channels))
        if fault := _fault(layer, layers[-1] if layers else None):
            raise ZooError(f"the layer {token!r} {fault}")
        layers.append(layer)
        channels = layer.outputs
    if layers[-1].kind != "fc":
        raise ZooError(f"the architecture {architecture!r} must end with a linear layer, such as 10fc")
    return [x for x in layers if x.kind != "fc"], [x for x in layers if x.kind == "fc"]


def _fault(layer: Layer, previous: Layer | None) -> str | None:
    if previous is None and layer.kind != "c":
        return "cannot come first: start with a convolution"
    if previous and previous.kind == "fc" and layer.kind != "fc":
        return "cannot follow a linear layer"
    if layer.kind in ("c", "r") and layer.size % 2 == 0:
        return "needs an odd kernel size"
    if layer.kind == "r" and layer.inputs != layer.outputs:
        return f"must keep the {layer.inputs} maps that it is given"
    if layer.kind == "p" and not 2 <= layer.size <= LARGEST_WINDOW:
        return f"needs a window from 2 to {LARGEST_WINDOW}"
    return None
