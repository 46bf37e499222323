"""Learning from video: temporal constancy, slow and sparse features, and learning to linearize."""

ARCHITECTURES = {
    "what-where": "whatwhere.WhatWhere",
    "slow-sparse": "slowsparse.SlowSparse",
    "linearizer": "linearize.Linearizer",
}
RECIPES = {
    "whatwhere-bsd": "feature_recipes.WHAT_WHERE",
    "slowsparse-davis": "feature_recipes.SLOW_SPARSE",
    "linearize-coil20": "linearize_recipes.COIL",
    "linearize-davis": "linearize_recipes.VIDEO",
}
