"""The stacked what-where auto-encoder."""

ARCHITECTURES = {"swwae": "model.SWWAE"}
RECIPES = {"swwae-stl10": "recipes.STL10"}
