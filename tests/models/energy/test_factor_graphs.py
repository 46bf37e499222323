import math
from itertools import product

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from zoo import ZooError
from zoo.models.energy import losses
from zoo.models.energy.graph import Continuous, Discrete, FactorGraph, Table

STATES = {"y": 3, "b": 2, "z": 4, "a": 2}  # y and b are outputs
TREE = ["x y", "z y", "x z b", "a z"]
LOOPS = [*TREE, "y a b", "b y"]


class Lambda(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def random_graph(scopes, **options):
    factors = []
    for scope in scopes:
        shape = [STATES[name] for name in scope.split() if name != "x"]
        factors.append((scope, nn.Linear(2, math.prod(shape)) if "x" in scope else Table(*shape)))
    outputs, latents = ({name: Discrete(STATES[name]) for name in names} for names in ("yb", "za"))
    graph = FactorGraph(["x"], outputs, factors, latents, **options).double()
    for parameter in graph.parameters():
        nn.init.normal_(parameter)
    return graph


def every_energy(graph, x):
    """(N, outputs, latents), an assignment at a time."""
    tables = [f(x) if "x" in scope else f() for scope, f in zip(graph.scopes, graph.factors, strict=True)]
    totals = []
    for values in product(*map(range, STATES.values())):
        state, total = dict(zip(STATES, values, strict=True)), 0
        for scope, table in zip(graph.scopes, tables, strict=True):
            names = [name for name in scope if name != "x"]
            total = total + table.view(-1, *map(STATES.get, names))[(slice(None), *map(state.get, names))]
        totals.append(total)
    return torch.stack(totals, 1).view(len(x), 6, 8)


@given(
    st.sampled_from([TREE, LOOPS]),
    st.sampled_from(["messages", "enumeration"]),
    st.sampled_from([0.5, 1, math.inf]),
    st.integers(0, 99),
)
def test_inference_equals_brute_force(scopes, inference, beta, seed):
    torch.manual_seed(seed)
    graph, x = random_graph(scopes, beta=beta, inference=inference), torch.randn(12, 2).double()
    E = every_energy(graph, x)
    free = E.amin(2) if beta == math.inf else -(-beta * E).logsumexp(2) / beta
    answers, right = graph(x=x), torch.arange(12) % 6
    y = {"y": right // 2, "b": right % 2}
    assert_close(answers.energy(y), free[range(12), right])
    assert_close(answers.free_energy(), -(-free).logsumexp(1))
    assert_close(answers.lowest_wrong(y), free.scatter(1, right[:, None], math.inf).amin(1))
    assert_close(answers.marginals()["y"], (-free).softmax(1).view(12, 3, 2).sum(2))
    assert_close(2 * answers.best()["y"] + answers.best()["b"], free.argmin(1))
    assert_close(
        torch.autograd.grad(losses.nll(answers, y), graph.parameters()),
        torch.autograd.grad(F.cross_entropy(-free, right), graph.parameters()),
    )


@pytest.mark.parametrize("beta", [0.3, 1, 10])
def test_the_free_energy_lies_just_below_the_minimum(beta):
    graph, x, y = random_graph(LOOPS, beta=beta), torch.randn(5, 2).double(), dict.fromkeys("yb", torch.ones(5).long())
    free, graph.beta = graph(x=x).energy(y), math.inf
    lowest = graph(x=x).energy(y)
    assert ((lowest - math.log(8) / beta <= free) & (free <= lowest)).all()


def test_messages_solve_a_tree_that_is_too_large_to_enumerate():
    nodes = 63
    factors = [(f"n{(child - 1) // 2} n{child}", Table(2, 2)) for child in range(1, nodes)]
    for _, table in factors:
        table.energies.data = 1 - torch.eye(2)[None]
    outputs = {f"n{node}": Discrete(2) for node in range(nodes)}
    answers = FactorGraph([], outputs, factors)()
    assert answers.free_energy().item() == pytest.approx(-math.log(2) - (nodes - 1) * math.log(1 + math.exp(-1)))
    assert len({state.item() for state in answers.best().values()}) == 1  # of two tied answers, one whole
    with pytest.raises(ZooError, match="limit"):
        FactorGraph([], outputs, factors, inference="enumeration")().free_energy()


def test_descent_finds_continuous_outputs_and_latents():
    near = Lambda(lambda a, b: (a - b).square().sum(1))
    prior = Lambda(lambda y: y.square().sum(1))
    graph = FactorGraph(["x"], {"y": Continuous(2)}, [("x z", near), ("z y", near), ("y", prior)], {"z": Continuous(2)})
    x, y = torch.randn(2, 6, 2)
    assert_close(graph(x=x).best()["y"], x / 3, atol=2e-3, rtol=0)
    assert_close(graph(x=x).energy({"y": y}), (x - y).square().sum(1) / 2 + y.square().sum(1))
    assert_close(graph(x=x).free_energy(math.inf), x.square().sum(1) / 3)
    with pytest.raises(ZooError, match="perceptron"):
        losses.nll(graph(x=x), {"y": y})


def test_each_discrete_answer_gets_its_own_continuous_latent():
    lines, x = F.normalize(torch.randn(3, 2)), torch.randn(7, 2)
    factor = Lambda(lambda x, z: (x[:, None] - z[:, None] * lines).square().sum(2))
    answers = FactorGraph(["x"], {"y": Discrete(3)}, [("x z y", factor)], {"z": Continuous(1)})(x=x)
    distances = x.square().sum(1, keepdim=True) - (x @ lines.T).square()
    assert_close(answers.marginals()["y"], (-distances).softmax(1))
    assert_close(answers.best()["y"], distances.argmin(1))


def classifier(net, states=3):
    return FactorGraph(["x"], {"y": Discrete(states)}, [("x y", net)])


def test_the_losses_have_their_closed_forms():
    energies, y = torch.tensor([[0.5, 0.75, 3.0], [2.0, 0.25, 4.0]]), {"y": torch.tensor([0, 0])}
    answers = classifier(nn.Identity())(x=energies)
    expected = {
        losses.energy_loss: 1.25,
        losses.perceptron: 1.75 / 2,
        losses.hinge: (0.75 + 2.75) / 2,
        losses.log_loss: (math.log1p(math.exp(-0.25)) + math.log1p(math.exp(1.75))) / 2,
        losses.square_square: (0.25 + 0.25**2 + 4 + 0.75**2) / 2,
        losses.nll: F.cross_entropy(-energies, y["y"]).item(),
    }
    assert {loss: loss(answers, y).item() for loss in expected} == pytest.approx(expected)
    assert losses.nll(answers, y, beta=100).item() == pytest.approx(expected[losses.perceptron], abs=1e-6)


@pytest.mark.parametrize("loss", [losses.energy_loss, losses.hinge, losses.square_square, losses.log_loss, losses.nll])
def test_only_the_energy_loss_collapses(loss):
    y = {"y": torch.arange(60) % 3}
    x = 3 * F.one_hot(y["y"]) + 0.3 * torch.randn(60, 3) + 1
    graph = classifier(nn.Sequential(nn.Linear(3, 3), nn.Sigmoid()))
    optimizer = torch.optim.Adam(graph.parameters(), 0.2)
    for _ in range(50):
        optimizer.zero_grad()
        loss(graph(x=x), y).backward()
        optimizer.step()
    gap = (graph(x=x).lowest_wrong(y) - graph(x=x).energy(y)).mean()
    assert gap.abs() < 0.01 if loss is losses.energy_loss else gap > 0.7


def test_mistakes_are_named():
    graph, x = classifier(nn.Linear(2, 3)), torch.zeros(4, 2)
    for mistake, message in [
        (lambda: FactorGraph(["x"], {"y": Discrete(2)}, [("x q", nn.Identity())]), "unlike q, y"),
        (lambda: classifier(nn.Linear(2, 4))(x=x), r"must return \(4, 3\)"),
        (lambda: graph(z=x), "for x"),
        (lambda: graph(x=x).energy({"y": torch.full((4,), -1)}), "from 0 to 2"),
        (lambda: graph(x=x).energy({"y": torch.zeros(4, 1).long()}), r"must be \(4,\)"),
    ]:
        with pytest.raises(ZooError, match=message):
            mistake()
