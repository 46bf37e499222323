"""The pose family's models, beside the same weights in plain PyTorch, and beside SciPy."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.optimize import least_squares
from torch import Tensor, nn

import zoo
from zoo.data.images import to_pixels
from zoo.models.pose.hand.data import cropped
from zoo.models.pose.hand.inverse import STIFFNESS, fit_hand, misses, starts
from zoo.models.pose.hand.kinematics import HIGHEST, LOWEST, MARKS, joints_of
from zoo.models.pose.hand.render import random_pose, rendered_frames
from zoo.models.pose.panda.render import rendered_people

from .harness import Case, Work
from .plain import beside, gradient, plain

MODELS = ("pose-lsp", "panda-rendered", "hand-rendered")
NOTE = "Eager sends the spatial model's messages by `conv2d`."


def cases(device: torch.device) -> Iterator[Case]:
    for name in MODELS:
        for count in (1, 16, 160):
            yield Case("pose", f"`{name}`, the net on a batch of {count}", partial(forward, name, count, device))
        yield Case("pose", f"`{name}`, gradients of a batch of 16", partial(gradients, name, device))
    for count in (1, 8, 80) if device.type == "cpu" else ():
        yield Case("pose", f"inverse kinematics of {count}", partial(inverse_kinematics, count))


def example(model: Any, count: int) -> tuple[Tensor, dict[str, Tensor]]:
    """What the model's `forward` takes, and what its `loss` does."""
    size, device = model.config.size, model.device
    if model.architecture == "hand":
        crops = cropped(rendered_frames(count, 0, "benchmark"), model.forest, size).crops.float().to(device)
        return crops, {"crops": crops, "marks": torch.rand(count, 14, 3).to(device) * crops.new_tensor([size, size, 1])}
    people = rendered_people(count, size, 0, "benchmark")
    pixels, joints = to_pixels(people.pictures.to(device)), people.joints.to(device)
    if model.architecture == "pose":
        return pixels, {"pixels": pixels, "joints": joints}
    views = model.views(pixels, joints, torch.ones(count, 6, dtype=torch.bool, device=device))
    return pixels, views | {"attributes": people.attributes.to(device)}


def forward(name: str, count: int, device: torch.device) -> Work:
    model = zoo.from_pretrained(name, device=device).requires_grad_(False)
    inputs = example(model, count)[0]
    return beside(model, plain(model), lambda model: model(inputs)[0], count > 1, NOTE)


def gradients(name: str, device: torch.device) -> Work:
    model = zoo.from_pretrained(name, device=device).to(memory_format=torch.channels_last)
    batch = example(model, 16)[1]
    for module in model.train().modules():
        module.training &= not isinstance(module, nn.Dropout2d)  # so that both give the same

    return beside(model, plain(model), lambda model: gradient(model, model.loss(batch)), True, NOTE)


def inverse_kinematics(count: int) -> Work:
    random, weights = np.random.default_rng(0), np.ones((count, len(MARKS)))
    truth = joints_of(np.stack([random_pose(random) for _ in range(count)]))[:, MARKS]
    points = truth + random.normal(0, 3, truth.shape)

    def with_scipy(hand: np.ndarray, guesses: np.ndarray) -> np.ndarray:
        def residuals(pose: np.ndarray) -> np.ndarray:
            return misses(pose[None], hand[None], weights[:1], STIFFNESS)[0]

        fits = [least_squares(residuals, x, bounds=(LOWEST, HIGHEST), x_scale="jac", ftol=1e-4) for x in guesses]
        return min(fits, key=lambda fit: fit.cost).x

    def check(ours: np.ndarray, theirs: np.ndarray) -> None:
        cost, their_cost = ((misses(poses, points, weights, STIFFNESS) ** 2).sum() for poses in (ours, theirs))
        assert cost < 1.02 * their_cost

    peers = {"SciPy": lambda: np.stack(list(map(with_scipy, points, starts(points, weights))))}
    return Work(partial(fit_hand, points), peers, check, note="SciPy is `least_squares`, from the same three starts.")
