import math
from functools import partial
from itertools import product

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from gpu_compile import check_compiles
from kernel_checks import LAYOUTS, TOLERANCE, assert_near, outputs_and_gradients
from zoo_kernels import phase_pool, phase_unpool
from zoo_kernels.phase_pool import ops, reference

INF = math.inf


def corners(counts, stride):
    for index in product(*map(range, counts)):
        yield index, [i * s for i, s in zip(index, stride, strict=True)]


@pytest.mark.parametrize("beta", [0.0, 1.5, INF])
@pytest.mark.parametrize(("window", "stride"), [((1, 2, 2), (1, 2, 2)), ((3, 2, 3), (2, 1, 2)), ((2, 1, 1), (3, 2, 1))])
def test_pool_is_its_formula(window, stride, beta):
    x = torch.randn(1, 5, 5, 7, dtype=torch.float64)
    what, where = phase_pool(x, window, stride, beta=beta)
    axes = [torch.linspace(-1, 1, k, dtype=x.dtype) for k in window]
    positions = torch.cartesian_prod(*axes)[:, [k > 1 for k in window]]
    assert what.shape == F.max_pool3d(x, window, stride).shape
    for index, (c, h, w) in corners(what.shape[1:], stride):
        cells = x[0, c : c + window[0], h : h + window[1], w : w + window[2]].flatten()
        p = (cells == cells.max()).double() if beta == INF else (beta * cells).softmax(0)
        assert_close(what[0][index], p @ cells)
        assert_close(where[0, :, *index], p @ positions)


@pytest.mark.parametrize("stride", [(2, 3, 4), (1, 2, 3), (3, 4, 5)])
def test_unpool_is_its_formula(stride):
    window, size = (2, 3, 4), (6, 8, 11)
    what, where = torch.randn(1, 2, 2, 2).double(), 1.3 * (2 * torch.rand(1, 3, 2, 2, 2).double() - 1)
    expected = torch.zeros(size).double()
    for index, (c, h, w) in corners(what.shape[1:], stride):
        places = [(p.clamp(-1, 1) + 1) * (k - 1) / 2 for p, k in zip(where[0, :, *index], window, strict=True)]
        hats = [(1 - (torch.arange(k) - p).abs()).relu() for p, k in zip(places, window, strict=True)]
        expected[c : c + 2, h : h + 3, w : w + 4] += what[0][index] * torch.einsum("i,j,k->ijk", *hats)
    assert_close(phase_unpool(what, where, window, stride, size=size)[0], expected)


@pytest.mark.parametrize("stride", [None, (1, 2, 1)])
def test_first_and_second_derivatives_of_the_reference(stride):
    x = torch.randn(1, 2, 4, 4, dtype=torch.float64, requires_grad=True)

    def round_trip(x):
        return phase_unpool(*phase_pool(x, (2, 3, 2), stride), (2, 3, 2), stride)

    assert torch.autograd.gradcheck(round_trip, x, fast_mode=True)
    assert torch.autograd.gradgradcheck(round_trip, x, fast_mode=True)


@st.composite
def cases(draw):
    window = draw(st.tuples(*[st.integers(1, 3)] * 3))
    stride = draw(st.just(window) | st.tuples(*[st.integers(1, 3)] * 3))
    size = [k + draw(st.integers(0, 4)) for k in window]
    layout = LAYOUTS[draw(st.sampled_from(list(LAYOUTS)))]
    return window, stride, (draw(st.integers(1, 2)), *size), draw(st.sampled_from(list(TOLERANCE))), layout


@given(cases(), st.sampled_from([0.0, 0.7, 3.0, INF]))
def test_pool_kernels_equal_the_reference(triton_device, case, beta):
    window, stride, shape, dtype, layout = case
    x = (torch.randn(shape) * 2).round().div(2).to(dtype)  # with ties

    def pool(x):
        return phase_pool(x, window, stride, beta=beta)

    actual = outputs_and_gradients(pool, layout(x.to(triton_device)))
    for ours, theirs in zip(actual, outputs_and_gradients(pool, x.double()), strict=True):
        assert ours.dtype == dtype
        assert_near(ours, theirs, dtype)


@given(cases())
def test_unpool_kernels_equal_the_reference(triton_device, case):
    window, stride, shape, dtype, layout = case
    what, where = (torch.randn(x.shape).to(dtype) for x in phase_pool(torch.zeros(shape).double(), window, stride))
    actual = outputs_and_gradients(
        lambda *x: phase_unpool(*x, window, stride, size=shape[1:]),
        *(layout(x.to(triton_device)) for x in (what, where)),
    )
    expected = outputs_and_gradients(lambda *x: reference.unpool(*x, window, stride, shape[1:]), what, where)
    for ours, theirs in zip(actual, expected, strict=True):
        assert_near(ours, theirs, dtype)


def test_a_where_on_the_edge_of_its_window_has_the_slope_from_inside(device):
    where = torch.tensor([-1.5, -1, 1, 1.5], device=device).view(4, 1, 1, 1, 1).requires_grad_()
    y = phase_unpool(torch.ones(4, 1, 1, 1, device=device), where, (1, 3))
    (y * torch.tensor([0.0, 2, 7], device=device)).sum().backward()
    assert where.grad.flatten().tolist() == [0, 2, 5, 0]


@pytest.mark.parametrize("beta", [1.0, INF])
@pytest.mark.parametrize(("shape", "window"), [((1, 1, 2, 41), (1, 2, 20)), ((2, 3, 9, 140), (1, 2, 2))])
def test_windows_and_maps_wider_than_a_tile(triton_device, shape, window, beta):
    def round_trip(x):
        return phase_unpool(*phase_pool(x, window, beta=beta), window)

    x = torch.randn(shape)
    actual = outputs_and_gradients(round_trip, x.to(triton_device))
    for ours, theirs in zip(actual, outputs_and_gradients(round_trip, x.double()), strict=True):
        assert_near(ours, theirs)


@given(cases(), st.sampled_from([0.0, 0.7, 30.0, INF]))
def test_cpu_loops_equal_the_reference(case, beta):
    window, stride, (batch, channels, *sides), _, layout = case
    x = layout(torch.randn(batch, 7 * channels, *sides).mul(2).round())
    what, where = reference.pool(x, window, stride, 1.0)
    for call, inputs in [
        (lambda path, x: path.pool(x, window, stride, beta)[: 1 if beta == INF else 2], [x]),
        (lambda path, *both: path.unpool(*both, window, stride, x.shape[1:]), [what, torch.randn_like(where)]),
    ]:
        ours, theirs = (outputs_and_gradients(partial(call, path), *inputs) for path in (ops, reference))
        assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    x[0, 0, 0, 0], x[0, 1], x[0, 5] = math.nan, -INF, INF
    assert_close(ops.pool(x, window, stride, INF), reference.pool(x, window, stride, INF), equal_nan=True)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("k", [2, 4, 7])
@pytest.mark.filterwarnings("ignore:max_unpooling")
def test_hard_round_trip_is_max_unpool(device, dtype, k):
    x = torch.randn(1, 3, 15, 17).to(dtype)
    expected = F.max_unpool2d(*F.max_pool2d(x.float(), k, return_indices=True), k, output_size=(15, 17))
    what, where = phase_pool(x.to(device).requires_grad_(), k, beta=INF)
    assert not where.requires_grad
    assert torch.equal(phase_unpool(what, where, k, size=(3, 15, 17)).cpu().float(), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize(("values", "what", "where"), [([1000, 0, 0, 0], 1000, -1), ([-1000] * 4, -1000, 0)])
def test_large_values(device, dtype, values, what, where):
    x = torch.tensor(values, dtype=dtype, device=device).view(1, 1, 2, 2)
    actual = outputs_and_gradients(lambda x: phase_pool(x, 2), x)
    assert actual[0].item() == what
    assert actual[1].flatten().tolist() == [where, where]
    assert actual[2].isfinite().all()


@pytest.mark.parametrize("beta", [1.0, INF])
def test_nan_stays_in_its_window(device, beta):
    x = torch.tensor([[[[1, math.nan, 5, 5], [9, 2, 5, 5]]]], device=device)
    what, _ = phase_pool(x, 2, beta=beta)
    assert_close(what.cpu().flatten(), torch.tensor([math.nan, 5]), equal_nan=True)


def test_expanded_gradients_and_second_derivatives(triton_device):
    def derivatives(x):
        x.requires_grad_()
        (expanded,) = torch.autograd.grad(sum(y.sum() for y in phase_pool(x, 3, 2)), x)
        y = phase_unpool(*phase_pool(x, 3, 2), 3, 2).square().sum() + phase_pool(x, 2, beta=INF)[0].pow(3).sum()
        (first,) = torch.autograd.grad(y, x, create_graph=True)
        return expanded, first, *torch.autograd.grad(first.square().sum(), x)

    x = torch.randn(1, 2, 5, 5)
    for ours, theirs in zip(derivatives(x.to(triton_device, copy=True)), derivatives(x.double()), strict=True):
        assert_near(ours, theirs)


@pytest.mark.parametrize("beta", [1.0, INF])
def test_compiled_and_under_autocast(device, beta):
    def round_trip(x):
        return phase_unpool(*phase_pool(x, 2, beta=beta), 2, size=x.shape[1:])

    torch.compiler.reset()
    x = torch.randn(2, 3, 5, 7, device=device)
    expected = outputs_and_gradients(round_trip, x)
    assert_close(outputs_and_gradients(torch.compile(round_trip, fullgraph=True, backend="aot_eager"), x), expected)
    with torch.autocast(device):
        assert_close(round_trip(x), expected[0])


def test_opcheck(triton_device):
    x, window, stride = torch.randn(2, 4, 4, 5, device=triton_device), (2, 2, 2), (1, 2, 2)
    torch.library.opcheck(ops.pool.op, (x.requires_grad_(), window, stride, 1.0))
    what, where = (y.detach().requires_grad_() for y in phase_pool(x, window, stride))
    torch.library.opcheck(ops.unpool.op, (what, where, window, stride, (4, 4, 5)))


def test_empty_batch(device):
    what, where = phase_pool(torch.zeros(0, 2, 4, 4, device=device), 2)
    assert phase_unpool(what, where, 2).shape == (0, 2, 4, 4)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("shape", [(70_000, 1, 2, 2), (1, 65_536, 2, 2), (1, 2**11 + 1, 1024, 1024)])
def test_large_tensors_on_a_gpu(shape):
    if torch.cuda.mem_get_info()[0] < 8 * math.prod(shape):
        pytest.skip("needs more GPU memory")
    x = torch.randn(shape, device="cuda", dtype=torch.float16)
    y = phase_unpool(*phase_pool(x, 2, beta=INF), 2)
    assert torch.equal(y[-1:, -1:], F.max_unpool2d(*F.max_pool2d(x[-1:, -1:], 2, return_indices=True), 2))


MAPS = torch.zeros(1, 2, 4, 4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: phase_pool(MAPS[0], 2), r"\(2, 4, 4\)"),
        (lambda: phase_pool(MAPS.long(), 2), "int64"),
        (lambda: phase_pool(MAPS, 5), "does not fit"),
        (lambda: phase_pool(MAPS, 2, 0), "stride .* got 0"),
        (lambda: phase_pool(MAPS, 2, beta=math.nan), "beta .* nan"),
        (lambda: phase_unpool(MAPS, MAPS, 2), r"\(1, 2, 2, 4, 4\)"),
        (lambda: phase_unpool(*phase_pool(MAPS, 2), 2, size=(2, 3, 4)), r"at least \(2, 4, 4\)"),
        (lambda: phase_unpool(MAPS, MAPS.to("meta"), 2), "where on meta"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def launch(cases):
    for shape, window, stride, dtype, channels_last in cases:
        layout = torch.channels_last if channels_last else torch.contiguous_format
        x = torch.empty(shape, dtype=getattr(torch, dtype), memory_format=layout)
        ops.pool(x, window, stride, INF)
        what, where = ops.pool(x, window, stride, 1.0)
        ops.pool_backward(what, where, x, window, stride, 1.0)
        ops.unpool_backward(ops.unpool(what, where, window, stride, shape[1:]), what, where, window, stride)


def test_kernels_compile_for_gpus_once_for_many_batch_sizes():
    rows = check_compiles(launch, [((n, 64, 16, 16), (1, 2, 2), (1, 2, 2), "bfloat16", True) for n in range(100, 133)])
    assert len({row["kernel"] for row in rows}) == 5
    assert len(rows) == 5 * 2


@pytest.mark.slow
def test_every_tile_compiles_for_gpus():
    """Each pair of run length and cells, with the types, layouts and overlaps in turn."""
    cases = [((8, 64, 32, 32), (4, 4, 4), (stride, 4, 4), "bfloat16", True) for stride in (2, 4)]
    for i, (run, k) in enumerate(product([1, 2, 4, 8, 16, 32, 64], [1, 2, 3, 8, 20])):
        last = bool(i % 2) and run * k > 1
        shape, window = ((3, run * k, 7, 7), (k, 3, 3)) if last else ((3, 7, 7, run * k), (3, 3, k))
        stride = (window[0], 2 if i % 7 == 0 else 3, window[2])
        cases.append((shape, window, stride, ["float32", "float16", "bfloat16"][i % 3], last))
    assert len({row["options"]["TILE"] for row in check_compiles(launch, cases)}) == 35
