from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor
from torch.optim import Optimizer

from zoo.core.model import Model
from zoo.core.record import Published
from zoo.core.settings import check_range
from zoo.data.datasets import Source, check_apart
from zoo.data.step import Step
from zoo.data.store import NO_LABEL
from zoo.models.swwae.recipes import MNIST
from zoo.training.optimizers import build_optimizers
from zoo.training.recipe import Fitted, Recipe
from zoo.training.run import Run
from zoo.training.settings import Training

from .boltzmann import BoltzmannMachine, bernoulli
from .centred import CentredSGD
from .contrastive import ContrastiveDivergence
from .learner import learn
from .mnist import training_and_scored
from .rbm import RBM, RBMConfig

SAMPLE = 10_000  # images whose covariance the optimiser is given


@dataclass(frozen=True)
class Chains:
    gibbs_steps: int = 5  # for each step of training
    chains: int = 100  # persistent ones; 0 starts a chain at each image of the batch
    labeled_share: float = 1.0  # of the images that keep their label
    validation: int = 0  # images held out of the training split

    def __post_init__(self) -> None:
        check_range(self, 1, 10**6, "gibbs_steps")
        check_range(self, 0, 10**6, "chains")
        check_range(self, 0, 1, "labeled_share")


def fit_rbm(recipe: Recipe, data: Source, run: Run) -> Fitted:
    config, feed, training = recipe.config, recipe.feed, recipe.training
    check_apart(data, run.output)
    digits, scored, split, on_dataset = training_and_scored(data, recipe.dataset, feed.validation, config.image_size)
    model = RBM(replace(config, labels=digits.names if config.labels else (), reframe=config.reframe and on_dataset))
    model.to(run.device)
    greys = digits.pictures.flatten(1).to(run.device)
    labels = digits.labels.masked_fill(torch.rand(len(greys)) >= feed.labeled_share, NO_LABEL).to(run.device)
    classes = len(model.config.labels)
    counts = labels[labels != NO_LABEL].bincount(minlength=classes)[:classes] + 1
    totals = torch.stack([batch.sum(0) for batch in greys.split(1024)]).sum(0)
    model.machine.start_from(torch.cat([totals / (255 * len(greys)), counts / counts.sum()]))

    def visible(rows: Tensor) -> Tensor:
        return model.visible(bernoulli(greys[rows] / 255), labels[rows])

    def batch(step: Step) -> Tensor:
        return visible(step.rows(len(greys), training.batch_size))

    chains = visible(torch.randint(len(greys), (feed.chains,))) if feed.chains else None
    strategy = ContrastiveDivergence(partial(BoltzmannMachine.gibbs, steps=feed.gibbs_steps), chains)

    def optimizers(learner: Model, training: Training) -> list[Optimizer]:
        if training.optimizer != "sgd":
            return build_optimizers(learner, training)
        sample = visible(torch.randint(len(greys), (SAMPLE,)))
        return [CentredSGD(model.machine, sample, training.learning_rate, training.weight_decay)]

    learn(model, model.machine, strategy, batch, training, run, optimizers=optimizers, data_checksum=int(totals.sum()))

    method = f"{feed.chains} persistent chains" if feed.chains else "contrastive divergence"
    protocol = (
        f"Trained on {len(greys):,} images with {method}, {feed.gibbs_steps} Gibbs sweeps a step, for "
        f"{training.steps:,} steps of {training.batch_size}, with seed {training.seed} (one run). Each pixel is 1 with "
        f"the probability of its grey level: drawn anew for every batch, and once for the {len(scored.labels):,} "
        f"images of the {split} split. The likelihood is that of the pixels, with any label summed out. log Z comes "
        f"from {config.annealing_chains} chains annealed over {config.annealing_steps:,} steps, which on average "
        "flatters a model; annealing in reverse, from chains begun at those images, tends to err the other way."
    )
    return Fitted(model, protocol, on_dataset, split, lambda trained: trained.score(scored))


RBM_MNIST = Recipe(
    name="rbm-mnist",
    config=RBMConfig(),
    feed=Chains(),
    training=Training(
        16_000, 128, optimizer="sgd", learning_rate=0.4, warmup=0.005, ema=0.998, compile=False, mixed_precision=False
    ),
    dataset=MNIST.dataset,
    fit=fit_rbm,
    limits=(
        "It sees one digit, as 28x28 bits, and gives one of the ten labels to any picture.",
        "It was trained to model images and not to classify them: a small ConvNet makes far fewer mistakes.",
        "Its likelihood is an estimate, since log Z cannot be enumerated for 500 hidden units.",
    ),
    tiny={"hidden": 8, "batch_size": 8, "chains": 4, "annealing_steps": 20, "annealing_chains": 4},
    published=Published(
        metric="log_likelihood",
        value=-86.34,
        source="Salakhutdinov and Murray, 2008, for 500 hidden units",
        protocol=(
            "That machine had no label units, learned by CD-25, and was trained and scored on one fixed binarisation. "
            "Drawing the bits anew for each batch, as here, gives more varied data, so it is not like for like."
        ),
    ),
)
