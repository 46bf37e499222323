import math

import pytest
import torch
from scipy.sparse.csgraph import shortest_path
from torch.testing import assert_close

from zoo.models.invariant import invariance
from zoo.models.invariant.gabor import Gabors, fit_gabors
from zoo.models.invariant.layouts import group_layout, torus_layout, tree_layout
from zoo.models.invariant.topography import angle_between, pinwheels, topography


def gabor(x, y, angle, frequency, phase, widths=(1.8, 2.6), size=14):
    rows, columns = torch.meshgrid(torch.arange(size) - y, torch.arange(size) - x, indexing="ij")
    u, v = math.cos(angle) * columns + math.sin(angle) * rows, math.cos(angle) * rows - math.sin(angle) * columns
    return (-0.5 * ((u / widths[0]) ** 2 + (v / widths[1]) ** 2)).exp() * (2 * math.pi * frequency * u + phase).cos()


def oriented(angles):
    count = angles.numel()
    return Gabors(torch.rand(count, 2), angles.flatten() % math.pi, *torch.rand(4, count) + 0.1)


def test_planted_gabors_are_recovered_and_noise_does_not_fit():
    truth = torch.tensor([4, 4, 0.05, 0.15, -3]) + torch.rand(20, 5) * torch.tensor([5, 5, 3, 0.2, 6])
    fits = fit_gabors(torch.stack([gabor(*row.tolist()) for row in truth]))
    found = torch.cat([fits.position, torch.stack([fits.orientation, fits.frequency, fits.phase], 1)], 1)
    assert_close(found.float(), truth, atol=1e-2, rtol=0)
    assert_close(fits.widths.float(), torch.tensor([1.8, 2.6]).expand(20, 2), atol=1e-2, rtol=0)
    assert fits.r_squared.min() > 0.999
    assert not fit_gabors(torch.cat([torch.randn(30, 12, 12), torch.zeros(1, 12, 12)])).good.any()


def test_angles_wrap():
    assert angle_between(torch.tensor(175.0), torch.tensor(5.0), 180) == 10


def test_a_smooth_map_is_ordered_and_a_random_one_is_not():
    everyone, layout = torch.ones(144, dtype=torch.bool), torus_layout(12)
    smooth = topography(oriented((torch.arange(12) * math.pi / 12).expand(12, 12)), everyone, layout)
    assert (smooth["orientation_difference"], smooth["order_p"], smooth["pinwheels"]) == pytest.approx(
        (7.5, 0.001, 0), abs=1e-4
    )
    random = topography(oriented(torch.rand(144) * math.pi), everyone, layout)
    assert (random["orientation_difference"], smooth["orientation_shuffled"]) == pytest.approx((45, 45), abs=4)
    assert random["order_p"] > 0.05
    assert topography(oriented(torch.rand(144)), ~everyone, layout) == {}


def test_a_pinwheel_is_found_where_it_is_planted():
    rows, columns = torch.meshgrid(torch.arange(6) - 1.5, torch.arange(6) - 3.5, indexing="ij")
    angles, usable = (torch.atan2(rows, columns) / 2 % math.pi).flatten(), torch.ones(36, dtype=torch.bool)
    assert pinwheels(angles, usable, wrap=False).nonzero().tolist() == [[1, 3]]
    assert pinwheels(angles, usable, wrap=True).sum() == 0  # a torus has as many of each sign


def test_layouts_have_the_right_distances_and_a_place_for_each_unit():
    edges = torch.zeros(21, 21)
    edges[(torch.arange(1, 21) - 1) // 2, torch.arange(1, 21)] = 1
    assert_close(tree_layout(21).distances.double(), torch.from_numpy(shortest_path(edges.numpy(), directed=False)))
    assert torus_layout(5).distances[0, [4, 20, 24]].tolist() == pytest.approx([1, 1, 2**0.5])
    for layout, pairs in [(tree_layout(127), 126), (torus_layout(5), 50), (group_layout(24, 4), 36)]:
        assert len(layout.places.unique(dim=0)) == len(layout.distances)
        assert len(layout.neighbours()[0]) == pairs


def test_shifts_and_turns_are_cut_from_a_larger_image():
    crops = torch.rand(2, 1, 24, 24)
    assert_close(invariance.shifted(crops, 8, 3), torch.stack([crops[0, :, 8:16, 11:19], crops[1, :, 11:19, 8:16]]))
    assert_close(invariance.rotated(crops, 8, 90), crops[..., 8:16, 8:16].rot90(1, (2, 3)), atol=1e-4, rtol=0)


def test_constant_features_do_not_count_as_invariant():
    def features(x):
        return {"constant": torch.ones(len(x), 3), "pixels": x, "sorted": x.sort().values}

    x = torch.randn(300, 16)
    curves = invariance.distances(features, [x, x.roll(1, 1)])
    assert [curve[1] for curve in curves.values()] == pytest.approx([1, 1, 0], abs=0.05)


def test_a_quadrature_pair_is_a_complex_cell_and_one_filter_is_not():
    pair = torch.stack([gabor(6.5, 6.5, 0, 0.24, phase, (2.5, 2.5)) for phase in (0, math.pi / 2)]).flatten(1)
    responses = (invariance.gratings(14).flatten(1) - 0.5) @ pair.T
    assert invariance.modulation(responses[:, :1].relu()) == pytest.approx((math.pi / 2, 2 / 3), abs=0.05)
    assert invariance.modulation(responses.norm(dim=1, keepdim=True)) == pytest.approx((0, 0), abs=0.05)
