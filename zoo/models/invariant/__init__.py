"""Features that pooling or inhibition makes invariant, and the maps that they form."""

ARCHITECTURES = {
    "ipsd": "ipsd.IPSD",
    "subspace-ica": "linear.SubspaceICA",
    "rica": "linear.RICA",
    "student-t": "linear.StudentT",
    "locally-connected": "local.LocallyConnected",
    "lateral-inhibition": "inhibition.LateralInhibition",
}
RECIPES = {
    "ipsd-bsd": "recipes.IPSD",
    "ipsd-groups-bsd": "recipes.IPSD_GROUPS",
    "isa-bsd": "recipes.ISA",
    "rica-bsd": "recipes.RICA",
    "pot-bsd": "recipes.STUDENT_T",
    "tiled-bsd": "recipes.TILED",
    "local-bsd": "recipes.LOCAL",
    "inhibition-bsd": "recipes.RING",
    "inhibition-tree-bsd": "recipes.TREE",
}
