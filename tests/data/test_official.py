import numpy as np
import pytest
import torch
from scipy.io import savemat

from zoo import ZooError
from zoo.data.datasets import load_images
from zoo.data.feed import Feed
from zoo.data.official import fold_rows


@pytest.fixture
def stl10(tmp_path):
    """As the authors' page says: each image's red plane column by column, then green, then blue."""
    images = np.random.default_rng(0).integers(256, size=(20, 96, 96, 3), dtype=np.uint8)
    content = b"".join(image[:, :, plane].tobytes(order="F") for image in images for plane in range(3))
    for split in ("train", "unlabeled"):
        (tmp_path / f"{split}_X.bin").write_bytes(content)
    (tmp_path / "train_y.bin").write_bytes(bytes([*range(1, 11)] * 2))
    return images


def test_stl10_binaries(stl10, tmp_path):
    train, unlabeled = (load_images(tmp_path, split, 96, 3) for split in ("train", "unlabeled"))
    assert np.array_equal(train.read(), stl10) and np.array_equal(unlabeled.read(), stl10)
    assert [train.names[train.labels[i]] for i in (0, 9)] == ["airplane", "truck"]
    assert set(unlabeled.labels.tolist()) == {-1}
    assert load_images(tmp_path, "test", 96, 3) is None


@pytest.mark.parametrize("name", ["train_X.bin", "train_y.bin"])
def test_a_cut_download_is_named(stl10, tmp_path, name):
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-1])
    with pytest.raises(ZooError, match=r"train_X\.bin.*cut short"):
        load_images(tmp_path, "train", 96, 3)


def test_svhn_labels_zero_as_ten(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(32, 32, 3, 3), dtype=np.uint8)
    savemat(tmp_path / "train_32x32.mat", {"X": images, "y": np.uint8([[10], [1], [9]])})
    train = load_images(tmp_path, "train", 32, 3)
    assert [train.names[label] for label in train.labels] == ["0", "1", "9"]
    assert np.array_equal(train.read()[2], images[..., 2])


def test_a_fold_keeps_its_labels_and_validation_takes_none_of_them(stl10, tmp_path):
    (tmp_path / "fold_indices.txt").write_bytes(b"\xef\xbb\xbf19 18 \r\n\r\n0  1 2 3 4 5\t6 7 8")
    labeled, rest, validation = Feed(fold=1, validation=10).split(load_images(tmp_path, "train", 8, 3), 0, tmp_path)
    assert labeled.rows.tolist() == [*range(9)]
    assert torch.cat([rest.rows, validation.rows]).sort().values.tolist() == [*range(9, 20)]
    for fold, count, message in [(2, 20, "has 2 lines"), (0, 19, "line 1")]:
        with pytest.raises(ZooError, match=message):
            fold_rows(tmp_path, fold, count)
