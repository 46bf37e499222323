"""The `zoo` command. Torch is imported only by the commands that need it."""

import gc
import inspect
import json
import logging
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

import zoo
from zoo import ZooError, writers
from zoo.core import registry
from zoo.core.calls import call
from zoo.core.errors import unknown
from zoo.core.files import CONFIG, FIGURE, write_atomically
from zoo.core.manifest import read_manifest
from zoo.core.record import accuracy_by_class, ranking_text
from zoo.core.settings import build

log = logging.getLogger("zoo")

device_option = click.option("--device", help="Such as cpu or cuda:1; by default the best that there is.")
data_option = click.option("--data", help="A folder or a Hub dataset id; by default the recipe's dataset.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
steps_option = click.option("--steps", type=int, help="Short for --set steps=N.")
overwrite_option = click.option("--overwrite", is_flag=True, help="Replace a model or another run in the folder.")
tensorboard_option = click.option("--tensorboard", is_flag=True, help="Log to OUTPUT/tensorboard.")
output_option = click.option("--output", type=Path, help="A file for the result; for several pictures, a folder.")


def set_option(purpose: str) -> Callable[[Any], Any]:
    return click.option("--set", "changes", multiple=True, metavar="KEY=VALUE", help=purpose)


@click.group("zoo", context_settings={"help_option_names": ["-h", "--help"]})
def app() -> None:
    """Trained models from Yann LeCun's "Obstacles on the path to AI".

    A MODEL is a bundled name, a folder or a Hub id.
    """


@app.command("list")
@json_option
def list_models(as_json: bool) -> None:
    """List the pretrained models."""
    rows: list[dict[str, Any]] = []
    for name, folder in registry.bundled().items():
        manifest = read_manifest(folder / CONFIG)
        dataset, measured = manifest.record.dataset, manifest.record.measurement
        row = {"name": name, "architecture": manifest.architecture, "dataset": dataset.name if dataset else ""}
        rows.append(row | {"results": measured.results if measured else {}})
    writers.write_table(rows, as_json)


@app.command()
@click.argument("model")
@click.argument("inputs", nargs=-1, required=True)
@output_option
@set_option("Pass an option to the model, such as sigma=0.1.")
@device_option
@json_option
def predict(
    model: str, inputs: Sequence[str], output: Path | None, changes: Sequence[str], device: str | None, as_json: bool
) -> None:
    """Run a model on files, folders or text, as suits it.

    An input that cannot be read is named, the rest go on, and the exit status is 1.
    """
    loaded, failed = zoo.from_pretrained(model, device=device), 0
    results = call(loaded.predict_arguments, [inputs], dict(map(_key_and_value, changes)))

    def successes() -> Iterator[tuple[str, Any]]:
        nonlocal failed
        for name, result in results:
            if isinstance(result, ZooError):
                log.error("error: %s", result)
                failed += 1
            else:
                yield name, result

    writers.write(successes(), inputs, output, as_json, loaded.describe, loaded.drawn)
    if failed:
        sys.exit(1)


@app.command()
@click.argument("model")
@click.argument("method")
@click.argument("words", nargs=-1, metavar="[INPUT...] [KEY=VALUE...]")
@output_option
@device_option
@json_option
def run(model: str, method: str, words: Sequence[str], output: Path | None, device: str | None, as_json: bool) -> None:
    """Call one of a model's other methods, such as analogy."""
    loaded = zoo.from_pretrained(model, device=device)
    if not loaded.commands:
        raise ZooError(f"{model} has no method to run: use `zoo predict`")
    if method not in loaded.commands:
        raise unknown("method", method, loaded.commands)
    function = getattr(loaded, method)
    keys = tuple(f"{name}=" for name in inspect.signature(function).parameters)
    inputs = [word for word in words if not word.startswith(keys)]  # such as the sum 101+1=
    result = call(function, inputs, dict(_key_and_value(word) for word in words if word.startswith(keys)))
    writers.write([("", result)], inputs, output, as_json, partial(ranking_text, score_format=loaded.score_format))


@app.command(epilog=f"Recipes: {', '.join(registry.entries('recipe'))}.")
@click.argument("recipe")
@data_option
@click.option("--output", type=Path, help="The model's folder; by default runs/RECIPE.")
@steps_option
@set_option("Change a setting of the recipe.")
@overwrite_option
@tensorboard_option
@device_option
@json_option
def train(
    recipe: str, output: Path | None, steps: int | None, changes: Sequence[str], as_json: bool, **options: Any
) -> None:
    """Train a model. After an interruption, the same command resumes."""
    settings = _settings(changes, steps)
    registry.resolve("recipe", recipe).with_settings(settings)  # so that no key is taken for another argument
    output = output or Path("runs", recipe)
    model = zoo.train(recipe, output=output, **options, **settings)
    if measured := model.measurement:  # of several processes, the first has it
        log.info("saved %s; on the %s split:", output, measured.split)
        writers.write_results(measured.results, model.metrics, as_json)


@app.command()
@click.argument("model")
@click.argument("data")
@click.option("--output", type=Path, help="The new model's folder; by default runs/ and DATA's name.")
@click.option("--unlabeled", help="A folder or a Hub dataset id with more images of the same classes.")
@steps_option
@set_option("Change a setting, such as flip=true.")
@overwrite_option
@tensorboard_option
@device_option
@json_option
def finetune(
    model: str, data: str, output: Path | None, steps: int | None, changes: Sequence[str], as_json: bool, **options: Any
) -> None:
    """Teach a model the classes of DATA: a folder of class folders or parquet files, or a Hub dataset id.

    MODEL is swwae-stl10, one of your own, or a ResNet on the Hub such as microsoft/resnet-18.
    """
    from zoo.models.swwae.tuning import Tuning

    settings = _settings(changes, steps)
    build(Tuning, settings)  # so that no key is taken for another argument
    output = output or Path("runs", _last_name(data))
    tuned = zoo.finetune(model, data, output=output, **options, **settings)
    if measured := tuned.measurement:
        log.info("saved %s, with its confusion matrix in %s; on the %s split:", output, FIGURE, measured.split)
        writers.write_classes(measured.results["accuracy"], accuracy_by_class(tuned.config.labels, measured), as_json)


@app.command("eval")
@click.argument("model")
@data_option
@device_option
@json_option
def evaluate(model: str, data: str | None, device: str | None, as_json: bool) -> None:
    """Score a model on a test split."""
    loaded = zoo.from_pretrained(model, device=device)
    writers.write_results(loaded.evaluate(data), loaded.metrics, as_json)


@app.command()
@click.argument("model")
@click.argument("inputs", nargs=-1)
@click.option("--output", type=Path, default="figure.png", show_default=True, help="A .png, .jpg, .svg, .pdf or .gif.")
@device_option
def show(model: str, inputs: Sequence[str], output: Path, device: str | None) -> None:
    """Draw the picture that explains a model, of the inputs or of its samples.

    MODEL may also be a recipe that generates its data, such as spiral: it is trained first.
    """
    writers.check_output(output, inputs, ".png", ".jpg", ".jpeg", ".svg", ".pdf", ".gif")
    loaded = zoo.train(model, device=device) if _needs_training(model) else zoo.from_pretrained(model, device=device)
    if output.suffix.lower() == ".gif":
        return writers.save_frames(loaded.animation(inputs), output)
    figure = loaded.figure(inputs)
    with write_atomically(output) as file:
        figure.savefig(file, format=output.suffix[1:].lower())
    log.info("saved %s", output)


@app.command()
@click.argument("models", nargs=-1)
@click.option("--all", "all_bundled", is_flag=True, help="Publish every bundled model.")
@click.option("--owner", required=True, help="Your user or organisation on the Hub.")
@click.option("--private", is_flag=True, help="Make the repositories private.")
@click.option("--dry-run", is_flag=True, help="List what would go up, and send nothing.")
@json_option
def publish(models: Sequence[str], all_bundled: bool, owner: str, private: bool, dry_run: bool, as_json: bool) -> None:
    """Upload models to the Hub, each as OWNER/NAME after its name or its folder's."""
    from zoo.core import checkpoint, hub

    if bool(models) == all_bundled:
        raise ZooError("name the models to publish, or pass --all, but not both")
    uploads = {}  # every model is checked before the first goes up
    for source in models or [registry.BUNDLED + name for name in zoo.list_models()]:
        hub.check_hub_id(repo := f"{owner}/{_last_name(source.removeprefix(registry.BUNDLED))}")
        if repo in uploads:
            raise ZooError(f"two of the models would both be published as {repo}")
        uploads[repo] = checkpoint.model_files(zoo.from_pretrained(source), repo)
    rows: list[dict[str, Any]] = []
    for repo, files in uploads.items():
        rows.append({"repository": repo, "files": list(files)})
        if not dry_run:
            rows[-1]["commit"] = hub.upload(repo, files, private, token=None)
            log.info("published %s", repo)
    writers.write_table(rows, as_json)


def _needs_training(name: str) -> bool:
    """A recipe with no weights, which generates its data."""
    return registry.lacks_weights(name) and not registry.resolve("recipe", name).dataset.folder


def _key_and_value(change: str) -> tuple[str, str]:
    key, equals, value = (part.strip() for part in change.partition("="))
    if not equals:
        raise ZooError(f"--set takes key=value, got {change!r}")
    return key, value


def _last_name(path: str) -> str:
    return Path(os.path.abspath(path)).name  # noqa: PTH100 (a link keeps its own name)


def _settings(changes: Sequence[str], steps: int | None) -> dict[str, Any]:
    return dict(map(_setting, changes)) | ({} if steps is None else {"steps": steps})


def _setting(change: str) -> tuple[str, Any]:
    key, value = _key_and_value(change)
    try:
        return key, json.loads({"True": "true", "False": "false", "None": "null"}.get(value, value))
    except ValueError:
        return key, value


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
    gc.set_threshold(100_000)  # importing torch makes no garbage, and would be searched for it again and again
    try:
        status = app(prog_name="zoo", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        status = error.exit_code
    except click.ClickException as error:
        log.error("error: %s", error.format_message())
        status = error.exit_code
    except click.Abort:  # Ctrl-C
        status = 130
    except (ZooError, OSError) as error:
        log.error("error: %s", error)
        status = 1
    sys.exit(status)
