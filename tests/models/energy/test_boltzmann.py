from functools import partial

import pytest
import torch
from torch.testing import assert_close

import zoo
from family_data.energy import write_digits
from zoo.models.energy.boltzmann import BoltzmannMachine, bit_patterns
from zoo.models.energy.centred import CentredSGD
from zoo.models.energy.contrastive import ContrastiveDivergence, MaximumLikelihood
from zoo.models.energy.rbm import RBM, RBMConfig
from zoo.training.trainer import Trainer

both_samplers = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["numba", "torch"])


def random_machine(features=4, hidden=3, classes=2, scale=1.0):
    machine = BoltzmannMachine(features, hidden, classes)
    for parameter in machine.parameters():
        parameter.data.normal_(std=scale)
    machine.mean.uniform_(0.2, 0.8)
    return machine


def visible_states(machine):
    bits = bit_patterns(machine.features)
    if not machine.classes:
        return bits
    return torch.cat([bits.repeat_interleave(machine.classes, 0), torch.eye(machine.classes).repeat(len(bits), 1)], 1)


def test_the_free_energy_and_z_equal_sums_over_the_joint_energy():
    machine = random_machine()
    v, h = visible_states(machine), bit_patterns(3)
    joint = -(v @ machine.visible_bias)[:, None] - h @ machine.hidden_bias - v @ machine.weight.T @ h.T
    assert_close(machine(v), -(-joint).logsumexp(1))
    assert_close(machine.label_energies(bit_patterns(4)).flatten(), machine(v))
    assert machine.exact_log_partition() == pytest.approx((-joint).logsumexp((0, 1)).item(), abs=1e-5)
    assert_close((-machine.given(1)(bit_patterns(4))).softmax(0), (-machine(v[1::2])).softmax(0))


@both_samplers
@pytest.mark.parametrize("classes", [0, 3])
def test_gibbs_chains_reach_the_exact_distribution(dtype, classes):
    machine = random_machine(classes=classes).to(dtype)
    states = visible_states(machine).to(dtype)
    samples = machine.gibbs(states[:1].expand(20_000, -1), 20)
    shares = (samples[:, None] == states).all(2).to(dtype).mean(0)
    assert_close(shares, (-machine(states)).softmax(0), atol=0.01, rtol=0)


@both_samplers
def test_annealing_finds_log_z_of_a_small_machine(dtype):
    machine = random_machine(features=45, hidden=13, classes=3, scale=0.7).to(dtype)
    exact, start = machine.exact_log_partition(), machine.draw_visible(machine.base_bias.expand(100, -1))
    assert machine.annealed_log_partition(500, 100) == pytest.approx(exact, abs=0.15)
    assert machine.annealed_log_partition(500, reverse=machine.gibbs(start, 200)) == pytest.approx(exact, abs=0.15)
    assert machine.annealed_log_partition(1, 100) < exact - 1  # plain importance sampling cannot


def test_contrastive_divergence_tends_to_the_likelihoods_gradient():
    machine = random_machine(features=6, classes=0, scale=1.5)
    y = bit_patterns(6)[[5, 40, 63]].repeat(10_000, 1)

    def gradient(strategy):
        return torch.autograd.grad(strategy(machine, y), machine.weight)[0]

    exact = gradient(MaximumLikelihood(bit_patterns(6)))
    errors = [
        (gradient(ContrastiveDivergence(partial(BoltzmannMachine.gibbs, steps=k))) - exact).norm() for k in (1, 50)
    ]
    assert errors[1] < 0.02 < 0.1 < errors[0]
    persistent = ContrastiveDivergence(partial(BoltzmannMachine.gibbs, steps=5), chains=y)
    assert ([gradient(persistent) for _ in range(10)][-1] - exact).norm() < 0.02


def test_the_centred_optimiser_reaches_the_likelihood_of_the_data():
    machine, y = BoltzmannMachine(4, 6), torch.eye(4)
    machine.start_from(y.mean(0))  # 2.25 nats
    machine.weight.data.normal_(std=0.3)
    likelihood, optimizer = MaximumLikelihood(bit_patterns(4)), CentredSGD(machine, y, rate=4.0)
    for _ in range(200):
        optimizer.zero_grad()
        likelihood(machine, y).backward()
        optimizer.step()
    assert likelihood(machine, y).item() == pytest.approx(torch.tensor(4).log().item(), abs=0.1)


def test_a_missing_label_is_drawn_from_the_model():
    model = RBM(RBMConfig(image_size=2, hidden=3, labels=("a", "b")))
    model.machine, bits = random_machine(), torch.ones(10_001, 4)
    v = model.visible(bits, torch.tensor([1] + [-1] * 10_000))
    assert v[0].tolist() == [1, 1, 1, 1, 0, 1]
    assert_close(v[1:, 4:].mean(0), (-model(bits[:1])[0]).softmax(0), atol=0.015, rtol=0)


def test_a_resumed_run_keeps_its_chains(tmp_path, monkeypatch):
    settings = {"hidden": 4, "image_size": 6, "steps": 14, "batch_size": 4, "annealing_steps": 5, "save_every": 0}
    train = partial(zoo.train, "rbm-mnist", write_digits(tmp_path / "data"), labeled_share=0.5, **settings)
    whole, step = train(), Trainer.step
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Trainer, "step", lambda self, batch: step(self, batch) if self.steps_done < 12 else 1 / 0)
        train(output=tmp_path / "run")
    assert_close(train(output=tmp_path / "run").state_dict(), whole.state_dict())
    assert not whole.config.reframe  # a user's pictures need not be writing
