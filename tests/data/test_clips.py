import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from zoo.core.errors import ZooError
from zoo.data import clips
from zoo.data.clips import find_clips, natural


def grey(value, size=(32, 16)):
    return Image.new("L", size, value)


def write(folder, names):
    """Each frame is as bright as its place in `names`."""
    for value, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        grey(value).save(folder / name)
    return folder


def values(source, split="train"):
    return [[int(frame[0, 0, 0]) for frame in clip.frames(1)] for clip in find_clips(source, split)]


def write_video(path, frames, rotation=0):
    av = pytest.importorskip("av")
    with av.open(path, "w") as video:
        stream = video.add_stream("mpeg4", 25, width=frames[0].width, height=frames[0].height)
        stream.set_display_rotation(rotation)
        for frame in [*(av.VideoFrame.from_image(image.convert("RGB")) for image in frames), None]:
            video.mux(stream.encode(frame))
    return path


@given(st.lists(st.integers(0, 10**6), unique=True), st.integers(0, 7))
def test_natural_order_is_that_of_the_numbers(numbers, zeros):
    assert sorted(numbers, key=lambda n: natural(f"{'Ff'[n % 2]}rame {n:0{zeros}}.png")) == sorted(numbers)


def test_a_folder_is_read_in_natural_order_without_its_litter(tmp_path):
    write(tmp_path, ["1.png", "2.PNG", "9.gif", "10.png", "._3.png", "__MACOSX/4.png"])
    (tmp_path / "Thumbs.db").touch()
    (tmp_path / "loop").symlink_to(tmp_path)
    assert values(tmp_path) == [[0, 1, 2, 3]]
    assert values(tmp_path, "test") == []


def test_series_in_one_folder_are_separate_clips(tmp_path):
    write(tmp_path, [f"obj{number}__{pose}.png" for number in (2, 10) for pose in (0, 1, 2)])
    assert values(tmp_path) == [[0, 1, 2], [3, 4, 5]]


def test_split_folders_and_a_clip_of_a_train(tmp_path):
    write(tmp_path / "split", [f"{name}/{n}.png" for name in ("Train/a/été", "val/b") for n in range(3)])
    assert (values(tmp_path / "split"), values(tmp_path / "split", "validation")) == ([[0, 1, 2]], [[3, 4, 5]])
    write(tmp_path / "plain", [f"{name}/{n}.png" for name in ("bus", "train") for n in range(3)])
    assert values(tmp_path / "plain") == [[0, 1, 2], [3, 4, 5]]


def test_gifs_videos_and_frames_give_the_same_clip(tmp_path):
    frames = [grey(value) for value in (20, 90, 160, 230)]
    frames[0].save(tmp_path / "a.GIF", save_all=True, append_images=frames[1:])
    frames[0].save(tmp_path / "b.webp", save_all=True, append_images=frames[1:], lossless=True)
    write_video(tmp_path / "c.mp4", frames)
    np.testing.assert_allclose(values(tmp_path) + values(tmp_path / "c.mp4"), [[20, 90, 160, 230]] * 4, atol=3)


def test_a_phones_video_is_turned_upright(tmp_path):
    frame = grey(0)
    frame.paste(255, (0, 0, 16, 16))
    (clip,) = find_clips(write_video(tmp_path / "phone.mp4", [frame] * 3, rotation=-90), "train")
    upright = next(clip.frames(1))  # a quarter turn clockwise brings the left side to the top
    assert upright.shape == (32, 16, 1)
    assert upright[:12].min() > 200 > 50 > upright[20:].max()


def test_frames_are_read_only_when_asked_for(tmp_path):
    (write(tmp_path, ["1.png", "2.png"]) / "3.png").write_text("no picture")
    frames = find_clips(tmp_path, "train")[0].frames()
    assert [next(frames)[0, 0, 0] for _ in range(2)] == [0, 1]
    with pytest.raises(ZooError, match=r"3\.png"):
        next(frames)


def test_faults_name_their_file(tmp_path):
    grey(0, (8, 8)).save(write(tmp_path / "unequal", ["1.png", "2.png"]) / "3.png")
    write(tmp_path / "short", ["1.png", "2.png"])
    write(tmp_path / "twice", ["1.png", "2.png", "02.jpg", "3.png"])
    grey(0).save(tmp_path / "two.gif", save_all=True, append_images=[grey(9)])
    (tmp_path / "broken.gif").write_bytes(b"GIF89a")
    for name, message in {
        "unequal": r"3\.png is 8x8, but .* 32x16",
        "short": "short has 2 frames",
        "twice": r"02\.jpg and .*2\.png are both",
        "two.gif": r"two\.gif has 2 frames",
        "broken.gif": r"cannot read .*broken\.gif",
        "absent": "absent",
    }.items():
        with pytest.raises(ZooError, match=message):
            values(tmp_path / name)


@pytest.mark.parametrize("content", [b"", b"not a video", b"ffconcat version 1.0\nfile good.mp4\n"])
def test_an_unreadable_video_is_named(tmp_path, content):
    write_video(tmp_path / "good.mp4", [grey(0)] * 3)
    (tmp_path / "bad.mp4").write_bytes(content)
    with pytest.raises(ZooError, match=r"cannot read .*bad\.mp4"):
        values(tmp_path / "bad.mp4")


def test_a_video_needs_the_extra(tmp_path, monkeypatch):
    monkeypatch.setattr(clips, "find_spec", lambda name: None)
    (tmp_path / "a.mov").touch()
    with pytest.raises(ZooError, match=r"a\.mov needs .*install av"):
        values(tmp_path)


def test_a_table_is_sorted_into_clips_and_cut_at_gaps(tmp_path):
    import datasets

    frames = [2, 0, 1, 7, 8, 9, 2, 1, 0]
    rows = {"image": [grey(value) for value in range(9)], "clip": ["b"] * 6 + ["a"] * 3, "frame": frames}
    datasets.Dataset.from_dict(rows).to_parquet(tmp_path / "train.parquet")
    assert values(tmp_path) == [[8, 7, 6], [1, 2, 0], [3, 4, 5]]
