"""Winograd's F(4x4, 3x3), from Lavin and Gray 2016: `y = A' [(G w G') * (B' x B)] A`."""

TILE = 4  # side of an output tile; its input tile has side 6

INPUT: list[list[float]] = [  # B'
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
]
FILTER: list[list[float]] = [  # G
    [1 / 4, 0, 0],
    [-1 / 6, -1 / 6, -1 / 6],
    [-1 / 6, 1 / 6, -1 / 6],
    [1 / 24, 1 / 12, 1 / 6],
    [1 / 24, -1 / 12, 1 / 6],
    [0, 0, 1],
]
OUTPUT: list[list[float]] = [  # A'
    [1, 1, 1, 1, 1, 0],
    [0, 1, -1, 2, -2, 0],
    [0, 1, 1, 4, 4, 0],
    [0, 1, -1, 8, -8, 1],
]
PLANES = len(INPUT) ** 2
SUM_PLANE = len(INPUT) + 1  # column 1 of A' is all ones, so (1, 1) of `A y A'` is the sum of y
