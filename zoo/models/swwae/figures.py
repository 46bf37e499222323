from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font
from PIL import Image, ImageDraw, ImageFont

from zoo.core.record import Measurement
from zoo.data.folders import shown_images
from zoo.data.images import ImageInput
from zoo.data.official import DIGITS

from .autoencoder import WhatWhereAutoencoder

MOST_ROWS = 16
MOST_CLASSES = 30
LONGEST_LABEL = 24


def what_and_where(model: WhatWhereAutoencoder, inputs: Sequence[ImageInput]) -> Figure:
    """Each image, its reconstruction, and what the decoder makes of a what with another image's where."""
    of_digits = model.config.labels == DIGITS and not len(inputs)
    images = [printed(digit) for digit in "2015"] if of_digits else shown_images(inputs, MOST_ROWS)
    pictures = np.stack([model.read(image) for image in images])
    pixels = model.as_input(torch.from_numpy(pictures))
    columns = {"input": pixels}
    if model.config.decoder:
        what, where = model.encode(pixels)
        other, others = (
            ("the next image", pixels.roll(-1, 0)) if len(images) > 1 else ("its mirror image", pixels.flip(3))
        )
        columns["its what,\nits where"] = model.decode(what, where)
        columns[f"its what, the where\nof {other}"] = model.decode(what, model.encode(others)[1])

    figure = Figure(figsize=(2.1 * len(columns), 2.25 * len(images) + 0.45), layout="constrained")
    axes = figure.subplots(len(images), len(columns), squeeze=False)
    for column, (title, shown) in zip(axes.T, columns.items(), strict=True):
        column[0].set_title(title, fontsize=11)
        for axis, image in zip(column, shown.float().cpu().numpy(), strict=True):
            axis.imshow(image.transpose(1, 2, 0), cmap="gray", vmin=0, vmax=1, interpolation="nearest")
            axis.set(xticks=[], yticks=[])
    for row, (best,) in enumerate(model.predict(images, top=1)):
        axes[row, 0].set_xlabel(f"{best['label']} {best['score']:.0%}", parse_math=False)
    return figure


def printed(digit: str) -> Image.Image:
    """Dark on white."""
    paper, font = Image.new("RGB", (96, 96), "white"), ImageFont.truetype(findfont(FontProperties()), 88)
    ImageDraw.Draw(paper).text((48, 50), digit, "navy", font, anchor="mm")
    return paper


def confusion_matrix(labels: Sequence[str], measured: Measurement) -> Figure:
    """Of many classes, those with the most mistakes are shown."""
    mistakes: Counter[int] = Counter(dict.fromkeys(range(len(labels)), 0))
    totals: Counter[int] = Counter()
    for truth, answer, count in measured.confusion:
        totals[truth] += count
        mistakes.update(dict.fromkeys((truth, answer), count * (truth != answer)))
    places = {label: i for i, label in enumerate(sorted(label for label, _ in mistakes.most_common(MOST_CLASSES)))}
    cells = [(places[t], places[a], n, n / totals[t]) for t, a, n in measured.confusion if t in places and a in places]

    side = 2.8 + 0.3 * len(places)
    figure = Figure(figsize=(side, side), layout="constrained")
    axis, shares = figure.subplots(), np.zeros((len(places), len(places)))
    for row, column, count, share in cells:
        shares[row, column] = share
        axis.text(column, row, str(count), ha="center", va="center", size=8, color="white" if share > 0.5 else "black")
    axis.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    names = [legible(labels[label], label) for label in places]
    axis.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor", parse_math=False)
    axis.set_yticks(range(len(names)), names, parse_math=False)
    some = f", the {len(places)} most confused classes" * (len(places) < len(labels))
    axis.set(xlabel="answer", ylabel="true class")
    axis.set_title(f"{totals.total():,} {measured.split} images{some}", fontsize=11)
    return figure


def legible(label: str, number: int) -> str:
    """A script that the font lacks would be a row of boxes, so the label goes by its place in the card's table."""
    glyphs = get_font(findfont(FontProperties())).get_charmap()
    if any(ord(character) not in glyphs for character in label):
        return f"class {number + 1}"
    return label if len(label) <= LONGEST_LABEL else f"{label[: LONGEST_LABEL - 1]}…"
