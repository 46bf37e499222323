"""Sparse coding, and encoders that learn to infer its codes."""

ARCHITECTURES = {
    "sparse-coding": "dictionary.SparseCoding",
    "psd": "psd.PSD",
    "lista": "psd.LearnedSolver",
    "alista": "planted.PlantedRecovery",
    "conv-sparse-coding": "convolutional.ConvSparseCoding",
    "conv-psd": "convolutional.ConvPSD",
    "conv-lista": "conv_lista.ConvLISTA",
}
RECIPES = {
    "sparse-bsd": "recipes.SPARSE",
    "psd-bsd": "recipes.PSD",
    "lista-bsd": "recipes.LISTA",
    "lcod-bsd": "recipes.LCOD",
    "alista-planted": "recipes.ALISTA",
    "convdict-bsd": "recipes.CONVDICT",
    "convpsd-bsd": "recipes.CONVPSD",
    "convsparse-bsd": "denoising_recipe.CONVSPARSE",
}
