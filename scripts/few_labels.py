"""Measure the tables of docs/swwae.md: errors by number of labels, the talk's ablations, and what the decoder adds.

Each run is `zoo train RECIPE` with the settings below. Those that docs/results/few-labels.csv holds are not repeated.
"""

import argparse
import time
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import tables
import zoo
from zoo.models.swwae import fitting


class Row(NamedTuple):
    recipe: str
    settings: dict[str, Any]
    talk: float | None = None  # its test error there


MORE_LABELS = {"steps": 600, "batch_size": 48, "unlabeled_ratio": 1.5}
PAPER = {  # its network at half the width; no batch norm, augmentation or consistency
    "architecture": "(32)5c-2p-(32)3c-2p-(32)3c-2p-10fc",
    "head_grid": 4,
    "batch_norm": False,
    "least_area": 1,
    "stretch": 0,
    "shift": 0,
    "strong_share": 0,
    "consistency_weight": 0,
    "decoded_share": 1,
    "unlabeled_ratio": 1,
    "batch_size": 25,
    "steps": 300,
}
CONVNET = PAPER | {"decoder": False, "unlabeled_ratio": 0}
PRETRAINED = PAPER | {"pretraining_steps": 300}
WIDER = {"architecture": "(32)3c-2p-(64)3c-(64)3c-2p-(128)3c-(128)3c-2p-(128)3c-10fc"}
SHORT = {"steps": 400}
TABLES = {
    "labels": {
        "MNIST, 100": Row("swwae-mnist", {}, 9.17),
        "MNIST, 600": Row("swwae-mnist", MORE_LABELS | {"labeled": 600}, 4.16),
        "MNIST, 1,000": Row("swwae-mnist", MORE_LABELS | {"labeled": 1000}, 3.39),
        "MNIST, 3,000": Row("swwae-mnist", MORE_LABELS | {"labeled": 3000}, 2.50),
        "SVHN, 1,000": Row("swwae-svhn", {}, 27.83),
        "SVHN, 10,000": Row(
            "swwae-svhn", WIDER | {"labeled": 10000, "steps": 5000, "batch_size": 64, "unlabeled_ratio": 1}, 14.22
        ),
        "SVHN, all": Row(
            "swwae-svhn", WIDER | {"labeled": None, "steps": 18000, "batch_size": 128, "unlabeled_ratio": 0}, 4.94
        ),
        "STL-10, 1,000": Row("swwae-stl10-fold", {}, 25.20),
    },
    "ablations": {
        "SWWAE": Row("swwae-mnist", PAPER, 11.65),
        "noL2M": Row("swwae-mnist", PAPER | {"intermediate_weight": 0}, 13.48),
        "no where": Row("swwae-mnist", PAPER | {"unpool": "upsample"}),
        "dp": Row("swwae-mnist", CONVNET | {"conv_dropout": 0.2, "head_dropout": 0.5}, 21.11),
        "dp-fc": Row("swwae-mnist", CONVNET | {"head_dropout": 0.5}, 16.09),
        "L1": Row("swwae-mnist", CONVNET | {"l1_weight": 0.01}),
        "unsup-sfx": Row("swwae-mnist", PRETRAINED | {"frozen_encoder": True}, 17.81),
        "unsup-pretr": Row("swwae-mnist", PRETRAINED),
    },
    "decoder": {
        "consistency and decoder": Row("swwae-mnist", SHORT),
        "consistency alone": Row("swwae-mnist", SHORT | {"decoder": False}),
        "decoder alone": Row(
            "swwae-mnist", SHORT | {"consistency_weight": 0, "unlabeled_ratio": 1, "decoded_share": 0.5}
        ),
        "neither": Row("swwae-mnist", SHORT | {"decoder": False, "unlabeled_ratio": 0}),
    },
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("--match", default="", help="only the rows whose name holds this")
    parser.add_argument("--draws", type=int, default=3, help="of the labels; for STL-10, its folds")
    parser.add_argument("--output", type=Path, help="keep each run in a folder under this, from which it can resume")
    options = parser.parse_args()
    fitting.load_images = cache(fitting.load_images)  # decoding MNIST takes as long as an ablation's training
    for draw in range(options.draws):
        for name, (recipe, settings, talk) in TABLES[options.table].items():
            key = {"table": options.table, "row": name, "draw": str(draw)}
            if options.match not in name or any(
                key.items() <= row.items() for row in tables.rows_of(tables.FEW_LABELS)
            ):
                continue
            drawn = {"seed": draw} | ({"fold": draw} if recipe.endswith("-fold") else {})
            output, start = options.output and options.output / " ".join(key.values()), time.process_time()
            error = 100 - zoo.train(recipe, output=output, **settings, **drawn).measurement.results["accuracy"]
            record(key | {"error": f"{error:.2f}", "talk": talk, "seconds": round(time.process_time() - start)})


def record(run: dict[str, Any]) -> None:
    print(*run.values(), flush=True)
    order = [(table, name) for table, rows in TABLES.items() for name in rows]
    runs = sorted([*tables.rows_of(tables.FEW_LABELS), run], key=lambda r: order.index((r["table"], r["row"])))
    tables.write_rows(tables.FEW_LABELS, runs)


if __name__ == "__main__":
    main()
