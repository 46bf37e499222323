import json

import numpy as np
import pytest
from PIL import Image, ImageSequence

from zoo import ZooError, writers
from zoo.core.calls import call
from zoo.core.record import ranking_text


def write(results, inputs=(), output=None, as_json=False):
    writers.write(results, inputs, output, as_json, lambda ranking: ranking_text(ranking, ".1f"))


def test_words_take_their_parameters_types():
    def method(word: str, top: int = 1, sigma: float | None = None, loud: bool = False):
        return word, top, sigma, loud

    assert call(method, ["1984", "3"], {"sigma": "0.5", "loud": "true"}) == ("1984", 3, 0.5, True)
    with pytest.raises(ZooError, match="top must be of type int, got 'many'"):
        call(method, ["a"], {"top": "many"})
    with pytest.raises(ZooError, match="it takes word, top, sigma, loud"):
        call(method, [], {})


def test_evidence_stands_under_its_answer_and_stays_text(capsys):
    write([("q", [{"label": "a\nb", "score": 1, "evidence": ["\x1b[0m"]}])])
    assert capsys.readouterr().out == "q: a\\nb 1.0\n    \\x1b[0m\n"


def test_frames_are_animated_in_a_gif_and_side_by_side_elsewhere(tmp_path):
    for name in ("x.gif", "x.png"):
        write([("", [Image.new("L", (2, 3), level) for level in (0, 100, 200)])], output=tmp_path / name)
    with Image.open(tmp_path / "x.gif") as gif:
        assert [frame.convert("L").getpixel((0, 0)) for frame in ImageSequence.Iterator(gif)] == [0, 100, 200]
    assert np.asarray(Image.open(tmp_path / "x.png")).tolist() == [[0, 0, 100, 100, 200, 200]] * 3


def test_arrays(tmp_path):
    arrays = {"a/x.png": np.eye(2), "b/x.png": np.arange(3)}
    write(arrays.items(), output=tmp_path / "all.npz")
    with np.load(tmp_path / "all.npz") as saved:
        np.testing.assert_equal(dict(saved), arrays)
    write(arrays.items(), output=tmp_path / "all.json")
    assert json.loads((tmp_path / "all.json").read_text())[1] == {"input": "b/x.png", "predictions": [0, 1, 2]}
    with pytest.raises(ZooError, match="holds one array"):
        write(arrays.items(), output=tmp_path / "one.npy")
    assert not (tmp_path / "one.npy").exists()


def test_pictures_keep_their_subfolders_and_overwrite_neither_inputs_nor_each_other(tmp_path):
    def pictures(*names):
        return [(str(tmp_path / name), Image.new("L", (2, 2), i)) for i, name in enumerate(names)]

    write(pictures("in/a/x.jpg", "in/b/x.jpg"), [str(tmp_path / "in")], tmp_path / "out")
    assert [Image.open(tmp_path / "out" / name / "x.png").getpixel((0, 0)) for name in "ab"] == [0, 1]
    faults = [
        (pictures("in/x.jpg", "in/x.tif"), "in", "other", "would both be saved"),
        (pictures("in/x.png"), "in", "in", "among the inputs"),
        (pictures("out/x.png"), "out/x.png", "out", "overwrite an input"),
        (pictures("in/x.png", "in/y.png"), "in", "one.png", "holds one picture"),
    ]
    for results, given, output, message in faults:
        with pytest.raises(ZooError, match=message):
            write(results, [str(tmp_path / given)], tmp_path / output)
