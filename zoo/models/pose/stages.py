"""Training in the papers' order: the detector, the spatial model on its maps, both together, then the cascade."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch.optim import Adam, Optimizer

from zoo.core.pretrained import folder_of
from zoo.core.settings import check_range
from zoo.data.step import Step
from zoo.training.loop import fit
from zoo.training.optimizers import build_optimizers
from zoo.training.run import Run
from zoo.training.settings import Training

from .detector import STRIDE
from .feed import Views
from .model import Pose
from .network import PoseConfig
from .people import People
from .skeleton import MIRRORED
from .trunk import start_from
from .windows import COVER


@dataclass(frozen=True)
class Staged(Training):
    """`steps` and `learning_rate` are the detector's. A later stage of no steps is left out."""

    trunk: str = ""  # the Hub id or folder of a ResNet that the banks start from; empty for random weights
    spatial_steps: int = 0
    joint_steps: int = 0
    cascade_steps: int = 0
    spatial_rate: float = 0.05
    joint_share: float = 0.15  # of those two rates, once the nets train together
    cascade_alone: bool = True  # False trains everything beneath it too, as the paper does

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, 0, 10**9, "spatial_steps", "joint_steps", "cascade_steps", "spatial_rate", "joint_share")


def trained_in_stages(
    config: PoseConfig, views: Views, training: Staged, people: People, validation: People | None, run: Run
) -> Iterator[tuple[str, Pose]]:
    """Each stage's name, and the model after it."""
    pictures, joints = people.pictures.to(run.device), people.joints.to(run.device)

    def batch(step: Step) -> dict[str, torch.Tensor]:
        rows = step.rows(len(pictures), training.batch_size)
        return views(pictures[rows], joints[rows], config.size)

    def stage(name: str, model: Pose, steps: int, seed: int, share: float = 1.0) -> tuple[str, Pose]:
        settings = replace(training, steps=steps, seed=(training.seed + seed) % 2**32)
        validate = (lambda model: {"pck": model.pck(validation)}) if validation else None
        optimizers = partial(_optimizers, spatial_rate=training.spatial_rate, share=share)
        checksum = people.checksum()
        return name, fit(
            model, batch, settings, run, validate=validate, optimizers=optimizers, data_checksum=checksum, stage=name
        )

    model = Pose(replace(config, radius=0, fine_maps=0))
    if training.trunk:
        start_from(model.net.detector, folder_of(training.trunk, check=lambda config: None))
    learning = [name for name, weight in model.named_parameters() if weight.requires_grad]
    yield stage("detector", model, training.steps, 0)

    if config.radius and (training.spatial_steps or training.joint_steps):
        model = _grown(model, training.seed, radius=config.radius)
        assert model.net.spatial
        points = people.joints * config.size / (COVER * pictures.shape[1] * STRIDE)
        model.net.spatial.start_from(torch.cat([points, points[:, MIRRORED] * torch.tensor([-1, 1])]))
        if training.spatial_steps:
            yield stage("spatial", model, training.spatial_steps, 1)
        learning += [name for name, _ in model.net.spatial.named_parameters("net.spatial")]
        if training.joint_steps:
            yield stage("joint", _unfrozen(model, learning), training.joint_steps, 2, training.joint_share)

    if config.fine_maps and training.cascade_steps:
        model = _unfrozen(
            _grown(model, training.seed, fine_maps=config.fine_maps), learning * (not training.cascade_alone)
        )
        yield stage("cascade", model, training.cascade_steps, 3, training.joint_share)


def _grown(model: Pose, seed: int, **changes: int) -> Pose:
    """`model` with a new part, which alone takes gradients."""
    torch.manual_seed(seed)  # a resumed run has drawn other numbers by now
    grown, known = Pose(replace(model.config, **changes)), model.state_dict()  # type: ignore[arg-type]
    grown.load_state_dict(known, strict=False)
    for name, weight in grown.named_parameters():
        weight.requires_grad_(name not in known)
    return grown


def _unfrozen(model: Pose, names: list[str]) -> Pose:
    for name in names:
        model.get_parameter(name).requires_grad_(True)
    return model


def _optimizers(model: Pose, training: Training, spatial_rate: float, share: float) -> list[Optimizer]:
    net = model.net
    optimizers = build_optimizers(net.cascade, training) if net.cascade else []
    if any(weight.requires_grad for weight in net.detector.parameters()):
        optimizers += build_optimizers(net.detector, replace(training, learning_rate=share * training.learning_rate))
    if net.spatial and net.spatial.weight.requires_grad:  # tables of logarithms, not filters: no Muon, and no decay
        rate, spatial = share * spatial_rate, net.spatial
        groups: Any = [
            {"params": [spatial.weight, spatial.bias]},
            {"params": [spatial.alpha, spatial.rho], "lr": rate / 5},
        ]
        optimizers.append(Adam(groups, rate, betas=(0.9, 0.99)))
    return optimizers
