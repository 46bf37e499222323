"""Generative adversarial networks, alone and as a Laplacian pyramid."""

ARCHITECTURES = {"lapgan": "model.LAPGAN"}
RECIPES = {"lapgan-cifar10": "recipes.PYRAMID", "gan-cifar10": "recipes.SINGLE", "convnet-cifar10": "judge.CONVNET"}
