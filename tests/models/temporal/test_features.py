from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score
from torch.testing import assert_close

import zoo
from family_data.temporal import training_data
from tiny import write_class_folders
from zoo.data.images import SAMPLES, read_whole
from zoo.data.store import Images
from zoo.models.sparse.photos import Photos
from zoo.models.temporal.banks import Bank, SlowSparseConfig
from zoo.models.temporal.feature_recipes import SLOW_SPARSE
from zoo.models.temporal.footage import Footage
from zoo.models.temporal.slowsparse import average_precision, tiles
from zoo.models.temporal.whatwhere import WhatWhere, WhatWhereConfig, drifting

CELLS = WhatWhereConfig(patch_size=4, components=10, atoms=12, cells=3, alpha=0.3, beta=0.5, frames=3)
FILTERS = SlowSparseConfig(patch_size=5, components=12, atoms=8, alpha=0.3, beta=0.7)


def energy(model, y, h, s):
    frames = (h @ model.A)[:, None] * s @ model.dictionary
    return 0.5 * (y - frames).square().sum() + CELLS.alpha * s.abs().sum() + CELLS.beta * h.sum()


def test_inference_ends_at_a_stationary_point_of_the_energy():
    model, y = WhatWhere(replace(CELLS, rounds=600)).requires_grad_(False), 2 * torch.randn(5, 3, 10)
    h, s = (code.requires_grad_() for code in model.infer(y))
    by_h, by_s = torch.autograd.grad(energy(model, y, h, s), (h, s))
    assert h.min() >= 0
    assert 0.1 < (s != 0).float().mean() < 0.9
    assert max(by_h[h > 0.01].abs().max(), by_s[s != 0].abs().max()) < 0.02
    assert by_s[s == 0].abs().max() < CELLS.alpha + 0.02


def test_the_loss_holds_that_energy():
    model, y = WhatWhere(CELLS), 2 * torch.randn(5, 3, 10)
    batch = model.training_batch(y)
    terms = model.loss(batch)
    assert_close(
        5 * (terms["reconstruction"] + terms["sparsity"]), energy(model, y, batch["h"], batch["s"]), rtol=1e-3, atol=0
    )


@given(st.integers(1, 3), st.integers(2, 5))
def test_a_window_drifts_steadily_and_never_stands_still(speed, frames):
    config = replace(CELLS, speed=speed, frames=frames)
    places = 100 * torch.arange(config.reach)[:, None] + torch.arange(config.reach)
    steps = drifting(places.expand(600, -1, -1), config).diff(dim=1)
    assert (steps == steps[:, :1, :1, :1]).all()
    every = range(-speed, speed + 1)
    assert set(steps.unique().tolist()) == {100 * down + across for down in every for across in every} - {0}


def test_the_shipped_what_outlasts_the_where_on_other_photos():
    model = zoo.from_pretrained("whatwhere-bsd")
    with model.inference():
        curves = model.curves(Photos([read_whole(SAMPLES / "cat.jpg", 1)]))
    assert curves["what"][2] < 0.8 * min(curves["where"][2], curves["where_magnitude"][2])


def test_the_slow_and_sparse_loss_by_brute_force():
    bank, x = Bank(FILTERS, "slow"), torch.randn(2, 1, 12, 12)
    h = bank(x).detach()
    rebuilt, norms = torch.zeros(2, 17, 17), torch.zeros(2, 2, 2, 2)
    for t, k, i, j in np.ndindex(*h.shape):
        rebuilt[t, 2 * i : 2 * i + 5, 2 * j : 2 * j + 5] += h[t, k, i, j] * bank.decoder[k, 0].detach()
    for t, k, i, j in np.ndindex(*norms.shape):
        norms[t, k, i, j] = h[t, 4 * k : 4 * k + 4, 2 * i : 2 * i + 4, 2 * j : 2 * j + 4].norm()
    error = (rebuilt[:, 2:14, 2:14] - x[:, 0]).square().sum()
    expected = error + FILTERS.alpha * h.sum() + FILTERS.beta * (norms[0] - norms[1]).abs().sum()
    assert_close(sum(bank.loss({"x": x}).values()) * x.numel(), expected)


@given(st.integers(0, 1000))
def test_average_precision_is_scikit_learns_with_ties_too(seed):
    features = torch.randint(3, (12, 4), generator=torch.Generator().manual_seed(seed)).float()
    relevant = (torch.arange(12)[:, None] - torch.arange(12)).abs() <= 2
    scores, others = features @ features.T, ~torch.eye(12, dtype=torch.bool)
    expected = np.mean([average_precision_score(relevant[i, others[i]], scores[i, others[i]]) for i in range(12)])
    assert average_precision(features, relevant) == pytest.approx(expected, abs=1e-6)


def test_tiles_keep_their_place_and_time():
    frame = np.kron([[0, 10]], np.ones((33, 32)))[:, :, None]
    clips = [Images.of((0, np.uint8(frame + start + t)) for t in range(3)) for start in (0, 20)]
    patches, tracks, times = tiles(Footage(clips))
    assert_close(255 * patches.mean((1, 2, 3)), (10 * tracks + times).float())
    assert len(patches) == 12


def test_cifar_is_used_only_with_the_recipes_own_data(tmp_path, monkeypatch):
    data, settings = training_data("", tmp_path / "clips"), SLOW_SPARSE.tiny | {"steps": 2}
    monkeypatch.setenv("ZOO_DATA", str(tmp_path))
    settings["rivals"] = ["supervised", "drlim", "group"]
    assert list(zoo.train(SLOW_SPARSE, data, **settings).banks) == ["slow", "drlim", "group"]
    for split in ("train", "test"):
        write_class_folders(tmp_path / "cifar10" / split)
    own = replace(SLOW_SPARSE, dataset=replace(SLOW_SPARSE.dataset, sizes={"train": 16, "test": 8}))
    assert {"probe_slow", "probe_supervised", "retrieval_pixels"} <= zoo.train(
        own, data, **settings
    ).measurement.results.keys()
