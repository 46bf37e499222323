"""The columns of the talk's bAbI table, as settings of the recipes."""

from typing import Any, NamedTuple

MEMN2N = "memn2n-babi-1k"


class Column(NamedTuple):
    recipe: str
    settings: dict[str, Any]
    joint: bool  # or a model for each task
    talk: tuple[float, float]  # its mean errors on 1k and on 10k


_ONE_TASK = {"width": 20, "steps": 1500, "batch_size": 64}
_NO_NOISE = {"noise": 0}

COLUMNS = {
    "strongly supervised MemNN": Column("memnn-babi", {}, False, (6.7, 3.2)),
    "LSTM": Column("lstm-babi", {}, False, (51.3, 36.4)),
    "MemNN WSH": Column("memnn-babi", {"supervision": "weak", "hops": 2}, False, (40.2, 39.2)),
    "BoW": Column(MEMN2N, _ONE_TASK | _NO_NOISE | {"linear_start": 0, "encoding": "bag"}, False, (25.1, 15.4)),
    "PE": Column(MEMN2N, _ONE_TASK | _NO_NOISE | {"linear_start": 0}, False, (20.3, 9.4)),
    "PE LS": Column(MEMN2N, _ONE_TASK | _NO_NOISE, False, (16.3, 7.2)),
    "PE LS RN": Column(MEMN2N, _ONE_TASK, False, (13.9, 6.6)),
    "1 hop PE LS joint": Column(MEMN2N, _NO_NOISE | {"hops": 1}, True, (25.8, 24.5)),
    "2 hops PE LS joint": Column(MEMN2N, _NO_NOISE | {"hops": 2}, True, (15.6, 10.9)),
    "3 hops PE LS joint": Column(MEMN2N, _NO_NOISE, True, (13.3, 7.9)),
    "PE LS RN joint": Column(MEMN2N, {}, True, (12.4, 7.5)),
    "PE LS LW joint": Column(MEMN2N, _NO_NOISE | {"tying": "layerwise"}, True, (15.2, 11.0)),
}


def published_training(source: str, joint: bool, size: str) -> dict[str, Any]:
    """MemN2N's settings in its "paper", or in its authors' "program". Linear start lasts a fixed number of epochs."""
    questions = {"1k": 900, "10k": 9000}[size] * (20 if joint else 1)
    epochs = {"1k": 60, "10k": 20}[size] if joint else 100
    paper = {
        "optimizer": "sgd", "steps": epochs * questions // 32, "batch_size": 32, "learning_rate": 0.01,
        "weight_decay": 0, "restart_clip": 40, "deviation": 0.1, "blank_slots": 0, "empty_memories": True,
        "linear_start": 0.5 if joint else 0.2, "linear_rate": 0.005, "linear_decay": 0, "linear_time": True,
    }  # fmt: skip
    program = {"encoding": "centred", "clip_each_matrix": True, "empty_memories": False, "blank_slots": 40}
    return paper | (program | {"learning_rate": 0.005} if source == "program" else {})


def settings_of(name: str, size: str = "1k", training: str = "ours") -> dict[str, Any]:
    column = COLUMNS[name]
    if training == "ours" or column.recipe != MEMN2N:
        return column.settings | {"size": size}
    own = {key: value for key, value in column.settings.items() if key not in ("steps", "batch_size")}
    return published_training(training, column.joint, size) | own | {"size": size}
