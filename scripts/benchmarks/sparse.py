"""Sparse inference and dictionary learning on patches of the BSD images, from ZOO_DATA."""

import io
import math
import os
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet
import torch
from PIL import Image
from sklearn import decomposition
from torch import Tensor
from torch.linalg import vecdot
from torch.nn.functional import normalize

from zoo.estimators import MiniBatchDictionaryLearning
from zoo_kernels import sparse_encode
from zoo_kernels.sparse_encode import shrink

from .harness import Case, Work, assert_agree, compiled, with_gradients

Shape = tuple[int, int, int]  # signals, features, atoms
CPU_CASES = [(shape, alpha) for shape in [(8192, 64, 256), (2048, 256, 1024)] for alpha in (0.1, 0.02)]
GPU_CASES = [(shape, 0.1) for shape in [(256, 64, 256), (65536, 64, 256), (16384, 256, 1024), (4096, 768, 8192)]]
UNTUNED_CASES = [
    ((1, 64, 256), 0.1),
    ((1, 256, 1024), 0.02),
    ((81920, 64, 256), 0.05),
    ((1001, 49, 333), 0.03),
    ((4999, 121, 77), 0.01),
    ((3001, 144, 577), 0.3),
    ((20011, 25, 51), 0.05),
    ((333, 399, 2003), 0.05),
]
SPLITS = {"train": ("train", slice(300)), "validation": ("train", slice(300, 400)), "test": ("test", slice(68))}
ALPHA, BATCH, TOL = 0.1, 256, 1e-4
MOST_LEARNED_ATOMS = 1024  # larger dictionaries are training patches as they are
SKLEARN_SIGNALS = 36  # a sixth of that for the larger dictionaries
ROUND = 16  # steps of the plain PyTorch solver between checks of the gap


def cases(device: torch.device) -> Iterator[Case]:
    if "ZOO_DATA" not in os.environ:
        print("Skipping the sparse cases: set ZOO_DATA to the folder that holds bsd.")
        return
    work = cpu_inference if device.type == "cpu" else gpu_inference
    tuned = CPU_CASES * (device.type == "cpu") + GPU_CASES
    for table, group in (("sparse_encode", tuned), ("sparse_encode untuned", UNTUNED_CASES)):
        for shape, alpha in group:
            yield Case(table, f"{shape}, alpha {alpha}", partial(work, device, shape, alpha))
    for steps in (10, 1000):
        yield Case("sparse_encode memory", f"{steps:,} iterations", partial(memory, device, steps))
    if device.type == "cpu":
        for peer, n, m, steps in [
            ("scikit-learn", 64, 256, 10),
            ("spams.trainDL", 64, 256, 200),
            ("spams.trainDL", 256, 1024, 40),
        ]:
            name = f"{m} atoms of {n}, to the objective of {steps} steps of {peer}"
            yield Case("dictionary learning", name, partial(learning, peer, n, m, steps))


@cache
def images(split: str) -> Tensor:
    """The top left square of each image."""
    file, part = SPLITS[split]
    table = pyarrow.parquet.read_table(Path(os.environ["ZOO_DATA"], "bsd", f"{file}-00000.parquet"))
    pixels = [np.asarray(Image.open(io.BytesIO(row["bytes"]))) for row in table["image"].to_pylist()[part]]
    return torch.tensor(np.stack([image[: min(image.shape), : min(image.shape)] for image in pixels]))


def patches(count: int, n: int, split: str) -> Tensor:
    """Patches of `n` pixels, as near square as `n` allows, with zero mean and unit norm."""
    height = max(side for side in range(1, math.isqrt(n) + 1) if n % side == 0)
    windows = images(split).unfold(1, height, 1).unfold(2, n // height, 1)
    generator = torch.Generator().manual_seed(0)
    x = windows[tuple(torch.randint(size, (2 * count + 8,), generator=generator) for size in windows.shape[:3])]
    x = x.flatten(1)[x.amax((1, 2)) > x.amin((1, 2))][:count].float()
    return normalize(x - x.mean(1, keepdim=True))


def learn(module: Any, x: np.ndarray, m: int) -> Tensor:
    """One pass over `x`, by either library's estimator."""
    options = {"max_iter": 1, "tol": 0, "max_no_improvement": None, "batch_size": BATCH, "random_state": 0}
    return torch.tensor(module(m, alpha=ALPHA, **options).fit(x).components_)


@cache
def dictionary(n: int, m: int) -> Tensor:
    if m > MOST_LEARNED_ATOMS:
        return patches(m + 64, n, "train").unique(dim=0)[:m]  # SPAMS returns NaN if atoms repeat
    return learn(MiniBatchDictionaryLearning, patches(100 * BATCH, n, "train").numpy(), m)


def objective(x: Tensor, atoms: Tensor, alpha: float, z: Tensor) -> float:
    return (0.5 * (x - z @ atoms).square().sum(1) + alpha * z.abs().sum(1)).double().mean().item()


def as_good(x: Tensor, atoms: Tensor, alpha: float) -> Callable[[Tensor, Any], None]:
    """Objectives within 0.1% of each other, on the signals that the peer solved."""

    def check(ours: Tensor, theirs: Any) -> None:
        theirs = torch.as_tensor(theirs.T.toarray() if hasattr(theirs, "toarray") else theirs)
        a, b = (objective(x[: len(theirs)], atoms, alpha, z[: len(theirs)]) for z in (ours, theirs))
        assert abs(a - b) <= 1e-3 * b, f"objectives {a} and {b}"

    return check


def cpu_inference(device: torch.device, shape: Shape, alpha: float) -> Work:
    import spams

    x, atoms = patches(*shape[:2], "test"), dictionary(*shape[1:])
    signals, rows = x.numpy(), atoms.numpy()
    some, gram = signals[: SKLEARN_SIGNALS // (1 if len(rows) <= MOST_LEARNED_ATOMS else 6)], rows @ rows.T
    peers = {
        "spams.lasso": lambda: spams.lasso(signals.T, D=rows.T, lambda1=alpha, numThreads=torch.get_num_threads()),
        "scikit-learn": lambda: decomposition.sparse_encode(some, rows, gram=gram, alpha=alpha),
    }
    return Work(
        lambda: sparse_encode(x, atoms, alpha),
        peers,
        as_good(x, atoms, alpha),
        scales={"scikit-learn": len(x) / len(some)},
        note=f"Default settings, float32. scikit-learn, which uses one thread by default, is given the Gram "
        f"matrix, timed on at most {SKLEARN_SIGNALS} signals and scaled up. Objectives agree within 0.1%.",
    )


def fista_round(
    x: Tensor, atoms: Tensor, low: Tensor, alpha: float, step: float, z: Tensor, v: Tensor, t: Tensor
) -> tuple[Tensor, ...]:
    """Whether `z` is done, and the state ROUND steps on. As in ours, steps use `low`, the atoms in any type."""
    anchor, residual = z, x - z @ atoms
    c0 = residual @ atoms.T
    scale = (alpha / c0.abs().amax(1)).clamp_max(1)
    gap = 0.5 * (1 - scale) ** 2 * vecdot(residual, residual) + alpha * z.abs().sum(1) - scale * vecdot(z, c0)
    done = gap <= TOL * vecdot(x, x)
    for _ in range(ROUND):
        c = c0 - (256 * (v - anchor)).to(low.dtype) @ low @ low.T / 256
        new = shrink(v + step * c, step * alpha)
        restart, t_next = vecdot(v - new, new - z)[:, None] > 0, 0.5 + (0.25 + t * t).sqrt()
        z, v, t = new, new + torch.where(restart, 0, (t - 1) / t_next) * (new - z), torch.where(restart, 1, t_next)
    return done, z, v, t


def plain_fista(
    advance: Callable[..., tuple[Tensor, ...]],
    x: Tensor,
    atoms: Tensor,
    alpha: float,
    step: float,
    dtype: torch.dtype,
    retire: bool,
) -> tuple[Tensor, int]:
    """The codes, and the steps taken over all signals. A static graph cannot `retire` finished ones."""
    codes, rows, low = x.new_zeros(len(x), len(atoms)), torch.arange(len(x), device=x.device), atoms.to(dtype)
    state, steps = (codes.clone(), codes.clone(), torch.ones_like(x[:, :1])), 0
    waiting = torch.ones_like(rows, dtype=torch.bool)
    while waiting.any():
        torch.compiler.cudagraph_mark_step_begin()
        done, *after = advance(x, atoms, low, alpha, step, *state)
        if retire:
            codes[rows[done]] = state[0][done]
            rows, x, waiting, *after = (tensor[~done] for tensor in (rows, x, waiting, *after))
        else:
            codes, waiting = torch.where((done & waiting)[:, None], state[0], codes), waiting & ~done
            after = [tensor.clone() for tensor in after]  # the next replay overwrites a CUDA graph's outputs
        state, steps = tuple(after), steps + ROUND * len(x)
    return codes, steps


def gpu_inference(device: torch.device, shape: Shape, alpha: float) -> Work:
    x, atoms = patches(*shape[:2], "test").to(device), dictionary(*shape[1:]).to(device)
    step = 1 / torch.linalg.matrix_norm(atoms, 2).item() ** 2
    graph, retiring = compiled(fista_round, graphs=True), torch.compile(fista_round, dynamic=True)
    ways = {
        "eager": (fista_round, torch.float16, True),
        "CUDA graphs": (graph, torch.float16, False),
        "compiled, retiring": (retiring, torch.float16, True),
    }
    if atoms.numel() <= 2**14:  # where the casts may cost more than they save
        ways["CUDA graphs, float32"] = (graph, torch.float32, False)
    solvers = {name: partial(plain_fista, way[0], x, atoms, alpha, step, *way[1:]) for name, way in ways.items()}
    return Work(
        lambda: sparse_encode(x, atoms, alpha),
        {name: lambda solver=solver: solver()[0] for name, solver in solvers.items()},  # type: ignore[misc]
        as_good(x, atoms, alpha),
        flops=4 * atoms.numel() * solvers["eager"]()[1],
        dtype=torch.float16,
        note="Peers are FISTA with restart in PyTorch, to the same gap, with float16 steps from a float32 anchor "
        "as in ours unless marked. They are given the step size; ours computes it.",
    )


def memory(device: torch.device, steps: int) -> Work:
    x, atoms = patches(256, 64, "test").to(device), dictionary(64, 256).to(device)
    step = 1 / torch.linalg.matrix_norm(atoms, 2).item() ** 2

    def unrolled(x: Tensor, atoms: Tensor) -> Tensor:
        z = x.new_zeros(len(x), len(atoms))
        for _ in range(steps):
            z = shrink(z + step * (x - z @ atoms) @ atoms.T, step * ALPHA)
        return z

    implicit = partial(sparse_encode, alpha=ALPHA, method="ista", tol=0, max_iter=steps)
    return Work(
        with_gradients(implicit, x, atoms),
        {"unrolled": with_gradients(unrolled, x, atoms)},
        lambda ours, theirs: assert_agree(ours[0], theirs[0]),
        note="ISTA at (256, 64, 256), and its gradients. The codes agree; the gradients would only at convergence.",
    )


def learning(peer: str, n: int, m: int, steps: int) -> Work:
    import spams

    train, validation, test = (
        patches(count, n, split) for count, split in zip((200 * BATCH, 2048, 2048), SPLITS, strict=True)
    )
    signals = train.numpy()

    def theirs() -> Tensor:
        if peer == "scikit-learn":
            return learn(decomposition.MiniBatchDictionaryLearning, signals[: steps * BATCH], m)
        options = {"iter": steps, "batchsize": BATCH, "numThreads": torch.get_num_threads(), "verbose": False}
        return torch.tensor(spams.trainDL(signals.T, K=m, lambda1=ALPHA, **options).T)

    def ours(count: int) -> Tensor:
        return learn(MiniBatchDictionaryLearning, signals[: count * BATCH], m)

    def held_out(x: Tensor, atoms: Tensor) -> float:
        return objective(x, atoms, ALPHA, sparse_encode(x, atoms, ALPHA))

    def check(mine: Tensor, other: Tensor) -> None:
        a, b = held_out(test, mine), held_out(test, other)
        assert a <= b, f"objectives {a} and {b} on the test patches"

    # The margin covers the difference between the validation and test patches, and between the peer's runs.
    goal = (1 - 2e-3) * held_out(validation, theirs())
    counts = (math.ceil(steps * 1.15**power) for power in range(-6, 10))
    count = next(count for count in counts if held_out(validation, ours(count)) <= goal)
    return Work(
        partial(ours, count),
        {peer: theirs},
        check,
        note=f"Batches of {BATCH}, alpha {ALPHA}. Ours takes as many steps as put it 0.2% below the peer on "
        "validation patches, and is checked to be no worse on test patches.",
    )
