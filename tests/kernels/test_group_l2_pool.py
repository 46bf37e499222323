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
from zoo_kernels import group_l2_pool
from zoo_kernels.group_l2_pool import ops, reference


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def brute_force(x, window, stride, weight=None, wrap=False, eps=0.0):
    """Index every cell of every window."""
    for n, k, s in zip(x.shape[1:], window, stride, strict=True):
        cells = torch.tensor([[(start + i) % n for i in range(k)] for start in range(0, n if wrap else n - k + 1, s)])
        x = x.movedim(1, -1)[..., cells]
    squares = x.permute(0, 1, 3, 5, 2, 4, 6).square()
    return (eps + (squares if weight is None else weight * squares).sum((4, 5, 6))).sqrt()


@st.composite
def cases(draw, laps=True):
    window = draw(st.tuples(*[st.integers(1, 3)] * 3))
    stride = draw(st.just(window) | st.tuples(*[st.integers(1, 3)] * 3))
    wrap = draw(st.booleans())
    size = [max(1, k + draw(st.integers(-2 if wrap and laps else 0, 4))) for k in window]
    torch.manual_seed(0)
    weight = draw(st.sampled_from([None, torch.rand(window) + 0.1, torch.rand(window[1], 1) + 0.1]))
    options = {"window": window, "stride": stride, "wrap": wrap, "eps": draw(st.sampled_from([0.0, 0.25]))}
    return torch.randn(draw(st.integers(1, 2)), *size), weight, options, LAYOUTS[draw(st.sampled_from(list(LAYOUTS)))]


def assert_is_brute_force(function, x, weight, options):
    actual = outputs_and_gradients(function, x)
    expected = outputs_and_gradients(partial(brute_force, weight=weight, **options), x.cpu().double())
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours.dtype == x.dtype
        assert_near(ours, theirs, x.dtype)


@given(cases(), st.sampled_from(list(TOLERANCE)))
def test_equals_brute_force(device, case, dtype):
    x, weight, options, layout = case
    pool = partial(group_l2_pool, weight=weight if weight is None else weight.to(device), **options)
    assert_is_brute_force(pool, layout(x.to(device, dtype)), weight, options)


@given(cases(laps=False))
def test_cpu_loops_equal_brute_force(case):
    x, weight, options, layout = case
    weight = weight if weight is None else weight.expand(options["window"])
    assert_is_brute_force(lambda x: ops.pool(x, weight, *options.values()), layout(x), weight, options)


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_cpu_loops_on_small_windows_that_tile_the_image(layout):
    options, weight = {"window": (2, 1, 3), "stride": (2, 1, 3), "wrap": False, "eps": 0.25}, torch.rand(2, 1, 3)
    assert_is_brute_force(
        lambda x: ops.pool(x, weight, *options.values()), layout(torch.randn(3, 4, 5, 6)), weight, options
    )


@pytest.mark.slow
def test_cpu_loops_on_several_threads(request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(3)
    options = {"window": (2, 3, 3), "stride": (1, 2, 2), "wrap": True, "eps": 0.0}
    assert_is_brute_force(lambda x: ops.pool(x, None, *options.values()), torch.randn(150, 3, 5, 6), None, options)


@pytest.mark.parametrize(
    ("shape", "window", "stride", "wrap"),
    [
        ((1, 1, 2, 41), (1, 2, 20), (1, 1, 10), False),  # a window wider than a tile
        ((2, 3, 7, 70), (1, 2, 2), (1, 2, 2), False),  # maps wider than a tile
        ((1, 1, 7, 9), (1, 6, 6), (1, 3, 2), True),  # windows crowd at the seam
        ((1, 2, 3, 2), (5, 1, 7), (1, 1, 1), True),  # several laps
    ],
)
def test_awkward_shapes(device, shape, window, stride, wrap):
    options = {"window": window, "stride": stride, "wrap": wrap}
    assert_is_brute_force(partial(group_l2_pool, **options), torch.randn(shape, device=device), None, options)


def test_equals_lp_pool(device):
    x = torch.randn(2, 3, 7, 9, device=device)
    assert_close(group_l2_pool(x, 3, 2), F.lp_pool2d(x, 2, 3, 2))
    assert_close(group_l2_pool(x, (2, 3)), F.lp_pool2d(x, 2, (2, 3)))


def test_an_all_zero_group_has_zero_gradient(device):
    x = torch.tensor([[[[0.0, 0, 3, 4]]]], device=device, requires_grad=True)
    for y in group_l2_pool(x, (1, 2)), ops.pool(x, None, (1, 1, 2), (1, 1, 2), False, 0.0):
        assert y.flatten().tolist() == [0, 5]
        assert torch.autograd.grad(y.sum(), x)[0].flatten().tolist() == pytest.approx([0, 0, 0.6, 0.8])
    assert torch.autograd.functional.hessian(lambda x: group_l2_pool(x, (1, 2)).sum(), x).isfinite().all()


@pytest.mark.parametrize("unit", [100, 2**-20])
def test_half_precision_sums_in_float32(device, unit):
    x = torch.tensor([[[[3 * unit, 4 * unit]]]], dtype=torch.float16, device=device, requires_grad=True)
    y = group_l2_pool(x, (1, 2))
    assert y.item() == 5 * unit
    assert torch.autograd.grad(y, x)[0].flatten().tolist() == pytest.approx([0.6, 0.8], abs=1e-3)


def test_nan_stays_in_its_window(device):
    x = torch.tensor([[[[1, math.nan, 3, 4]]]], device=device)
    for pool in partial(group_l2_pool, window=(1, 2)), lambda x: ops.pool(x, None, (1, 1, 2), (1, 1, 2), False, 0.0):
        y, grad = (value.cpu().flatten() for value in outputs_and_gradients(pool, x))
        assert_close(y, torch.tensor([math.nan, 5]), equal_nan=True)
        assert grad.isnan().tolist() == [True, True, False, False]


@pytest.mark.parametrize("wrap", [False, True])
def test_first_and_second_derivatives_of_the_reference(wrap):
    inputs = torch.randn(1, 3, 4, 5).double().requires_grad_(), (torch.rand(3, 2) + 0.1).double().requires_grad_()

    def pool(x, weight):
        return group_l2_pool(x, (2, 3, 2), (1, 2, 2), weight=weight, wrap=wrap)

    assert torch.autograd.gradcheck(pool, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(pool, inputs, fast_mode=True)


def test_expanded_gradients_second_derivatives_and_learned_weights(triton_device):
    def derivatives(pool, x, weight):
        pool = partial(pool, x.requires_grad_(), (2, 2, 2), (1, 2, 1), wrap=True, eps=0.1)
        (expanded,) = torch.autograd.grad(pool(weight=weight).sum(), x)
        (first,) = torch.autograd.grad(pool(weight=weight).pow(3).sum(), x, create_graph=True)
        (second,) = torch.autograd.grad(first.square().sum(), x)
        return expanded, first, second, *torch.autograd.grad(pool(weight=weight.requires_grad_()).sum(), weight)

    inputs = torch.randn(1, 3, 4, 5), torch.rand(2, 2)
    actual = derivatives(group_l2_pool, *(x.to(triton_device, copy=True) for x in inputs))
    for ours, theirs in zip(actual, derivatives(brute_force, *(x.double() for x in inputs)), strict=True):
        assert_near(ours, theirs)


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_compiled_and_under_autocast(device, backend):
    weight = torch.rand(3, 3, device=device)

    def pool(x):
        return group_l2_pool(x, (4, 3, 3), 2, weight=weight, wrap=True)

    torch.compiler.reset()
    compiled = torch.compile(pool, fullgraph=True, backend=backend)
    for batch in (2, 70):
        x = torch.randn(batch, 3, 3, 4, device=device)
        expected = outputs_and_gradients(pool, x)
        assert_close(outputs_and_gradients(compiled, x), expected)
    with torch.autocast(device):
        assert_close(pool(x), expected[0])


def test_opcheck(device):
    x = LAYOUTS["channels last"](torch.randn(2, 4, 3, 5, device=device)).requires_grad_()
    torch.library.opcheck(ops.pool.op, (x, torch.rand(2, 1, 2, device=device), (2, 1, 2), (2, 2, 2), True, 0.0))


def test_empty_batch(device):
    assert group_l2_pool(torch.zeros(0, 2, 4, 4, device=device), 2).shape == (0, 2, 2, 2)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("shape", [(70_000, 1, 2, 2), (1, 65_536, 2, 2), (1, 2**11 + 1, 1024, 1024)])
def test_large_tensors_on_a_gpu(shape):
    if torch.cuda.mem_get_info()[0] < 10 * math.prod(shape):
        pytest.skip("needs more GPU memory")
    x = torch.randn(shape, device="cuda", dtype=torch.float16, requires_grad=True)
    last = x[-1:, -1:].detach().cpu().double().requires_grad_()
    y, expected = group_l2_pool(x, 2), reference.pool(last, None, (1, 2, 2), (1, 2, 2), False, 0.0)
    assert_near(y[-1:, -1:], expected, x.dtype)
    assert_near(torch.autograd.grad(y.sum(), x)[0][-1:, -1:], torch.autograd.grad(expected.sum(), last)[0], x.dtype)


MAPS = torch.zeros(1, 2, 4, 4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: group_l2_pool(MAPS[0], 2), r"\(2, 4, 4\)"),
        (lambda: group_l2_pool(MAPS.long(), 2), "int64"),
        (lambda: group_l2_pool(MAPS, 5), "does not fit"),
        (lambda: group_l2_pool(MAPS, 2, eps=-1.0), "eps .* -1.0"),
        (lambda: group_l2_pool(MAPS, 2, weight=torch.ones(3, 3)), r"\(1, 2, 2\), got shape \(3, 3\)"),
        (lambda: group_l2_pool(MAPS, 2, weight=[1, 2]), "weight .* list"),
        (lambda: group_l2_pool(MAPS, 2, weight=torch.ones(2, device="meta")), "weight on meta"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def launch(cases):
    for shape, window, stride, dtype, channels_last, torus in cases:
        layout = torch.channels_last if channels_last else torch.contiguous_format
        x = torch.empty(shape, dtype=getattr(torch, dtype), memory_format=layout)
        weight = torch.empty(window) if torus else None
        y = ops.pool(x, weight, window, stride, torus, 0.0)
        ops.pool_backward(x, y, y, weight, window, stride, torus)


def test_kernels_compile_for_gpus_once_for_many_batch_sizes():
    cases = [((n, 1, 32, 32), (1, 6, 6), (1, 2, 2), "float32", False, True) for n in range(100, 133)]
    assert len(check_compiles(launch, cases)) == 3 * 2


@pytest.mark.slow
def test_every_tile_compiles_for_gpus():
    """Each pair of run length and cells, with the types, layouts and wrapping in turn."""
    cases = [((8, 64, 32, 32), (4, 3, 3), (2, 2, 2), "float32", False, False)]
    for i, (run, k) in enumerate(product([4, 16, 32], [1, 2, 3, 20])):
        last = i % 2 == 1
        shape, window = ((3, run * k, 7, 7), (k, 3, 3)) if last else ((3, 7, 7, run * k), (3, 3, k))
        cases.append(
            (shape, window, (window[0], 2, window[2]), ["float32", "float16", "bfloat16"][i % 3], last, i % 5 < 2)
        )
    rows = check_compiles(launch, cases)
    assert len({row["options"]["TILE"] for row in rows if row["kernel"] == "l2_pool"}) == 12
