from functools import partial

import pytest
import torch

from kernel_checks import assert_near, outputs_and_gradients
from zoo_kernels import conv_lista, cpu_loops, sparse_encode


def problem(images, height, width, steps=3, atoms=32, pools=16, size=6):
    shapes = [(atoms, size, size)] * 2 + [(pools, atoms), (pools, 3, 3), (images, pools), (atoms, pools), (atoms,)]
    return 3 * torch.randn(images, height, width), *(torch.randn(steps, *shape) / 8 for shape in shapes)


@pytest.mark.parametrize("sizes", [(2, 10, 14), (1, 2, 2)])
def test_the_loops_equal_the_reference(sizes):
    inputs, function = problem(*sizes), partial(conv_lista, stride=2)
    expected = outputs_and_gradients(function, *(x.double() for x in inputs))
    with cpu_loops():
        for ours, theirs in zip(outputs_and_gradients(function, *inputs), expected, strict=True):
            assert_near(ours, theirs)
        assert_near(function(*inputs), expected[0])  # with no gradient, the steps share their memory


def test_with_tied_filters_and_fixed_thresholds_it_is_ista_on_the_convolutions_matrix():
    y, filters, _, *context, bias = problem(1, 6, 8, steps=4, atoms=3)
    impulses = torch.eye(3 * 3 * 4).view(-1, 3, 3, 4)
    matrix = torch.conv_transpose2d(impulses, filters[0, :, None], stride=2, padding=2).flatten(1)
    norm = torch.linalg.matrix_norm(matrix, 2)
    tied, matrix = (filters[:1] / norm).expand_as(filters), matrix / norm
    x = conv_lista(y, tied, tied, *map(torch.zeros_like, context), torch.zeros_like(bias), 2)
    z = torch.zeros(1, len(matrix))
    for _ in range(4):
        z = sparse_encode(z + (y.flatten(1) - z @ matrix) @ matrix.T, torch.eye(len(matrix)), 1.0)
    assert z.any()
    assert_near(x.flatten(1), z @ matrix)


def test_it_traces_as_one_graph():
    inputs, function = problem(1, 4, 4, steps=2), partial(conv_lista, stride=2)
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    for ours, theirs in zip(*(outputs_and_gradients(f, *inputs) for f in (compiled, function)), strict=True):
        assert_near(ours, theirs)


def test_wrong_shapes_are_named():
    y, *weights = problem(1, 4, 4)
    with pytest.raises(ValueError, match=r"offset must be \(3, 2, 16\)"):
        conv_lista(y.expand(2, 4, 4), *weights, 2)
    with pytest.raises(ValueError, match="stride 2"):
        conv_lista(y[:, :3], *weights, 2)
