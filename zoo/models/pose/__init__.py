"""Body joints, attributes from pose-aligned parts, and the joints of a hand."""

ARCHITECTURES = {"pose": "model.Pose", "panda": "panda.model.Panda", "hand": "hand.model.Hand"}
RECIPES = {
    "pose-lsp": "recipes.LSP",
    "panda-rendered": "panda.recipes.RENDERED",
    "hand-rendered": "hand.recipes.RENDERED",
}
