"""Energy-based learning: factor graphs, the eight strategies that shape an energy, and the Boltzmann machine."""

ARCHITECTURES = {
    "rbm": "rbm.RBM",
    "crf-reader": "reader.DigitReader",
    "energy-detector": "detector.Detector",
    "energy-spiral": "spiral.Spiral",
}
RECIPES = {
    "rbm-mnist": "rbm_recipe.RBM_MNIST",
    "crf-digits": "reader_recipe.CRF_DIGITS",
    "detector": "detector_recipes.DETECTOR",
    "spiral": "detector_recipes.SPIRAL",
}
