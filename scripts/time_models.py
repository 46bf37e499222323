"""Time every bundled model through Python and the command line, into docs/results/times.csv.

The inputs are the tests' own. A training step is timed only if ZOO_DATA is set, or the recipe generates its data.
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir, suppress
from functools import partial
from importlib import import_module
from itertools import chain, pairwise
from pathlib import Path
from statistics import median
from unittest.mock import patch

from PIL import Image

import tables
import zoo
from benchmarks.commands import python
from zoo.core import registry
from zoo.core.calls import call
from zoo.data.images import SUFFIXES
from zoo.training.trainer import Trainer

OWN_LOOPS = ("sparse-bsd", "word2vec-wiki", "stack-rnn", "stack-rnn-addition", "list-rnn")  # see the benchmark
STEPS = 8
LARGE_PIXELS = 10 * 640 * 480


def milliseconds(work: Callable[[], object], rounds: int = 1) -> float:
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return 1000 * median(times)


def step_milliseconds(name: str) -> float | None:
    """The first steps of the recipe's first stage, at its full size, with their batches. None is compiled."""
    recipe, starts, step = registry.resolve("recipe", name), [], Trainer.step
    if name in OWN_LOOPS or (recipe.dataset.folder and "ZOO_DATA" not in os.environ):
        return None

    def timed(trainer: Trainer, batch: object) -> object:
        starts.append(time.perf_counter())
        if len(starts) > STEPS:
            raise InterruptedError
        return step(trainer, batch)

    with patch.object(Trainer, "step", timed), suppress(InterruptedError):
        zoo.train(name, compile=False)
    return 1000 * median(later - earlier for earlier, later in pairwise(starts))


def enlarge(files: list[str]) -> bool:
    """Whether the inputs are pictures, which are then scaled up in place."""
    if not all(Path(file).suffix in SUFFIXES for file in files):
        return False
    for file in files:
        picture = Image.open(file)
        scale = (LARGE_PIXELS / picture.width / picture.height) ** 0.5
        picture.resize([round(scale * side) for side in picture.size], Image.Resampling.NEAREST).save(file)
    return True


def times(name: str) -> dict[str, float | None]:
    model = zoo.from_pretrained(name)
    family = registry.entries("architecture")[model.architecture].split(".")[2]
    arguments = import_module(f"family_data.{family}").inputs(name, Path.cwd())
    inputs = arguments[: next((i for i, word in enumerate(arguments) if word.startswith("--")), None)]

    options = dict(value.split("=") for flag, value in pairwise(arguments) if flag == "--set")

    def predict(count: int) -> None:
        calls = [inputs] * count if name.startswith("linearize") else [inputs * count]  # they take one clip a call
        for _, result in chain.from_iterable(call(model.predict_arguments, [words], options) for words in calls):
            assert not isinstance(result, Exception), result

    def draw(*given: str) -> None:
        model.figure(given).savefig("figure.png")

    predict(1)
    small = {
        "load": milliseconds(partial(zoo.from_pretrained, name)),
        "predict": milliseconds(partial(predict, 1), 3),
        "each of 10": milliseconds(partial(predict, 10)) / 10,
        "figure": milliseconds(draw),
        "training step": step_milliseconds(name),
        "`zoo predict`": milliseconds(partial(python, "-m", "zoo", "predict", name, *arguments)),
        "`zoo show`": milliseconds(partial(python, "-m", "zoo", "show", name)),
    }
    large = {"predict, 3 MP": partial(predict, 1), "figure, 3 MP": partial(draw, *inputs)}
    pictures = enlarge(inputs)
    return small | {key: milliseconds(work) if pictures else None for key, work in large.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="by default all")
    sys.path.append(str(tables.ROOT / "tests"))
    rows = {row["model"]: row for row in tables.rows_of(tables.TIMES)}
    from matplotlib.figure import Figure

    Figure().savefig(os.devnull, format="png")  # so that the first model does not pay for the import
    for name in parser.parse_args().models or zoo.list_models():
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            rows[name] = {"model": name} | {key: x and tables.duration(x) for key, x in times(name).items()}
        print(rows[name], flush=True)
        tables.write_rows(tables.TIMES, [rows[name] for name in sorted(rows)])


if __name__ == "__main__":
    main()
