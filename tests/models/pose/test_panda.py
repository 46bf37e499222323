import numpy as np
import pytest
import torch
from sklearn.svm import LinearSVC
from torch.testing import assert_close

import zoo
from family_data.pose import write_people
from zoo.core.errors import ZooError
from zoo.data.images import to_pixels
from zoo.models.pose.panda.model import Panda, mean_precision
from zoo.models.pose.panda.parts import ENDS, REACH, part_windows
from zoo.models.pose.panda.recipes import RENDERED, fit_svms
from zoo.models.pose.panda.render import ATTRIBUTES, rendered_people
from zoo.models.pose.windows import to_window

TINY = RENDERED.tiny | {"steps": 2}
CONFIG = RENDERED.with_settings(TINY).config


@pytest.fixture(scope="module")
def people():
    return rendered_people(24, 42, 0, "train")


def test_a_parts_joints_land_on_the_same_spots_whatever_the_pose(people):
    spots = to_window(people.joints[:, ENDS], part_windows(people.joints, 32))
    expected = torch.tensor([[15.5, 15.5 + 16 / REACH], [15.5, 15.5 - 16 / REACH]])
    assert_close(spots, expected.expand_as(spots), atol=1e-3, rtol=0)


def test_splits_share_no_figure_and_repeat_exactly(people):
    assert_close(rendered_people(2, 42, 0, "train").pictures, people.pictures[:2])
    assert torch.cdist(rendered_people(24, 42, 0, "test").joints.flatten(1), people.joints.flatten(1)).min() > 1


def test_missing_parts_are_zeros_and_unknown_labels_teach_nothing(people):
    model, found, truth = Panda(CONFIG), torch.ones(24, 6, dtype=torch.bool), people.attributes.clone()
    found[:, 2], truth[:, 1] = False, torch.nan
    views = model.views(to_pixels(people.pictures), people.joints, found)
    assert model.features(views).any(2).any(0).tolist() == [True, True, False, True, True, True, True]
    sum(model.loss(views | {"attributes": truth}).values()).backward()
    assert model.nets[0].logits.bias.grad.bool().tolist() == [True, False, True, True, True, True]
    assert not model.nets[2].logits.bias.grad.any()


def test_margins_are_scikit_learns(people):
    model = Panda(CONFIG).eval()
    fit_svms(model, people, 1.0)
    features = model.read(people.pictures)[0]
    for reader, read in enumerate([features.flatten(1), features[:, :6].flatten(1), features[:, 6]]):
        expected = LinearSVC(dual=False).fit(read, people.attributes[:, 3]).decision_function(read)
        assert model.margins(features)[:, reader, 3].numpy() == pytest.approx(expected, abs=1e-3)


def test_average_precision_passes_over_unknown_labels():
    margins, truth = torch.tensor([[4.0], [3], [2], [1]]), torch.tensor([[1], [torch.nan], [0], [1]])
    assert mean_precision(margins, truth) == pytest.approx(100 * (1 + 2 / 3) / 2)


def test_it_learns_a_users_own_attributes(tmp_path):
    write_people(tmp_path, "train", 24)
    sheet = tmp_path / "train.csv"
    sheet.write_text(sheet.read_text().replace("hat", "Helmet"))
    model = zoo.train(RENDERED, tmp_path, **TINY)
    assert {entry["label"] for entry in model.predict(tmp_path / "train0.png")} == {"helmet", *ATTRIBUTES[1:]}
    assert model.record.dataset is None and "rendered" not in model.measurement.protocol
    sheet.write_text(sheet.read_text().replace(",1\n", ",0\n"))
    with pytest.raises(ZooError, match="'long trousers' needs training pictures with it"):
        zoo.train(RENDERED, tmp_path, **TINY)


def test_the_checkpoint_names_the_attributes_of_new_figures():
    people = rendered_people(12, 128, 1, "new")
    answers = zoo.from_pretrained("panda-rendered").predict(people.pictures)
    said = [[{entry["label"]: entry["score"] for entry in answer}[x] > 0 for x in ATTRIBUTES] for answer in answers]
    assert np.mean(said == people.attributes.numpy()) > 0.88
