from random import Random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import zoo
from zoo.core.errors import ZooError
from zoo.models.memory import stack_loops
from zoo.models.memory.patterns import PATTERNS, stream
from zoo.models.memory.stack_model import StackRNN
from zoo.models.memory.stack_rnn import StackConfig, StackNet

configs = st.builds(
    StackConfig,
    memory=st.sampled_from(["stack", "list", "rnn"]),
    hidden=st.integers(1, 11),
    stacks=st.integers(1, 3),
    depth=st.integers(1, 3),
    no_op=st.booleans(),
    recurrent=st.booleans(),
)


@given(configs, st.integers(2, 40))
def test_the_loops_give_the_pytorch_models_loss_and_gradient(config, steps):
    net, symbols, counted = StackNet(config, 3), torch.randint(3, (steps + 1,)), torch.rand(steps) < 0.8
    losses = F.cross_entropy(net(symbols[None, :-1])[0], symbols[1:], reduction="none")
    (losses * counted).sum().backward()

    weights, symbols = net.arrays(), symbols.numpy()
    grads, spare = tuple(map(np.zeros_like, weights)), net.trace(symbols[:-1], False, history=False)
    trace = net.trace(symbols[:-1], rounding=False)
    loss = stack_loops.backward(weights, symbols[:-1], symbols[1:], counted.numpy(), trace, grads, spare)
    assert loss == pytest.approx((losses * counted).sum().item(), rel=1e-4)
    for ours, theirs in zip(grads, net.parameters(), strict=True):
        if theirs.requires_grad:
            assert_close(torch.from_numpy(ours), theirs.grad, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("memory", ["stack", "list"])
def test_rounded_it_is_a_net_with_python_lists(memory):
    net = StackNet(StackConfig(memory=memory, stacks=2, hidden=6, no_op=True), 3).requires_grad_(False)
    net.U *= 5
    net.A -= net.A.mean(1, keepdim=True)  # so that every action is taken
    symbols, before, after, expected, taken = torch.randint(3, (200,)), [[], []], [[], []], [], set()
    for x in symbols:
        h = torch.sigmoid(net.U[x] + torch.tensor([v for cells in after for v in [*cells, -1.0, -1.0][:2]]) @ net.P)
        expected.append(net.V @ h)
        for s, choice in enumerate((net.A @ h).view(2, -1).argmax(1)):
            taken.add(action := net.config.actions[choice])
            if action in ("push", "insert"):
                after[s].insert(0, torch.sigmoid(net.D[s] @ h).item())
            elif action in ("pop", "left"):
                before[s].append(after[s].pop(0) if after[s] else -1.0)
            elif action == "right":
                after[s].insert(0, before[s].pop() if before[s] else -1.0)
    assert taken == set(net.config.actions)
    assert_close(net(symbols[None], rounding=True)[0], torch.stack(expected))
    assert_close(torch.from_numpy(net.logits(symbols.numpy(), rounding=True)), torch.stack(expected))


def test_the_optimiser_is_pytorchs_adamw_with_clipping():
    theirs = torch.nn.Parameter(torch.randn(20))
    optimizer = torch.optim.AdamW([theirs], 0.1, betas=(0.9, 0.99), weight_decay=0.3)
    ours, (mean, square) = theirs.detach().numpy().copy(), np.zeros((2, 20), np.float32)
    for step in range(1, 6):
        theirs.grad = step * torch.randn(20)
        stack_loops.adam(ours, theirs.grad.numpy().copy(), mean, square, step, 0.1, 0.3, 10.0)
        torch.nn.utils.clip_grad_norm_(theirs, 10)
        optimizer.step()
    assert_close(torch.from_numpy(ours), theirs.detach(), atol=1e-4, rtol=1e-4)


def shown(name, sizes, seed=0):
    """Determined symbols in capitals."""
    symbols, determined = stream(PATTERNS[name], sizes, Random(seed))
    letters = [PATTERNS[name].alphabet[symbol] for symbol in symbols]
    return "".join(letter.upper() if fixed else letter for letter, fixed in zip(letters, determined, strict=True))


def test_all_after_the_first_b_is_determined_and_so_is_the_next_a():
    assert shown("anbn", [2, 3]) == "AabBAaabBBA"
    assert shown("anb2n", [2]) == "AabBBBA"
    assert shown("anbncndn", [2]) == "AabBCCDDA"
    assert shown("anbmcnm", [3]) in ("AabcCCA", "AbbcCCA")


@given(st.integers(2, 70), st.integers(0, 100))
def test_sums_and_reversals_are_right(n, seed):
    x, y, total = shown("addition", [n], seed).rstrip(".").replace("+", "=").split("=")
    assert (len(x + y), int(x, 2) + int(y, 2)) == (n, int(total[::-1], 2))
    word, reverse = shown("reversal", [n], seed).rstrip(".").split("=")
    assert (len(word), word[::-1].upper()) == (n, reverse)


def test_a_net_that_cannot_count_solves_nothing():
    model = StackRNN(StackConfig(patterns=("anbn",), memory="rnn", hidden=2))
    U, R, _, _, _, V = model.nets["anbn"].parameters()
    U.data, V.data, R.data = 20 * torch.eye(2) - 10, torch.eye(2), torch.zeros(2, 2)  # repeats the last symbol
    assert model.evaluate()["solved"] == 0
    with pytest.raises(ZooError, match="lost count"):
        model.predict("aaab")


@pytest.mark.parametrize("memory", ["stack", "list", "lstm"])
def test_a_continuation_is_the_likeliest_symbol_at_each_step(memory):
    net = StackRNN(StackConfig(memory, ("anbncndn",), hidden=6, rounding=False)).nets["anbncndn"]
    for weights in net.parameters():
        weights.data.normal_(0, 3)
    following = list(net.continuation(np.array([0, 0, 1]), 12))
    assert net(torch.tensor([[0, 0, 1, *following]]))[0, 2:-1].argmax(1).tolist() == following


def test_training_learns_to_count_far_beyond_its_sizes():
    assert zoo.train("stack-rnn", patterns=["anbn"], steps=1000).measurement.results["solved"] == 100


@given(st.integers(1, 2**20), st.integers(1, 2**20))
def test_the_shipped_adder_agrees_with_python(x, y):
    total = zoo.from_pretrained("stack-rnn-addition").predict(f"{x:b} + {y:b} =").partition("=")[2]
    assert int(total[::-1], 2) == x + y


@pytest.mark.parametrize("name", ["stack-rnn", "list-rnn"])
def test_the_shipped_nets_continue_what_is_typed(name):
    model = zoo.from_pretrained(name)
    assert model.predict("A A A B\n") == "aaabbb"
    assert model.predict("a" * 333 + "bb", "anbncndn") == "".join(letter * 333 for letter in "abcd")
    assert model.predict("aabbbc") == "aabbbccccc"
    for start in ("aaa", "aabbbbbbb", "xyz", ""):
        with pytest.raises(ZooError, match="give a start like aaab"):
            model.predict(start)
    with pytest.raises(ZooError, match="at most"):
        model.predict("a" * 10**6 + "b")
