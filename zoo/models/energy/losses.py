"""The losses of "A Tutorial on Energy-Based Learning" (LeCun, Chopra, Hadsell, Ranzato and Huang 2006).

Each takes a model's `Answers` and the right answer, and is a mean over the batch.
"""

import math

import torch.nn.functional as F
from torch import Tensor

from .answers import Answers


def energy_loss[Y](answers: Answers[Y], y: Y) -> Tensor:
    """`E+`. Nothing is pushed up, so it collapses unless the architecture limits the volume of low energy."""
    return answers.energy(y).mean()


def perceptron[Y](answers: Answers[Y], y: Y) -> Tensor:
    """`E+ - min_Y E`. With no margin, a flat energy is a minimum of it."""
    return nll(answers, y, math.inf)


def hinge[Y](answers: Answers[Y], y: Y, margin: float = 1.0) -> Tensor:
    """`max(0, m + E+ - E-)`"""
    return F.relu(margin + answers.energy(y) - answers.lowest_wrong(y)).mean()


def log_loss[Y](answers: Answers[Y], y: Y) -> Tensor:
    """`log(1 + exp(E+ - E-))`"""
    return F.softplus(answers.energy(y) - answers.lowest_wrong(y)).mean()


def square_square[Y](answers: Answers[Y], y: Y, margin: float = 1.0) -> Tensor:
    """`E+^2 + max(0, m - E-)^2`, for energies that cannot be negative."""
    return (answers.energy(y).square() + F.relu(margin - answers.lowest_wrong(y)).square()).mean()


def nll[Y](answers: Answers[Y], y: Y, beta: float = 1.0) -> Tensor:
    """`E+ + (1/beta) log sum_Y exp(-beta E)`"""
    return (answers.energy(y) - answers.free_energy(beta)).mean()
