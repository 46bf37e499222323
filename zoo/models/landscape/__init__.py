"""The geometry of a deep net's loss: the spin glass that it resembles, its minima, and its Hessian."""

ARCHITECTURES = {"spin-glass": "glass_minima.GlassMinima", "net-minima": "net_minima.NetMinima"}
RECIPES = {"spin-glass": "recipes.SPIN_GLASS", "net-minima": "recipes.NET_MINIMA"}
