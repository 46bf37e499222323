"""The stacked what-where auto-encoder."""

ARCHITECTURES = {"swwae": "model.SWWAE", "swwae-resnet": "resnet.ResNetSWWAE"}
RECIPES = {
    "swwae-stl10": "recipes.STL10",
    "swwae-stl10-fold": "recipes.STL10_FOLD",
    "swwae-mnist": "recipes.MNIST",
    "swwae-svhn": "recipes.SVHN",
}
