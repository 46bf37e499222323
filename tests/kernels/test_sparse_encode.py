"""`sparse_encode` against closed forms, a duality gap computed here in float64, and scikit-learn."""

import contextlib
import itertools
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import decomposition
from torch.nn.functional import normalize
from torch.testing import assert_close

from zoo_kernels import sparse_encode
from zoo_kernels.sparse_encode import ConvergenceWarning, active_set, cpu, reference, shrink, solver

pytestmark = pytest.mark.filterwarnings("error::zoo_kernels.sparse_encode.ConvergenceWarning")

LASSO = ["ista", "fista", "cd"]


def problem(signals, n, m, device="cpu", dtype=torch.float32, seed=0):
    """Unit signals and unit atoms."""
    rows = torch.randn(signals + m, n, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    return [part.clone() for part in normalize(rows).to(device, dtype).split([signals, m])]


def relative_gap(x, dictionary, alpha, z, positive=False, groups=1):
    """The worst primal minus dual objective, over `|x|^2`."""
    x, dictionary, z = (tensor.detach().cpu().double() for tensor in (x, dictionary, z))
    alpha = torch.as_tensor(alpha).cpu().double().flatten()
    assert not positive or z.min() >= 0
    residual = x - z @ dictionary
    pull = (residual @ dictionary.T).clamp_min(0 if positive else -torch.inf)
    top = pull.view(len(x), -1, groups).norm(dim=2).amax(1)
    theta = residual * (alpha / top).clamp_max(1)[:, None]
    primal = 0.5 * residual.square().sum(1) + alpha * z.view(len(x), -1, groups).norm(dim=2).sum(1)
    dual = 0.5 * x.square().sum(1) - 0.5 * (x - theta).square().sum(1)
    return ((primal - dual) / x.square().sum(1)).max().item()


def scikit_learn(x, dictionary, **options):
    return torch.tensor(decomposition.sparse_encode(x.double().numpy(), dictionary.double().numpy(), **options))


@contextlib.contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("method", ["auto", *LASSO])
@pytest.mark.parametrize("positive", [False, True])
def test_equals_scikit_learn(monkeypatch, method, positive):
    if positive:  # the plain steps, which a CPU otherwise never takes
        monkeypatch.setattr(cpu, "Proximal", reference.Proximal)
    x, dictionary = problem(9, 12, 20, dtype=torch.float64)
    z = sparse_encode(x, dictionary, 0.15, method=method, positive=positive, tol=1e-11)
    assert_close(z, scikit_learn(x, dictionary, algorithm="lasso_cd", alpha=0.15, positive=positive), atol=1e-6, rtol=0)


@pytest.mark.parametrize("method", LASSO)
@pytest.mark.parametrize("positive", [False, True])
def test_every_signal_reaches_tol(device, method, positive):
    x, dictionary = problem(3, 21, 13, device)
    x, dictionary = (
        x * x.new_tensor([[1e-3], [1], [1e3]]),
        dictionary * torch.logspace(-1, 1, 13).to(x)[:, None],
    )
    alpha = 0.1 * x.norm(dim=1, keepdim=True)
    z = sparse_encode(x, dictionary, alpha, method=method, positive=positive)
    assert relative_gap(x, dictionary, alpha, z, positive) <= 1e-4


@pytest.mark.parametrize(
    ("groups", "positive", "method"),
    [(2, False, "auto"), (3, True, "ista"), (4, False, "cd"), (36, True, "auto")],
)
def test_groups(device, groups, positive, method):
    x, dictionary = problem(5, 30, 36, device)
    z = sparse_encode(x, dictionary, 0.3, groups=groups, positive=positive, method=method)
    assert z.any() and relative_gap(x, dictionary, 0.3, z, positive, groups) <= 1e-4


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((17, 64, 200), {}),
        pytest.param((3, 20, 300), {}, marks=pytest.mark.slow),
        pytest.param((17, 70, 130), {"tol": 1e-5}, marks=pytest.mark.slow),
        ((17, 130, 48), {}),
        ((2, 130, 129), {"groups": 3, "positive": True}),
    ],
)
def test_small_and_large_dictionaries_on_triton(triton_device, shape, options):
    x, dictionary = problem(*shape, triton_device)
    z = sparse_encode(x, dictionary, 0.2, **options)
    gap = relative_gap(x, dictionary, 0.2, z, options.get("positive"), options.get("groups", 1))
    assert gap <= options.get("tol", 1e-4)


def textbook(x, dictionary, alpha, method, steps, z):
    """One signal, in float64."""
    step, v, t = 1 / torch.linalg.matrix_norm(dictionary, 2) ** 2, z, 1.0
    for _ in range(steps):
        if method == "cd":
            proposal = torch.nn.functional.softshrink(z + dictionary @ (x - z @ dictionary), alpha)
            z = torch.where(torch.arange(len(z)) == (proposal - z).abs().argmax(), proposal, z)
            continue
        new = torch.nn.functional.softshrink(v + step * dictionary @ (x - v @ dictionary), float(step * alpha))
        t_next = (1 + (1 + 4 * t * t) ** 0.5) / 2
        restart = method == "ista" or (v - new) @ (new - z) > 0
        v, t, z = new if restart else new + (t - 1) / t_next * (new - z), 1.0 if restart else t_next, new
    return z


@pytest.mark.parametrize(
    ("method", "steps", "n", "m"),
    [("ista", 3, 9, 14), ("fista", 0, 9, 14), ("fista", 35, 9, 14), ("fista", 35, 130, 40), ("cd", 7, 9, 14)],
)
def test_tol_zero_takes_exactly_the_textbook_steps(device, monkeypatch, method, steps, n, m):
    if n == 130:
        monkeypatch.setattr(cpu, "Proximal", reference.Proximal)
    x, dictionary = problem(2, n, m, dtype=torch.float64)
    dictionary *= 1 if method == "cd" else torch.linspace(0.3, 2, m)[:, None]
    init = 0.1 * problem(2, m, 0, dtype=torch.float64, seed=1)[0]
    expected = torch.stack([textbook(x[i], dictionary, 0.05, method, steps, init[i]) for i in range(2)])
    x, dictionary, init = (tensor.to(device, torch.float32) for tensor in (x, dictionary, init))
    z = sparse_encode(x, dictionary, 0.05, method=method, max_iter=steps, tol=0, init=init)
    assert_close(z.cpu(), expected.float(), atol=3e-6, rtol=0)


@pytest.mark.parametrize("method", ["auto", "ista"])
def test_closed_forms(device, method):
    def encode(x, dictionary, alpha, **options):
        return sparse_encode(torch.tensor(x).to(device), dictionary.to(device), alpha, method=method, **options).cpu()

    assert_close(encode([10.0, 0], 10 * torch.eye(2), 1), torch.tensor([0.99, 0]))
    assert encode([[1.0, 0, 0, 0]] * 17, torch.eye(4), 0.25).tolist() == [[0.75, 0, 0, 0]] * 17
    assert_close(encode([1.0, 0], torch.eye(2)[[0] * 8], 0.25).sum(), torch.tensor(0.75))
    for n in (4, 130):
        assert encode([1 + 2**-12] * n, torch.eye(n), 0, tol=0, max_iter=2).tolist() == [1 + 2**-12] * n
    assert not encode([0.0, 0], torch.eye(2), 0.1).any()
    assert not encode([1.0, 2], torch.zeros(3, 2), 0.1).any()
    assert not encode([1.0, 2], torch.eye(2), torch.inf).any()


@given(
    st.integers(1, 40),
    st.integers(1, 40),
    st.integers(1, 90),
    st.floats(-3, 0),
    st.booleans(),
    st.integers(0, 99),
)
@settings(max_examples=150)
def test_any_shape_with_zero_repeated_and_dependent_atoms(signals, n, m, log_alpha, positive, seed):
    x, dictionary = problem(signals, n, m, seed=seed)
    extra = [0 * dictionary[:1], dictionary[:3], -2 * dictionary[:2], (dictionary[:1] + dictionary[-1:]) / 2]
    dictionary = torch.cat([dictionary, *extra])
    init = problem(signals, len(dictionary), 0, seed=seed)[0] / 10 if seed % 2 else None
    z = sparse_encode(x, dictionary, 10**log_alpha, positive=positive, init=init)
    assert relative_gap(x, dictionary, 10**log_alpha, z, positive) <= 1e-4


@given(st.integers(1, 18), st.integers(1, 20), st.integers(1, 9), st.sampled_from([1, 2, 5]), st.booleans())
@settings(max_examples=5)
def test_any_shape_and_strides(device, signals, n, count, groups, positive):
    x, dictionary = problem(2 * signals, n, count * groups, device)
    x, dictionary = x.T.contiguous().T[::2], dictionary.T.contiguous().T
    z = sparse_encode(x[None], dictionary, 0.4, groups=groups, positive=positive)
    assert relative_gap(x, dictionary, 0.4, z[0], positive, groups) <= 1e-4


def test_nearly_parallel_atoms():
    grid = torch.linspace(0, 1, 64)
    dictionary = normalize(torch.exp(-((grid - torch.linspace(0, 1, 300)[:, None]) ** 2) / 0.02))
    x = problem(40, 64, 0)[0]
    x[:20] = normalize(x[:20].cumsum(1))
    for alpha, positive in ((1e-2, False), (1e-3, False), (1e-5, True)):
        z = sparse_encode(x, dictionary, alpha, positive=positive)
        assert relative_gap(x, dictionary, alpha, z, positive) <= 1e-4
    x, dictionary = x.double(), dictionary.double()
    assert ((x - sparse_encode(x, dictionary, 0) @ dictionary) @ dictionary.T).abs().max() <= 1e-4
    with pytest.warns(ConvergenceWarning):  # beyond float64, yet no worse than the zero code
        z = sparse_encode(x, dictionary, 0, tol=1e-14)
    assert (x - z @ dictionary).norm(dim=1).max() < 1


@pytest.mark.parametrize(("signal_scale", "atom_scale"), [(1e25, 1), (1e-25, 1), (1, 1e-25), (1e8, 1e22)])
def test_scale_does_not_matter(device, signal_scale, atom_scale):
    x, dictionary = problem(2, 16, 6, device)
    x, dictionary, alpha = x * signal_scale, dictionary * atom_scale, 0.1 * signal_scale * atom_scale
    assert relative_gap(x, dictionary, alpha, sparse_encode(x, dictionary, alpha)) <= 1e-4


@pytest.mark.parametrize("method", ["fista", "cd"])
@pytest.mark.parametrize("alpha", [0, 1e-9])
def test_no_penalty_is_least_squares(device, method, alpha):
    x, dictionary = problem(2, 24, 5, device)
    z = sparse_encode(x, dictionary, alpha, method=method)
    assert_close(z, x @ torch.linalg.pinv(dictionary), atol=3e-4, rtol=0)


@pytest.mark.parametrize("method", ["fista", "cd"])
def test_warm_starts(device, method):
    x, dictionary = problem(2, 16, 12, device)
    best = sparse_encode(x, dictionary, 0.1, method=method, tol=1e-5)
    init = best.clone()
    assert_close(sparse_encode(x, dictionary, 0.1, method=method, init=init, max_iter=0), best)
    assert torch.equal(init, best)
    init[0], init[1] = torch.nan, 1e12
    assert relative_gap(x, dictionary, 0.1, sparse_encode(x, dictionary, 0.1, method=method, init=init)) <= 1e-4


@pytest.mark.parametrize("method", ["fista", "cd"])
def test_reaching_max_iter_warns(device, method):
    x, dictionary = problem(3, 16, 24, device)
    x[0] = 0
    with pytest.warns(ConvergenceWarning, match="2 of 3 signals"):
        sparse_encode(x, dictionary, 0.01, method=method, max_iter=2)


@pytest.mark.parametrize("options", [{}, {"method": "fista"}, {"n_nonzero": 2}, {"n_nonzero": 2, "method": "cgiht"}])
def test_a_bad_signal_spoils_only_its_own_row(device, options):
    x, dictionary = problem(4, 16, 8, device)
    expected = sparse_encode(x, dictionary, 0.2, **options)
    x[1, 3], x[2, 0], expected[1:3] = torch.nan, torch.inf, torch.nan
    assert_close(sparse_encode(x, dictionary, 0.2, **options), expected, equal_nan=True)
    dictionary[0, 0] = torch.nan
    assert sparse_encode(x, dictionary, 0.2, **options).isnan().all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("options", [{}, {"tol": 0, "max_iter": 8, "method": "ista"}])
def test_half_precision(device, dtype, options):
    x, dictionary = problem(2, 16, 8, device, dtype)
    x *= 3e3  # its square is beyond float16
    expected = sparse_encode(x.double(), dictionary.double(), 300, **options)
    assert_close(sparse_encode(x, dictionary, 300, **options), expected.to(dtype), atol=5, rtol=1e-2)


def test_autocast_and_reduced_matmul_precision_change_nothing(device):
    x, dictionary = problem(3, 16, 12, device)
    gradients = []
    for enabled in (False, True):
        with torch.autocast(device, torch.bfloat16, enabled):
            z = sparse_encode(x.requires_grad_(), dictionary, 0.1)
            gradients += torch.autograd.grad(z.sum(), x)
        assert z.dtype == torch.float32 and relative_gap(x, dictionary, 0.1, z) <= 1e-4
    assert_close(*gradients)
    torch.set_float32_matmul_precision("medium")
    try:
        z = sparse_encode(x, dictionary, 0.1, method="cd")
    finally:
        torch.set_float32_matmul_precision("highest")
    assert z.dtype == torch.float32 and relative_gap(x, dictionary, 0.1, z) <= 1e-4


@pytest.mark.parametrize("shape", [(0, 3, 5), (2, 0, 5), (2, 3, 0)])
def test_empty_axes(shape):
    x, dictionary = (tensor.requires_grad_() for tensor in problem(*shape))
    z = sparse_encode(x, dictionary)
    z.sum().backward()
    assert z.shape == shape[::2] and not z.any() and not x.grad.any()


@pytest.mark.parametrize("numba", [True, False])
@pytest.mark.parametrize(("signals", "dtype"), [(30, torch.float32), (2, torch.float64)])
def test_omp_equals_scikit_learn(monkeypatch, numba, signals, dtype):
    if not numba:
        monkeypatch.setattr(cpu, "ActiveSet", reference.Omp)
    x, dictionary = problem(signals, 20, 70, dtype=dtype)
    expected = scikit_learn(x, dictionary, algorithm="omp", n_nonzero_coefs=6).to(dtype)
    lengths = torch.logspace(-2, 2, 70, dtype=dtype)
    assert_close(sparse_encode(x, dictionary * lengths[:, None], n_nonzero=6) * lengths, expected)
    repeated = dictionary[:3].repeat(4, 1)
    z = sparse_encode(x, repeated, n_nonzero=100)
    assert (z.count_nonzero(1) == 3).all()
    assert_close(z @ repeated, x @ torch.linalg.pinv(dictionary[:3]) @ dictionary[:3])


@pytest.mark.parametrize("options", [{"method": "omp"}, {"method": "cgiht"}, {"positive": True}])
def test_planted_codes_are_recovered(device, options):
    values, dictionary = problem(20, 100, 160, device)
    planted = (1 + values[:, :5].abs()) * (1 if "positive" in options else values[:, :5].sign())
    places = problem(20, 160, 0, device, seed=1)[0].topk(5).indices
    code = values.new_zeros(20, 160).scatter(1, places, planted)
    assert_close(sparse_encode(code @ dictionary, dictionary, n_nonzero=5, **options), code, atol=1e-3, rtol=0)


@given(st.integers(1, 20), st.integers(1, 40), st.integers(1, 12), st.booleans())
def test_cgiht_ends_at_least_squares_on_its_support(n, m, k, positive):
    x, dictionary = problem(6, n, m)
    z = sparse_encode(x, dictionary, n_nonzero=k, method="cgiht", positive=positive)
    assert z.count_nonzero(1).max() <= k and (not positive or z.min() >= 0)
    assert (((x - z @ dictionary) @ dictionary.T) * (z != 0)).abs().max() <= 1e-4


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((3, 5, 8), {}),
        ((2, 5, 8), {"positive": True}),
        ((2, 4, 6), {"groups": 2}),
        ((2, 4, 6), {"groups": 3, "positive": True}),
        ((3, 5, 8), {"n_nonzero": 2}),
    ],
)
def test_gradients_equal_finite_differences(shape, options):
    x, dictionary = problem(*shape, dtype=torch.float64)
    inputs = [tensor.requires_grad_() for tensor in (x, 2 * dictionary, torch.full_like(x[:, :1], 0.3))]
    assert torch.autograd.gradcheck(
        lambda *args: sparse_encode(*args, tol=1e-13, **options), inputs, atol=1e-5, fast_mode=True
    )


@pytest.mark.parametrize("n", [3, 12])
def test_gradient_is_least_norm_where_atoms_repeat(n):
    x, dictionary = problem(1, n, 1)
    x = (x / 10 + dictionary).requires_grad_()
    sparse_encode(x, dictionary.repeat(8, 1), 0.1, method="fista")[0, 0].backward()
    assert_close(x.grad, dictionary / 8)


def test_gradients_ignore_a_nan_row_that_the_loss_ignores(device):
    x, dictionary = problem(3, 16, 8, device)
    inputs = [tensor.requires_grad_() for tensor in (dictionary, x.new_tensor(0.1))]
    expected = torch.autograd.grad(sparse_encode(x[1:], *inputs).sum(), inputs)
    x[0] = torch.nan
    z = sparse_encode(x, *inputs)
    assert_close(torch.autograd.grad(z[1:].sum(), inputs, retain_graph=True), expected)
    assert torch.autograd.grad(z.sum(), dictionary)[0].isnan().all()


def test_many_rows_in_chunks_on_two_threads():
    x, dictionary = problem(7, 40, 100)
    many, dictionary = x.repeat(10_000, 1).requires_grad_(), dictionary.requires_grad_()
    with threads(2):
        z = sparse_encode(many, dictionary, 0.35)
    few = sparse_encode(x.requires_grad_(), dictionary, 0.35)
    assert_close(z, few.repeat(10_000, 1))
    grad_x, grad_dictionary = torch.autograd.grad(few.sum(), (x, dictionary))
    z.sum().backward()
    assert_close(many.grad, grad_x.repeat(10_000, 1))
    assert_close(dictionary.grad / 10_000, grad_dictionary, atol=1e-3, rtol=1e-3)


def test_chunks_keep_each_signal_with_its_alpha_and_start(device, monkeypatch):
    monkeypatch.setattr(solver.Solver, "chunk_size", lambda self: 2)
    x, _ = problem(5, 4, 0, device)
    alpha, atoms = torch.linspace(0.1, 0.5, 5).to(x)[:, None], torch.eye(4).to(x)
    assert_close(sparse_encode(x, atoms, alpha, method="ista"), x.sign() * (x.abs() - alpha).relu())
    assert_close(sparse_encode(x, atoms, alpha, init=3 * x, tol=0, max_iter=0), 3 * x)


def test_callers_on_several_threads():
    x, dictionary = problem(600, 32, 64)
    with threads(2), ThreadPoolExecutor(3) as pool:
        for z in pool.map(lambda _: sparse_encode(x, dictionary, 0.1), range(3)):
            assert relative_gap(x, dictionary, 0.1, z) <= 1e-4


def test_ctrl_c_stops_the_threads(monkeypatch, request):
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, earlier))
    lasso, outcomes, interrupted = active_set.lasso, [], threading.Event()

    def interrupt_then_solve(atoms, support, scratch, cancelled, x, codes, alphas, init, converged, *options):
        if not interrupted.is_set():
            interrupted.set()
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        converged[:] = False
        lasso(atoms, support, scratch, cancelled, x, codes, alphas, init, converged, *options)
        outcomes.append(converged.all())

    monkeypatch.setattr(active_set, "lasso", interrupt_then_solve)
    before = set(threading.enumerate())
    with threads(1), pytest.raises(KeyboardInterrupt):
        sparse_encode(*problem(4000, 256, 512), 1e-3)
    for thread in set(threading.enumerate()) - before:  # the pool does not wait for one that it was still starting
        thread.join()
    assert outcomes and not any(outcomes)


def test_opcheck():
    x, dictionary = problem(3, 5, 8)
    tensors = [tensor.requires_grad_() for tensor in (x, dictionary, torch.full((3, 1), 0.1))]
    torch.library.opcheck(torch.ops.zoo_kernels.sparse_encode, (*tensors, None, "auto", 99, 1e-4, False, 1, 0, False))
    z = sparse_encode(*tensors)
    saved = [tensor.detach() for tensor in (torch.ones_like(z), *tensors, z)]
    torch.library.opcheck(torch.ops.zoo_kernels.sparse_encode_backward, (*saved, False, 1))


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_compiles_whole_and_not_once_a_batch_size(backend):
    def loss(x, dictionary, alpha):
        return (sparse_encode(x, dictionary, alpha) + sparse_encode(x, dictionary, n_nonzero=2)).square().sum()

    torch.compiler.reset()
    compiled = torch.compile(loss, fullgraph=True, backend=backend)
    with torch._dynamo.config.patch(recompile_limit=3):
        for signals in range(100, 133):
            inputs = [tensor.requires_grad_() for tensor in problem(signals, 5, 8)]
            actual, expected = (torch.autograd.grad(f(*inputs, signals / 1000), inputs) for f in (compiled, loss))
            assert_close(actual, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.slow
def test_imports_are_lazy_a_second_process_does_not_compile_and_a_fork_works():
    sparse_encode(*problem(3, 5, 8), 0.1)
    script = """if True:
        import sys, torch, zoo_kernels
        assert not {"numba", "triton", "torch._dynamo"} & set(sys.modules)
        torch.set_num_threads(2)
        def encode(_):
            return zoo_kernels.sparse_encode(torch.ones(4000, 64), torch.eye(64), 0.25)
        encode(0)
        from zoo_kernels.sparse_encode.active_set import lasso
        assert lasso.stats.cache_hits and not lasso.stats.cache_misses
        loader = torch.utils.data.DataLoader([0], num_workers=1, collate_fn=encode, multiprocessing_context="fork")
        assert (next(iter(loader)) == 0.75).all()
    """
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


def test_shrink_has_finite_gradients_at_zero():
    for groups, positive in itertools.product((1, 2), (False, True)):
        z, threshold = torch.tensor([0.0, 0, 3, 4], requires_grad=True), torch.tensor(1.0, requires_grad=True)
        out = shrink(z, threshold, groups=groups, positive=positive)
        assert_close(out, torch.tensor([0.0, 0, 2, 3] if groups == 1 else [0, 0, 2.4, 3.2]))
        out.sum().backward()
        assert not z.grad[:2].any() and threshold.grad.item() == pytest.approx(-2 if groups == 1 else -1.4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dictionary": torch.ones(4, 5)}, r"\(2, 3\) and \(4, 5\)"),
        ({"dictionary": torch.ones(4, 3, device="meta")}, "x on cpu, dictionary on meta"),
        ({"x": torch.ones(2, 3, dtype=torch.int64)}, "int64"),
        ({"alpha": -0.5}, "-0.5"),
        ({"alpha": torch.nan}, "nan"),
        ({"alpha": torch.tensor(-2.0)}, "-2"),
        ({"alpha": torch.ones(4)}, r"\(2, 1\).*\(4,\)"),
        ({"alpha": "big"}, "alpha.*str"),
        ({"alpha": None}, "alpha.*None"),
        ({"init": torch.ones(2, 3)}, r"\(2, 4\), got \(2, 3\)"),
        ({"tol": -1}, "tol.*-1"),
        ({"max_iter": 2.5}, "max_iter.*2.5"),
        ({"groups": 3}, "4, got 3"),
        ({"n_nonzero": 0}, "n_nonzero.*0"),
        ({"method": "lars"}, "'lars'"),
        ({"method": "omp"}, "needs n_nonzero"),
        ({"method": "cd", "n_nonzero": 2}, "n_nonzero=2"),
        ({"groups": 2, "n_nonzero": 2}, "groups=2"),
        ({"method": "omp", "n_nonzero": 2, "positive": True}, "positive"),
    ],
)
def test_errors_name_what_came(changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sparse_encode(**{"x": torch.ones(2, 3), "dictionary": torch.ones(4, 3)} | changes)


@pytest.mark.parametrize("shape", [(1, 5), (7, 1), (256, 64), (40, 300)])
@pytest.mark.parametrize("shift", [0, 10])  # a shift makes the atoms nearly parallel
def test_the_quick_step_size_is_safe_and_nearly_the_largest(shape, shift):
    pytest.importorskip("triton")
    from zoo_kernels.sparse_encode.gpu import _lipschitz_bound

    atoms = normalize(torch.randn(shape) + shift)
    assert 1 - 1e-5 <= _lipschitz_bound(atoms) / torch.linalg.matrix_norm(atoms.double(), 2) ** 2 < 1.1
