"""From a photo to named joints."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from zoo.core.errors import ZooError
from zoo.core.results import Ranking
from zoo.data.datasets import locate
from zoo.data.images import ImageInput, read_whole, to_pixels

from .detector import STRIDE
from .heatmaps import likeliest
from .network import BLUR, Estimate, PoseConfig, PoseNetwork
from .people import People, load_people, stored_side
from .predicting import PictureModel
from .search import find_person
from .skeleton import JOINTS, PAIRS, pck, relative_errors
from .windows import cut, middle_window, to_picture

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Pose(PictureModel):
    architecture = "pose"
    config_class = PoseConfig
    summary = (
        "Finds the 14 joints of a person in a photo, with a multi-resolution heat-map net, a Markov random field "
        "written as convolutions (Tompson, Jain, LeCun and Bregler, 2014) and a cascade that refines each joint "
        "(Tompson, Goroshin, Jain, LeCun and Bregler, 2015)."
    )
    task = "keypoint-detection"
    metrics: ClassVar = {
        "pck": "PCK@0.2, person-centric (%)",
        "pck_no_cascade": "Without the cascade (%)",
        "pck_detector": "Without the spatial model either (%)",
        "pck_mean_pose": "The mean pose (%)",
        "pck_tight": "PCK@0.1 (%)",
        "pck_tight_no_cascade": "PCK@0.1 without the cascade (%)",
        **{f"pck_{pair}": f"{pair.capitalize()} (%)" for pair in PAIRS},
    }
    usage = (
        'for joint in model.predict("photo.jpg"):\n    print(joint)  # {"label": ..., "x": ..., "y": ..., "score": ...}'
    )
    config: PoseConfig
    mean_pose: Tensor  # of the training pictures, as shares of their side

    def __init__(self, config: PoseConfig) -> None:
        super().__init__(config)
        self.net = PoseNetwork(config)
        self.register_buffer("mean_pose", torch.full((len(JOINTS), 2), 0.5))

    def forward(self, pixels: Tensor) -> Estimate:
        """The pose of the person who fills each of `pixels` (N, 3, size, size)."""
        return self.net(pixels)

    def loss(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return self.net.loss(batch)

    def predict(self, images: ImageInput | Iterable[ImageInput], *, search: bool = True) -> Any:  # type: ignore[override]
        """Each joint's label, x and y in the upright photo's pixels, and score; for several photos, a list each.

        `search=False` is faster, for photos that are already cropped round one person.
        """
        return self.answers(images, partial(self._joints, search=search))

    def predict_arguments(self, arguments: Sequence[str], search: bool = True) -> Iterator[tuple[str, Any]]:
        return self.named_answers(arguments, partial(self._joints, search=search))

    def describe(self, result: Ranking) -> str:
        return ", ".join("{label} ({x:.0f}, {y:.0f}) {score:.0%}".format(**joint) for joint in result)

    def drawn(self, source: ImageInput, result: Ranking) -> Image.Image:
        """The photo, with the skeleton of `result` on it."""
        from .drawing import with_skeleton

        return with_skeleton(read_whole(source, 3), np.array([[joint["x"], joint["y"]] for joint in result]))

    def evaluate(self, data: str | os.PathLike[str] | None = None) -> dict[str, float]:
        source = locate(data, self.record.dataset)
        if (people := load_people(source, "test", stored_side(self.config.size))) is None:
            raise ZooError(f"{source} has no test split")
        return self.score(people)

    def score(self, people: People) -> dict[str, float]:
        errors = self.errors(people)
        tight = {"pck_tight": pck(errors["pck"], 0.1), "pck_tight_no_cascade": pck(errors["pck_no_cascade"], 0.1)}
        pairs = {f"pck_{pair}": errors["pck"][:, joints] for pair, joints in PAIRS.items()}
        by_pair = {name: pck(x) for name, x in pairs.items() if not x.isnan().all()}
        return {name: pck(x) for name, x in errors.items()} | tight | by_pair

    def pck(self, people: People) -> float:
        return pck(self.errors(people)["pck"])

    def errors(self, people: People) -> dict[str, Tensor]:
        """Each joint's error in torsos: of the whole model, of its earlier parts, and of the mean pose."""
        found = self.over(lambda pictures: poses_in(pictures, self.net), people.pictures)
        found.append(self.mean_pose.cpu() * people.pictures.shape[1])
        errors = {name: relative_errors(x, people.joints) for name, x in zip(self.metrics, found, strict=False)}
        if errors["pck"].isnan().all():
            raise ZooError("no picture to score has both its left shoulder and its right hip labelled")
        return errors

    def sample_outputs(self) -> tuple[float, ...]:
        with self.inference():
            return tuple(self(self.ramp(3, self.config.size)).believed.mean((2, 3))[0, ::3].tolist())

    def figure(self, inputs: Any = ()) -> "Figure":
        from .figures import pose_figure

        return pose_figure(self, inputs)

    def _joints(self, image: ImageInput, search: bool) -> Ranking:
        found = find_person(read_whole(image, 3), self.net, search)[0]
        rows = zip(JOINTS, found.joints.tolist(), found.scores.tolist(), strict=True)
        return [{"label": label, "x": x, "y": y, "score": score} for label, (x, y), score in rows]


def poses_in(pictures: Tensor, net: PoseNetwork) -> list[Tensor]:
    """The joints in square uint8 pictures: after the cascade, the spatial model and the detector."""
    window = middle_window(pixels := to_pixels(pictures), net.config.size)
    found = net(cut(pixels, window[:, None], net.config.size)[:, 0])
    earlier = (likeliest(maps, STRIDE, BLUR) for maps in (found.believed, found.detected))
    return [to_picture(joints, window) for joints in (found.joints, *earlier)]
