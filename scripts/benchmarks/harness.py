"""Timing a case: ours, its peers and the hardware's limit, in turns within one run."""

import ctypes
import math
import platform
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import date
from functools import cache, partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from zoo_kernels import cpu_loops, wide_products

OURS, LIMIT = "ours", "limit"
LEAST_ROUNDS, MOST_ROUNDS = 3, 100
SHORTEST_SAMPLE = 0.01  # seconds; a quicker call is repeated within a sample
WARM_CALLS = 4  # on a GPU, for CUDA graphs to be recorded
LIBRARIES = ("torch", "triton", "numba", "numpy", "scikit-learn", "spams-bin", "gensim")


def assert_agree(ours: Any, theirs: Any, tolerance: float = 1e-3) -> None:
    """For tensors, or sequences of them: the error's norm is within `tolerance` of the peer's norm."""
    if isinstance(ours, tuple | list):
        for pair in zip(ours, theirs, strict=True):
            assert_agree(*pair, tolerance)
        return
    assert ours.shape == theirs.shape, f"shapes {ours.shape} and {theirs.shape}"
    error, scale = (ours.float() - theirs.float()).norm(), theirs.float().norm()
    assert error <= tolerance * scale, f"relative error {error / scale:.2g}"


@dataclass
class Work:
    """One piece of work, done several ways. Each runner is called once, untimed, to warm up and be checked."""

    ours: Callable[[], Any]
    peers: dict[str, Callable[[], Any]]
    check: Callable[[Any, Any], None] = assert_agree  # raises unless our output is as good as the peer's
    least_bytes: float = 0  # the limit is the slower of moving these and of doing these
    flops: float = 0
    dtype: torch.dtype = torch.float32  # of the FLOPs
    scales: dict[str, float] = field(default_factory=dict)  # for a peer timed on 1/n of the work, n
    own_peak: Callable[[Any], float] | None = None  # for runners in another process: megabytes, from an output
    rounds: int = LEAST_ROUNDS  # at least
    once: bool = False  # for minutes of work with nothing to warm up: the checked call is the one sample
    replay: bool = False  # on a GPU, every runner is timed as a CUDA graph, which leaves out the launches
    note: str = ""


@dataclass
class Case:
    table: str  # the docs table that shows it
    name: str
    build: Callable[[], Work]  # allocates only when the case is run


def compiled(function: Callable[..., Any], graphs: bool = False) -> Callable[..., Any]:
    """As a careful user would: one static graph, and CUDA `graphs` unless the whole call is replayed."""
    return torch.compile(function, fullgraph=True, dynamic=False, mode="reduce-overhead" if graphs else None)


def on_kernels(function: Callable[..., Any]) -> Callable[..., Any]:
    """`cpu_loops` reaches the same kernels as compiling does, with a shorter call. A GPU needs neither."""
    return cpu_loops()(function)


def with_gradients(function: Callable[..., Any], *inputs: torch.Tensor) -> Callable[[], tuple[torch.Tensor, ...]]:
    """A runner for forward plus backward. It returns the outputs, then the gradients of `inputs`."""
    leaves = [x.detach().requires_grad_() for x in inputs]
    upstream: list[torch.Tensor] = []

    def run() -> tuple[torch.Tensor, ...]:
        outputs = function(*leaves)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        if not upstream:  # the same values for every runner, in the layout of its own output
            draw = partial(
                torch.randn, device=leaves[0].device, generator=torch.Generator(leaves[0].device).manual_seed(0)
            )
            upstream.extend(torch.empty_like(y).copy_(draw(y.shape)) for y in outputs)
        return *(y.detach() for y in outputs), *torch.autograd.grad(outputs, leaves, upstream)

    return run


def prepared(case: Case) -> Work:
    """The case's work, compiled and checked, unless its first calls are what is measured."""
    torch.manual_seed(0)
    work = case.build()
    if not (work.once or work.own_peak):
        _first_calls(work)
    return work


def _first_calls(work: Work) -> tuple[dict[str, float], dict[str, float]]:
    """Check each peer against ours. Returns the calls' seconds, and their own peaks if they have any."""
    seconds, peaks = {}, {}
    for name, runner in {OURS: work.ours, **work.peers}.items():
        start = time.perf_counter()
        output = _copy(runner())
        seconds[name] = time.perf_counter() - start
        if work.own_peak:
            peaks[name] = work.own_peak(output)
        if name == OURS:
            ours = output
            continue
        try:
            work.check(ours, output)
        except AssertionError as error:
            raise AssertionError(f"ours and {name} disagree: {error}") from error
        del output
        torch.cuda.empty_cache()
    return seconds, peaks


def measure(case: Case, work: Work, device: torch.device, seconds: float) -> Iterator[dict[str, Any]]:
    """A row of the CSV for each runner, timed for `seconds` if that allows the least rounds, and one for the limit."""
    runners = {OURS: work.ours, **work.peers}
    first, peaks = _first_calls(work) if work.once or work.own_peak else ({}, {})
    samples = {name: [first[name]] if work.once else [] for name in runners}
    for name in () if work.own_peak else runners:
        peaks[name], first[name] = _peak_megabytes(runners[name], device)
    for name in (name for name in runners if first[name] < 1 and not work.own_peak and not work.once):
        if device.type == "cuda":
            runners[name] = _replay(runners[name]) if work.replay else runners[name]
            first[name] = min(_seconds(runners[name], device) for _ in range(WARM_CALLS if first[name] < 0.05 else 1))
        else:
            runners[name]()  # measuring the peaks gave the memory back, and this faults it in again
    for turn in range(0 if work.once else MOST_ROUNDS):
        for name, runner in runners.items():
            calls = math.ceil(SHORTEST_SAMPLE / first[name])
            if turn < work.rounds or calls * sum(samples[name]) < seconds:
                samples[name].append(_seconds(runner, device, calls))

    def row(runner: str, seconds: list[float]) -> dict[str, Any]:
        low, median, high = np.quantile(seconds, [0.2, 0.5, 0.8])
        times = {"median_ms": median, "p20_ms": low, "p80_ms": high}
        scale = 1e3 * work.scales.get(runner, 1)
        return {
            "table": case.table,
            "case": case.name,
            "runner": runner,
            **{key: f"{scale * value:.5g}" for key, value in times.items()},
            "peak_mb": f"{peaks[runner]:.0f}" if runner in peaks else "",
            "note": work.note if runner == OURS else "",
            **environment(device),
        }

    yield from (row(name, seconds) for name, seconds in samples.items())
    if work.least_bytes or work.flops:
        limit = max(work.least_bytes / _copy_rate(device), work.flops / _matmul_rate(device, work.dtype))
        yield row(LIMIT, [limit])


@cache
def environment(device: torch.device) -> dict[str, str]:
    if device.type == "cuda":
        hardware = torch.cuda.get_device_name(device)
    else:
        name = _proc_field("cpuinfo", "model name") or platform.processor()
        hardware = f"{name}, {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads"
    versions = [f"python {platform.python_version()}"]
    for library in LIBRARIES:
        try:
            versions.append(f"{library} {version(library)}")
        except PackageNotFoundError:
            continue
    return {"hardware": hardware, "versions": ", ".join(versions), "date": date.today().isoformat()}


def _copy(value: Any) -> Any:
    """CUDA graphs overwrite their outputs on the next call."""
    if type(value) is tuple:
        return tuple(map(_copy, value))
    return value.clone() if isinstance(value, torch.Tensor) else value


def _replay(runner: Callable[[], Any]) -> Callable[[], None]:
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        runner()
    return graph.replay


def _seconds(runner: Callable[[], Any], device: torch.device, calls: int = 1) -> float:
    wait = torch.cuda.synchronize if device.type == "cuda" else lambda: None
    wait()
    start = time.perf_counter()
    for _ in range(calls):
        runner()
    wait()
    return (time.perf_counter() - start) / calls


def _proc_field(file: str, key: str) -> str:
    lines = path.read_text().splitlines() if (path := Path("/proc", file)).exists() else []
    return next((line.split(":")[1].strip() for line in lines if line.startswith(key)), "")


def _peak_megabytes(runner: Callable[[], Any], device: torch.device) -> tuple[float, float]:
    """What one call adds to the memory in use, and its time. On a CPU that needs Linux and glibc."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        seconds = _seconds(runner, device)
        return (torch.cuda.max_memory_allocated(device) - before) / 1e6, seconds
    if platform.libc_ver()[0] != "glibc":
        return math.nan, _seconds(runner, device)
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = int(_proc_field("self/status", "VmRSS").split()[0])
    seconds = _seconds(runner, device)
    return (int(_proc_field("self/status", "VmHWM").split()[0]) - before) * 1024 / 1e6, seconds


@cache
def _copy_rate(device: torch.device) -> float:
    """Bytes read plus bytes written a second, beyond any cache."""
    source, target = torch.ones(2, 2**28 if device.type == "cuda" else 2**26, device=device)
    return 2 * source.nbytes / min(_seconds(lambda: target.copy_(source), device, 2) for _ in range(5))


@cache
def _matmul_rate(device: torch.device, dtype: torch.dtype) -> float:
    side = 8192 if device.type == "cuda" else 1536
    a, out = torch.randn(2, side, side, device=device, dtype=dtype)
    with wide_products(side**3):
        return 2 * side**3 / min(_seconds(lambda: torch.mm(a, a, out=out), device) for _ in range(5))
