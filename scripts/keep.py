"""Keep what `zoo train` left in a folder, under the folder's name: its result and picture, or the whole checkpoint."""

import argparse
from pathlib import Path

import msgspec

import tables
import zoo
from zoo.core import registry


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--ship", action="store_true", help="put it in checkpoints/, and not in docs/results/")
    options = parser.parse_args()
    name, model = options.folder.resolve().name, zoo.from_pretrained(options.folder)
    if model.measurement is None:
        parser.error(f"{options.folder} has not been measured")
    if options.ship:
        model.save_pretrained(registry.bundled_root() / name)
    else:
        (tables.RESULTS / f"{name}.json").write_bytes(
            msgspec.json.format(msgspec.json.encode(model.measurement)) + b"\n"
        )
        model.figure().savefig(tables.RESULTS / f"{name}.png", metadata={"Software": None})


if __name__ == "__main__":
    main()
