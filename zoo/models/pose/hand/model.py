"""From a depth image to a jointed hand: forest, crop, heat maps, depth at their peaks, inverse kinematics."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from zoo.core.errors import ZooError
from zoo.core.results import Ranking
from zoo.core.settings import check_range
from zoo.data.datasets import locate

from ..detector import STRIDE, Detector, DetectorConfig, banks_for
from ..heatmaps import heat_loss, log_heat, mass_near, peaks, to_cells, to_points
from ..predicting import PictureModel
from .crops import CUBE, Cube, surface_at
from .data import TEST_FRAMES, Crops, cropped, frames_of
from .depth import Camera, read_depth
from .forest import Forest
from .inverse import fit_hand
from .kinematics import ANGLES, BENDS, JOINTS, MARKS, RADII, joints_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

GRID = 6  # cells along the side of the maps that direct regression reads


@dataclass(frozen=True, kw_only=True)
class HandConfig(DetectorConfig):
    trees: int = 3
    leaves: int = 512
    regression_units: int = 64  # of the baseline's hidden layer; 0 leaves the baseline out

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, 1, 64, "trees")
        check_range(self, 2, 16384, "leaves")
        check_range(self, 0, 8192, "regression_units")


class Regression(nn.Module):
    """The baseline: banks like the detector's, then dense layers straight to each mark's x, y and height."""

    def __init__(self, config: HandConfig) -> None:
        super().__init__()
        self.size, self.banks = config.size, banks_for(config, 1)
        self.head = nn.Sequential(
            nn.AdaptiveAvgPool2d(GRID),
            nn.Flatten(),
            nn.Linear(config.bank_maps * GRID**2, config.regression_units, bias=False),
            nn.LayerNorm(config.regression_units),
            nn.ReLU(),
            nn.Linear(config.regression_units, 3 * len(MARKS)),
        )

    def forward(self, crops: Tensor) -> Tensor:
        shares = 0.5 + self.head(self.banks(crops)[1]).view(len(crops), -1, 3) / 10
        return shares * shares.new_tensor([self.size, self.size, 1])


class Reading(NamedTuple):
    maps: Tensor  # (N, 14, size / 4, size / 4), log probabilities
    points: np.ndarray  # (N, 14, 3) in space: each peak, a finger's radius beneath the surface there
    poses: np.ndarray  # (N, 22), fitted to those


class Hand(PictureModel):
    architecture = "hand"
    config_class = HandConfig
    summary = (
        "Fits a jointed hand to a depth image (Tompson, Stein, LeCun and Perlin, 2014): a random forest finds the "
        "hand, a ConvNet gives heat maps of 14 marks, and inverse kinematics gives all 21 joints."
    )
    task = "keypoint-detection"
    metrics: ClassVar = {
        "error": "Mean error, heat maps and inverse kinematics (mm)",
        "error_peaks": "Heat maps and the depth at their peaks alone (mm)",
        "error_regression": "Direct regression (mm)",
        "found": "Hands that the forest finds (%)",
    }
    usage = 'for joint in model.predict("depth.png"):  # 16 bits, in millimetres\n    print(joint)'
    commands = ("angles",)
    score_format = ".0f"
    config: HandConfig

    def __init__(self, config: HandConfig) -> None:
        super().__init__(config)
        self.forest = Forest(config.trees, config.leaves)
        self.detector = Detector(config, len(MARKS), channels=1)
        self.regression = Regression(config) if config.regression_units else None

    def forward(self, crops: Tensor) -> Tensor:
        """Each mark's log probabilities (N, 14, size / 4, size / 4), for `crops` (N, 1, size, size) of heights."""
        return log_heat(self.detector(crops)[0], self.config.criterion)

    def loss(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        config, crops, marks = self.config, batch["crops"], batch["marks"]
        cells = to_cells(marks[..., :2], STRIDE)
        terms = {"heat": heat_loss(self.detector(crops)[0], cells, config.sigma, config.criterion)}
        if self.regression:
            misses = (self.regression(crops) - marks.nan_to_num()) / marks.new_tensor([config.size, config.size, 1])
            terms["regression"] = (10 * misses.norm(dim=2) * ~marks.isnan().any(2)).mean()
        return terms

    def read(self, crops: Tensor, cubes: Sequence[Cube]) -> Reading:
        (maps,) = self.over(lambda batch: [self(batch.float())], crops)
        cells = peaks(maps)
        heights = surface_at(crops.float(), pixels := to_points(cells, STRIDE))
        weights = self._mass(maps, cells)
        beneath = torch.where(heights > 0, heights - torch.tensor(RADII[MARKS]) / CUBE, 0.5)
        points = _in_space(torch.cat([pixels, beneath[..., None]], 2), cubes)
        return Reading(maps, points, fit_hand(points, weights.numpy()))

    def predict(self, images: Any, *, focal: float | None = None, left: bool = False) -> Any:  # type: ignore[override]
        """Each of 21 joints' label, x and y in pixels, depth z in millimetres, and score; for several, a list each.

        Args:
            focal: the camera's focal length in pixels; by default a Kinect's, scaled to the image.
            left: the image shows a left hand, or a right one in a mirror.
        """
        return self.answers(images, partial(self._joints, focal=focal, left=left), single_axes=2)

    def predict_arguments(
        self, arguments: Sequence[str], focal: float | None = None, left: bool = False
    ) -> Iterator[tuple[str, Any]]:
        return self.named_answers(arguments, partial(self._joints, focal=focal, left=left))

    def angles(self, image: Any, focal: float | None = None, left: bool = False) -> Ranking:
        """The 15 angles of the fitted fingers, in degrees, each as the score of its label."""
        pose = self.look(read_depth(image), focal, left)[2].poses[0]
        return [{"label": x, "score": y} for x, y in zip(ANGLES, np.degrees(pose[BENDS]).tolist(), strict=True)]

    def look(self, depth: np.ndarray, focal: float | None = None, left: bool = False) -> tuple[Cube, Tensor, Reading]:
        """The cube round the hand, its crop, and what is read there."""
        depth, camera = np.ascontiguousarray(depth[:, ::-1] if left else depth), Camera.of(depth.shape, focal)
        if (centre := self.forest.centre(depth, camera)) is None:
            raise ZooError("found no hand: check that the depths are millimetres, and the focal length")
        crop = (cube := Cube(camera, centre, self.config.size)).crop(depth)
        return cube, crop, self.read(crop[None], [cube])

    def describe(self, result: Ranking) -> str:
        return ", ".join("{label} ({x:.0f}, {y:.0f}, {z:.0f} mm)".format(**joint) for joint in result)

    def drawn(self, source: Any, result: Ranking) -> Image.Image:
        """The depth image, with the skeleton of `result` on it."""
        from .figures import with_hand

        return with_hand(read_depth(source), np.array([[joint[axis] for axis in "xyz"] for joint in result]))

    def evaluate(self, data: str | os.PathLike[str] | None = None) -> dict[str, float]:
        source = locate(data, self.record.dataset)
        if (frames := frames_of(source, "test", TEST_FRAMES)) is None:
            raise ZooError(f"{source} has no test.csv")
        return self.score(cropped(frames, self.forest, self.config.size))

    def score(self, hands: Crops) -> dict[str, float]:
        """Mean distances in space over the 14 marks, of every hand: one that the forest misplaces counts too."""
        reading = self.read(hands.crops, hands.cubes)
        found = {"error": joints_of(reading.poses)[:, MARKS], "error_peaks": reading.points}
        if regression := self.regression:
            (regressed,) = self.over(lambda crops: [regression(crops.float())], hands.crops)
            found["error_regression"] = _in_space(regressed, hands.cubes)
        errors = {name: float(np.nanmean(np.linalg.norm(x - hands.marks, axis=2))) for name, x in found.items()}
        offsets = np.nanmean(hands.marks, 1) - [cube.centre for cube in hands.cubes]
        return errors | {"found": 100 * float(np.mean(np.linalg.norm(offsets, axis=1) < CUBE / 5))}

    def sample_outputs(self) -> tuple[float, ...]:
        with self.inference():
            return tuple(self(self.ramp(1, self.config.size)).mean((2, 3))[0, ::3].tolist())

    def figure(self, inputs: Any = ()) -> "Figure":
        from .figures import hand_figure

        return hand_figure(self, inputs)

    def _mass(self, maps: Tensor, cells: Tensor) -> Tensor:
        return mass_near(maps, cells, 1.5 * self.config.sigma)

    def _joints(self, image: Any, focal: float | None, left: bool) -> Ranking:
        depth = read_depth(image)
        cube, _, reading = self.look(depth, focal, left)
        joints = joints_of(reading.poses)[0]
        cells = to_cells(torch.from_numpy(cube.to_crop(joints[MARKS])[None, :, :2]), STRIDE)
        # A joint with no map of its own is as sure as the marks on either side of it.
        order = np.argsort(MARKS)
        scores = np.interp(range(len(JOINTS)), np.sort(MARKS), self._mass(reading.maps, cells)[0].numpy()[order])
        rows = zip(JOINTS, cube.camera.project(joints).tolist(), scores.tolist(), strict=True)
        return [
            {"label": label, "x": depth.shape[1] - 1 - x if left else x, "y": y, "z": z, "score": score}
            for label, (x, y, z), score in rows
        ]


def _in_space(points: Tensor, cubes: Sequence[Cube]) -> np.ndarray:
    return np.stack([cube.to_space(x) for cube, x in zip(cubes, points.double().numpy(), strict=True)])
