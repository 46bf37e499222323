"""Fitting a new last layer to fixed features, in closed form, with or without unlabelled images.

Every choice is made by the leave-one-out loss on the labelled images, so none costs a label.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

LOWER_STAGE_WEIGHTS = (0.5, 1.0, 2.0)  # of each stage against the one above; digits are best read low
FEW = 7  # images a class, below which none can be held out, and leave-one-out is too rough to weigh the stages
PENALTIES = (0.03, 0.1, 0.3, 1.0, 3.0, 10.0)  # against features of mean squared length 1
SHARPNESSES = (3.0, 5.0, 8.0, 12.0, 20.0, 30.0)
NEIGHBOURS = 4
GRAPH_DIMENSIONS = 100
SPREAD = 0.95
GUESS_WEIGHT = 0.3  # of a guessed label against a given one


class Head(NamedTuple):
    weight: Tensor  # (classes, features)
    bias: Tensor
    lower_weight: float  # of each stage against the one above
    sharpness: float  # from the regression's outputs to logits
    error: float  # leave-one-out, from 0 to 1
    guesses: Tensor  # (unlabelled images, classes): probabilities


def fit_head(stages: Sequence[Tensor], labels: Tensor, classes: int) -> Head:
    """`stages` holds (N, features) for each stage, lowest first. The images past `labels` are unlabelled."""
    n, targets = len(labels), F.one_hot(labels, classes).double()
    means = [x[:n].mean(0) for x in stages]
    lengths = [
        (x[:n] - mean).square().sum(1).mean().sqrt().clamp(min=1e-6) for x, mean in zip(stages, means, strict=True)
    ]
    stages = [(x - mean) / length for x, mean, length in zip(stages, means, lengths, strict=True)]
    kernels = [(x[:n] @ x[:n].T).double() for x in stages]

    def candidates(lower_weights: Sequence[float]) -> Iterator[tuple[float, float, Tensor, float, float, Tensor]]:
        for lower in lower_weights:
            weights = F.normalize(lower ** torch.arange(len(stages)).flip(0), dim=0)
            kernel = torch.stack([w**2 * k for w, k in zip(weights, kernels, strict=True)]).sum(0)
            for (penalty, outputs), sharpness in product(leave_one_out(kernel, targets), SHARPNESSES):
                yield _loss(sharpness * outputs, labels), lower, weights, penalty, sharpness, outputs

    # With few images the top stage serves alone, unless it gets half of them wrong.
    for lower_weights in [(0.0,)] * (n < FEW * classes) + [LOWER_STAGE_WEIGHTS]:
        _, lower, weights, penalty, sharpness, held_out = min(candidates(lower_weights), key=lambda x: x[0])
        if (error := (held_out.argmax(1) != labels).double().mean().item()) < 0.5:
            break
    features = torch.cat([w * x for w, x in zip(weights, stages, strict=True)], 1)
    weight, bias = ridge(features[:n], targets.float(), torch.ones(n), penalty)
    guesses = torch.zeros(0, classes)
    if len(features) > n:
        guesses = _guess(features, torch.cat([held_out.float(), F.linear(features[n:], weight, bias)]), labels)
        sharpened = F.normalize(guesses**3, p=1, dim=1)
        importance = torch.cat([torch.ones(n), GUESS_WEIGHT * guesses.amax(1)])
        weight, bias = ridge(features, torch.cat([targets.float(), sharpened]), importance, penalty)

    scale = torch.cat([(w / length).expand_as(mean) for w, length, mean in zip(weights, lengths, means, strict=True)])
    weight = sharpness * weight * scale
    return Head(weight, sharpness * bias - weight @ torch.cat(means), lower, sharpness, error, guesses)


def leave_one_out(kernel: Tensor, targets: Tensor) -> list[tuple[float, Tensor]]:
    """For each penalty, what ridge regression on the other rows says of each row. The features are centred."""
    eigenvalues, basis = torch.linalg.eigh(kernel)
    centred, results = targets - targets.mean(0), []
    projected = basis.T @ centred
    for penalty in PENALTIES:
        kept = eigenvalues / (eigenvalues + penalty)
        leverage = basis.square() @ kept + 1 / len(kernel)
        residuals = centred - basis @ (kept[:, None] * projected)
        results.append((penalty, targets - residuals / (1 - leverage[:, None])))
    return results


def ridge(features: Tensor, targets: Tensor, importance: Tensor, penalty: float) -> tuple[Tensor, Tensor]:
    """Minimises `sum_i importance_i |W x_i + b - t_i|^2 + penalty |W|^2`."""
    x_mean, t_mean = (importance @ x / importance.sum() for x in (features, targets))
    root = importance.sqrt()[:, None]
    x, t = (features - x_mean) * root, (targets - t_mean) * root
    weight = torch.linalg.solve(x @ x.T + penalty * torch.eye(len(x), dtype=x.dtype), t).T @ x
    return weight, t_mean - weight @ x_mean


def propagate(features: Tensor, labels: Tensor, classes: int) -> Tensor:
    """Each row's class probabilities, from the other rows' labels spread over a graph of neighbours.

    This is `(I - alpha S)^-1 Y` of Zhou et al. 2004, on features half whitened.
    """
    with torch.random.fork_rng([]):  # a resumed run must draw the same
        torch.default_generator.manual_seed(0)
        directions, strengths, _ = torch.pca_lowrank(features, min(GRAPH_DIMENSIONS, *features.shape), niter=3)
    points = F.normalize(directions * strengths.sqrt(), dim=1)
    closeness, neighbours = (points @ points.T).fill_diagonal_(-1).topk(min(NEIGHBOURS, len(points) - 1))
    graph = torch.zeros(len(points), len(points)).scatter_(1, neighbours, closeness.clamp(min=0) ** 3)
    graph = graph + graph.T
    scale = graph.sum(1).clamp(min=1e-9).rsqrt()
    identity = torch.eye(len(points))
    reach = torch.linalg.solve(identity - SPREAD * scale[:, None] * graph * scale, identity[:, : len(labels)])
    given = F.one_hot(labels, classes).float()
    mass = (reach @ given).sum(0) / given.mean(0).clamp(min=1e-9)  # no class gains by lying in a denser place
    votes = reach.fill_diagonal_(0).clamp(min=0) @ given / mass.nan_to_num().clamp(min=1e-9)
    return F.normalize(votes + 1e-12, p=1, dim=1)


def _guess(features: Tensor, outputs: Tensor, labels: Tensor) -> Tensor:
    """Mixes the regression's outputs with the graph's, which helps only where neighbours share a class."""
    n, votes = len(labels), (propagate(features, labels, outputs.shape[1]) + 0.01).log()
    mixes = product((0.0, 1.5, *SHARPNESSES), (0.0, 0.25, 0.5, 1.0, 2.0))
    a, b = min(mixes, key=lambda mix: _loss(mix[0] * outputs[:n] + mix[1] * votes[:n], labels))
    return (a * outputs[n:] + b * votes[n:]).softmax(1)


def _loss(logits: Tensor, labels: Tensor) -> float:
    return F.cross_entropy(logits, labels, label_smoothing=0.02).item()
