"""The pose model as users meet it: their photos, their labels, and training in stages."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from torch.testing import assert_close

import zoo
from family_data.pose import write_people
from zoo.core.errors import ZooError
from zoo.models.pose.figures import SAMPLE, detection_rates
from zoo.models.pose.panda.render import rendered_people
from zoo.models.pose.people import framed, load_people
from zoo.models.pose.recipes import LSP, PeopleFeed
from zoo.models.pose.skeleton import JOINTS
from zoo.models.pose.stages import trained_in_stages
from zoo.models.pose.windows import to_window
from zoo.training.run import Run
from zoo.training.trainer import Trainer

TINY = LSP.tiny | {"steps": 2}


@pytest.fixture(scope="module")
def model():
    return zoo.from_pretrained("pose-lsp")


def points(answer):
    return np.array([[joint["x"], joint["y"]] for joint in answer])


def test_it_finds_a_person_off_centre_in_the_photos_own_pixels(model):
    figure, photo = rendered_people(3, 256, 0, "sample"), Image.new("RGB", (900, 300), (90, 140, 70))
    photo.paste(Image.fromarray(figure.pictures[2].numpy()), (590, 30))
    searched, unsearched = (model.predict(photo, search=search) for search in (True, False))
    assert [joint["label"] for joint in searched] == list(JOINTS)
    truth = figure.joints[2].numpy() + np.array([590, 30])
    near, far = (np.median(np.linalg.norm(points(answer) - truth, axis=1)) for answer in (searched, unsearched))
    assert near < 15 < far


def test_scores_are_low_where_there_is_nobody(model):
    person, nobody = model.predict([SAMPLE, Image.new("RGB", (600, 600), "white")], search=False)
    assert all(0 <= joint["score"] <= 1 for joint in person + nobody)
    assert np.mean([joint["score"] for joint in nobody]) < np.mean([joint["score"] for joint in person]) / 2


def test_a_photo_is_read_upright_and_a_bad_one_does_not_stop_the_rest(model, tmp_path):
    photo, exif = Image.open(SAMPLE).crop((0, 0, 400, 512)), Image.Exif()
    exif[0x0112] = 6
    photo.rotate(90, expand=True).save(tmp_path / "turned.png", exif=exif)
    with pytest.warns(UserWarning, match="missing.jpg"):
        turned, missing, dot = model.predict(
            [tmp_path / "turned.png", "missing.jpg", Image.new("L", (1, 1))], search=False
        )
    assert turned == model.predict(photo, search=False)
    assert missing == [] and np.isfinite(points(dot)).all()


def test_the_command_line_names_joints_and_draws_them(cli, tmp_path):
    quick = ["predict", "pose-lsp", SAMPLE, "--set", "search=false"]
    assert "left wrist (" in cli(*quick)[1]
    neck = json.loads(cli(*quick, "--json")[1])[0]["predictions"][JOINTS.index("neck")]
    assert cli(*quick, "--output", tmp_path / "out.png")[0] == 0
    drawn = Image.open(tmp_path / "out.png")
    assert drawn.size == (512, 512) and drawn.getpixel((round(neck["x"]), round(neck["y"]))) == (255, 255, 255)


def test_framing_keeps_a_point_on_its_spot():
    picture = np.zeros((301, 130, 3), np.uint8)
    picture[200:221, 30:51] = 255
    square, window = framed(picture, 64)
    light = np.where(np.abs(np.arange(64) - 32) < 12, square[..., 0], 0).astype(float)
    centre = [(light.sum(axis) * np.arange(64)).sum() / light.sum() for axis in (0, 1)]
    assert to_window(torch.tensor([[40.0, 210.0]]), window)[0].tolist() == pytest.approx(centre, abs=0.1)


def test_parquet_rows_keep_hidden_joints_and_drop_unlabelled_ones(tmp_path):
    import datasets

    joints = [[3.0, 4.0, 0.0], [-1.0, -1.0, 0.0], *[[1.0, 1.0, 1.0]] * 12]
    table = datasets.Dataset.from_dict({"image": [Image.new("RGB", (10, 16))], "joints": [joints]})
    table.to_parquet(tmp_path / "train-00000.parquet")
    assert_close(
        load_people(tmp_path, "train", 16).joints[0, :2], torch.tensor([[6, 4], [torch.nan] * 2]), equal_nan=True
    )


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n").rstrip(),
        lambda text: text.replace(",", ", ").replace("right ankle x", "Right_Ankle_X") + ",,,\n",
    ],
)
def test_a_sheet_as_people_save_it_reads_like_a_clean_one(change, tmp_path):
    people = write_people(tmp_path, "train", 2)
    (tmp_path / "train.csv").write_bytes(change((tmp_path / "train.csv").read_text()).encode())
    read = load_people(tmp_path, "train", 42, attributes=True)
    assert_close((read.pictures, read.joints, read.attributes), (people.pictures, people.joints, people.attributes))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (",", ";", "commas"),
        ("neck x", "nape x", "lacks the column 'neck x'"),
        ("neck x", "neck y", "two columns"),
        ("train1.png,", "train1.png,x", "line 3: right ankle x must be a number"),
        ("train1.png,", "train1.png,1,", "line 3, has 36 cells"),
        (".png", ".jpg", "no readable image"),
    ],
)
def test_a_faulty_sheet_is_named(old, new, message, tmp_path):
    write_people(tmp_path, "train", 2)
    (tmp_path / "train.csv").write_text((tmp_path / "train.csv").read_text().replace(old, new))
    with pytest.raises(ZooError, match=message):
        load_people(tmp_path, "train", 42)


def test_held_out_pictures_are_favoured_ones_and_are_never_trained_on(tmp_path):
    people = write_people(tmp_path, "train", 14)
    people = type(people)(people.pictures, people.joints, np.array(["lsp"] * 10 + ["more"] * 4), people.attributes)
    train, held = PeopleFeed(repeats=3).split(people)
    assert (len(train), held.sources.tolist()) == (8 * 3 + 4, ["lsp"] * 2)
    assert not (train.pictures[:, None] == held.pictures).flatten(2).all(2).any()


@pytest.mark.parametrize("alone", [True, False])
def test_each_stage_changes_only_its_own_parts(alone, tmp_path):
    people, recipe = write_people(tmp_path, "train", 4), LSP.with_settings(TINY | {"cascade_alone": alone})
    before, changed = {}, {}
    stages = trained_in_stages(recipe.config, recipe.feed, recipe.training, people, None, Run(torch.device("cpu"), {}))
    for stage, model in stages:
        now = {name: x.clone() for name, x in model.net.state_dict().items()}
        changed[stage] = {
            name.split(".")[0] for name, x in now.items() if name not in before or (x != before[name]).any()
        }
        before = now
    assert changed == {
        "detector": {"detector"},
        "spatial": {"spatial"},
        "joint": {"detector", "spatial"},
        "cascade": {"cascade"} if alone else {"detector", "spatial", "cascade"},
    }
    arms = detection_rates(errors := model.errors(people)).axes[0]
    assert arms.lines[0].get_ydata()[-1] == pytest.approx(model.score(people)["pck_elbow"]) and len(errors) == 4


def test_a_run_that_is_broken_in_a_later_stage_resumes_to_the_same_weights(tmp_path, monkeypatch):
    write_people(tmp_path, "train", 5)
    whole, step = zoo.train(LSP, tmp_path, **TINY), Trainer.step
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Trainer, "step", lambda self, batch: 1 / 0 if self.model.net.cascade else step(self, batch))
        zoo.train(LSP, tmp_path, output=tmp_path / "run", **TINY)
    assert zoo.train(LSP, tmp_path, output=tmp_path / "run", **TINY).digest() == whole.digest()
    assert whole.record.dataset is None
