"""What every model in the zoo is."""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor, nn

from .errors import ZooError
from .record import Measurement, Record, ranking_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from PIL import Image

SHOWN_LABELS = 3


def _modules(model: nn.Module) -> list[nn.Module]:
    """`model.modules()` builds every name, which is slow beside a small prediction."""
    modules = [model]
    for module in modules:
        if module._modules:
            modules += [child for child in module._modules.values() if child is not None]
    return modules


def _first_weight(module: nn.Module | None) -> Tensor | None:
    """As `next(module.parameters())`, likewise."""
    if module is None:
        return None
    candidates = chain(module._parameters.values(), map(_first_weight, module._modules.values()))
    return next((weight for weight in candidates if weight is not None), None)


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Eval mode, whatever mode each module is in; afterwards they are as they were."""
    modules = _modules(model)
    modes = [module.training for module in modules]
    if not any(modes):
        yield
        return
    try:
        model.eval()
        yield
    finally:
        for module, training in zip(modules, modes, strict=True):
            module.training = training


class Model(nn.Module):
    """A frozen config and the network that it describes. `__init__` takes the config alone."""

    architecture: ClassVar[str]  # its name in the family's ARCHITECTURES
    config_class: ClassVar[type]
    summary: ClassVar[str]  # for its card, as are the next three
    task: ClassVar[str]  # the Hub's pipeline tag
    metrics: ClassVar[dict[str, str]]  # the title of each result
    usage: ClassVar[str]  # Python that follows `model = zoo.from_pretrained(...)`
    commands: ClassVar[tuple[str, ...]] = ()  # the methods that `zoo run` may call
    memory_format: ClassVar = torch.channels_last  # of its four-dimensional weights, in training
    score_format: ClassVar[str] = ".1%"  # of a ranking on the terminal

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.config = config
        self.record = Record()

    def loss(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The named, weighted terms of the objective. Training minimises their sum."""
        raise NotImplementedError

    def with_labels(self, labels: Sequence[str]) -> "Model":
        """This model's features under a new, untrained last layer."""
        raise ZooError(f"{self.architecture} is not a classifier, so it takes no labels")

    def after_step(self) -> None:
        """Restore a constraint on the weights, such as unit norm, after each step of training."""

    def predict(self, *inputs: Any, **options: Any) -> Any:
        """From what users have to plain Python."""
        raise NotImplementedError

    def predict_arguments(self, arguments: Sequence[str]) -> Iterator[tuple[str, Any]]:
        """For `zoo predict`: yield a name and a result, or a `ZooError`, for each input that the arguments name.

        A subclass's keyword parameters are the options of `--set`.
        """
        raise NotImplementedError

    def describe(self, result: Any) -> str:
        """A prediction, as a line on the terminal."""
        return ranking_text(result[:SHOWN_LABELS], self.score_format)

    def drawn(self, source: str, result: Any) -> "Image.Image":
        """A prediction drawn on its input, for `zoo predict --output` with a picture or a folder."""
        raise ZooError(f"{self.architecture} draws no picture of a prediction: give --output a file such as out.json")

    def evaluate(self, data: str | os.PathLike[str] | None = None) -> dict[str, float]:
        """The results on the test split, the headline first."""
        raise NotImplementedError

    def sample_outputs(self) -> tuple[float, ...]:
        """A few outputs for a fixed input, which are recorded with the weights."""
        raise NotImplementedError

    def figure(self, inputs: Any = ()) -> "Figure":
        """The picture that explains the model, of the inputs or of its own samples."""
        raise NotImplementedError

    def animation(self, inputs: Any = ()) -> list["Image.Image"]:
        """The frames that `zoo show` saves as a GIF."""
        raise ZooError(f"{self.architecture} has no animation: --output takes a .png, .jpg, .svg or .pdf file")

    def save_pretrained(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the config, the weights and the card, all or nothing.

        An earlier checkpoint there is replaced. Files of those names that belong to anything
        else are replaced only with `overwrite`.
        """
        from .checkpoint import save

        save(self, Path(folder).expanduser(), overwrite)

    def push_to_hub(self, repo: str, *, private: bool = False, token: str | None = None) -> str:
        """Upload the checkpoint to `owner/name` as one commit, and return the commit's URL.

        The repository is made if need be. `token` is by default that of `hf auth login` or HF_TOKEN.
        """
        from .checkpoint import model_files
        from .hub import upload

        return upload(repo, model_files(self, repo), private, token)

    @contextmanager
    def inference(self) -> Iterator[None]:
        """Eval mode and no gradients."""
        with torch.no_grad(), evaluating(self):
            yield

    @property
    def device(self) -> torch.device:
        return self._any_tensor().device

    def like_weights(self, x: Tensor) -> Tensor:
        """`x` on this model's device, in its type."""
        return x.to(self._any_tensor())

    def _any_tensor(self) -> Tensor:
        weight = _first_weight(self)
        return next(self.buffers()) if weight is None else weight

    @property
    def measurement(self) -> Measurement | None:
        """What training measured, unless the model has changed since."""
        measured = self.record.measurement
        return measured if measured and measured.weights == self.digest() else None

    def digest(self) -> str:
        digest = hashlib.sha256()
        for name, tensor in sorted(self.state_dict().items()):
            digest.update(name.encode())
            digest.update(tensor.cpu().flatten().contiguous().view(torch.uint8).numpy().data)
        return digest.hexdigest()
