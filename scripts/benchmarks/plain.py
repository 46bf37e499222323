"""A model's copy whose layers are PyTorch's own, one op after another."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from types import MethodType
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zoo.models.gan.networks import Conditioned
from zoo.models.pose.heatmaps import log_normalised
from zoo.models.pose.layers import ReluPool, Unit
from zoo.models.pose.spatial import EPSILON, SpatialModel
from zoo.models.swwae.layers import Activation, Convolution, Fused, MaxPool, WhatWhere
from zoo.models.temporal.networks import Block
from zoo_kernels import cpu_loops

from .harness import Work, assert_agree


def _activation(self: Activation, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
    return F.relu(self.norm(x) if shortcut is None else self.norm(x) + shortcut, inplace=True)


def _after(self: Activation, convolution: nn.Module, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
    return self(convolution(x), shortcut)


def _unit(self: Unit, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
    y = self.normalization(self.convolution(x))
    y = y if shortcut is None else y + shortcut
    return y.relu_() if self.relu else y


def _conditioned(self: Conditioned, x: Tensor, condition: Tensor) -> Tensor:
    return self.activation(self.convolution(x) + self.bias(condition)[:, :, None, None])


def _spatial(self: SpatialModel, log_maps: Tensor) -> Tensor:
    joints, side = len(self.bias), self.weight.shape[-1]
    kernels = self.priors.flip(2, 3).transpose(0, 1).reshape(-1, 1, side, side)
    maps, background = log_maps.exp().clamp(min=EPSILON), F.softplus(self.bias).T.flatten()
    messages = F.conv2d(maps, kernels, background, padding=side // 2, groups=joints)
    weighted = self.rho.T[..., None, None] * messages.unflatten(1, (joints, joints)).log()
    return log_normalised(self.alpha[:, None, None] * log_maps + weighted.sum(1))


FORWARDS = {
    Convolution: nn.Conv2d.forward,
    Fused: nn.Sequential.forward,
    MaxPool: nn.MaxPool2d.forward,
    Activation: _activation,
    ReluPool: lambda self, x: nn.MaxPool2d.forward(self, x.relu_()),
    Block: lambda self, x: x + self.second(self.first(x).relu_()),
    Unit: _unit,
    Conditioned: _conditioned,
    SpatialModel: _spatial,
}


def plain[M: nn.Module](model: M) -> M:
    copy = deepcopy(model)
    for module in copy.modules():
        if type(module) in FORWARDS:
            module.forward = MethodType(FORWARDS[type(module)], module)
        if isinstance(module, Activation):
            module.after = MethodType(_after, module)
        elif isinstance(module, WhatWhere):
            module.what = partial(F.max_pool2d, kernel_size=module.window, ceil_mode=True)
    return copy


def beside[M: nn.Module](model: M, peer: Any, run: Callable[[Any], Any], loops: bool, note: str = "") -> Work:
    """`run` on the model, with the CPU loops where the product would use them, and on its peer."""

    def ours() -> Any:
        with cpu_loops(loops):
            return run(model)

    return Work(ours, {"eager": partial(run, peer)}, partial(assert_agree, tolerance=0.02), note=note)


def gradient(model: nn.Module, terms: dict[str, Tensor]) -> Tensor:
    """Of a loss, by every trained weight, as one vector."""
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    return torch.cat([x.flatten() for x in torch.autograd.grad(sum(terms.values()), weights, materialize_grads=True)])
