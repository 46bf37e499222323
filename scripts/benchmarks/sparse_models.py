"""The sparse family's models, beside the same weights in plain PyTorch and beside DnCNN."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

import zoo
from zoo.data.images import SAMPLES, read_whole
from zoo.models.invariant.pools import EPS
from zoo.models.sparse.denoiser import psnr
from zoo.models.sparse.penalties import GUIDED_STEPS
from zoo.models.sparse.photos import Photos
from zoo_kernels import cpu_loops
from zoo_kernels.lista import lista, reference

from .commands import Output, python
from .harness import Case, Work, assert_agree
from .plain import beside, gradient

MOST_MEGABYTES = 2000


def cases(device: torch.device) -> Iterator[Case]:
    for signals in (256, 16384):
        yield Case("lista", f"{signals} signals, 400 atoms, 8 steps", partial(lista_steps, device, signals))
    for name in ("psd-bsd", "ipsd-bsd", "rica-bsd"):
        for count in (256, 2560):
            yield Case("patch coders", f"`{name}`, {count:,} patches", partial(patch_step, device, name, count))
    for side in (128, 512):
        yield Case("denoising", f"{side}x{side}, grey", partial(denoising, device, side))
    yield Case("denoising", "a training batch, with gradients", partial(gradients, device))
    yield Case("denoising", "`zoo predict`, a colour JPEG of 12 megapixels", partial(large_photo, device))


def with_loops(function: Callable[[], object]) -> object:
    with cpu_loops():
        return function()


def photo(size: tuple[int, int], mode: str) -> np.ndarray:
    return np.array(Image.open(SAMPLES / "coffee.jpg").convert(mode).resize(size))


def lista_steps(device: torch.device, signals: int) -> Work:
    model = zoo.from_pretrained("lista-bsd", device=device).requires_grad_(False)
    y, encoder = model.signals(Photos([read_whole(SAMPLES / "cat.jpg", 1)]), signals), model.encoder
    inputs = y @ encoder.W.T, encoder.S, encoder.log_theta[[0, *[1] * 7]].exp()
    ours = partial(with_loops, partial(lista, *inputs))
    return Work(
        ours, {"eager": partial(reference.lista, *inputs)}, note="Forward only, on the matrices of `lista-bsd`."
    )


def patch_step(device: torch.device, name: str, count: int) -> Work:
    model = zoo.from_pretrained(name, device=device)
    y, D, config = model.signals(Photos([read_whole(SAMPLES / "cat.jpg", 1)]), count), model.dictionary, model.config
    pooled = hasattr(config, "window")
    bell = torch.outer(model.penalty.bell, model.penalty.bell)[None, None] if pooled else None

    def sums(x: Tensor) -> Tensor:
        sheet = F.pad(x.view(len(x), 1, *[model.penalty.side] * 2), (config.window // 2,) * 4, "circular")
        return F.conv2d(sheet, bell).flatten(1)

    def penalty(z: Tensor) -> Tensor:
        return config.alpha * ((EPS + sums(z**2)).sqrt() if pooled else z.abs()).sum()

    @torch.no_grad()
    def infer(guess: Tensor) -> Tensor:
        L, z, v, t = torch.linalg.eigvalsh(D.T @ D)[-1], guess, guess, 1.0
        for _ in range(GUIDED_STEPS):
            pulled, before = L * v + (y - v @ D) @ D.T + config.gamma * guess, z
            if pooled:
                z = pulled / (L + config.gamma + config.alpha * sums((EPS + sums(v**2)).rsqrt()))
            else:
                z = F.softshrink(pulled, config.alpha) / (L + config.gamma)
            earlier, t = t, (1 + (1 + 4 * t * t) ** 0.5) / 2
            v = z + (earlier - 1) / t * (z - before)
        return z

    def eager() -> dict[str, Tensor]:
        W = F.normalize(D)
        if name == "rica-bsd":
            z = y @ W.T
            return {"total": (0.5 * (config.components / config.atoms * z @ W - y).square().sum() + penalty(z)) / count}
        z = infer(guess := model.encoder(y))
        misfits = (y - z @ W).square().sum() + config.gamma * (z - guess).square().sum()
        return {"total": (0.5 * misfits + penalty(z)) / count}

    def ours() -> dict[str, Tensor]:
        with torch.no_grad():
            batch = model.training_batch(y)
        return model.loss(batch)

    return beside(ours, eager, lambda terms: gradient(model, terms()), True, "The codes, the loss and its gradient.")


def denoising(device: torch.device, side: int) -> Work:
    model = zoo.from_pretrained("convsparse-bsd", device=device).requires_grad_(False)
    clean = torch.from_numpy(photo((side, side), "L")).to(device)[None, None] / 255
    noisy, sigma = clean + 0.1 * torch.randn_like(clean), torch.tensor([0.1], device=device)
    hidden = [layer for _ in range(15) for layer in (nn.Conv2d(64, 64, 3, padding=1), nn.ReLU(inplace=True))]
    dncnn = nn.Sequential(
        nn.Conv2d(1, 64, 3, padding=1), nn.ReLU(inplace=True), *hidden, nn.Conv2d(64, 1, 3, padding=1)
    )
    dncnn.to(device, memory_format=torch.channels_last).requires_grad_(False)

    def check(ours: Tensor, theirs: Tensor | None) -> None:
        assert psnr(ours, clean) > 28
        if theirs is not None:
            assert_agree(ours, theirs.clamp(0, 1))

    def untrained_dncnn() -> None:
        dncnn(noisy)

    peers = {"eager": partial(model, noisy, sigma), "DnCNN": untrained_dncnn}
    note = "DnCNN has random weights, with its batch norm folded away, and is channels-last."
    return Work(partial(with_loops, partial(model.denoise, noisy, 0.1)), peers, check, note=note)


def gradients(device: torch.device) -> Work:
    model = zoo.from_pretrained("convsparse-bsd", device=device)
    noisy, sigma = torch.rand(4, 1, 48, 48, device=device), torch.full((4,), 0.1, device=device)

    def step() -> tuple[Tensor, ...]:
        return torch.autograd.grad(model(noisy, sigma).square().mean(), list(model.parameters()))

    return Work(partial(with_loops, step), {"eager": step}, partial(assert_agree, tolerance=0.02))


def large_photo(device: torch.device) -> Work:
    folder, clean = tempfile.TemporaryDirectory(), photo((4000, 3000), "RGB")
    noisy = clean + 25 * np.random.default_rng(0).standard_normal(clean.shape, np.float32)
    Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(Path(folder.name, "noisy.jpg"), quality=90)

    def run() -> Output:
        source, target = Path(folder.name, "noisy.jpg"), Path(folder.name, "clean.png")
        output = python("-m", "zoo", "predict", "convsparse-bsd", source, "--output", target, "--device", device)
        assert output.megabytes < MOST_MEGABYTES, output
        assert np.abs(np.asarray(Image.open(target))[::7, ::7] - clean[::7, ::7].astype(float)).mean() < 5
        return output

    return Work(
        run, {}, once=True, own_peak=lambda output: output.megabytes, note="The photo is one run of a new process."
    )
