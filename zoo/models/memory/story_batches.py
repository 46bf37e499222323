"""Training batches of stories whose lengths differ widely."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from zoo.data.step import Step

from .sentence_vectors import NO_TIME
from .vocabulary import Numbered

SHORT = 10  # sentences; five in six of bAbI's stories have no more


def story_batches(
    data: Numbered,
    batch_size: int,
    device: torch.device,
    memory_size: int,
    noise: float = 0,
    empty_memories: bool = False,
) -> Callable[[Step], dict[str, Tensor]]:
    """Each batch takes its share from each group of like length, so little is padding and every task is in it."""
    groups = [data[rows] for rows in (data.lengths <= SHORT, data.lengths > SHORT) if rows.any()]

    def batch(step: Step) -> dict[str, Tensor]:
        parts: dict[str, Tensor] = {}
        for number, group in enumerate(groups):
            size = step.processes * max(1, round(batch_size * len(group) / len(data) / step.processes))
            rows = step.rows(len(group), size)
            stories, times = with_noise(group.stories[rows], noise, memory_size, empty_memories)
            parts |= {
                f"story{number}": data.sentences[stories],
                f"times{number}": times,
                f"question{number}": data.sentences[group.questions[rows]],
                f"answer{number}": group.answers[rows],
            }
        return {name: part.to(device) for name, part in parts.items()}

    return batch


def groups_of(batch: Mapping[str, Tensor]) -> tuple[list[tuple[Tensor, Tensor, Tensor]], Tensor]:
    """Each group's story, question and times, and all the answers."""
    numbers = range(len(batch) // 4)
    groups = [(batch[f"story{n}"], batch[f"question{n}"], batch[f"times{n}"]) for n in numbers]
    return groups, torch.cat([batch[f"answer{n}"] for n in numbers])


def with_noise(stories: Tensor, noise: float, memory_size: int, empty_memories: bool) -> tuple[Tensor, Tensor]:
    """Each slot's sentence and age, after a gap is put before each sentence with probability `noise`.

    The paper fills the gaps with empty memories. Its authors' program only shifts the ages.
    """
    gaps = torch.rand(stories.shape) < noise
    times = torch.where(stories > 0, (1 + gaps).cumsum(1) - 1, NO_TIME)
    if not empty_memories:
        return stories, times.clamp(max=memory_size - 1)
    slots = torch.arange(min(memory_size, 2 * stories.shape[1]))
    places = torch.where((times == NO_TIME) | (times >= len(slots)), len(slots), times)  # past the end is dropped
    spread = stories.new_zeros(len(stories), len(slots) + 1).scatter(1, places, stories)[:, :-1]
    return spread, torch.where(slots <= times.amax(1, keepdim=True), slots, NO_TIME)
