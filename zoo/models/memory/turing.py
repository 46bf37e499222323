"""The Neural Turing Machine (Graves, Wayne and Danihelka 2014), on the copy task."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zoo.core.errors import ZooError
from zoo.core.model import Model
from zoo.core.results import attempt
from zoo.core.settings import check_range
from zoo.data.datasets import Source

from .lstm import LSTM

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BITS = 8
SHIFTS = (-1, 0, 1)
TEST_LENGTHS, TEST_SEQUENCES = (40, 10, 20, 80, 120), 100


@dataclass(frozen=True)
class TuringConfig:
    controller: Literal["feedforward", "lstm"] = "feedforward"
    hidden: int = 100
    slots: int = 128  # no weight depends on it; 0 leaves the controller alone, as a baseline
    width: int = 20

    def __post_init__(self) -> None:
        check_range(self, 1, 4096, "hidden", "width")
        check_range(self, 0, 4096, "slots")
        if not self.slots and self.controller != "lstm":
            raise ZooError("with no slots, the controller must be an lstm")


class Head(NamedTuple):
    """What the controller asks of a head. Each field is (B, n)."""

    query: Tensor  # the unit key, times its strength beta
    gate: Tensor
    shift: Tensor  # a weight for each of SHIFTS
    gamma: Tensor


def heads_from(outputs: Tensor) -> list[Head]:
    """From the controller's outputs for them, (B, heads, n)."""
    key, beta, gate, shift, gamma = outputs.split([outputs.shape[2] - len(SHIFTS) - 3, 1, 1, len(SHIFTS), 1], 2)
    fields = F.softplus(beta) * unit(key), gate.sigmoid(), shift.softmax(2), 1 + F.softplus(gamma)
    return [Head(*head) for head in zip(*(field.unbind(1) for field in fields), strict=True)]


def unit(x: Tensor) -> Tensor:
    return x / torch.linalg.vector_norm(x, dim=2, keepdim=True).clamp(min=1e-6)


def address(head: Head, directions: Tensor, previous: Tensor) -> Tensor:
    """A head's weights on the slots, (B, slots), from the slots' unit vectors and its weights a step earlier."""
    gated = torch.lerp(previous, (head.query[:, None] @ directions.mT).squeeze(1).softmax(1), head.gate)
    shifted = (head.shift[:, None] @ torch.stack([gated.roll(by, 1) for by in SHIFTS], 1)).squeeze(1)
    return (head.gamma * (shifted + 1e-12).log()).softmax(1)


def write(memory: Tensor, w: Tensor, erase: Tensor, add: Tensor) -> Tensor:
    """`M_i (1 - w_i e) + w_i a`."""
    return memory.addcmul(w[..., None], add[:, None].addcmul(memory, erase[:, None], value=-1))


class TuringMachine(Model):
    architecture = "ntm"
    config_class = TuringConfig
    summary = (
        "A Neural Turing Machine: a small net with a head that writes to a tape and one that reads it. It learned to "
        "copy short sequences of bytes, and copies longer ones."
    )
    task = "text-generation"
    metrics: ClassVar[dict[str, str]] = {
        f"wrong_bits_at_{n}": f"Wrong bits in a copy of {n} bytes" for n in TEST_LENGTHS
    }
    usage = 'print(model.predict("This is longer than anything that it saw in training."))'

    def __init__(self, config: TuringConfig) -> None:
        super().__init__(config)
        read = config.width if config.slots else 0
        head = config.width + len(SHIFTS) + 3
        self.sizes = [2 * head, config.width, config.width]  # both heads, then erase and add
        inputs = BITS + 1 + read
        if config.slots:
            self.controller = (nn.LSTMCell if config.controller == "lstm" else nn.Linear)(inputs, config.hidden)
            self.heads = nn.Linear(config.hidden, sum(self.sizes))
        else:
            self.lstm = LSTM(inputs, config.hidden)
        self.output = nn.Linear(config.hidden + read, BITS)

    def forward(self, inputs: Tensor, slots: int | None = None) -> tuple[Tensor, Tensor]:
        """From (B, T, 9) to logits (B, T, 8), and the write and read heads' weights, (2, B, T, slots)."""
        config, batch = self.config, len(inputs)
        if not config.slots:
            return self.output(self.lstm.states(inputs)), inputs.new_zeros(2, *inputs.shape[:2], 0)
        memory = inputs.new_full((batch, slots or config.slots, config.width), 1e-6)
        writing = reading = F.pad(inputs.new_ones(batch, 1), (0, memory.shape[1] - 1))
        read, h = inputs.new_zeros(batch, config.width), inputs.new_zeros(batch, config.hidden)
        c, directions, states, weights = h, unit(memory), [], []
        for x in inputs.unbind(1):
            x = torch.cat([x, read], 1)
            h, c = self.controller(x, (h, c)) if config.controller == "lstm" else (self.controller(x).tanh(), c)
            asked, erase, add = self.heads(h).split(self.sizes, 1)
            write_head, read_head = heads_from(asked.unflatten(1, (2, -1)))
            writing = address(write_head, directions, writing)
            directions = unit(memory := write(memory, writing, erase.sigmoid(), add.tanh()))
            reading = address(read_head, directions, reading)
            read = (reading[:, None] @ memory).squeeze(1)
            states.append(torch.cat([h, read], 1))
            weights += [writing, reading]
        return self.output(torch.stack(states, 1)), torch.stack(weights, 1).unflatten(1, (-1, 2)).movedim(2, 0)

    def copy(self, bits: Tensor, slots: int | None = None) -> tuple[Tensor, Tensor]:
        """Show the bits, (B, n, 8), then a delimiter, then n blanks. Returns those steps' logits, and the weights."""
        length = bits.shape[1]
        shown = F.pad(2 * bits - 1, (0, 1, 0, length + 1))  # as -1 and 1, so that a zero byte is no blank
        delimiter = F.pad(bits.new_ones(1, 1), (BITS, 0, length, length))
        logits, weights = self(shown + delimiter, slots)
        return logits[:, -length:], weights

    def loss(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The batch's "tape" has as many entries as the tape has slots in this step."""
        return {
            "copy": F.binary_cross_entropy_with_logits(self.copy(batch["bits"], len(batch["tape"]))[0], batch["bits"])
        }

    def bits_of(self, text: str) -> Tensor:
        data = np.frombuffer(text.encode(errors="surrogateescape"), np.uint8)
        most = min(max(TEST_LENGTHS), self.config.slots or max(TEST_LENGTHS))
        if not 0 < len(data) <= most:
            raise ZooError(f"the tape takes from 1 to {most} bytes, got {len(data):,}")
        return torch.from_numpy(np.unpackbits(data)).view(1, -1, BITS).to(self.output.weight)

    def predict(self, text: str) -> str:  # type: ignore[override]
        """The machine's copy of the text's UTF-8 bytes."""
        with self.inference():
            copied = self.copy(self.bits_of(text))[0] > 0
        return np.packbits(copied.cpu().numpy()).tobytes().decode(errors="replace")

    def predict_arguments(self, arguments: Sequence[str]) -> Iterator[tuple[str, Any]]:
        return ((text, attempt(self.predict, text)) for text in arguments)

    def wrong_bits(self, length: int, count: int, seed: int) -> float:
        """In a copy of random bytes, on average."""
        bits = torch.from_numpy(np.random.default_rng([seed, length]).integers(0, 2, (count, length, BITS)))
        bits = bits.to(self.output.weight)
        with self.inference():
            return ((self.copy(bits)[0] > 0) != bits).sum().item() / count

    def evaluate(self, data: Source | None = None) -> dict[str, float]:
        if data:
            raise ZooError("the copy task is generated, so this model takes no data")
        return {f"wrong_bits_at_{n}": self.wrong_bits(n, TEST_SEQUENCES, seed=0) for n in TEST_LENGTHS}

    def sample_outputs(self) -> tuple[float, ...]:
        with self.inference():
            return tuple(self.copy(self.bits_of("ab"))[0].sigmoid().flatten().tolist())

    def figure(self, inputs: Any = ()) -> "Figure":
        from .figures import heads_on_the_tape

        bits = self.bits_of(
            inputs[0] if inputs else "Twice as long as any that it has learned"[: self.config.slots or None]
        )
        with self.inference():
            logits, weights = self.copy(bits)
        return heads_on_the_tape(*(x.float().cpu().numpy() for x in (bits[0], logits[0].sigmoid(), weights[:, 0])))
