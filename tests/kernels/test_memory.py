import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.profiler import profile
from torch.testing import assert_close

from gpu_compile import check_compiles
from kernel_checks import LAYOUTS, TOLERANCE, assert_near, outputs_and_gradients
from zoo_kernels import _simd, memory_hops, memory_read
from zoo_kernels.memory import bank_chunks, bank_ops, hop_ops

STRIDES = [LAYOUTS[name] for name in ("contiguous", "transposed", "sliced")]


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(bank_chunks, "chunk_slots", lambda query: 16)


def row_by_row(query, keys, values, mask=None, scale=1.0, softmax=True):
    """The formula, on the slots in use alone."""
    mask = torch.ones(len(query), keys.shape[-2], dtype=torch.bool) if mask is None else mask.cpu()
    keys, values = (x.expand(len(query), -1, -1) for x in (keys, values))
    found, weights = [], []
    for q, k, v, used in zip(query, keys, values, mask, strict=True):
        p = scale * k[used] @ q
        p = p.softmax(0) if softmax else p
        found.append(p @ v[used])
        weights.append(q.new_zeros(len(used)).masked_scatter(used, p))
    return torch.stack(found), torch.stack(weights)


def hop_by_hop(query, memories, mask=None, softmax=True):
    weights = []
    for k in range(len(memories) - 1):
        found, p = row_by_row(query, memories[k], memories[k + 1], mask, softmax=softmax)
        query = query + found
        weights.append(p)
    return query, torch.stack(weights)


def found_by_row(*inputs, **options):
    return row_by_row(*inputs, **options)[0]


def assert_same(ours, theirs, *inputs):
    """Outputs and gradients, against `theirs` in float64."""
    expected = outputs_and_gradients(theirs, *(x.cpu().double() for x in inputs))
    for actual, wanted in zip(outputs_and_gradients(ours, *inputs), expected, strict=True):
        assert actual.dtype == inputs[0].dtype
        assert_near(actual, wanted, actual.dtype)


def draw_inputs(batch, slots, width, lead, device="cpu", dtype=torch.float32, layout=STRIDES[0]):
    """A query, memories of shape (*lead, slots, width), and a mask whose last row is empty unless it is the first."""
    torch.manual_seed(0)
    mask = torch.rand(batch, slots) < 0.7
    mask[max(batch - 1, 1) :] = False
    query, memories = torch.randn(batch, width), torch.randn(*lead, slots, width) / width**0.5
    return layout(query.to(device, dtype)), layout(memories.to(device, dtype)), layout(mask.to(device))


sizes = st.tuples(st.integers(1, 3), st.sampled_from([1, 5, 70]), st.sampled_from([1, 3, 20, 33]))
forms = st.tuples(st.sampled_from(list(TOLERANCE)), st.sampled_from(STRIDES))


@settings(max_examples=12)
@given(sizes, forms, st.booleans(), st.booleans(), st.sampled_from([1.0, -0.3]))
def test_read_is_its_formula(device, size, form, bank, masked, scale):
    query, memories, mask = draw_inputs(*size, (2,) if bank else (2, size[0]), device, *form)
    options = {"mask": mask if masked else None, "scale": scale}
    assert_same(partial(memory_read, **options, return_weights=True), partial(row_by_row, **options), query, *memories)


@settings(max_examples=12)
@given(sizes, forms, st.integers(1, 3), st.booleans(), st.booleans())
def test_hops_are_their_formula(device, size, form, hops, masked, softmax):
    query, memories, mask = draw_inputs(*size, (hops + 1, size[0]), device, *form)
    options = {"mask": mask if masked else None, "softmax": softmax}
    assert_same(partial(memory_hops, **options, return_weights=True), partial(hop_by_hop, **options), query, memories)


@settings(max_examples=12)
@given(sizes, forms, st.booleans(), st.sampled_from([1.0, -0.3]))
def test_bank_is_its_formula(device, small_chunks, size, form, masked, scale):
    query, memories, mask = draw_inputs(*size, (2,), device, *form)
    options = {"mask": mask if masked else None, "scale": scale}
    assert_same(partial(memory_read, **options), partial(found_by_row, **options), query, *memories)


@given(sizes, st.sampled_from(STRIDES), st.booleans(), st.booleans())
def test_cpu_loops_are_the_formulas(size, layout, masked, softmax):
    query, memories, mask = draw_inputs(*size, (3, size[0]), layout=layout)
    if masked:
        memories[:, ~mask] = math.nan
    mask = mask if masked else None
    theirs = partial(hop_by_hop, mask=mask, softmax=softmax)
    assert_same(lambda *x: hop_ops.hops(*x, None, mask, 1.0, softmax)[:2], theirs, query, memories)
    theirs = partial(found_by_row, mask=mask, scale=0.5)
    assert_same(lambda *x: hop_ops.hops(*x, mask, 0.5, True)[0], theirs, query, *memories[:2])


@given(
    st.sampled_from([1, 4, 5, 16, 35]), st.integers(1, 150), st.integers(16, 40), st.sampled_from(STRIDES), st.data()
)
def test_cpu_bank_loops_are_the_formula(batch, slots, width, layout, data):
    query, bank, mask = draw_inputs(batch, slots, width, (2,), layout=layout)
    junk = data.draw(st.sampled_from([None, 1.0, math.nan, 3e38]))
    if junk is None:
        mask = None
    else:
        mask[:, 0], bank[data.draw(st.integers(0, 1)), 0] = False, junk
    scale = data.draw(st.sampled_from([1.0, -8.0]))
    theirs = partial(found_by_row, mask=mask, scale=scale)
    assert_same(lambda *x: bank_ops.read(*x, mask, scale, True)[0], theirs, query, *bank)


@pytest.mark.slow
@pytest.mark.parametrize("batch", [2, 20])
def test_cpu_loops_on_several_threads(request, batch):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(3)
    query, memories, mask = draw_inputs(batch, 200, 17, (3, batch))
    mask[0, :100] = False
    assert_same(lambda *x: hop_ops.hops(*x, None, mask, 1.0, True)[:2], partial(hop_by_hop, mask=mask), query, memories)
    theirs = partial(found_by_row, mask=mask)
    assert_same(lambda *x: bank_ops.read(*x, mask, 1.0, True)[0], theirs, query, *memories[:2, 0])


def test_the_cpu_exponential_has_float32_precision():
    x = torch.linspace(-87, 0, 2001)
    ours = torch.tensor([_simd.exp(value) for value in x.numpy()], dtype=torch.float64)
    assert_close(ours, x.double().exp(), atol=0, rtol=2e-7)


@pytest.mark.parametrize(("batch", "slots", "width"), [(3, 600, 8), (35, 270, 8), (2, 4100, 130)])
def test_banks_of_several_spans_equal_attention(device, batch, slots, width):
    query, memories, mask = draw_inputs(batch, slots, width, (2,), device)
    mask[0, :256], mask[-1, -1] = False, True
    attention = partial(F.scaled_dot_product_attention, attn_mask=mask.cpu(), scale=3.0)
    assert_same(partial(memory_read, mask=mask, scale=3.0), attention, query, *memories)


@pytest.mark.parametrize("junk", [math.nan, math.inf, 3e38])
@pytest.mark.parametrize("slots", [5, 40])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_masked_slots_reach_nothing(device, small_chunks, junk, slots):
    query, memories, mask = draw_inputs(3, slots, 4, (3, 3), device)
    mask[:, 1] = False
    memories[:, ~mask] = junk
    assert_same(partial(memory_hops, mask=mask, return_weights=True), partial(hop_by_hop, mask=mask), query, memories)
    assert_same(partial(memory_read, mask=mask), partial(found_by_row, mask=mask), query, *memories[:2])
    bank = torch.randn(2, slots, 4, device=device)
    bank[:, 1] = junk
    assert_same(partial(memory_read, mask=mask), partial(found_by_row, mask=mask), query, *bank)


@pytest.mark.parametrize("spoiled", [0, 1], ids=["key", "value"])
@pytest.mark.parametrize("slots", [5, 40])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_nan_in_a_bank_reaches_only_the_rows_that_use_it(device, small_chunks, spoiled, slots):
    query, bank, mask = draw_inputs(3, slots, 4, (2,), device)
    mask[:, 2] = torch.tensor([True, False, False])
    expected = outputs_and_gradients(partial(memory_read, mask=mask), query, *bank)
    bank[spoiled, 2, 1] = math.nan
    actual = outputs_and_gradients(partial(memory_read, mask=mask), query, *bank)
    assert actual[0][0].isnan().all()
    for ours, clean in zip(actual[:2], expected[:2], strict=True):
        assert_close(ours[1:], clean[1:])
    for ours, clean in zip(actual[2:], expected[2:], strict=True):
        assert_close(ours[~mask[0]], clean[~mask[0]])


@pytest.mark.parametrize("lead", [(), (1,)], ids=["bank", "own"])
@pytest.mark.parametrize("sign", [1, -1])
def test_large_scores_in_half_precision(device, small_chunks, lead, sign):
    query = torch.full((1, 2), sign * 300.0, dtype=torch.float16, device=device)
    keys, values = query.new_full((*lead, 20, 2), 300), torch.arange(40).to(query).view(*lead, 20, 2)
    found, _, _, values_grad = outputs_and_gradients(memory_read, query, keys, values)
    assert found.tolist() == [[19, 20]]
    assert values_grad[..., 0].flatten().tolist() == pytest.approx([-1 / 20] * 20, rel=1e-3)


@pytest.mark.parametrize("slots", [5, 40])
def test_first_and_second_derivatives_in_float64(small_chunks, slots):
    query, memories, mask = draw_inputs(2, slots, 3, (3, 2), dtype=torch.float64)
    for function, inputs in [
        (partial(memory_hops, mask=mask, return_weights=True), (query, memories)),
        (partial(memory_read, mask=mask, scale=0.7), (query, *memories[0])),
    ]:
        inputs = [x.clone().requires_grad_() for x in inputs]
        assert torch.autograd.gradcheck(function, inputs, fast_mode=True)
        assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)


def derivatives(function, *inputs):
    """Under an expanded gradient, then the first and second of a cubic."""
    inputs = [x.detach().requires_grad_() for x in inputs]
    expanded = torch.autograd.grad(function(*inputs).sum(), inputs)
    first = torch.autograd.grad(function(*inputs).pow(3).sum(), inputs, create_graph=True)
    return *expanded, *first, *torch.autograd.grad(sum(x.square().sum() for x in first), inputs)


def test_expanded_gradients_and_second_derivatives(triton_device, small_chunks):
    query, memories, mask = draw_inputs(3, 20, 4, (3, 3), triton_device)
    read, formula = partial(memory_read, mask=mask, scale=0.7), partial(found_by_row, mask=mask, scale=0.7)
    for ours, theirs, inputs in [
        (read, formula, memories[:2]),
        (read, formula, memories[:2, 0]),
        (lambda *x: memory_hops(*x, mask, softmax=False), lambda *x: hop_by_hop(*x, mask, False)[0], [memories / 3]),
        (lambda *x: memory_hops(*x, mask, return_weights=True)[1], lambda *x: hop_by_hop(*x, mask)[1], [memories]),
    ]:
        expected = derivatives(theirs, *(x.cpu().double() for x in (query, *inputs)))
        for actual, wanted in zip(derivatives(ours, query, *inputs), expected, strict=True):
            assert_near(actual, wanted)


def test_a_bank_never_holds_its_scores_whole():
    def peak_bytes(function):
        with profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as run:
            derivatives(function, query, *bank)
        events = sorted(run.profiler.kineto_results.events(), key=lambda event: event.start_ns())
        return torch.tensor([event.nbytes() for event in events if event.name() == "[memory]"]).cumsum(0).max()

    query, bank, _ = draw_inputs(128, 100_000, 2, (2,))
    scores = 128 * 100_000 * 4
    assert scores / 100 < peak_bytes(memory_read) < scores


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_compiled_and_under_autocast(device, small_chunks, backend):
    query, memories, mask = draw_inputs(4, 20, 16, (3, 4), device)

    def everything(query, memories):
        query, weights = memory_hops(query, memories, mask, return_weights=True)
        query = memory_read(query, memories[0], memories[2], mask, scale=0.5)
        query = memory_read(query, memories[0, 0, :5], memories[1, 0, :5], mask[:, :5])
        return memory_read(query, memories[0, 0], memories[1, 0], mask), weights

    torch.compiler.reset()
    expected = outputs_and_gradients(everything, query, memories)
    compiled = torch.compile(everything, fullgraph=True, backend=backend)
    assert_close(outputs_and_gradients(compiled, query, memories), expected)
    with torch.autocast(device):
        assert_close(everything(query, memories), expected[:2])


def test_mixed_types_give_the_widest(device):
    query, memories, mask = draw_inputs(2, 5, 4, (2, 2), device)
    query = query.bfloat16()
    assert_close(memory_hops(query, memories, mask), memory_hops(query.float(), memories, mask))
    assert_close(memory_read(query, *memories[0], mask), memory_read(query.float(), *memories[0], mask))


def test_opcheck(device):
    query, memories, mask = draw_inputs(2, 5, 4, (3, 2), device, layout=LAYOUTS["transposed"])
    query, chain, *bank = (x.clone().requires_grad_() for x in (query, memories, *memories[0]))
    torch.library.opcheck(hop_ops.hops.op, (query, chain, None, mask, 1.0, True))
    torch.library.opcheck(bank_ops.read.op, (query, *bank, mask, 0.5, False))


@pytest.mark.parametrize(("batch", "slots"), [(0, 3), (2, 0)])
def test_no_rows_and_no_slots(device, batch, slots):
    query, memories, mask = draw_inputs(batch, slots, 4, (2, batch), device)
    assert torch.equal(memory_hops(query, memories, mask), query)
    for keys in memories[0], memories.new_zeros(slots, 4):
        assert torch.equal(memory_read(query, keys, keys, mask), torch.zeros_like(query))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("shape", [(70_000, 2, 4), (2**14 + 1, 1024, 128), (2**24 + 1, 128)])
def test_large_tensors_on_a_gpu(shape):
    if torch.cuda.mem_get_info()[0] < 10 * math.prod(shape):
        pytest.skip("needs more GPU memory")
    memory = torch.randn(shape, device="cuda", dtype=torch.float16, requires_grad=True)
    query = memory.new_ones(shape[0] if len(shape) == 3 else 1, shape[-1]) / 8
    mask = torch.zeros(len(query), shape[-2], dtype=torch.bool, device="cuda")
    mask[-1, -2:] = True
    last = memory.detach().flatten(0, -2)[-2:].cpu().double().requires_grad_()
    found, expected = memory_read(query, memory, memory, mask), found_by_row(query[-1:].cpu().double(), last, last)
    assert_near(found[-1:], expected, memory.dtype)
    grad = torch.autograd.grad(found.sum(), memory)[0].flatten(0, -2)[-2:]
    assert_near(grad, torch.autograd.grad(expected.sum(), last)[0], memory.dtype)


QUERY, KEYS, MASK = torch.zeros(2, 4), torch.zeros(2, 3, 4), torch.ones(2, 3, dtype=torch.bool)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: memory_read(QUERY[0], KEYS, KEYS), r"query .* \(4,\)"),
        (lambda: memory_read(QUERY, KEYS.mT, KEYS.mT), r"keys .* \(2, 4, 3\)"),
        (lambda: memory_read(QUERY, KEYS[:1], KEYS[:1]), r"keys .* \(1, 3, 4\)"),
        (lambda: memory_read(QUERY, KEYS, KEYS[0]), r"values .* \(3, 4\)"),
        (lambda: memory_read(QUERY, KEYS.long(), KEYS), "keys .*int64"),
        (lambda: memory_read(QUERY, KEYS, KEYS, MASK.float()), "mask .*float32"),
        (lambda: memory_read(QUERY, KEYS, KEYS, MASK.T), r"\(2, 3\), got \(3, 2\)"),
        (lambda: memory_read(QUERY, KEYS, KEYS, MASK.to("meta")), "mask on meta"),
        (lambda: memory_read(QUERY, KEYS, KEYS.to("meta")), "values on meta"),
        (lambda: memory_read(QUERY, KEYS, KEYS, scale=torch.ones(())), "scale .* tensor"),
        (lambda: memory_hops(QUERY, KEYS), r"memories .* \(2, 3, 4\)"),
        (lambda: memory_hops(QUERY, KEYS[None]), r"one hop or more, got \(1, 2, 3, 4\)"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def launch(cases):
    for kind, batch, slots, width, dtype, masked in cases:
        empty = partial(torch.empty, dtype=getattr(torch, dtype), requires_grad=True)
        query, mask = empty(batch, width), torch.empty(batch, slots, dtype=torch.bool) if masked else None
        if kind in ("bank", "read"):
            keys = empty(slots, width) if kind == "bank" else empty(batch, slots, width)
            outputs = [memory_read(query, keys, keys, mask)]
        else:
            keys = empty(4, batch, slots, width)
            outputs = memory_hops(query, keys, mask, softmax=kind == "hops", return_weights=True)
        torch.autograd.grad(outputs, (query, keys), [torch.empty_like(y) for y in outputs])


def test_kernels_compile_for_gpus_once_for_many_batch_sizes():
    cases = [(kind, n, 64, 32, "bfloat16", True) for kind in ("hops", "bank") for n in range(100, 133)]
    rows = check_compiles(launch, cases)
    assert len({row["kernel"] for row in rows}) == 5
    assert len(rows) == 5 * 2


@pytest.mark.slow
def test_every_hop_tile_compiles_for_gpus():
    """Each width, with the kinds, types and masks in turn."""
    kinds, types = ["hops", "hops", "read", "linear", "read", "hops"], ["float32", "float32", "float16", "bfloat16"]
    widths = [20, 64, 100, 256, 500, 1024]
    rows = check_compiles(launch, [(kinds[i], 4, 50, w, types[i % 4], i != 3) for i, w in enumerate(widths)])
    assert len({row["options"]["WIDTH"] for row in rows}) == 6


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "shapes"),
    [("float32", [(20, True), (100, True), (128, False)]), ("bfloat16", [(64, False), (100, True)])],
)
def test_every_bank_tile_compiles_for_gpus(dtype, shapes):
    """Each width, for one tile of queries and for several."""
    rows = check_compiles(launch, [("bank", n, 1000, w, dtype, masked) for w, masked in shapes for n in (32, 33)])
    assert len({row["options"]["TILE"] for row in rows}) == 2
