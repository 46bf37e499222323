from dataclasses import dataclass, replace

from zoo.core.settings import check_range
from zoo.data.datasets import Source
from zoo.models.sparse.fitting import Crops, descend, fit_by_gradient, fitted, gradient_steps, whitened
from zoo.models.sparse.photos import BSD
from zoo.models.sparse.recipes import PATCH_LIMITS
from zoo.training.recipe import Fitted, Recipe
from zoo.training.run import Run

from .inhibition import InhibitionConfig
from .ipsd import IPSDConfig
from .local import LocalConfig
from .pools import PoolConfig

TINY = {"patch_size": 5, "components": 16, "atoms": 16}

IPSD = Recipe(
    name="ipsd-bsd",
    config=IPSDConfig(encoder="tanh"),
    feed=Crops(),
    training=gradient_steps(1500, 256, 0.02),
    dataset=BSD,
    fit=fit_by_gradient("ipsd"),
    limits=PATCH_LIMITS,
    tiny=TINY | {"window": 3},
)
IPSD_GROUPS = replace(
    IPSD,
    name="ipsd-groups-bsd",
    config=IPSDConfig(alpha=1.5, pooling="groups", encoder="tanh"),
    training=gradient_steps(600, 256, 0.02),
)
ISA = replace(
    IPSD,
    name="isa-bsd",
    config=PoolConfig(atoms=100, pooling="groups"),
    training=gradient_steps(1500, 512, 0.02),
    fit=fit_by_gradient("subspace-ica"),
)
RICA = replace(ISA, name="rica-bsd", config=PoolConfig(alpha=0.2), fit=fit_by_gradient("rica"))
STUDENT_T = replace(
    ISA,
    name="pot-bsd",
    training=gradient_steps(800, 512, 0.02),
    config=PoolConfig(contrast_floor=0.05),
    fit=fit_by_gradient("student-t"),
)
RING = replace(
    IPSD,
    name="inhibition-bsd",
    config=InhibitionConfig(alpha=0.2),
    fit=fit_by_gradient("lateral-inhibition"),
    limits=(*PATCH_LIMITS, "The energy is not convex, so a code is a local minimum. Inference runs on the CPU."),
    tiny=TINY,
)
TREE = replace(
    RING,
    name="inhibition-tree-bsd",
    config=InhibitionConfig(atoms=127, alpha=0.2, structure="tree", inhibition=0.3),
)
TILED = replace(
    IPSD,
    name="tiled-bsd",
    config=LocalConfig(alpha=0.7, period=6),
    feed=Crops(62),
    training=gradient_steps(1600, 2, 0.012),
    fit=fit_by_gradient("locally-connected"),
    limits=(),
    tiny={"patch_size": 3, "components": 6, "period": 2, "window": 3, "crop": 10},
)


@dataclass(frozen=True)
class Untying(Crops):
    """Unshared kernels each see one patch an image, and so learn slowly. They begin as those of a tiled model."""

    tiled_period: int = TILED.config.period
    tiled_steps: int = TILED.training.steps

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, 1, 10**9, "tiled_steps")


def fit_untied(recipe: Recipe, data: Source, run: Run) -> Fitted:
    feed, config = recipe.feed, recipe.config
    tiled, splits = whitened(
        "locally-connected", replace(recipe, config=replace(config, period=feed.tiled_period)), data, run
    )
    first = replace(TILED.training, steps=feed.tiled_steps, seed=recipe.training.seed)
    method = descend(tiled, splits.train, min(TILED.feed.crop, feed.crop or TILED.feed.crop), first, run, "tiled")
    model = tiled.untied(config.period)
    method += f"That was with a period of {feed.tiled_period}; then the kernels were untied. "
    return fitted(model, splits, recipe, method + descend(model, splits.train, feed.crop, recipe.training, run))


LOCAL = replace(
    TILED,
    name="local-bsd",
    config=replace(TILED.config, period=101),
    feed=Untying(115),
    training=gradient_steps(20, 8, 0.0005),
    fit=fit_untied,
    tiny={"patch_size": 3, "components": 6, "period": 8, "window": 3, "crop": 10, "tiled_period": 2, "tiled_steps": 2},
)
