"""Heat maps, windows, layers, the spatial model and the cascade, against closed forms and brute force."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from scipy.signal import convolve2d
from torch.testing import assert_close

from zoo.core.errors import ZooError
from zoo.models.pose.detector import Detector, DetectorConfig, contrast_normalised
from zoo.models.pose.feed import Views
from zoo.models.pose.heatmaps import crops, gaussians, heat_loss, likeliest, log_normalised, peaks, to_cells, to_points
from zoo.models.pose.layers import Unit
from zoo.models.pose.network import PoseConfig, PoseNetwork
from zoo.models.pose.skeleton import JOINTS, MIRRORED, pck, relative_errors
from zoo.models.pose.spatial import SpatialModel, convolve_pairs
from zoo.models.pose.trunk import start_from
from zoo.models.pose.windows import cut, to_picture, to_window, windows

SMALL = {"size": 32, "early_maps": 8, "bank_maps": 8, "hidden_maps": 8}


def test_a_cells_centre_is_the_middle_of_its_pixels():
    assert to_points(torch.tensor([0.0, 2.0]), 4).tolist() == [1.5, 9.5]
    assert to_cells(torch.tensor([1.5, 9.5]), 4).tolist() == [0, 2]


@given(st.floats(-0.4, 8.4), st.floats(-0.4, 5.4), st.floats(0.8, 2))
def test_the_peak_of_a_gaussian_is_its_centre_even_at_an_edge(x, y, sigma):
    centre = torch.tensor([[[x, y]]])
    assert_close(peaks(gaussians(centre, 6, 9, sigma).log()), centre, atol=1e-3, rtol=0)


def test_the_likeliest_point_is_in_the_heavier_mode_and_not_the_taller():
    maps = gaussians(torch.tensor([[[12.25, 8.0]]]), 17, 24, 1.5)
    maps[0, 0, 2, 2] = 2
    assert likeliest(log_normalised(maps.log()), 4, 4.0)[0, 0].tolist() == pytest.approx([50.5, 33.5], abs=0.01)


@pytest.mark.parametrize("criterion", ["cross-entropy", "squared"])
def test_unlabelled_joints_and_those_outside_teach_nothing(criterion):
    outputs = torch.randn(1, 3, 6, 6, requires_grad=True)
    cells = torch.tensor([[[2.0, 3.0], [torch.nan, torch.nan], [40.0, 1.0]]])
    loss = heat_loss(outputs, cells, 1.0, criterion)
    target = gaussians(cells[0, 0], 6, 6, 1.0).flatten()
    if criterion == "squared":
        assert_close(loss, F.mse_loss(outputs[0, 0].flatten(), target, reduction="sum"))
    else:
        assert_close(loss, F.cross_entropy(outputs[0, 0].flatten(), target / target.sum()))
    assert not torch.autograd.grad(loss, outputs)[0][0, 1:].any()


def test_pck_counts_labelled_joints_within_a_fifth_of_the_torso():
    truth = torch.zeros(1, 14, 2)
    truth[0, JOINTS.index("left shoulder")] = torch.tensor([30.0, 40.0])
    found = truth + torch.tensor([9.9, 0])
    found[0, :2, 0] += 0.2
    truth[0, 13] = torch.nan
    assert pck(relative_errors(found, truth)) == pytest.approx(100 * 11 / 13)


def test_a_mirror_swaps_the_words_left_and_right():
    other = {"left": "right", "right": "left"}
    assert [JOINTS[i] for i in MIRRORED] == [" ".join(other.get(x, x) for x in name.split()) for name in JOINTS]


@given(st.floats(-1, 1), st.floats(0.2, 1), st.booleans())
def test_a_window_shows_the_points_that_it_maps_to(across, down, mirrored):
    ramps = torch.stack(torch.meshgrid(torch.arange(40.0), torch.arange(30.0), indexing="xy"))
    window = windows(torch.tensor([20.0, 14.0]), torch.tensor([across, down]), 8, torch.tensor(mirrored))
    point = torch.tensor([[5.0, 2.0]])
    assert_close(cut(ramps[None], window[None, None], 8)[0, 0, :, 2, 5], to_picture(point, window)[0])
    assert_close(to_window(to_picture(point, window), window), point, atol=1e-3, rtol=0)


def test_a_view_keeps_each_joint_on_its_pixel_and_swaps_sides_in_a_mirror():
    pictures, joints = torch.zeros(40, 48, 48, 3, dtype=torch.uint8), torch.full((40, 14, 2), 24.0)
    joints[:, 0], joints[:, 5] = torch.tensor([14.0, 26.0]), torch.tensor([34.0, 26.0])
    pictures[:, 25:28, 13:16] = 255  # the right ankle, on the picture's left
    batch = Views(tint=0)(pictures, joints, 48)
    x, y = batch["joints"][:, [0, 5]].round().long().unbind(2)
    lit = batch["pixels"][torch.arange(40)[:, None], 0, y, x] > 0.6
    assert (x[:, 0] < x[:, 1]).all()  # whoever faces us has their right on our left, in a mirror too
    assert (lit.sum(1) == 1).all() and 10 < lit[:, 0].sum() < 30


def test_folding_the_norm_changes_nothing():
    unit, x, shortcut = Unit(3, 5), torch.randn(4, 3, 6, 6), torch.randn(4, 5, 6, 6)
    unit(3 * x + 1)
    unit.eval()
    assert_close(unit(x, shortcut), F.relu(unit.normalization(unit.convolution(x)) + shortcut))


def test_contrast_normalisation_equals_scipys_filters():
    x = torch.rand(1, 1, 20, 24)

    def blur(image):
        return np.divide(*(gaussian_filter(y, 2, mode="constant", radius=4) for y in (image, np.ones_like(image))))

    centred = x[0, 0].numpy() - blur(x[0, 0].numpy())
    deviation = np.sqrt(blur(centred**2))
    assert contrast_normalised(x)[0, 0].numpy() == pytest.approx(centred / deviation.clip(deviation.mean()), abs=1e-4)


def test_spatial_dropout_drops_whole_maps():
    dropout = Detector(DetectorConfig(**SMALL, banks="pyramid", spatial_dropout=0.5), 14).head[0]
    kept = dropout(torch.ones(16, 8, 5, 5)).bool().flatten(2)
    assert (kept.all(2) == kept.any(2)).all() and 0.3 < kept.float().mean() < 0.7


def test_the_trunk_computes_what_the_resnet_does_and_its_first_stage_stays_fixed(tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16, 8], depths=[2, 2, 1], layer_type="basic")
    resnet, x = transformers.ResNetForImageClassification(config), torch.randn(2, 3, 32, 32)
    resnet(2 * x)
    resnet.eval().save_pretrained(tmp_path)
    detector = Detector(DetectorConfig(**SMALL, banks="residual"), 14)
    start_from(detector, tmp_path)
    banks = detector.eval().banks
    ours = banks.second(banks.first(F.max_pool2d(banks.stem(x), 3, 2, 1)))
    assert_close(ours, resnet(x, output_hidden_states=True).hidden_states[2], atol=1e-4, rtol=1e-4)
    detector.train()
    assert not banks.stem.normalization.training and banks.second[0].shortcut.normalization.training


@given(st.integers(1, 12), st.integers(1, 12), st.integers(1, 9))
def test_messages_are_scipys_convolutions(height, width, radius):
    maps, kernels = torch.rand(1, 2, height, width), torch.rand(2, 2, 2 * radius + 1, 2 * radius + 1)
    expected = [[convolve2d(maps[0, v], kernels[a, v], "same") for v in range(2)] for a in range(2)]
    assert convolve_pairs(maps, kernels)[0].numpy() == pytest.approx(np.array(expected), abs=1e-4)


def test_beliefs_are_the_product_of_the_messages():
    spatial, maps = SpatialModel(3, 2), log_normalised(torch.randn(1, 3, 5, 6))
    for weight in spatial.parameters():
        torch.nn.init.normal_(weight)
    alpha, rho = spatial.alpha.detach().numpy(), spatial.rho.detach().numpy()
    w, b, phi = (x.detach().numpy() for x in (F.softplus(spatial.weight), F.softplus(spatial.bias), maps[0].exp()))
    for a, belief in enumerate(spatial(maps)[0].exp().detach().numpy()):
        messages = [(convolve2d(phi[v], w[a, v], "same") + b[a, v]) ** rho[a, v] for v in range(3)]
        expected = phi[a] ** alpha[a] * np.prod(messages, axis=0)
        assert belief == pytest.approx(expected / expected.sum(), abs=1e-5)


def test_a_prior_picks_the_candidate_that_lies_the_right_way_from_its_neighbour():
    neck = torch.rand(50, 1, 2) * 10
    cells = torch.cat([neck, neck + torch.tensor([1.0, -3.0])], 1)
    cells[0, 1] = torch.nan
    spatial = SpatialModel(2, 4)
    spatial.start_from(cells)
    maps = torch.full((1, 2, 13, 13), -30.0)
    maps[0, 0, 6, 6], maps[0, 1, 3, 7], maps[0, 1, 9, 5] = 0, -0.75, -0.65  # the stronger one is the mirror image
    assert peaks(spatial(maps))[0, 1].round().tolist() == [7, 3]


def test_crops_are_slices():
    maps = torch.randn(2, 3, 7, 9)
    assert_close(crops(maps, torch.tensor([[[0, 0]], [[5, 2]]]), 4)[1, 0], maps[1, :, 2:6, 5:9].permute(1, 2, 0))


@pytest.mark.parametrize("banks", ["residual", "pyramid"])
def test_a_mirrored_photo_gives_the_mirrored_pose(banks):
    net = PoseNetwork(PoseConfig(**SMALL, banks=banks, radius=0, fine_maps=4, fine_side=5))
    torch.nn.init.normal_(net.cascade.last)
    net(pixels := torch.rand(2, 3, 32, 48))
    plain, mirrored = (net.eval()(x).joints for x in (pixels, pixels.flip(3)))
    assert_close(mirrored[:, MIRRORED] * torch.tensor([-1, 1]) + torch.tensor([47, 0]), plain, atol=0.02, rtol=0)
    with pytest.raises(ZooError, match=r"\(2, 3, 30, 48\)"):
        net(pixels[:, :, :30])
