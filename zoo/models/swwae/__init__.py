"""The stacked what-where auto-encoder."""

ARCHITECTURES = {"swwae": "model.SWWAE", "swwae-resnet": "resnet.ResNetSWWAE"}
RECIPES = {"swwae-stl10": "recipes.STL10"}
