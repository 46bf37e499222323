"""Training PANDA: the net that finds the joints, the parts' nets on the joints that it finds, then the SVMs."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from zoo.core.errors import ZooError
from zoo.core.record import generated
from zoo.core.settings import check_range, names
from zoo.data.datasets import Source
from zoo.data.images import to_pixels
from zoo.data.step import Step
from zoo.training.loop import fit
from zoo.training.recipe import Fitted, Recipe
from zoo.training.run import Run

from ..feed import Views
from ..network import PoseConfig
from ..people import People, load_people, stored_side
from ..stages import Staged, trained_in_stages
from .model import READERS, TEST_FIGURES, Panda, PandaConfig
from .render import rendered_people


@dataclass(frozen=True, kw_only=True)
class FigureFeed(Views):
    figures: int = 3000  # rendered to train on, if no data is given
    test_figures: int = TEST_FIGURES
    jitter: float = 1.0  # the deviation, in pixels, of the noise on the joints that align a training patch

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, 2, 10**6, "figures", "test_figures")
        check_range(self, 0, 100, "jitter")


@dataclass(frozen=True)
class PandaTraining(Staged):
    part_steps: int = 350
    svm_c: float = 0.01

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, 1, 10**9, "part_steps")
        check_range(self, 1e-9, 1e9, "svm_c")


def fit_panda(recipe: Recipe, source: Source, run: Run) -> Fitted:
    feed, training = recipe.feed, recipe.training
    people, test = _splits(recipe, source)
    config = replace(recipe.config, labels=people.names)
    pose_config = PoseConfig(**{name: getattr(config, name) for name in names(PoseConfig)})
    *_, (_, pose) = trained_in_stages(pose_config, feed, training, people, None, run)
    torch.manual_seed(training.seed)
    model = Panda(replace(config, radius=pose.config.radius, fine_maps=pose.config.fine_maps)).to(run.device)
    model.net.load_state_dict(pose.net.state_dict())

    poses = model.over(lambda pictures: model.pose(to_pixels(pictures)), people.pictures)
    columns = [x.to(run.device) for x in (people.pictures, people.attributes, *poses)]

    def batch(step: Step) -> dict[str, Tensor]:
        rows = step.rows(len(people), training.batch_size)
        pictures, attributes, joints, found = (column[rows] for column in columns)
        pixels, joints = feed.tinted(to_pixels(pictures)), joints + feed.jitter * torch.randn_like(joints)
        return model.views(pixels, joints, found, feed.windows(pixels, config.size)[0]) | {"attributes": attributes}

    fit(model, batch, replace(training, steps=training.part_steps), run, data_checksum=people.checksum(), stage="parts")
    fit_svms(model, people, training.svm_c)
    scored, kind = test or people, "pictures" if source else "rendered figures"
    protocol = (
        f"One seed, trained on {len(people):,} {kind} and scored on {len(scored):,}. Patches are aligned by predicted "
        "joints, in training and scoring alike. The whole-image net has the layers and the steps of a part's net, and "
        f"sees the person at {config.size} pixels; each of the three results has its own SVMs."
    )
    return Fitted(model, protocol, not source, "test" if test else "train", lambda model: model.score(scored))


def fit_svms(model: Panda, people: People, c: float) -> None:
    from sklearn.svm import LinearSVC

    features = model.read(people.pictures)[0]
    for reader, nets in enumerate(READERS.values()):
        for attribute, truth in enumerate(people.attributes.T):
            known = ~truth.isnan()
            svm = LinearSVC(C=c, dual=False).fit(features[known, nets].flatten(1).numpy(), truth[known].numpy())
            model.svm_weight[reader, attribute, nets] = torch.tensor(svm.coef_).view(-1, features.shape[2])
            model.svm_bias[reader, attribute] = svm.intercept_.item()


def _splits(recipe: Recipe, source: Source) -> tuple[People, People | None]:
    side, feed = stored_side(recipe.config.size), recipe.feed
    if not source:
        people = rendered_people(feed.figures, side, recipe.training.seed, "train")
        test: People | None = rendered_people(feed.test_figures, side, 0, "test")
    elif found := load_people(source, "train", side, True):
        people, test = found, load_people(source, "test", side, True)
    else:
        raise ZooError(f"{source} has no train.csv")
    if not people.names:
        raise ZooError(f"{source} has no attributes: give train.csv a column of 1 and 0 for each")
    if test and (strangers := set(test.names) - set(people.names)):
        raise ZooError(f"test.csv has the attribute {min(strangers)!r}, which train.csv lacks")
    for name, truth in zip(people.names, people.attributes.T, strict=True):
        if not ((truth == 0).any() and (truth == 1).any()):
            raise ZooError(f"the attribute {name!r} needs training pictures with it, and others without")
    return people, test


RENDERED = Recipe(
    name="panda-rendered",
    config=PandaConfig(
        size=96, banks="residual", blocks=1, early_maps=16, bank_maps=32, hidden_maps=64, radius=0, fine_maps=0
    ),
    feed=FigureFeed(tilt=15, zoom=0.15, shift=0.04),
    training=PandaTraining(
        steps=500, batch_size=32, optimizer="muon", learning_rate=0.008, weight_decay=0.02, compile=False, ema=0.95
    ),
    dataset=generated("rendered figures", "drawn by this recipe"),
    fit=fit_panda,
    limits=(
        "It has seen only rendered figures, which face the viewer. On photographs its answers mean nothing: train it "
        "on your own with --data.",
        "Its figures compare parts with the whole image, and cannot be set beside any published result.",
        "The person must fill the picture.",
    ),
    tiny={
        **{"size": 32, "levels": 1, "early_maps": 4, "bank_maps": 4, "hidden_maps": 4, "batch_size": 4},
        **{"patch": 8, "part_maps": [4], "part_hidden": 8, "least_score": 0.0, "part_steps": 2},
        **{"figures": 24, "test_figures": 8},
    },
)
