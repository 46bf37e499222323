"""Generative adversarial networks, alone and as a Laplacian pyramid."""

ARCHITECTURES: dict[str, str] = {}
RECIPES: dict[str, str] = {}
