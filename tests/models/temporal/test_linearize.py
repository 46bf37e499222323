import logging

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.testing import assert_close

import zoo
from family_data.temporal import pan, write_frames
from zoo.core.errors import ZooError
from zoo.data.step import Step
from zoo.data.store import Images
from zoo.models.temporal.footage import ClipSplits, Footage
from zoo.models.temporal.linearize import Linearizer, cosines
from zoo.models.temporal.networks import LinearizerConfig
from zoo.models.temporal.samples import shown_clips
from zoo.models.temporal.triplets import Triplets, score

NETWORKS = ["shallow-1", "shallow-2", "deep-1", "deep-2", "deep-3", "residual"]


def small(network="residual", **changes):
    return Linearizer(LinearizerConfig(network=network, width=0.125, depth=1, **changes))


def footage_of(clips):
    return Footage([Images.of((0, np.uint8(frame)[:, :, None]) for frame in clip) for clip in clips])


def numbered(lengths):
    """A frame's grey is 50 times its clip's number, plus its own."""
    return footage_of([[np.full((9, 11), 50 * clip + t) for t in range(n)] for clip, n in enumerate(lengths)])


def test_the_deep_networks_have_the_talks_layers():
    convolutions = 2 * 81 * (16 + 16 * 32) + 16 + 32 + 16 + 1
    for network, inputs in {"deep-1": 8192, "deep-2": 4096, "deep-3": 4096}.items():
        with torch.device("meta"):
            weights = sum(p.numel() for p in Linearizer(LinearizerConfig(network=network)).parameters())
        assert weights == convolutions + 8193 * 4096 + (inputs + 1) * 8192


@pytest.mark.parametrize("network", NETWORKS)
def test_every_network_predicts_interpolates_and_trains(network):
    model, frames = small(network, curvature=0.1, interpolation=1.0), torch.rand(2, 3, 32, 32)
    gradients = torch.autograd.grad(sum(model.loss({"frames": frames}).values()), list(model.parameters()))
    assert all(gradient.isfinite().all() and gradient.any() for gradient in gradients)
    assert {frame.size for frame in [model.predict(*pan(2)), *model.interpolate(*pan(2), 3)]} == {(32, 32)}


def test_extrapolated_phases_carry_a_dot_on():
    model = small("shallow-1", beta=1000.0)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.zero_()
        model.network.encoder.weight[0, 0, 4, 4] = model.network.decoder.weight[0, 0, 4, 4] = 1
    frames = torch.full((3, 1, 1, 8, 8), 0.4)
    for t in range(3):
        frames[t, 0, 0, 5, 4 + t] = 0.9
    assert_close(model(frames[0], frames[1]), frames[2])


@pytest.mark.parametrize("form", ["talk", "step"])
def test_the_latent_forms(form):
    model, delta = small("deep-2", latent=2, latent_form=form), torch.randn(3, 2)
    a, b = torch.randn(2, 3, 1, 8, 8, 8)
    gain = (delta @ model.W).view_as(a)
    assert_close(model.extrapolate(a, b, delta), b + gain * (2 * b - a) if form == "talk" else b + (1 + gain) * (b - a))
    assert_close(model.extrapolate(a, b), b if form == "talk" else 2 * b - a)


def test_the_inner_loop_fits_each_triplet_alone_and_leaves_no_gradient():
    model, frames = small(latent=2), torch.rand(4, 3, 32, 32)
    delta = model.infer(frames)
    assert all(parameter.grad is None for parameter in model.parameters())
    assert_close(model.infer(frames[1:2]), delta[1:2])
    errors = [model.loss({"frames": frames, "delta": d})["prediction"] for d in (delta, 0 * delta)]
    assert errors[0] < errors[1]


def test_cosines_are_per_example_and_finite_on_still_frames():
    points = torch.tensor([[[0.0, 0], [1, 0], [5, 0]], [[0, 0], [1, 0], [1, 2]], [[1, 1], [1, 1], [1, 1]]])
    found = cosines(*points.requires_grad_().unbind(1))
    assert_close(found, torch.tensor([1.0, 0, 0]))
    assert torch.autograd.grad(found.sum(), points)[0].isfinite().all()


@given(st.lists(st.integers(1, 12), max_size=3), st.integers(1, 3), st.sampled_from([0.0, 0.7]))
def test_no_triplet_crosses_two_clips(lengths, stride, surprise):
    batches = Triplets(8, (stride,), gain=0).batches(small(surprise=surprise), numbered([*lengths, 10]), 40)
    greys = (255 * batches(Step(0, 1, 0))["frames"][:, :, 0, 0]).round().long()
    assert (greys // 50 == greys[:, :1] // 50).all()
    steps = greys.diff() // stride
    assert set(steps[:, 0].tolist()) == {1, -1}
    assert set((steps[:, 1] * steps[:, 0]).tolist()) == ({1, 2, -1} if surprise else {1})


def test_the_three_frames_are_augmented_alike():
    still = footage_of([[np.random.default_rng(0).integers(0, 255, (20, 30))] * 5])
    frames = Triplets(8).batches(small(), still, 16)(Step(0, 1, 0))["frames"]
    assert (frames == frames[:, :1]).all()
    assert len(frames.unique(dim=0)) == 16


@given(st.lists(st.integers(5, 20), min_size=1, max_size=5))
def test_held_out_frames_are_never_trained_on(lengths):
    parts = [[int(x) for clip in part.clips for x in clip.read()[:, 0, 0, 0]] for part in numbered(lengths).hold_out()]
    assert all(parts)
    assert sorted(parts[0] + parts[1]) == [50 * clip + t for clip, n in enumerate(lengths) for t in range(n)]


def test_a_few_short_clips_leave_whole_runs_to_score():
    assert [len(part.starts(2)) for part in numbered([12] * 4).hold_out()] == [30, 10]


def test_the_baselines_on_a_steady_fade():
    results = score(small(latent=1), numbered([9, 3]))
    assert results["copy_psnr"] == pytest.approx(20 * np.log10(255), abs=1e-3)
    assert results["far_copy_psnr"] == pytest.approx(20 * np.log10(255 / 2), abs=1e-3)
    assert min(results[name] for name in ("pixel_psnr", "filter_psnr", "fade_psnr")) > 90
    assert results["pixel_cosine"] == pytest.approx(1)
    assert results["psnr"] == pytest.approx(-10 * np.log10(results["mse"]))


def test_a_bad_clip_is_named_and_the_rest_are_kept(tmp_path, caplog):
    write_frames(tmp_path / "a", [*pan(4), Image.new("L", (5, 5))])
    write_frames(tmp_path / "b", pan(20, 30))
    with caplog.at_level(logging.WARNING):
        splits = ClipSplits.of(tmp_path, 96, False, 32)
    assert "5.png is 5x5" in caplog.text
    assert (splits.train.clips[0].read()[..., 0].numpy() == np.array(pan(16, 30))).all()
    with pytest.raises(ZooError, match=r"5\.png is 5x5"):
        ClipSplits.of(tmp_path / "a", 96, False, 32)


def test_it_trains_on_one_gif(tmp_path):
    first, *rest = pan(25)
    first.save(tmp_path / "clip.gif", save_all=True, append_images=rest)
    model = zoo.train("linearize-davis", tmp_path / "clip.gif", steps=2, width=0.1, batch_size=2, latent=1)
    assert model.record.dataset is None
    assert zoo.evaluate(model, tmp_path / "clip.gif") == model.measurement.results
    with pytest.raises(ZooError, match="longer clips"):
        zoo.train("linearize-davis", write_frames(tmp_path / "short", pan(6)))


@pytest.mark.parametrize("name", ["linearize-coil20", "linearize-davis"])
def test_the_checkpoints_beat_copying_on_the_samples(name):
    model = zoo.from_pretrained(name)
    for frames in shown_clips((), 1, model.config.square):
        now, truth = (255 * x[0, 0].numpy() for x in model.read(*frames[1:]))
        assert np.square(np.float32(model.predict(*frames[:2])) - truth).mean() < 0.7 * np.square(now - truth).mean()


def test_frames_of_any_shape_and_colour():
    model, (a, b) = small(square=False, frame_side=96), pan(2, size=(37, 21))
    grey, colour = model.predict(a, b), model.predict(a.convert("RGB"), b)
    assert (grey.size, colour.mode) == ((37, 21), "RGB")
    assert np.abs(np.float32(colour)[:, :, 1] - np.float32(grey)).max() <= 1
    assert model.predict(a, b, side=7).size == (12, 7)


def test_the_command_line(cli, tmp_path):
    folder = write_frames(tmp_path / "clip", pan(10))
    assert cli("predict", "linearize-davis", folder, "--output", tmp_path / "next.png")[0] == 0
    expected = zoo.from_pretrained("linearize-davis").predict(folder / "9.png", folder / "10.png")
    assert np.abs(np.float32(Image.open(tmp_path / "next.png")) - np.float32(expected)).max() <= 1
    ends = folder / "1.png", folder / "3.png"
    assert cli("run", "linearize-davis", "interpolate", *ends, "frames=4", "--output", tmp_path / "a.gif")[0] == 0
    assert cli("show", "linearize-davis", folder, "--output", tmp_path / "b.gif")[0] == 0
    assert [Image.open(tmp_path / name).n_frames for name in ("a.gif", "b.gif")] == [4, 16]
    Image.new("L", (9, 9)).save(tmp_path / "odd.png")
    status, _, error = cli("predict", "linearize-davis", ends[0], tmp_path / "odd.png", "--output", tmp_path / "x.png")
    assert status
    assert "odd.png is 9x9" in error
