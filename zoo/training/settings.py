from dataclasses import dataclass
from typing import Literal

from zoo.core.settings import check_range

COMPILE_FROM_STEPS = 300


@dataclass(frozen=True)
class Training:
    steps: int
    batch_size: int  # over all processes
    optimizer: Literal["muon", "adamw", "sgd"] = "adamw"
    learning_rate: float = 1e-3
    weight_decay: float = 0.0  # on matrices and filters, not on biases or batch norm
    clip_norm: float = 0.0  # the largest norm of the whole gradient; 0 is no limit
    warmup: float = 0.03  # share of the run; then the rate falls linearly to zero
    ema: float = 0.99  # the trained model is this moving average of weights and statistics
    seed: int = 0
    compile: bool | None = None  # None compiles a run that is long enough to gain
    mixed_precision: bool = True  # on a GPU
    validate_every: int = 500  # steps
    save_every: float = 30.0  # seconds

    def __post_init__(self) -> None:
        check_range(self, 1, 10**9, "steps", "batch_size", "validate_every")
        check_range(self, 0, 10**30, "learning_rate", "weight_decay", "clip_norm", "save_every")
        check_range(self, 0, 2**32 - 1, "seed")
        check_range(self, 0, 0.99999, "warmup", "ema")

    @property
    def compiles(self) -> bool:
        return self.steps >= COMPILE_FROM_STEPS if self.compile is None else self.compile

    def rate(self, step: int) -> float:
        """The share of the full learning rate at a step."""
        warmup = self.warmup * self.steps
        return min((step + 1) / (warmup + 1), (self.steps - step) / (self.steps - warmup))
