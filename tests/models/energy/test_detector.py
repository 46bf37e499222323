import json

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import zoo
from zoo import ZooError
from zoo.models.energy.autoencoders import AutoEncoder
from zoo.models.energy.detector_recipes import fit_energy
from zoo.models.energy.methods import METHODS
from zoo.models.energy.points import auc
from zoo.models.energy.spiral import PANELS
from zoo.models.energy.vectors import read_vectors

ROWS = [[1.5, -2.0], [0.25, 1000.0]]


def near_a_line(dimensions, count=400):
    """Rows in mixed units, and anomalies whose columns each look normal."""
    random = np.random.default_rng(0)
    rows = (random.normal(size=(count, 1)) + 0.1 * random.normal(size=(count, dimensions))) * 10.0 ** np.arange(
        dimensions
    )
    return rows + 1e9, random.permuted(rows, axis=0) + 1e9


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_every_method_finds_anomalies(method):
    normal, anomalous = near_a_line(2 if method == "likelihood" else 5)
    model = fit_energy(normal[:300], method, steps=100, width=32, batch_size=64)
    assert auc(model.energy(normal[300:]), model.energy(anomalous)) > 0.85


@pytest.mark.parametrize("method", ["nce", "score_matching", "contractive"])
def test_a_users_own_net_is_trained_in_place(method, tmp_path):
    normal, anomalous = near_a_line(3)
    net = nn.Sequential(nn.Linear(3, 32), nn.SiLU(), nn.Linear(32, 1))
    net = AutoEncoder(net, nn.Linear(1, 3)) if method == "contractive" else net
    before = next(net.parameters()).clone()
    model = fit_energy(normal, method, net, steps=100, learning_rate=0.05)
    assert auc(model.energy(normal), model.energy(anomalous)) > 0.9
    assert not torch.equal(before, next(net.parameters()))
    with pytest.raises(ZooError, match="state_dict"):
        model.save_pretrained(tmp_path)


def test_from_a_csv_file_to_its_outliers(cli, tmp_path):
    normal, _ = near_a_line(3)
    table = pd.DataFrame(normal, columns=["a", "b", "$c^"]).assign(constant=7)
    table.to_csv(tmp_path / "normal.csv")
    table.loc[41, "a"] += 3
    table.assign(id="x").iloc[:, ::-1].to_csv(tmp_path / "new.csv", index=False)
    assert cli("train", "detector", "--data", tmp_path / "normal.csv", "--output", tmp_path / "model")[0] == 0
    out = cli("run", tmp_path / "model", "outliers", tmp_path / "new.csv", "top=1", "--json")[1]
    assert json.loads(out)[0]["predictions"][0]["label"] == "row 42"
    assert cli("predict", tmp_path / "model", tmp_path / "new.csv", "--output", tmp_path / "energies.npy")[0] == 0
    model = zoo.from_pretrained(tmp_path / "model")
    np.testing.assert_allclose(np.load(tmp_path / "energies.npy"), model.energy(table.iloc[:, ::-1]), rtol=1e-4)
    assert model.record.dataset is None
    assert cli("show", tmp_path / "model", tmp_path / "new.csv", "--output", tmp_path / "figure.png")[0] == 0


def test_mistakes_are_named():
    normal, _ = near_a_line(5)
    for mistake, message in [
        (lambda: fit_energy(normal, "likelihood"), "5 dimensions"),
        (lambda: fit_energy(normal, "pca", units=6), "at most 5"),
        (lambda: fit_energy(normal, "gmm", nn.Linear(5, 1)), "fixed by the method"),
        (lambda: fit_energy(normal, "nce", nn.Linear(5, 2)), "one energy a row"),
        (lambda: fit_energy(normal, "sparse", nn.Linear(5, 1)), "AutoEncoder"),
        (lambda: fit_energy(np.full((20, 2), 0.1)), "the same"),
        (lambda: fit_energy(normal, "pca").energy(normal[:, :4]), "rows of 5"),
        (lambda: fit_energy([[1, 2], [np.nan, 3]]), "row 2"),
    ]:
        with pytest.raises(ZooError, match=message):
            mistake()


@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2\n0.25,1e3",
        '\ufeff"a","b"\r\n"1.5", "-2"\r\n\r\n.25,1000\r\n,\r\n',
        "Readings\na;b\n1,5;-2\n0,25;1000\n",
        "# saved by NumPy\n1.5   -2\n0.25 1000\n",
        "a\tb\t\n1.5\t-2\t\n0.25\t1000\t\n",
        "0,1\n1.5,-2\n0.25,1000\n",
        ",0,1\n0,1.5,-2\n1,0.25,1000\n",
    ],
)
def test_tables_as_people_save_them(text, tmp_path):
    (tmp_path / "rows.csv").write_bytes(text.encode())
    assert read_vectors(tmp_path / "rows.csv").rows.tolist() == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,oops\n2,3\n", "line 1, column 2"),
        ("a,b\n1,2\n3,\n", "line 3, column 2"),
        ("a,b\n1,2\n3\n", "line 3, has 1"),
        ("a;b\n1,234;2\n", "'1,234'"),
        ("a,b\n1,nan\n", "finite"),
        ("a,b\nNA,NA\n1,2\n", "line 2, column 1"),
        ("a,b\n", "no row"),
        ("#N/A,2\n1,2\n", "line 1, column 1"),
        ("0,5;1.234\n", "'1.234'"),
    ],
)
def test_doubtful_tables_are_refused(text, message, tmp_path):
    (tmp_path / "rows.csv").write_text(text)
    with pytest.raises(ZooError, match=message):
        read_vectors(tmp_path / "rows.csv")


def test_the_spiral_draws_every_method():
    assert {panel.config.method for panel in PANELS.values()} == set(METHODS)


@pytest.mark.slow
def test_what_bends_follows_the_spiral():
    results = zoo.train("spiral", panels=["pca", "gmm", "nce"], steps=500).measurement.results
    assert results["pca"] < 80 < 97 < min(results["gmm"], results["nce"]) < results["true_density"]
