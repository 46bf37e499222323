"""The pictures of the Boltzmann machine and of the reader."""

from collections.abc import Sequence

import torch
from matplotlib.figure import Figure
from PIL import Image, ImageDraw, ImageFont

from zoo.data.images import ImageInput
from zoo.models.sparse.mosaic import show_mosaic

from .rbm import RBM
from .reader import STRIDE, DigitReader
from .seeded import seeded

SHOWN = 10  # filters and samples, on a side
SAMPLE_STRINGS = (("1258", 0.0), ("03478", 0.3), ("69034", 0.45))  # with the deviation of their noise


def typeset(text: str, size: int = 60) -> Image.Image:
    """Black on white, in the font that Pillow carries."""
    font = ImageFont.load_default(size)
    picture = Image.new("L", (round(font.getlength(text)) + size, 2 * size), "white")
    ImageDraw.Draw(picture).text((size // 2, size // 3), text, "black", font)
    return picture


def machine_figure(model: RBM, inputs: Sequence[ImageInput]) -> Figure:
    machine, side = model.machine, model.config.image_size
    figure = Figure(figsize=(7.2, 3.9), layout="constrained")
    left, right = figure.subplots(1, 2)
    show_mosaic(
        left, machine.weight.detach()[: SHOWN**2, : machine.features].view(-1, side, side), "some hidden units' weights"
    )
    if inputs:
        pictures, title = (
            model.wander(torch.stack([model.read(image) for image in inputs]), SHOWN),
            "chains from the inputs",
        )
    else:
        pictures, title = model.dream(SHOWN**2, None, seed=0), "samples" + ", a label a column" * bool(machine.classes)
    right.imshow(model.sheet(pictures, SHOWN).point(lambda grey: grey // 32), cmap="gray", interpolation="nearest")
    right.set_title(title, fontsize=11)
    right.set_axis_off()
    return figure


def reader_figure(model: DigitReader, inputs: Sequence[ImageInput]) -> Figure:
    """Each strip over the marginals of its frames, and the learned transitions."""
    strips, labels = [model.read(image) for image in inputs], model.config.labels
    with seeded(0):
        for text, noise in () if inputs else SAMPLE_STRINGS:
            clean = model.read(typeset(text))
            strips.append((clean + noise * torch.randn(clean.shape).to(clean)).clamp(0, 1))
    figure = Figure(figsize=(2.6 * (len(strips) + 1), 3.2), layout="constrained")
    cells = figure.add_gridspec(2, len(strips) + 1, height_ratios=(1, 2.4))
    ticks = {"ticks": range(len(labels)), "labels": labels, "fontsize": 8, "parse_math": False}
    for column, pixels in enumerate(strips):
        with model.inference():
            joint, alone = model(pixels), model(pixels, transitions=False)
            title = f"CRF: {model.spell(joint.best()[0])}\nnet alone: {model.spell(alone.best()[0])}"
            marginals = joint.marginals()[0].T.numpy(force=True)
        above, below = figure.add_subplot(cells[0, column], xticks=[], yticks=[]), figure.add_subplot(cells[1, column])
        above.imshow((8 * pixels[0, 0]).round().numpy(force=True), cmap="gray", aspect="auto", interpolation="nearest")
        above.set_title(title, fontsize=10, parse_math=False)
        extent = (0, STRIDE * marginals.shape[1], len(labels) - 0.5, -0.5)
        above.set_xlabel("" if inputs else "written: {}, noise {}".format(*SAMPLE_STRINGS[column]), fontsize=9)
        below.imshow(marginals, cmap="Blues", vmin=0, vmax=1, aspect="auto", extent=extent, interpolation="nearest")
        below.set_yticks(**ticks)  # type: ignore[arg-type]
        below.set(xlabel="column", ylabel="" if column else "marginal of each digit")
    axis = figure.add_subplot(cells[:, -1], xlabel="next digit", ylabel="digit")
    axis.imshow(model.crf.transitions.numpy(force=True), cmap="gray")
    axis.set_title("transition energies\n(black is low)", fontsize=10)
    axis.set_xticks(**ticks)  # type: ignore[arg-type]
    axis.set_yticks(**ticks)  # type: ignore[arg-type]
    return figure
