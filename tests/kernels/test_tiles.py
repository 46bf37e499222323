"""The pools index in int32, and in int64 past 2**31 elements."""

from importlib import import_module

import pytest
import torch

from gpu_compile import check_compiles
from kernel_checks import assert_near, outputs_and_gradients
from zoo_kernels import group_l2_pool, phase_pool, phase_unpool

pytest.importorskip("triton")

POOLS = {
    "group_l2_pool": lambda x: group_l2_pool(x, 3, 2),
    "phase_pool": lambda x: phase_unpool(*phase_pool(x, 2), 2),
}


def test_a_small_view_of_a_huge_tensor_needs_int64():
    from zoo_kernels._tiles import needs_int64

    huge = torch.empty(2**31, device="meta")
    assert needs_int64([huge[:: 2**30]]) and needs_int64([torch.empty(1, device="meta").expand(2**31)])
    assert not needs_int64([torch.empty(2**31 - 1, device="meta")])


@pytest.mark.parametrize("name", POOLS)
def test_int64_indices_give_the_references_result(name, triton_device, monkeypatch):
    monkeypatch.setattr(import_module(f"zoo_kernels.{name}.gpu"), "needs_int64", lambda tensors: True)
    x = torch.randn(2, 3, 6, 10)
    actual = outputs_and_gradients(POOLS[name], x.to(triton_device))
    for ours, theirs in zip(actual, outputs_and_gradients(POOLS[name], x.double()), strict=True):
        assert_near(ours, theirs)


def launch_with_int64():
    for name, pool in POOLS.items():
        import_module(f"zoo_kernels.{name}.gpu").needs_int64 = lambda tensors: True
        outputs_and_gradients(pool, torch.empty(8, 16, 32, 32))


@pytest.mark.slow
def test_int64_kernels_compile_for_gpus():
    assert all(row["options"]["TILE"].endswith("True)") for row in check_compiles(launch_with_int64))
