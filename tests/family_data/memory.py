from pathlib import Path
from random import Random

from zoo.core import registry
from zoo.models.memory import world
from zoo.models.memory.babi import BABI

STORY = "Mary took the milk there.\nMary went to the garden.\nJohn went to the office.\n"


def training_data(recipe: str, folder: Path) -> Path | None:
    if registry.resolve("recipe", recipe).dataset != BABI:
        return None
    random, names = Random(0), [f"name{number}" for number in range(15)]
    for split in ("train", "test"):
        # Short stories, so that a traced LSTM has few steps.
        stories = (world.story(random, names) for _ in range(200))
        (folder / f"{split}.txt").write_text("\n".join(story for story in stories if story.count(".") <= 2))
    return folder


def inputs(name: str, folder: Path) -> list[str]:
    if name in ("stack-rnn", "list-rnn"):
        return ["aaab"]
    if name == "stack-rnn-addition":
        return ["101+11="]
    if name == "ntm-copy":
        return ["copy me"]
    (folder / "story.txt").write_text(STORY)
    return ["story.txt", "Where is the milk?"]
