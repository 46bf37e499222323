"""What the family's models share: one answer for each picture, and batches for scoring."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from zoo.core.allocator import reusing_memory
from zoo.core.model import Model
from zoo.core.results import Ranking, attempt, attempts
from zoo.data.folders import named_images
from zoo.data.images import one_or_several
from zoo_kernels import cpu_loops

LOOPS_FROM_PICTURES = 100


class PictureModel(Model):
    def answers(self, images: Any, answer: Callable[[Any], Ranking], single_axes: int = 3) -> Any:
        return one_or_several(images, lambda each: (attempt(self._answer, answer, x) for x in each), single_axes)

    def named_answers(self, arguments: Sequence[str], answer: Callable[[Any], Ranking]) -> Iterator[tuple[str, Any]]:
        return attempts(named_images(arguments), partial(self._answer, answer))

    def over(self, function: Callable[..., Sequence[Tensor]], *columns: Tensor) -> list[Tensor]:
        """The outputs of `function` for all the rows of `columns`, taken in batches and in eval mode."""
        batches = zip(*(column.split(16 if self.device.type == "cpu" else 128) for column in columns), strict=True)
        with self.inference(), reusing_memory(self.device), cpu_loops(len(columns[0]) >= LOOPS_FROM_PICTURES):
            outputs = [function(*(part.to(self.device) for part in batch)) for batch in batches]
        return [torch.cat(parts).cpu() for parts in zip(*outputs, strict=True)]

    def ramp(self, channels: int, size: int) -> Tensor:
        """A fixed input, for `sample_outputs`."""
        return (torch.arange(channels * size**2, device=self.device) % 101 / 101).view(1, channels, size, size)

    def _answer(self, answer: Callable[[Any], Ranking], image: Any) -> Ranking:
        with self.inference(), reusing_memory(self.device):
            return answer(image)
