import math
from collections import defaultdict
from itertools import groupby, pairwise, product

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from zoo import ZooError
from zoo.models.energy import losses
from zoo.models.energy.chain import CRF, Chain
from zoo.models.energy.reader import edit_distance
from zoo.models.energy.strings import Strings
from zoo.models.energy.strips import Task, side_by_side


def random_crf(states):
    crf = CRF(states).double().requires_grad_(False)
    for parameter in crf.parameters():
        parameter.normal_()
    return crf


def spelling_energy(crf, string):
    ends = crf.start[string[0]] + crf.end[string[-1]] if string else 0
    return ends + sum(crf.transitions[pair] for pair in pairwise(string))


@pytest.fixture(params=[128, 0], ids=["numba", "torch"])
def both_paths(request, monkeypatch):
    monkeypatch.setattr("zoo.models.energy.chain.MOST_LOOP_STATES", request.param)


@pytest.mark.parametrize("beta", [0.5, math.inf])
def test_the_gradient_of_the_free_energy(both_paths, beta):
    tables = [torch.randn(shape).double().requires_grad_() for shape in ((2, 3, 3), (3, 3), (3,), (3,))]
    assert torch.autograd.gradcheck(lambda *tables: Chain(*tables, torch.tensor([3, 2])).free_energy(beta), tables)


def test_tied_paths_give_one_whole_path(both_paths):
    chain = Chain(torch.zeros(1, 5, 2), torch.eye(2), torch.zeros(2), torch.zeros(2))
    assert chain.best().diff().abs().tolist() == [[1] * 4]


@given(st.lists(st.integers(1, 4), min_size=1, max_size=3), st.integers(2, 3), st.integers(0, 99))
def test_a_padded_chain_equals_enumeration(both_paths, lengths, states, seed):
    torch.manual_seed(seed)
    crf, unary = random_crf(states), torch.randn(len(lengths), 4, states).double()
    for row, length in enumerate(lengths):
        unary[row, length:] = math.nan
    chain = crf(unary, torch.tensor(lengths))
    best, marginals, other = chain.best(), chain.marginals(), torch.randint(states, (len(lengths), 4))
    for row, length in enumerate(lengths):
        paths = list(product(range(states), repeat=length))
        E = torch.stack([unary[row, range(length), path].sum() + spelling_energy(crf, path) for path in paths])
        expected = ((-E).softmax(0)[:, None, None] * F.one_hot(torch.tensor(paths), states)).sum(0)
        assert_close(chain.free_energy()[row], -(-E).logsumexp(0))
        assert_close(marginals[row], F.pad(expected, (0, 0, 0, 4 - length)))
        assert best[row].tolist() == [*paths[E.argmin()], *[-1] * (4 - length)]
        for y in (best, other):
            right = torch.tensor([list(path) == y[row, :length].tolist() for path in paths])
            assert_close(chain.energy(y)[row], E[right][0])
            assert_close(chain.lowest_wrong(y)[row], E[~right].min())


@pytest.mark.parametrize("loss", [losses.nll, losses.hinge])
def test_a_convnet_and_its_transitions_learn_together(loss):
    y = (torch.randint(3, (64, 1)) + torch.arange(6)) % 3
    x = (F.one_hot(y) + 0.6 * torch.randn(64, 6, 3)).mT
    net, crf = nn.Conv1d(3, 3, 1), CRF(3)
    optimizer = torch.optim.Adam([*net.parameters(), *crf.parameters()], 0.1)
    for _ in range(40):
        optimizer.zero_grad()
        loss(crf(net(x).mT), y).backward()
        optimizer.step()
    assert (crf(net(x).mT).best() == y).float().mean() > 0.95 > 0.85 > (x.argmax(1) == y).float().mean()


@given(st.integers(1, 4), st.integers(0, 99))
def test_strings_sum_over_their_segmentations(frames, seed):
    torch.manual_seed(seed)
    crf, unary = random_crf(2), torch.randn(1, 4, 3).double()
    energies = defaultdict(list)
    for path in product(range(3), repeat=frames):
        string = tuple(symbol for symbol, _ in groupby(path) if symbol != 2)
        energies[string].append(unary[0, range(frames), path].sum() + spelling_energy(crf, string))
    free = torch.stack([-(-torch.stack(each)).logsumexp(0) for each in energies.values()])
    padded = torch.tensor([[*string, *[-1] * (4 - len(string))] for string in energies])
    strings = Strings(unary.expand(len(padded), -1, -1), crf, torch.full((len(padded),), frames))
    assert_close(strings.energy(padded), free)
    assert_close(strings.free_energy()[0], -(-free).logsumexp(0))
    assert tuple(s for s in strings.best()[0].tolist() if s >= 0) == min(energies, key=lambda s: min(energies[s]))


def test_with_no_transitions_it_is_ctc():
    log_p, lengths = torch.randn(3, 20, 6).log_softmax(2), torch.tensor([20, 11, 16])
    y = torch.tensor([[1, 1, 4, 0], [2, -1, -1, -1], [3, 0, 3, -1]])
    expected = F.ctc_loss(log_p.transpose(0, 1), y.clamp(min=0), lengths, (y >= 0).sum(1), blank=5, reduction="none")
    assert_close(losses.nll(Strings(-log_p, CRF(5), lengths), y), expected.mean())


def test_bad_lengths_are_refused():
    with pytest.raises(ZooError, match="lengths from 1 to 4"):
        CRF(3)(torch.zeros(2, 4, 3), torch.tensor([0, 4]))


def test_the_task_follows_its_chain():
    strings = Task(shortest=2, longest=3).strings(20_000, 10)
    shares = ((strings[:, 1] - strings[:, 0]) % 10).bincount() / 20_000
    assert_close(shares, torch.tensor([0.01, 0.46, 0.01, 0.46, *[0.01] * 6]), atol=0.01, rtol=0)
    assert (strings[:, 2] < 0).float().mean() == pytest.approx(0.5, abs=0.02)


def test_a_strip_holds_all_the_ink_in_order():
    glyphs = torch.zeros(2, 3, 28, 28)
    for place in range(3):
        glyphs[:, place, place, 10:18] = 1
    pixels, widths = side_by_side(glyphs, torch.tensor([[True] * 3, [True, True, False]]))
    assert pixels[:, 0, :3].sum(2).tolist() == [[8, 8, 8], [8, 8, 0]]
    assert (pixels[0, 0, :3].argmax(1).diff() >= 7).all()
    assert not pixels[1, ..., widths[1] :].any()


def test_edit_distance():
    assert [edit_distance(*pair) for pair in (("kitten", "sitting"), ("", "12"), ("123", "13"))] == [3, 2, 1]
