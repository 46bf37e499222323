"""Where the units lie: on a torus, in groups or in a tree."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor


@dataclass(frozen=True)
class Layout:
    kind: Literal["torus", "sheet", "groups", "tree"]
    distances: Tensor  # (units, units); neighbours are at 1
    places: Tensor  # (units, 2): the row and column of each in a picture

    def neighbours(self) -> tuple[Tensor, ...]:
        """Each pair once."""
        return torch.where((self.distances == 1).triu())


def torus_layout(side: int, wrap: bool = True) -> Layout:
    """Without `wrap`, a square cut from a larger sheet."""
    units = torch.arange(side * side)
    places = torch.stack([units // side, units % side], 1)
    apart = (places[:, None] - places).abs()
    apart = torch.minimum(apart, side - apart) if wrap else apart
    return Layout("torus" if wrap else "sheet", apart.square().sum(-1).sqrt(), places)


def group_layout(atoms: int, size: int) -> Layout:
    """Units of different groups are at 2. The picture leaves a gap after each group."""
    units, across = torch.arange(atoms), max(1, round(atoms**0.5 / size))
    group = units // size
    distances = 2.0 - (group[:, None] == group).float() - torch.eye(atoms)
    return Layout("groups", distances, torch.stack([group // across, group % across * (size + 1) + units % size], 1))


def tree_layout(atoms: int) -> Layout:
    """A binary tree in the order of a heap, drawn as an H-tree: children lie either side of their parent."""
    levels, nodes = atoms.bit_length(), torch.arange(1, atoms + 1)
    a, b = torch.meshgrid(nodes, nodes, indexing="ij")
    distances = torch.zeros(atoms, atoms)
    for _ in range(2 * levels):  # the later node climbs, until the two meet
        distances += a != b
        a, b = torch.where(a > b, a // 2, a), torch.where(b > a, b // 2, b)
    places = [[0, 0]]
    for node in range(2, atoms + 1):
        height, place = levels - node.bit_length(), list(places[node // 2 - 1])
        place[(height + 1) % 2] += (1 if node % 2 else -1) * 2 ** (height // 2)
        places.append(place)
    corner = [min(axis) for axis in zip(*places, strict=True)]
    return Layout("tree", distances, torch.tensor(places) - torch.tensor(corner))
