"""PANDA: a net for each aligned part and one for the whole person, then a linear SVM for each attribute."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zoo.core.errors import ZooError
from zoo.core.record import ranking_text
from zoo.core.results import Ranking, ranking
from zoo.core.settings import check_range
from zoo.data.datasets import locate
from zoo.data.images import ImageInput, read_whole, to_pixels

from ..network import PoseConfig, PoseNetwork
from ..people import People, framed, load_people, stored_side
from ..predicting import PictureModel
from ..skeleton import pck, relative_errors
from ..windows import cut, middle_window, to_picture
from .parts import ENDS, PARTS, PartNet, part_windows
from .render import ATTRIBUTES, rendered_people

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TEST_FIGURES = 1000
READERS = {"map": slice(None), "map_parts": slice(-1), "map_whole": slice(-1, None)}  # the nets behind each SVM


@dataclass(frozen=True, kw_only=True)
class PandaConfig(PoseConfig):
    """The inherited fields are those of the net that finds the joints."""

    labels: tuple[str, ...] = ATTRIBUTES
    patch: int = 32
    part_maps: tuple[int, ...] = (16, 16, 32, 32)  # of each stage
    part_hidden: int = 32
    least_score: float = 0.05  # a part is missing if either of its joints scores less

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, 4, 1024, "patch", "part_hidden")
        check_range(self, 0, 1, "least_score")
        if not (self.labels and 0 < len(self.part_maps) <= 6 and min(self.part_maps) > 0):
            raise ZooError(f"PANDA needs labels, and 1 to 6 stages of maps, got {self.labels} and {self.part_maps}")


class Panda(PictureModel):
    architecture = "panda"
    config_class = PandaConfig
    summary = (
        "PANDA (Zhang, Paluri, Ranzato, Darrell and Bourdev, 2014) names a person's attributes from patches that are "
        "aligned with the pose, each read by its own small ConvNet."
    )
    task = "image-classification"
    metrics: ClassVar = {
        "map": "Mean average precision (%)",
        "map_parts": "The aligned parts alone (%)",
        "map_whole": "The whole image alone (%)",
        "pck": "PCK@0.2 of the joints that align them (%)",
    }
    usage = 'print(model.predict("person.png"))  # [{"label": ..., "score": ...}, ...]; a score above 0 means yes'
    score_format = "+.2f"
    config: PandaConfig
    svm_weight: Tensor  # (readers, attributes, nets, hidden)
    svm_bias: Tensor

    def __init__(self, config: PandaConfig) -> None:
        super().__init__(config)
        count, nets = len(config.labels), len(PARTS) + 1
        self.net = PoseNetwork(config).requires_grad_(False)
        self.nets = nn.ModuleList(PartNet(config.part_maps, config.part_hidden, count) for _ in range(nets))
        self.register_buffer("svm_weight", torch.zeros(len(READERS), count, nets, config.part_hidden))
        self.register_buffer("svm_bias", torch.zeros(len(READERS), count))

    def forward(self, pixels: Tensor) -> Tensor:
        """Each attribute's margin (N, A), for square `pixels` (N, 3, S, S) that one person fills."""
        return self.margins(self.features(self.views(pixels, *self.pose(pixels))))[:, 0]

    def pose(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """The joints (N, 14, 2), and whether each part was found (N, parts)."""
        window = middle_window(pixels, self.config.size)
        found = self.net(cut(pixels, window[:, None], self.config.size)[:, 0], mirror=False)
        return to_picture(found.joints, window), found.scores[:, ENDS].amin(2) >= self.config.least_score

    def views(self, pixels: Tensor, joints: Tensor, found: Tensor, window: Tensor | None = None) -> dict[str, Tensor]:
        """What the nets read: the patches, the whole person, and which of those are there."""
        patch, size = self.config.patch, self.config.size
        window = middle_window(pixels, size) if window is None else window
        return {
            "patches": cut(pixels, part_windows(joints, patch), patch),
            "whole": cut(pixels, window[:, None], size)[:, 0],
            "present": F.pad(found, (0, 1), value=True),
        }

    def features(self, views: Mapping[str, Tensor]) -> Tensor:
        """(N, nets, hidden), with zeros for a missing part. The whole person's come last."""
        inputs = [*views["patches"].unbind(1), views["whole"]]
        return torch.stack([net(x) for net, x in zip(self.nets, inputs, strict=True)], 1) * views["present"][..., None]

    def margins(self, features: Tensor) -> Tensor:
        """(N, readers, A)."""
        return torch.einsum("nph,raph->nra", features, self.svm_weight) + self.svm_bias

    def loss(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Each net's own logistic loss, over the labels that are known."""
        nets: Any = self.nets
        logits = torch.stack([net.logits(x) for net, x in zip(nets, self.features(batch).unbind(1), strict=True)], 1)
        truth = batch["attributes"][:, None].expand_as(logits)
        counted = ~truth.isnan() & batch["present"][..., None]
        errors = F.binary_cross_entropy_with_logits(logits, truth.nan_to_num(), reduction="none") * counted
        means = errors.sum((0, 2)) / counted.sum((0, 2)).clamp(min=1)
        return {"parts": means[:-1].sum(), "whole": means[-1]}

    def read(self, pictures: Tensor) -> list[Tensor]:
        """The features and the joints of square uint8 pictures."""

        def both(batch: Tensor) -> tuple[Tensor, Tensor]:
            joints, found = self.pose(pixels := to_pixels(batch))
            return self.features(self.views(pixels, joints, found)), joints

        return self.over(both, pictures)

    def predict(self, images: ImageInput | Iterable[ImageInput]) -> Any:  # type: ignore[override]
        """Every attribute of the person who fills a picture, with its SVM's margin, highest first."""
        return self.answers(images, self._ranking)

    def predict_arguments(self, arguments: Sequence[str]) -> Iterator[tuple[str, Any]]:
        return self.named_answers(arguments, self._ranking)

    def describe(self, result: Ranking) -> str:
        return ranking_text(result, self.score_format)

    def evaluate(self, data: str | os.PathLike[str] | None = None) -> dict[str, float]:
        side, source = stored_side(self.config.size), locate(data, self.record.dataset)
        people = load_people(source, "test", side, True) if source else rendered_people(TEST_FIGURES, side, 0, "test")
        if people is None:
            raise ZooError(f"{source} has no test.csv")
        return self.score(people)

    def score(self, people: People) -> dict[str, float]:
        if strangers := set(people.names) - set(self.config.labels):
            raise ZooError(f"the model knows the attributes {self.config.labels}, and not {min(strangers)!r}")
        features, joints = self.read(people.pictures)
        margins = self.margins(features.to(self.device)).cpu()[..., [self.config.labels.index(x) for x in people.names]]
        results = {
            name: mean_precision(x, people.attributes) for name, x in zip(READERS, margins.unbind(1), strict=True)
        }
        errors = relative_errors(joints, people.joints)
        return results | ({} if errors.isnan().all() else {"pck": pck(errors)})

    def sample_outputs(self) -> tuple[float, ...]:
        with self.inference():
            return tuple(self.nets[-1](self.ramp(3, self.config.size))[0, :6].tolist())

    def figure(self, inputs: Any = ()) -> "Figure":
        from .figures import top_scoring

        return top_scoring(self, inputs)

    def square(self, image: ImageInput) -> Tensor:
        return torch.from_numpy(framed(read_whole(image, 3), stored_side(self.config.size))[0])

    def _ranking(self, image: ImageInput) -> Ranking:
        margins = self(to_pixels(self.square(image)[None].to(self.device)))[0]
        return ranking(margins, self.config.labels, len(margins))


def mean_precision(margins: Tensor, truth: Tensor) -> float:
    """Average precision over the known labels, as a mean over the attributes that somebody has."""
    from sklearn.metrics import average_precision_score

    columns = [(y[~y.isnan()], x[~y.isnan()]) for y, x in zip(truth.T, margins.T, strict=True) if (y == 1).any()]
    if not columns:
        raise ZooError("nobody in the pictures to score has any attribute")
    return 100 * float(np.mean([average_precision_score(*column) for column in columns]))
