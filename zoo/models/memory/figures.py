"""The pictures that explain the memory models."""

import textwrap

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from zoo.core.errors import ZooError

from .answering import Reading
from .patterns import PATTERNS
from .stack_model import TEST_SIZES, StackRNN
from .stories import Question

MOST_ROWS = 100
FIGURE_SEQUENCES = 4  # of each size


def attention_beside_story(question: Question, reading: Reading) -> Figure:
    """Each hop's weight on each sentence, with the true supports in bold where they are known."""
    hops, count = reading.attention.shape
    if count > MOST_ROWS:
        raise ZooError(f"a figure shows at most {MOST_ROWS} sentences, got {count}")
    figure = Figure(figsize=(5 + 0.65 * hops, 1.4 + 0.3 * count), layout="constrained")
    axis = figure.subplots()
    if hops:
        axis.pcolormesh(reading.attention.T.numpy(), cmap="Blues", vmin=0, vmax=1.2, edgecolors="white")
    axis.set(xlim=(0, max(hops, 0.1)), ylim=(count, 0), frame_on=False)
    axis.set_xticks([hop + 0.5 for hop in range(hops)], [f"hop {hop + 1}" for hop in range(hops)])
    texts = [textwrap.shorten(sentence.text, 55, placeholder="...") for sentence in question.story]
    axis.set_yticks([row + 0.5 for row in range(count)], texts, parse_math=False)
    axis.tick_params(length=0, labeltop=True, labelbottom=False)
    for row, label in enumerate(axis.get_yticklabels()):
        label.set_fontweight("bold" if row in question.supports else "normal")
        for hop, weight in enumerate(reading.attention[:, row].tolist()):
            if weight >= 0.005:
                colour = "white" if weight > 0.7 else "black"
                axis.text(hop + 0.5, row + 0.5, f"{weight:.2f}", ha="center", va="center", color=colour)
    title = f"{question.sentence.text}  {reading.answer}"
    figure.suptitle(title, parse_math=False)
    if question.supports:
        figure.supxlabel("The true supports are in bold.", fontsize=9)
    return figure


def stacks_at_work(model: StackRNN, pattern: str, symbols: np.ndarray) -> Figure:
    """The sizes that each net solves; then, over `symbols`, each stack's actions and the contents of one."""
    if len(symbols) > MOST_ROWS:
        raise ZooError(f"a figure shows at most {MOST_ROWS} symbols, got {len(symbols)}")
    config = model.config
    figure = Figure(figsize=(8, 7 if config.has_stacks else 2.6), layout="constrained")
    sizes, *others = figure.subplots(3 if config.has_stacks else 1, squeeze=False)[:, 0]
    solved = [model.solved(name, TEST_SIZES, FIGURE_SEQUENCES) for name in config.patterns]
    extent = (TEST_SIZES[0] - 0.5, TEST_SIZES[-1] + 0.5, len(solved) - 0.5, -0.5)
    sizes.imshow(solved, cmap=ListedColormap(["#e8843c", "#9ecae1"]), vmin=0, vmax=1, aspect="auto", extent=extent)
    sizes.hlines(np.arange(len(solved)) + 0.5, *extent[:2], color="white")
    sizes.axvspan(extent[0], config.largest_n + 0.5, color="black", alpha=0.2, linewidth=0)
    sizes.set_yticks(range(len(solved)), [PATTERNS[name].title for name in config.patterns])
    sizes.set(xlabel="n", title="Sizes solved (blue) and failed (orange); those of training are shaded")
    if not others:
        return figure

    trace, (moves, contents) = model.nets[pattern].trace(np.pad(symbols, (0, len(symbols))), config.rounding), others
    actions = trace.actions[: len(symbols)].reshape(len(symbols), config.stacks, -1).argmax(2)
    colours = ["#3182bd", "#fdd0a2", "#74c476", "#dddddd"][: len(config.actions)]
    moves.imshow(actions.T, cmap=ListedColormap(colours), vmin=-0.5, vmax=len(colours) - 0.5, aspect="auto")
    keys = [Patch(color=colour, label=action) for colour, action in zip(colours, config.actions, strict=True)]
    moves.legend(handles=keys, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    moves.set(ylabel=config.memory, title=f"The actions on {PATTERNS[pattern].title}")

    cells = trace.cells[1 : len(symbols) + 1]
    # The one that shrinks most often is likely to be the counter.
    heights = (cells[:, :, trace.head :] > -0.5).sum(2)
    busiest = int((np.diff(heights, axis=0) < 0).sum(0).argmax())
    places = np.flatnonzero((cells[:, busiest] > -0.5).any(0) | (np.arange(cells.shape[2]) == trace.head))
    shown = np.ma.masked_less(cells[:, busiest, places[0] : places[-1] + 1].T, -0.5)
    extent = (-0.5, len(symbols) - 0.5, places[-1] - trace.head + 0.5, places[0] - trace.head - 0.5)
    image = contents.imshow(shown, vmin=0, vmax=1, aspect="auto", extent=extent)
    figure.colorbar(image, cax=contents.inset_axes((1.02, 0, 0.02, 1)))
    contents.set(ylabel="cells from the head", title=f"What {config.memory} {busiest} holds")
    for axis in others:
        axis.set_xticks(range(len(symbols)), [PATTERNS[pattern].alphabet[symbol] for symbol in symbols])
        axis.yaxis.set_major_locator(MaxNLocator(integer=True))
        axis.tick_params(axis="x", length=0)
    return figure


def heads_on_the_tape(bits: np.ndarray, copied: np.ndarray, weights: np.ndarray) -> Figure:
    """The sequence, its copy, and where each head was at each step."""
    length, slots = len(bits), weights.shape[2]
    figure = Figure(figsize=(8, 4.6 if slots else 1.6), layout="constrained")
    axes = figure.subplots(2 if slots else 1, 2, squeeze=False, height_ratios=[1, 3] if slots else None)
    wrong = int(((copied > 0.5) != bits).sum())
    for axis, shown, title in zip(axes[0], (bits, copied), ("Input", f"Copy, with {wrong} wrong bits"), strict=True):
        axis.imshow(shown.T, cmap="gray_r", vmin=0, vmax=1, aspect="auto")
        axis.set(title=title, xlabel="byte", yticks=[])
    if slots:
        # The tape is a ring: turn it so that the slots in use lie in the middle.
        centre = int(weights[0, length // 2].argmax())
        order = (centre + np.arange(-min(slots // 2, length), min(slots - slots // 2, length))) % slots
        for axis, head, title in zip(axes[1], weights, ("Write head", "Read head"), strict=True):
            axis.imshow(head[:, order].T, cmap="Blues", vmin=0, vmax=1, aspect="auto")
            axis.axvline(length, color="gray", linewidth=0.8, linestyle=":")
            axis.set(title=title, xlabel="step; the delimiter comes at the dotted line", ylabel="slot", yticks=[])
    return figure
