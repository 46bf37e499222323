"""The ops that stand in for PyTorch's own in compiled CPU code."""

from copy import deepcopy

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from kernel_checks import LAYOUTS, assert_near, outputs_and_gradients
from zoo_kernels import (
    batch_norm_pool_relu,
    batch_norm_relu,
    conv3x3,
    cpu_loops,
    phase_pool,
    phase_unpool,
    wide_products,
)
from zoo_kernels._matmul import product


@pytest.fixture
def as_if_compiling(monkeypatch):
    for op in (conv3x3, batch_norm_relu):
        monkeypatch.setitem(op.__globals__, "uses_numba", lambda x, *_: x.dtype == torch.float32)
        for least in [name for name in op.__globals__ if name.startswith("LEAST_") and name != "LEAST_SHARE"]:
            monkeypatch.setitem(op.__globals__, least, 0)
    monkeypatch.setitem(conv3x3.__globals__, "_winograd_pays", lambda *_: True)


@pytest.fixture(params=[1, 2])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


@given(
    st.tuples(st.integers(1, 40), st.sampled_from([8, 16, 24]), st.integers(1, 13), st.integers(1, 13)),
    st.sampled_from([16, 40, 56]),
    st.sampled_from(list(LAYOUTS)),
    st.integers(2, 4),
)
def test_winograd_is_a_convolution(as_if_compiling, threads, shape, filters, layout, given_inputs):
    x, shortcut = (LAYOUTS[layout](torch.randn(shape[0], maps, *shape[2:])) for maps in (shape[1], filters))
    inputs = (x, torch.randn(filters, shape[1], 3, 3), torch.randn(filters), shortcut)[:given_inputs]
    assert "winograd" in conv3x3(x, inputs[1].clone().requires_grad_()).grad_fn.name()
    expected = outputs_and_gradients(lambda *x: F.conv2d(*x[:3], padding=1) + sum(x[3:]), *inputs)
    results = outputs_and_gradients(lambda *x: conv3x3(*x[:3], shortcut=x[3] if x[3:] else None), *inputs)
    for ours, theirs in zip(results, expected, strict=True):
        assert_close(ours, theirs, rtol=0, atol=1e-4 * theirs.abs().max().item())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_each_image_may_have_its_own_bias(as_if_compiling, dtype):
    inputs = [torch.randn(shape, dtype=dtype) for shape in [(3, 8, 5, 6), (16, 8, 3, 3), (3, 16)]]
    expected = outputs_and_gradients(lambda x, w, b: F.conv2d(x, w, padding=1) + b[:, :, None, None], *inputs)
    assert_close(outputs_and_gradients(conv3x3, *inputs), expected, rtol=0, atol=1e-2)


def test_the_relu_after_winograd_gates_every_gradient_and_keeps_a_nan(as_if_compiling):
    x, weight, shortcut = (torch.randint(-2, 3, shape).float() for shape in [(5, 8, 7, 9), (8, 8, 3, 3), (5, 8, 7, 9)])
    inputs = x, weight, torch.full((8,), 0.5), shortcut  # no sum is near zero, where rounding would flip a gate
    expected = outputs_and_gradients(lambda *x: (F.conv2d(*x[:3], padding=1) + x[3]).relu(), *inputs)
    results = outputs_and_gradients(lambda *x: conv3x3(*x[:3], shortcut=x[3], relu=True), *inputs)
    assert_close(results, expected, rtol=0, atol=1e-2)
    assert conv3x3(x * torch.nan, weight, relu=True).isnan().all()


def test_fixed_filters_pass_the_gradient_on(as_if_compiling):
    x, weight = torch.randn(40, 8, 5, 6), torch.randn(16, 8, 3, 3)
    expected = outputs_and_gradients(lambda x: F.conv2d(x, weight, padding=1), x)
    assert_close(outputs_and_gradients(lambda x: conv3x3(x, weight), x), expected, rtol=0, atol=1e-2)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("shape", "maps"), [((20, 41, 39), 30), ((80, 7, 8), 90)])
def test_one_small_image_is_convolved_as_any_other(layout, shape, maps):
    x, weight, bias = LAYOUTS[layout](torch.randn(1, *shape)), torch.randn(maps, shape[0], 3, 3), torch.randn(maps)
    with torch.no_grad():
        assert_near(conv3x3(x, weight, bias), F.conv2d(x.double(), weight.double(), bias.double(), padding=1))


@given(st.integers(1, 20), st.integers(1, 9), st.integers(8, 90), st.booleans())
def test_the_loops_product_is_numpys(rows, inner, columns, add):
    columns -= columns % 8 * add
    a, b, out = (torch.randn(shape) for shape in [(inner, rows), (inner, columns), (rows + 1, columns)])
    expected = torch.cat([a.T @ b + add * out[:-1], out[-1:]])
    product(out.numpy()[:-1], a.numpy().T, b.numpy(), b.numpy(), add)
    assert_close(out, expected)


def test_wide_products_keep_float32_and_put_the_setting_back():
    a, before = 1 + 2**-20 * torch.randint(8, (256, 256)), torch.backends.mkldnn.matmul.fp32_precision
    with wide_products(256**3):
        assert torch.equal(a @ torch.eye(256), a)
    assert torch.backends.mkldnn.matmul.fp32_precision == before


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("op", "maps", "count"), [(batch_norm_relu, 8, 1), (batch_norm_relu, 40, 2), (batch_norm_pool_relu, 24, 1)]
)
def test_batch_norm_relu_is_its_parts(as_if_compiling, threads, layout, op, maps, count):
    norm = torch.nn.BatchNorm2d(maps)
    for parameter in norm.parameters():
        torch.nn.init.normal_(parameter)
    exact = deepcopy(norm).double()
    inputs = [
        LAYOUTS[layout](torch.randn(3, maps, 4, 6).round(decimals=1) + offset) for offset in (30, 0)[:count]
    ]  # ties
    results = []
    for module, dtype in ((norm, torch.float32), (exact, torch.float64)):
        leaves = [x.to(dtype, copy=True).requires_grad_() for x in inputs]
        y = op(leaves[0], module, *leaves[1:])
        assert ("batch_norm_relu" in y.grad_fn.name()) == (module is norm)
        results.append([y, *torch.autograd.grad(y.sin().sum(), [*leaves, *module.parameters()]), *module.buffers()])
    for ours, theirs in zip(*results, strict=True):
        assert_near(ours, theirs)


def test_an_ops_channels_last_output_can_be_written_to(as_if_compiling):
    x = torch.randn(2, 8, 4, 4).contiguous(memory_format=torch.channels_last).requires_grad_()
    with cpu_loops():
        for y in conv3x3(x, torch.ones(8, 8, 3, 3)), phase_unpool(*phase_pool(x, 2), 2):
            (once,) = torch.autograd.grad(y.sum(), x, retain_graph=True)
            assert_close(torch.autograd.grad(y.mul_(2).sum(), x)[0], 2 * once)


def test_compiled_code_gets_the_loops(monkeypatch):
    monkeypatch.setitem(conv3x3.__globals__, "THREADS", 2)
    graphs, x, weight = [], torch.randn(16, 32, 16, 16), torch.randn(32, 32, 3, 3)
    torch.compile(conv3x3, fullgraph=True, backend=lambda graph, _: graphs.append(graph.code) or graph)(x, weight)
    assert "winograd" in graphs[0]


def test_opcheck():
    x, weight, scale = (torch.randn(shape, requires_grad=True) for shape in [(2, 8, 5, 5), (8, 8, 3, 3), (8,)])
    torch.library.opcheck(torch.ops.zoo_kernels.winograd, (x, weight, scale, x.detach().clone().requires_grad_(), True))
    torch.library.opcheck(torch.ops.zoo_kernels.batch_norm_relu, (x, None, scale, scale.detach(), 1e-5, False))
    even = torch.randn(2, 8, 4, 6, requires_grad=True)
    torch.library.opcheck(torch.ops.zoo_kernels.batch_norm_relu, (even, None, scale, scale.detach(), 1e-5, True))
