"""The `zoo` command. Torch is imported only by the commands that need it."""

import json
import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import zoo
from zoo import ZooError, writers
from zoo.core import registry
from zoo.core.files import CONFIG, write_atomically
from zoo.core.manifest import read_manifest

log = logging.getLogger("zoo")
app = typer.Typer(
    help="Trained models from Yann LeCun's 'Obstacles on the path to AI'.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

ModelName = Annotated[str, Argument(metavar="MODEL", help="A bundled name, a folder or a Hub id.")]
Data = Annotated[str | None, Option(help="A folder or a Hub dataset id; by default the recipe's dataset.")]
Device = Annotated[str | None, Option(help="Such as cpu or cuda:1; by default the best that there is.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


@app.command("list")
def list_models(as_json: Json = False) -> None:
    """List the pretrained models."""
    rows: list[dict[str, Any]] = []
    for name, folder in registry.bundled().items():
        manifest = read_manifest(folder / CONFIG)
        dataset, measured = manifest.record.dataset, manifest.record.measurement
        row = {"name": name, "architecture": manifest.architecture, "dataset": dataset.name if dataset else ""}
        rows.append(row | {"results": measured.results if measured else {}})
    if as_json:
        print(json.dumps(rows))
    else:
        writers.write_table(
            [row | {"results": ", ".join(f"{k} {x:.2f}" for k, x in row["results"].items())} for row in rows]
        )


@app.command()
def predict(
    model: ModelName,
    inputs: Annotated[list[str], Argument(metavar="INPUT...", help="Files or folders.")],
    output: Annotated[Path | None, Option(help="Write to this .json or .txt file.")] = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Run a model on inputs. One that cannot be read is named, and the exit status is then 1."""
    if output:
        _check_output(output, inputs, ".json", ".txt")
    results, failed = zoo.from_pretrained(model, device=device).predict_arguments(inputs), 0

    def successes() -> Iterator[tuple[str, Any]]:
        nonlocal failed
        for name, result in results:
            if isinstance(result, ZooError):
                log.error("error: %s", result)
                failed += 1
            else:
                yield name, result

    with ExitStack() as stack:
        out = stack.enter_context(write_atomically(output, "w")) if output else sys.stdout
        writers.write_rankings(successes(), out, as_json or (output is not None and output.suffix.lower() == ".json"))
    if failed:
        raise typer.Exit(1)


@app.command()
def train(
    recipe: Annotated[str, Argument(metavar="RECIPE", help=f"One of: {', '.join(registry.entries('recipe'))}.")],
    data: Data = None,
    output: Annotated[Path | None, Option(help="The model's folder; by default runs/RECIPE.")] = None,
    steps: Annotated[int | None, Option(help="Short for --set steps=N.")] = None,
    changes: Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace what the folder holds.")] = False,
    tensorboard: Annotated[bool, Option("--tensorboard", help="Log to OUTPUT/tensorboard.")] = False,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Train a model. After an interruption, the same command resumes."""
    settings = dict(map(_setting, changes or [])) | ({} if steps is None else {"steps": steps})
    registry.resolve("recipe", recipe).with_settings(settings)  # so that no key is taken for another argument
    output = output or Path("runs", recipe)
    model = zoo.train(
        recipe, data, output=output, device=device, overwrite=overwrite, tensorboard=tensorboard, **settings
    )
    if measured := model.measurement:  # of several processes, the first has it
        log.info("saved %s; on the %s split:", output, measured.split)
        writers.write_results(measured.results, model.metrics, as_json)


@app.command("eval")
def evaluate(model: ModelName, data: Data = None, device: Device = None, as_json: Json = False) -> None:
    """Score a model on a test split."""
    loaded = zoo.from_pretrained(model, device=device)
    writers.write_results(loaded.evaluate(data), loaded.metrics, as_json)


@app.command()
def show(
    model: ModelName,
    inputs: Annotated[list[str] | None, Argument(metavar="[INPUT...]", help="By default, samples.")] = None,
    output: Annotated[Path, Option(help="A .png, .jpg, .svg or .pdf file.")] = Path("figure.png"),
    device: Device = None,
) -> None:
    """Draw the picture that explains a model."""
    _check_output(output, inputs or [], ".png", ".jpg", ".jpeg", ".svg", ".pdf")
    figure = zoo.from_pretrained(model, device=device).figure(inputs or [])
    with write_atomically(output) as file:
        figure.savefig(file, format=output.suffix[1:].lower())
    log.info("saved %s", output)


def _setting(change: str) -> tuple[str, Any]:
    key, equals, value = (part.strip() for part in change.partition("="))
    if not equals:
        raise ZooError(f"--set takes key=value, got {change!r}")
    try:
        return key, json.loads({"True": "true", "False": "false", "None": "null"}.get(value, value))
    except ValueError:
        return key, value


def _check_output(output: Path, inputs: list[str], *suffixes: str) -> None:
    if output.suffix.lower() not in suffixes:
        raise ZooError(f"--output must end in one of {', '.join(suffixes)}, got {output}")
    if any(output.resolve() == Path(given).resolve() for given in inputs):
        raise ZooError(f"--output {output} would overwrite an input")
    output.parent.mkdir(parents=True, exist_ok=True)


class _OneLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return writers.printable(record.getMessage())


def main() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_OneLine())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    warnings.showwarning = lambda message, *_, **__: log.warning("warning: %s", message)
    try:
        app()
    except (ZooError, OSError) as error:
        log.error("error: %s", error)
        sys.exit(1)
