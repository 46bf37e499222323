"""Every configuration of the sparse kernels compiles for a GPU, within its registers and shared memory."""

import itertools

import pytest
import torch

from gpu_compile import check_compiles
from zoo_kernels import sparse_encode


def launch(cases):
    for signals, n, m, options in cases:
        sparse_encode(torch.ones(signals, n), torch.ones(m, n), max_iter=1, **{"tol": 0} | options)


def test_a_small_dictionary_compiles_once_for_any_batch_size():
    rows = check_compiles(launch, [(signals, 64, 256, {}) for signals in (1, *range(100, 133))])
    assert [row["kernel"] for row in rows] == ["resident_fista"] * 2


def launch_every_configuration():
    from zoo_kernels.sparse_encode import gpu

    groups = [2**power for power in range(gpu.MAX_GROUP.bit_length())]
    launch((3, n, m, {"groups": size}) for (m, n), size in itertools.product(gpu.RESIDENT_SHAPES, groups))
    for dtype, signals, size in itertools.product((torch.float16, torch.float32), (3, 300), groups):
        x, dictionary = torch.ones(signals, 192, dtype=dtype), torch.ones(256, 192, dtype=dtype)
        sparse_encode(x, dictionary, groups=size, tol=0, max_iter=1)
    sizes = [2**power for power in range(7, gpu.MAX_DESCENT_ATOMS.bit_length())]
    launch((1, 2, m - odd, {"method": "cd"}) for m in sizes for odd in (0, 1))


@pytest.mark.slow
def test_every_configuration():
    kernels = {row["kernel"] for row in check_compiles(launch_every_configuration)}
    assert kernels == {
        "resident_fista",
        "product",
        "synthesize",
        "descend",
        "check_gap",
        "coordinate_descent",
    }
