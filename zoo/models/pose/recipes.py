"""Training the pose model on photographs."""

from dataclasses import dataclass

import torch

from zoo.core.errors import ZooError
from zoo.core.record import Dataset, Published
from zoo.core.settings import check_range
from zoo.data.datasets import Source
from zoo.training.recipe import Fitted, Recipe
from zoo.training.run import Run

from .feed import Views
from .model import Pose
from .network import PoseConfig
from .people import People, load_people, stored_side
from .stages import Staged, trained_in_stages
from .windows import COVER

STAGES = {"detector": "detector", "spatial": "with the spatial model", "joint": "after joint training"}


@dataclass(frozen=True, kw_only=True)
class PeopleFeed(Views):
    favoured: str = "lsp"  # the source that is most like the test pictures; if no row has it, all count as such
    repeats: int = 2  # of its pictures in each epoch
    validation: int = 200  # of its pictures are held out, but never more than a fifth

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, 1, 100, "repeats")
        check_range(self, 0, 10**9, "validation")

    def split(self, people: People) -> tuple[People, People]:
        """The pictures to train on, some of them repeated, and those held out."""
        favoured = torch.from_numpy(people.sources == self.favoured)
        rows = (favoured if favoured.any() else ~favoured).nonzero()[:, 0]
        count = min(self.validation, len(rows) // 5)
        held = rows[:: len(rows) // max(count, 1)][:count]
        copies = (1 + favoured * (self.repeats - 1)).index_fill(0, held, 0)
        return people[torch.arange(len(people)).repeat_interleave(copies)], people[held]


def fit_pose(recipe: Recipe, source: Source, run: Run) -> Fitted:
    side = stored_side(recipe.config.size)
    if (people := load_people(source, "train", side)) is None:
        raise ZooError(f"{source} has no train split: it needs train.csv, or parquet files")
    train, validation = recipe.feed.split(people)
    test = load_people(source, "test", side)
    scored, split = (test, "test") if test else (validation, "validation") if validation else (train, "train")
    on_dataset = {"train": len(people), "test": len(test or ())} == recipe.dataset.sizes

    earlier = []
    for stage, model in trained_in_stages(recipe.config, recipe.feed, recipe.training, train, validation, run):
        if stage in STAGES:
            earlier.append(f"{STAGES[stage]} {model.pck(scored):.2f}")
    model.mean_pose.copy_((train.joints.nanmean(0) / side).nan_to_num(0.5))
    trunk = recipe.training.trunk
    protocol = (
        f"One seed, trained on {len(people) - len(validation):,} pictures; {len(validation):,} more chose the weights. "
        + (f"The banks start from the stem and first two stages of {trunk}, and its terms apply too. " if trunk else "")
        + f"Each of {len(scored):,} pictures is seen once, its middle {COVER:.0%} at {recipe.config.size} pixels, "
        "with its mirror image and no search. The table takes parts off the final weights, whose detector has "
        "learned to lean on the spatial model. The score at the end of each earlier stage was: "
        f"{', '.join(earlier)}."
    )
    return Fitted(model.requires_grad_(), protocol, on_dataset, split, lambda model: Pose.score(model, scored))


LSP = Recipe(
    name="pose-lsp",
    config=PoseConfig(size=96, banks="residual"),
    feed=PeopleFeed(),
    training=Staged(
        steps=4600,
        batch_size=32,
        optimizer="muon",
        learning_rate=0.002,
        weight_decay=0.1,
        compile=False,
        validate_every=1000,
        trunk="microsoft/resnet-18",
        spatial_steps=200,
        joint_steps=250,
        cascade_steps=400,
    ),
    dataset=Dataset(
        name="Leeds Sports Pose and its extension",
        hub_id="",
        folder="lsp",
        credit="Johnson and Everingham, 2010 and 2011; the extension was labelled by Mechanical Turk workers",
        terms="No licence is stated. The authors ask for a citation, and Flickr users own the photographs.",
        license="other",
        sizes={"train": 5703, "test": 1000},
    ),
    fit=fit_pose,
    published=Published(
        "pck",
        72.3,
        "Tompson, Jain, LeCun and Bregler, 2014",
        "They trained from random weights on 11,000 pictures at full size. Ours has 4,703 of the extension's 10,000, "
        "all pictures are shrunk to 128 pixels, and a trunk trained on ImageNet gives it a start that theirs lacked.",
    ),
    limits=(
        "It finds one person, whole and at least a fifth as tall as the photo's longer side.",
        "It always answers: low scores mean a hidden joint, or nobody there.",
        "It learned from photographs of sport, and mixes up left and right most often when seen from the side.",
    ),
    tiny={
        **{"size": 32, "levels": 1, "blocks": 1, "early_maps": 4, "bank_maps": 4, "hidden_maps": 8},
        **{"radius": 2, "fine_maps": 4, "fine_side": 7, "spatial_dropout": 0.0, "trunk": "", "batch_size": 4},
        **{"spatial_steps": 1, "joint_steps": 1, "cascade_steps": 2},
    },
)
