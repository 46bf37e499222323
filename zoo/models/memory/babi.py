"""The bAbI tasks, or a user's files in their format."""

import logging
import re
import tarfile
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from zoo.core.errors import ZooError
from zoo.core.record import Dataset
from zoo.core.settings import check_range
from zoo.data.datasets import Source
from zoo.data.text import lines

from .stories import Question, Reader

log = logging.getLogger(__name__)

BABI = Dataset(
    name="bAbI v1.2",
    hub_id="",
    folder="babi",
    credit="Weston, Bordes, Chopra, Rush, van Merriënboer, Joulin and Mikolov, 2015",
    terms="The tasks are under CC BY 3.0.",
    license="cc-by-3.0",
    sizes={"test": 20_000},
)
FOLDERS = {"1k": "en", "10k": "en-10k"}
TITLES = (
    "one supporting fact", "two supporting facts", "three supporting facts", "two-argument relations",
    "three-argument relations", "yes/no questions", "counting", "lists and sets", "simple negation",
    "indefinite knowledge", "basic coreference", "conjunction", "compound coreference", "time reasoning",
    "basic deduction", "basic induction", "positional reasoning", "size reasoning", "path finding",
    "agent's motivation",
)  # fmt: skip

Tasks = dict[str, list[Question]]  # "qa1" and so on, or the names of a user's files


@dataclass(frozen=True)
class Splits:
    train: Tasks
    validation: Tasks
    scored: Tasks
    split: str  # which one `scored` is
    borrowed: list[str]  # tasks that were read from the 1k files, for want of 10k ones

    @property
    def is_babi(self) -> bool:
        """Whether it is all twenty tasks, whole."""
        sizes = {len(self.train[name]) + len(self.validation.get(name, ())) for name in self.train}
        whole = sizes <= {1000, 10_000} and (self.split != "test" or set(map(len, self.scored.values())) == {1000})
        return whole and list(self.train) == list(self.scored) == [f"qa{number}" for number in range(1, 21)]

    @property
    def description(self) -> str:
        train, validation, scored = (len(flattened(x)) for x in (self.train, self.validation, self.scored))
        borrowed = f" The data had only the 1k file of {', '.join(self.borrowed)}." if self.borrowed else ""
        return (
            f"One model for {len(self.train)} task{'s' * (len(self.train) > 1)}, with {train:,} training questions "
            f"and {validation:,} held out, scored on the {scored:,} of the {self.split} split.{borrowed}"
        )


@dataclass(frozen=True)
class BabiFeed:
    size: Literal["1k", "10k"] = "1k"
    tasks: tuple[int, ...] = ()  # none means all, in one joint model
    held_out: float = 0.1  # of each task's training questions
    test: bool = True  # a run that is choosing settings scores the held-out questions instead

    def __post_init__(self) -> None:
        check_range(self, 0, 0.5, "held_out")

    def load(self, data: Source) -> Splits:
        train, borrowed = load_tasks(data, "train", self.size, self.tasks)
        if not train:
            raise ZooError(f"{data} has no training file: expected a name that ends in train.txt")
        cuts = {name: _story_start(questions, self.held_out) for name, questions in train.items()}
        validation = {name: train[name][cut:] for name, cut in cuts.items() if train[name][cut:]}
        train = {name: train[name][:cut] for name, cut in cuts.items()}
        test = load_tasks(data, "test", self.size, self.tasks)[0] if self.test else {}
        split, scored = ("test", test) if test else ("validation", validation) if validation else ("train", train)
        return Splits(train, validation, scored, split, borrowed)


def load_tasks(data: Source, split: str, size: str = "1k", numbers: tuple[int, ...] = ()) -> tuple[Tasks, list[str]]:
    """From the official archive, a folder that holds it or its contents, or a folder of `*train.txt` and `*test.txt`.

    Also returns the tasks that `size` lacks, which come from the 1k files.
    """
    path = Path(data).expanduser()
    if not path.exists():
        raise ZooError(f"{path} does not exist")
    archives = [path] if path.is_file() else [] if _files(path, split, size) else sorted(path.glob("*.tar.gz"))
    with TemporaryDirectory() as folder:
        if archives:
            path = _unpack(archives[0], Path(folder), split)
        own, small = _files(path, split, size), _files(path, split, "1k")
        files = small | own
        if missing := [number for number in numbers if files and f"qa{number}" not in files]:
            raise ZooError(f"{data} has no {split} file for task {missing[0]}")
        names = [f"qa{number}" for number in numbers if files] or sorted(files, key=lambda name: (len(name), name))
        if borrowed := [name for name in names if name not in own]:
            log.warning("%s has no %s %s file for %s: reading the 1k one", data, size, split, ", ".join(borrowed))
        return {name: _answered(files[name]) for name in names}, borrowed


def flattened(tasks: Tasks) -> list[Question]:
    return [question for questions in tasks.values() for question in questions]


def _files(folder: Path, split: str, size: str) -> dict[str, Path]:
    for pattern in ("", f"{FOLDERS[size]}/", f"*/{FOLDERS[size]}/"):
        if found := sorted(folder.glob(f"{pattern}[!.]*{split}.txt")) + sorted(folder.glob(f"{pattern}{split}.txt")):
            return {_task_name(file.name.removesuffix(f"{split}.txt")): file for file in found}
    return {}


def _task_name(stem: str) -> str:
    return official[1] if (official := re.match(r"(qa\d+)_", stem)) else stem.rstrip("_-. ") or "stories"


def _unpack(archive: Path, folder: Path, split: str) -> Path:
    try:
        with tarfile.open(archive) as tar:
            for member in tar:
                if member.name.endswith(f"{split}.txt") and Path(member.name).parent.name in FOLDERS.values():
                    tar.extract(member, folder, filter="data")
    except (tarfile.TarError, EOFError):
        raise ZooError(f"{archive} is not bAbI's archive: give that, or a folder with train.txt and test.txt") from None
    return folder


def _answered(file: Path) -> list[Question]:
    questions = list(Reader().read(lines(file), file.name))
    if not questions:
        raise ZooError(f"{file.name} has no question")
    for question in questions:
        if question.answer is None or not question.story:
            lack = "answer after it" if question.story else "story before it"
            raise ZooError(f"{question.sentence.place}: the question has no {lack}")
    return questions


def _story_start(questions: list[Question], share: float) -> int:
    """Where the held-out share begins, so that no story is on both sides."""
    cut = len(questions) - int(share * len(questions))
    while cut < len(questions) and questions[cut].story[0] is questions[cut - 1].story[0]:
        cut += 1
    return cut
