import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax
from torch.testing import assert_close

import zoo
from zoo.core.errors import ZooError
from zoo.models.memory.turing import TuringConfig, TuringMachine, address, heads_from, unit, write


@given(st.integers(0, 1000), st.integers(3, 9))
def test_addressing_is_the_papers_four_steps(seed, slots):
    random = np.random.default_rng(seed)
    head, memory, previous = random.normal(size=10), random.normal(size=(slots, 4)), random.dirichlet([1] * slots)
    key, beta, g, s, gamma = (
        head[:4],
        np.logaddexp(0, head[4]),
        expit(head[5]),
        softmax(head[6:9]),
        1 + np.logaddexp(0, head[9]),
    )
    content = softmax(beta * memory @ key / np.linalg.norm(memory, axis=1) / np.linalg.norm(key))
    gated = g * content + (1 - g) * previous
    shifted = np.array([sum(s[by + 1] * gated[(i - by) % slots] for by in (-1, 0, 1)) for i in range(slots)])
    head, memory, previous = (torch.from_numpy(x)[None] for x in (head, memory, previous))
    ours = address(heads_from(head[None])[0], unit(memory), previous)[0]
    assert ours.numpy() == pytest.approx(shifted**gamma / (shifted**gamma).sum(), abs=1e-8)


def test_a_write_erases_and_then_adds():
    memory, w = torch.full((1, 3, 2), 4.0), torch.tensor([[1, 0.5, 0]])
    written = write(memory, w, torch.tensor([[1.0, 0]]), torch.tensor([[1.0, 2]]))
    assert_close(written[0], torch.tensor([[1, 6], [2.5, 5], [4, 4]]))


def test_very_sharp_heads_keep_the_gradients_finite():
    model = TuringMachine(TuringConfig(controller="lstm", hidden=5, width=3))
    model.heads.weight.data *= 1000
    model.loss({"bits": torch.randint(2, (2, 3, 8)).float(), "tape": torch.empty(7)})["copy"].backward()
    assert all(weights.grad.isfinite().all() for weights in model.parameters())


def test_the_shipped_machine_copies_text_longer_than_it_trained_on():
    model = zoo.from_pretrained("ntm-copy")
    for text in ("x", "Größer als zwanzig Bytes, und doch heil: 猫", "aa" * 30):
        assert model.predict(text) == text
    for text in ("", "x" * 121):
        with pytest.raises(ZooError, match="from 1 to 120 bytes"):
            model.predict(text)
