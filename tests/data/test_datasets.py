import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tiny import write_class_folders
from zoo import ZooError
from zoo.data.augment import Augmentation
from zoo.data.datasets import load_images
from zoo.data.feed import Feed
from zoo.data.step import Step
from zoo.data.store import Images


def load(source, split="train"):
    return load_images(source, split, 16, 3)


def test_a_folder_is_read_as_a_person_would(tmp_path, caplog):
    write_class_folders(
        tmp_path, 2, dict.fromkeys(["cafe\u0301 noir", "test", "猫", ".ipynb_checkpoints", "__MACOSX"], 0)
    )
    cats = tmp_path / "猫"
    (cats / "2019").mkdir()
    (cats / "loop").symlink_to(cats)
    for name in ["2019/deep.PNG", "._hidden.png"]:
        shutil.copy(cats / "0.png", cats / name)
    for name in ["Thumbs.db", "notes.txt", "broken.jpg"]:
        (cats / name).write_text("x")
    images = load(tmp_path)
    assert images.names == ("café noir", "test", "猫")
    assert images.labels.tolist() == [0, 0, 1, 1, 2, 2, 2]
    assert "broken.jpg" in caplog.text
    assert load(tmp_path, "test") is load(tmp_path, "unlabeled") is None


def test_a_class_may_be_called_train(tmp_path):
    write_class_folders(tmp_path, 1, dict.fromkeys(["car", "train", "unlabeled"], 0))
    assert load(tmp_path).names == ("car", "train")
    assert len(load(tmp_path, "unlabeled")) == 1


def test_splits_are_matched_by_class_name(tmp_path):
    write_class_folders(tmp_path / "Train", 1)
    write_class_folders(tmp_path / "val", 1, {"red": 0})
    assert load(tmp_path, "validation").named(load(tmp_path).names).labels.tolist() == [1]
    with pytest.raises(ZooError, match="'red'"):
        load(tmp_path, "validation").named(["blue", "green"])


def test_an_empty_class_and_a_missing_folder_are_named(tmp_path):
    (write_class_folders(tmp_path, 1) / "green").mkdir()
    with pytest.raises(ZooError, match="green"):
        load(tmp_path)
    with pytest.raises(ZooError, match=r"no folder .*absent"):
        load(tmp_path / "absent")


@pytest.mark.parametrize("class_labels", [True, False])
def test_parquet(tmp_path, monkeypatch, class_labels):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    pictures = [Image.new("L", (20, 16), shade) for shade in (10, 20, 30)]
    table = datasets.Dataset.from_dict({"img": pictures, "label": ["dog", "cat", "dog"]})
    table = table.cast_column("label", datasets.ClassLabel(names=["dog", "cat"])) if class_labels else table
    table.to_parquet(tmp_path / "pets" / "train-00000.parquet")
    images = load(tmp_path / "pets")
    assert [images.names[i] for i in images.labels] == ["dog", "cat", "dog"]
    assert images.read()[:, 0, 0, 0].tolist() == [10, 20, 30]


def test_the_parts_of_a_split_are_balanced_and_disjoint():
    images = Images.of(((i % 3, np.full(1, i, np.uint8)) for i in range(30)), ("a", "b", "c"))
    labeled, unlabeled, validation = Feed(validation=6, labeled=9).split(images, seed=1)
    assert labeled.labels.bincount().tolist() == [3, 3, 3]
    assert validation.labels.bincount().tolist() == [2, 2, 2]
    assert sorted(Images.pooled(labeled, unlabeled, validation).read()[:, 0].tolist()) == list(range(30))


@given(st.integers(1, 40), st.integers(1, 12), st.integers(1, 3))
def test_each_epoch_has_each_example_once_over_all_processes(count, share, processes):
    batch = share * processes
    rows = [Step(i, count, 0, p, processes).rows(count, batch) for i in range(count) for p in range(processes)]
    assert torch.cat(rows).bincount().tolist() == [batch] * count


@pytest.mark.parametrize("channels", [1, 3])
def test_views_are_pixels_and_leave_their_input_alone(channels):
    pixels = torch.cat([torch.rand(60, channels, 20, 20), torch.zeros(60, channels, 20, 20)])
    before, views = pixels.clone(), Augmentation()(pixels, 12, strong_share=1)
    assert views.shape == (120, channels, 12, 12)
    assert 0 <= views.min() <= views.max() <= 1
    assert torch.equal(pixels, before)


@pytest.mark.parametrize("flip", [False, True])
def test_images_are_mirrored_only_on_request(flip):
    views = Augmentation(flip=flip)(torch.linspace(0, 1, 16).expand(64, 1, 16, 16), 16, strong_share=0)
    assert (views[..., 0] > views[..., -1]).any() == flip
