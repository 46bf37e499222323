from collections.abc import Sequence

import numpy as np
import torch
from matplotlib.figure import Figure

from zoo.core.errors import ZooError
from zoo.data.folders import named_images
from zoo.data.images import SAMPLES, ImageInput

from .model import SWWAE

MOST_ROWS = 16


def what_and_where(model: SWWAE, inputs: Sequence[ImageInput]) -> Figure:
    """Each image, its reconstruction, and what the decoder makes of a what with another image's where."""
    images = [x for given in inputs for x in (named_images([given]) if isinstance(given, str) else [given])]
    images = images or list(named_images([str(SAMPLES)]))
    if len(images) > MOST_ROWS:
        raise ZooError(f"a figure shows at most {MOST_ROWS} images, got {len(images)}")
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
