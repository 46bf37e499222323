"""How the command line writes results. One writer for each kind serves every model."""

import json
import logging
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

from zoo.core.errors import ZooError
from zoo.core.files import write_atomically
from zoo.core.record import figure

log = logging.getLogger(__name__)

Results = Iterable[tuple[str, Any]]  # each under the name of its input
FRAME_MILLISECONDS = 150
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff", ".bmp", ".gif")


def printable(text: str) -> str:
    """A file name or a label cannot break the line, or send the terminal a command."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def check_output(output: Path, inputs: Sequence[str], *suffixes: str) -> None:
    if output.suffix.lower() not in suffixes:
        raise ZooError(f"--output must end in one of {', '.join(suffixes)}, got {output}")
    if any(output.resolve() == Path(given).resolve() for given in inputs):
        raise ZooError(f"--output {output} would overwrite an input")
    output.parent.mkdir(parents=True, exist_ok=True)


def write(
    results: Results,
    inputs: Sequence[str],
    output: Path | None,
    as_json: bool,
    describe: Callable[[Any], str],
    draw: Callable[[str, Any], Any] | None = None,
) -> None:
    """Each result goes out as it comes, so none are held. `describe` words a ranking, and `draw` pictures one."""
    import numpy as np
    from PIL import Image

    rest = iter(results)
    first = next(rest, None)
    if first is None or first[1] is None:
        return print("[]") if as_json else None
    results = chain([first], rest)
    if isinstance(first[1][0] if isinstance(first[1], list) and first[1] else first[1], Image.Image):
        return _write_pictures(results, inputs, output)
    if draw and output and (_is_folder(output) or output.suffix.lower() in PICTURE_SUFFIXES):
        return _write_pictures(((name, draw(name, result)) for name, result in results), inputs, output)
    suffixes = (".npy", ".npz", ".json") if isinstance(first[1], np.ndarray) else (".json", ".txt")
    if output is None:
        return _write_json(results, sys.stdout) if as_json else _write_text(results, sys.stdout, describe)
    check_output(output, inputs, *suffixes)
    if output.suffix.lower() in (".npy", ".npz"):
        return _write_arrays(results, output)
    with write_atomically(output, "w") as file:
        return (
            _write_json(results, file)
            if as_json or output.suffix.lower() == ".json"
            else _write_text(results, file, describe)
        )


def _write_json(results: Results, out: TextIO) -> None:
    opening = "["
    for name, result in results:
        out.write(f"{opening}\n{json.dumps({'input': name, 'predictions': result}, default=lambda x: x.tolist())}")
        opening = ","
    out.write("\n]\n")


def _write_text(results: Results, out: TextIO, describe: Callable[[Any], str]) -> None:
    for name, result in results:
        evidence = []
        if isinstance(result, list) and result and isinstance(result[0], Mapping):
            evidence = result[0].get("evidence", [])
            result = describe(result)
        elif getattr(result, "shape", ()):
            result = f"an array of shape {tuple(result.shape)}; --output FILE.npz saves it"
        for line in [f"{name}: {result}" if name else str(result), *(f"    {line}" for line in evidence)]:
            print(printable(line), file=out)


def _write_arrays(results: Results, output: Path) -> None:
    from zipfile import ZipFile

    import numpy as np

    with write_atomically(output) as file:
        if output.suffix.lower() == ".npy":
            np.save(file, _only(results, f"{output} holds one array: for several inputs, write a .npz file")[1])
            return
        with ZipFile(file, "w") as archive:  # as `np.savez` does, but an array at a time
            for name, array in results:
                with archive.open(f"{name or 'result'}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)


def _write_pictures(results: Results, inputs: Sequence[str], output: Path | None) -> None:
    if output is None:
        raise ZooError("the result is a picture: pass --output with a file such as out.png, or a folder")
    to_folder = _is_folder(output)
    if not to_folder:
        results = [_only(results, f"{output} holds one picture: for several inputs, give a folder")]
    elif any(output.resolve().is_relative_to(Path(given).resolve()) for given in inputs):
        raise ZooError(f"--output {output} is among the inputs: give another folder")
    written: dict[Path, str] = {}
    for name, picture in results:
        path = output / _place_among(name, inputs).with_suffix(".png") if to_folder else output
        if written.setdefault(path, name) != name:
            raise ZooError(f"{written[path]} and {name} would both be saved as {path}")
        check_output(path, [name], *PICTURE_SUFFIXES)
        if path.exists():
            check_output(path, inputs, *PICTURE_SUFFIXES)
        save_frames(picture if isinstance(picture, list) else [picture], path)


def save_frames(frames: Sequence[Any], path: Path) -> None:
    """One after another in a GIF, and side by side in any other format."""
    from PIL import Image

    picture, options = frames[0], dict[str, Any](quality=95)
    if path.suffix.lower() == ".gif":
        options = {"save_all": True, "append_images": frames[1:], "duration": FRAME_MILLISECONDS, "loop": 0}
    elif len(frames) > 1:
        picture = Image.new(picture.mode, (picture.width * len(frames), picture.height))
        for place, frame in enumerate(frames):
            picture.paste(frame, (place * frames[0].width, 0))
    with write_atomically(path) as file:
        picture.save(file, Image.registered_extensions()[path.suffix.lower()], **options)
    log.info("saved %s", path)


def _is_folder(output: Path) -> bool:
    return output.is_dir() or not output.suffix


def _place_among(name: str, inputs: Sequence[str]) -> Path:
    """A file found in a folder keeps its subfolders."""
    path = Path(name or "result")
    return next((path.relative_to(parent) for parent in path.parents if parent in map(Path, inputs)), Path(path.name))


def _only(results: Results, message: str) -> tuple[str, Any]:
    rest = iter(results)
    first = next(rest)
    if next(rest, None):
        raise ZooError(message)
    return first


def write_results(results: Mapping[str, float], titles: Mapping[str, str], as_json: bool) -> None:
    print(
        json.dumps(results)
        if as_json
        else "\n".join(f"{titles.get(name, name)}: {figure(x)}" for name, x in results.items())
    )


def write_classes(accuracy: float, classes: Sequence[tuple[str, int, float | None]], as_json: bool) -> None:
    rows = [{"class": label, "images": count, "accuracy": share} for label, count, share in classes]
    if as_json:
        return print(json.dumps({"accuracy": accuracy, "classes": rows}))
    write_table(rows, as_json)
    print(f"Accuracy (%): {figure(accuracy)}")


def write_table(records: Sequence[Mapping[str, Any]], as_json: bool) -> None:
    def cell(value: Any) -> str:
        if isinstance(value, Mapping):
            return next((f"{name} {figure(number)}" for name, number in value.items()), "")  # the headline
        if isinstance(value, list):
            return ", ".join(value)
        return figure(value) if isinstance(value, float) else "" if value is None else printable(str(value))

    if as_json:
        return print(json.dumps(records))
    rows = [{key: cell(value) for key, value in record.items()} for record in records]
    widths = {key: max(len(key), *(len(row[key]) for row in rows)) for key in rows[0]}
    for row in [{key: key for key in widths}, *rows]:
        print("  ".join(row[key].ljust(width) for key, width in widths.items()).rstrip())
