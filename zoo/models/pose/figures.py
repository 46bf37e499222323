"""Skeletons, heat maps before and after the spatial model, its priors, and detection rates."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from zoo.data.folders import shown_images
from zoo.data.images import ImageInput, read_whole

from .drawing import JOINT_COLOURS, coloured_heat, with_skeleton
from .model import Pose
from .panda.render import rendered_people
from .search import find_person
from .skeleton import JOINTS, PAIRS, pck

SAMPLE = Path(__file__).with_name("samples") / "camera.jpg"
PRIORS = (("head top", "neck"), ("right hip", "right shoulder"), ("left wrist", "left elbow"), ("left ankle", "neck"))
CURVES = {"arms": ("elbow", "wrist"), "legs": ("knee", "ankle")}
PARTS = {"pck": ("", "-"), "pck_detector": (", detector alone", "--"), "pck_mean_pose": (", mean pose", ":")}


def pose_figure(model: Pose, inputs: Sequence[ImageInput]) -> Figure:
    """A row for each photo, and one of the spatial model's priors."""
    images: Sequence[ImageInput] = shown_images(inputs) if len(inputs) else [_rendered_sample(), SAMPLE]
    pictures = [read_whole(image, 3) for image in images]
    spatial = model.net.spatial
    rows = len(pictures) + bool(spatial)
    figure = Figure(figsize=(9.2, 2.55 * rows), dpi=80, layout="constrained")
    axes = figure.subplots(rows, 4, squeeze=False)
    for axis in axes.flat:
        axis.set_axis_off()
    for axis, title in zip(axes[0], ("joints", "the window found", "detector", "with the spatial model"), strict=True):
        axis.set_title(title)
    for row, picture in zip(axes, pictures, strict=False):
        with model.inference():
            found, view = find_person(picture, model.net)
        row[0].imshow(with_skeleton(picture, found.joints.numpy(force=True)))
        row[1].imshow(view.clamp(0, 1).permute(1, 2, 0).numpy(force=True), interpolation="nearest")
        for axis, maps in zip(row[2:], (found.detected, found.believed), strict=True):
            axis.imshow(coloured_heat(maps, JOINT_COLOURS))
    for axis, (joint, given) in zip(axes[-1], PRIORS, strict=True) if spatial else ():
        assert spatial
        prior = spatial.priors[JOINTS.index(joint), JOINTS.index(given)].numpy(force=True)
        axis.imshow(np.sqrt(prior), cmap="magma")
        axis.plot(*[len(prior) // 2] * 2, "c+")
        axis.set_title(f"{joint}, given {given}", fontsize=10)
    return figure


def _rendered_sample() -> np.ndarray:
    """A whole figure, off the centre of a larger picture."""
    return np.pad(
        rendered_people(3, 256, 0, "sample").pictures[2].numpy(), ((100, 20), (150, 10), (0, 0)), constant_values=128
    )


def detection_rates(errors: Mapping[str, Tensor]) -> Figure:
    """The share of joints found against the threshold, from `Pose.errors`."""
    figure, thresholds = Figure(figsize=(8.4, 3.4), dpi=80, layout="constrained"), torch.linspace(0, 0.2, 21).tolist()
    for axis, (title, pairs) in zip(figure.subplots(1, 2, sharey=True), CURVES.items(), strict=True):
        for colour, pair in enumerate(pairs):
            for part, (label, style) in PARTS.items():
                rates = [pck(errors[part][:, PAIRS[pair]], threshold) for threshold in thresholds]
                axis.plot(thresholds, rates, f"C{colour}{style}", label=pair + label)
        axis.set(title=title, xlabel="threshold, in torso diameters", xlim=(0, 0.2), ylim=(0, 100))
        axis.set_xticks(thresholds[::5])
        axis.legend(fontsize=8, loc="upper left")
        axis.grid(alpha=0.3)
    figure.axes[0].set_ylabel("detection rate (%)")
    return figure
