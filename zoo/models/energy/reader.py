"""A CRF on a ConvNet, which reads strings of digits."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor, nn

from zoo.core.model import Model
from zoo.core.results import Ranking, attempt, attempts
from zoo.core.settings import check_range
from zoo.data.datasets import locate
from zoo.data.folders import named_images, shown_images
from zoo.data.handwriting import read_line
from zoo.data.images import ImageInput, one_or_several
from zoo.data.official import DIGITS
from zoo.models.swwae.layers import Fused, MaxPool, convolution

from .chain import CRF, PADDING
from .losses import nll
from .mnist import SIDE, Digits, load_digits
from .seeded import seeded
from .strings import Strings
from .strips import Scribe, Task

if TYPE_CHECKING:
    from matplotlib.figure import Figure

STRIDE = 4  # pixels between frames
SCORED_BATCH = 50


@dataclass(frozen=True)
class ReaderConfig(Task):
    labels: tuple[str, ...] = DIGITS
    maps: int = 16  # of the first layer; the next two double it
    scored_strings: int = 2000

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, 1, 10**6, "maps", "scored_strings")


class ConvNet(nn.Module):
    """From (N, 1, 28, W) to U, (N, W / 4, symbols + 1). A frame sees 26 columns: about one digit."""

    def __init__(self, maps: int, symbols: int) -> None:
        super().__init__()
        self.layers = Fused(
            *convolution(1, maps, 3, batch_norm=True),
            MaxPool(part_windows=False),
            *convolution(maps, 2 * maps, 3, batch_norm=True),
            MaxPool(part_windows=False),
            *convolution(2 * maps, 4 * maps, 3, batch_norm=True),
            nn.Conv2d(4 * maps, 4 * maps, (SIDE // STRIDE, 3), padding=(0, 1), bias=False),
            nn.BatchNorm2d(4 * maps),
            nn.ReLU(inplace=True),
        )
        self.head = nn.Linear(4 * maps, symbols + 1)

    def forward(self, pixels: Tensor) -> Tensor:
        features = self.layers(pixels.to(memory_format=torch.channels_last))
        return -self.head(features[:, :, 0].mT).float().log_softmax(2)


class DigitReader(Model):
    """`net` and `crf` are trained together. `alone` is the same net, trained as long with no transitions."""

    architecture = "crf-reader"
    config_class = ReaderConfig
    config: ReaderConfig
    summary = (
        "A conditional random field on a ConvNet, which reads a line of handwritten digits; where each digit lies is a "
        "latent variable. Its transitions are those of a synthetic Markov chain, and not of real numbers. The same "
        "net trained with no transitions comes with it, and by default reads any string that does not seem to follow "
        "that chain."
    )
    task = "image-to-text"
    metrics: ClassVar = {
        "string_error": "Wrong strings of the CRF (%)",
        "string_error_counted": "Wrong strings of the net alone, plus counted transitions (%)",
        "string_error_alone": "Wrong strings of the net alone (%)",
        "string_error_default": "Wrong strings by default (%)",
        "digit_error": "Digit error of the CRF, by edit distance (%)",
        "digit_error_counted": "Digit error with counted transitions (%)",
        "digit_error_alone": "Digit error of the net alone (%)",
        "clean_uniform_error": "With no noise and no chain, wrong strings of the CRF (%)",
        "clean_uniform_error_alone": "With no noise and no chain, those of the net alone (%)",
        "clean_uniform_error_default": "With no noise and no chain, those by default (%)",
    }
    usage = 'print(model.predict("strip.png"))  # [{"label": "2015", "score": ...}]'

    def __init__(self, config: ReaderConfig) -> None:
        super().__init__(config)
        symbols = len(config.labels)
        self.net, self.crf = ConvNet(config.maps, symbols), CRF(symbols)
        self.alone = ConvNet(config.maps, symbols)
        self.alone.load_state_dict(self.net.state_dict())
        self.counted, self.flat = CRF(symbols).requires_grad_(False), CRF(symbols).requires_grad_(False)

    def forward(self, pixels: Tensor, widths: Tensor | None = None, transitions: bool = True) -> Strings:
        """The energy of every string, for pixels (N, 1, 28, W) that are light on dark."""
        net, crf = (self.net, self.crf) if transitions else (self.alone, self.flat)
        return Strings(net(pixels), crf, None if widths is None else widths // STRIDE)

    def loss(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The two terms share no weight. With no transitions, log Z is zero."""
        pixels, widths, strings = batch["pixels"], batch["widths"], batch["strings"]
        return {
            "joint": nll(self(pixels, widths), strings),
            "alone": self(pixels, widths, False).energy(strings).mean(),
        }

    @torch.no_grad()
    def count_transitions(self, strings: Tensor) -> None:
        """`-log p(b | a) / p(b)`, since the net alone has learned p(b) already."""
        symbols = len(self.config.labels)
        pairs = (strings[:, :-1] * symbols + strings[:, 1:])[strings[:, 1:] != PADDING]
        counts = pairs.bincount(minlength=symbols**2).view(symbols, symbols) + 1
        self.counted.transitions.copy_((counts.sum(0) / counts.sum()).log() - (counts / counts.sum(1, True)).log())

    def follows_chain(self, alone: Strings) -> Tensor:
        """Whether each picture is likelier under the counted transitions than under independent digits."""
        return replace(alone, crf=self.counted).free_energy() < alone.free_energy()

    def predict(self, images: ImageInput | Iterable[ImageInput], transitions: bool | None = None) -> Any:  # type: ignore[override]
        """The string in a picture of one line of digits, with its probability; for several, a list each.

        By default the transitions are used only if the digits seem to follow the chain, since they mislead otherwise.
        """
        return one_or_several(images, lambda each: (attempt(self._string, image, transitions) for image in each))

    def _string(self, image: ImageInput, transitions: bool | None) -> Ranking:
        with self.inference():
            strings = self(pixels := self.read(image), transitions=bool(transitions))
            if transitions is None and self.follows_chain(strings):
                strings = self(pixels)
            best = strings.best()
            return [{"label": self.spell(best[0]), "score": min(1.0, (-nll(strings, best)).exp().item())}]

    def predict_arguments(self, arguments: Sequence[str], transitions: bool | None = None) -> Iterator[tuple[str, Any]]:
        return attempts(named_images(arguments), lambda path: self.predict(path, transitions))

    def read(self, image: ImageInput) -> Tensor:
        line = read_line(image).to(self.crf.start)
        return nn.functional.pad(line, (0, max(0, SIDE - line.shape[1])))[None, None]

    def spell(self, string: Tensor) -> str:
        return "".join(self.config.labels[symbol] for symbol in string.tolist() if symbol != PADDING)

    def evaluate(self, data: str | os.PathLike[str] | None = None) -> dict[str, float]:
        return self.score(load_digits(locate(data, self.record.dataset), "test", names=self.config.labels))

    def score(self, digits: Digits) -> dict[str, float]:
        scribe = Scribe(digits)
        noisy = self._errors(scribe, self.config)
        clean = self._errors(scribe, replace(self.config, noise=0, regularity=0))
        results = {f"{unit}_error{way}": errors[unit] for unit in ("string", "digit") for way, errors in noisy.items()}
        results |= {f"clean_uniform_error{way}": errors["string"] for way, errors in clean.items()}
        return {name: results[name] for name in self.metrics}

    def _errors(self, scribe: Scribe, task: Task) -> dict[str, dict[str, float]]:
        edits: dict[str, list[int]] = {"": [], "_counted": [], "_alone": []}
        total, digits, follows = self.config.scored_strings, 0, []
        with seeded(0), self.inference():
            for done in range(0, total, SCORED_BATCH):
                strips = scribe.strips(task, min(SCORED_BATCH, total - done))
                inputs, truths = (strips["pixels"].to(self.device), strips["widths"].to(self.device)), strips["strings"]
                alone, digits = self(*inputs, False), digits + int((truths != PADDING).sum())
                follows += self.follows_chain(alone).tolist()
                for way, strings in zip(edits, (self(*inputs), replace(alone, crf=self.counted), alone), strict=True):
                    edits[way] += map(edit_distance, _unpadded(strings.best()), _unpadded(truths))
        edits["_default"] = [edits["" if chain else "_alone"][row] for row, chain in enumerate(follows)]
        return {
            way: {"string": 100 * sum(map(bool, each)) / total, "digit": 100 * sum(each) / digits}
            for way, each in edits.items()
        }

    def sample_outputs(self) -> tuple[float, ...]:
        pixels = torch.linspace(0, 60, SIDE * 48, device=self.device).sin().view(1, 1, SIDE, -1).clamp(min=0)
        with self.inference():
            return tuple(self(pixels).unary[0].mean(0).tolist())

    def figure(self, inputs: Any = ()) -> "Figure":
        from .digit_figures import reader_figure

        return reader_figure(self, shown_images(inputs, most=4) if inputs else ())


def edit_distance(a: Sequence[int], b: Sequence[int]) -> int:
    row = list(range(len(b) + 1))
    for i, x in enumerate(a, 1):
        above, row = row, [i]
        for j, y in enumerate(b):
            row.append(min(above[j] + (x != y), above[j + 1] + 1, row[j] + 1))
    return row[-1]


def _unpadded(strings: Tensor) -> Iterable[list[int]]:
    return ([symbol for symbol in row if symbol != PADDING] for row in strings.tolist())
