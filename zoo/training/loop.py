"""The one training loop."""

import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, cast

import torch
from accelerate import Accelerator
from torch import Tensor
from torch.optim import Optimizer

from zoo.core.allocator import reusing_memory
from zoo.core.errors import ZooError
from zoo.core.model import Model
from zoo.core.progress import track
from zoo.data.step import Step
from zoo_kernels import cpu_loops

from .machine import accelerator_for
from .optimizers import build_optimizers
from .run import Run
from .settings import Training
from .trainer import Trainer

log = logging.getLogger(__name__)

LOOPS_FROM_STEPS = 20  # a shorter run would spend more on loading the CPU loops than they save
CHECK_EVERY = 10  # steps between looks at the loss, each of which waits for the device


def fit[M: Model](
    model: M,
    batches: Callable[[Step], Mapping[str, Tensor]],
    training: Training,
    run: Run,
    *,
    validate: Callable[[M], dict[str, float]] | None = None,
    optimizers: Callable[[M, Training], Sequence[Optimizer]] = build_optimizers,
    data_checksum: int = 0,
    stage: str = "main",
) -> M:
    """Minimise the sum of `model.loss`'s terms, and leave the averaged weights in `model`.

    Args:
        batches: a step's batch, on the run's device. PyTorch is seeded from the step before each call, so a resumed run
            sees the batches of an unbroken one.
        validate: scores, of which the first should be high. The best weights by it are kept.
        data_checksum: a run does not resume on other data.
        stage: tells apart the calls of a recipe that makes several.
    """
    with ExitStack() as stack:
        accelerator = stack.enter_context(accelerator_for(run.device, training.mixed_precision))
        device = run.device
        stack.enter_context(reusing_memory(device))
        stack.enter_context(cpu_loops(training.steps >= LOOPS_FROM_STEPS))
        model.to(device, memory_format=model.memory_format)  # type: ignore[call-overload]
        trainer = Trainer(model, optimizers(model, training), training, accelerator)
        best: dict[str, Any] = {"score": -math.inf}
        if state := run.load_state(stage, data_checksum):
            trainer.load_state_dict(state)
            best = state["best"]
            log.info("resuming at step %d of %d", trainer.steps_done, training.steps)
        report = _reporter(run, accelerator, stage, stack)
        last_good, saved_at = _weights(trainer.average), time.monotonic()
        finite = torch.tensor(True, device=device)

        bar = stack.enter_context(
            track(range(trainer.steps_done, training.steps), "training", training.steps, trainer.steps_done)
        )
        for number in bar:
            step = Step(number, training.steps, training.seed, accelerator.process_index, accelerator.num_processes)
            torch.manual_seed(step.random_seed())
            terms = trainer.step(batches(step))
            finite &= torch.stack(list(terms.values())).isfinite().all()
            done, last = number + 1, number + 1 == training.steps
            validating = last or done % training.validate_every == 0
            if done % CHECK_EVERY and not validating:
                continue

            if accelerator.reduce((~(finite & trainer.is_finite())).float(), "sum"):
                model.load_state_dict(last_good)
                raise _diverged(model, run, done, accelerator.is_main_process)
            last_good = _weights(trainer.average)
            losses = {name: term.item() for name, term in terms.items()}
            bar.set_postfix(losses, refresh=False)
            report({f"loss/{name}": value for name, value in losses.items()}, done)
            if validate and validating and accelerator.is_main_process:
                scores = validate(cast(M, trainer.average))
                log.info("step %d: %s", done, ", ".join(f"{name} {x:.2f}" for name, x in scores.items()))
                report({f"validation/{name}": value for name, value in scores.items()}, done)
                if (score := next(iter(scores.values()))) >= best["score"]:
                    best = {"score": score, "weights": last_good}
            if accelerator.is_main_process and (last or time.monotonic() - saved_at >= training.save_every):
                run.save_state(stage, data_checksum, trainer.state_dict() | {"best": best})
                saved_at = time.monotonic()

        model.load_state_dict(best.get("weights", last_good))
        for tensor in model.state_dict().values() if accelerator.num_processes > 1 else ():
            torch.distributed.broadcast(tensor, src=0)
    return model.eval()


def _weights(model: Model) -> dict[str, Tensor]:
    return {name: tensor.clone() for name, tensor in model.state_dict().items()}


def _reporter(
    run: Run, accelerator: Accelerator, stage: str, stack: ExitStack
) -> Callable[[dict[str, float], int], None]:
    if not (run.tensorboard and run.output and accelerator.is_main_process):
        return lambda values, step: None
    from accelerate.tracking import TensorBoardTracker

    tracker = TensorBoardTracker(stage, run.output / "tensorboard")
    tracker.start()
    stack.callback(tracker.finish)
    return tracker.log


def _diverged(model: Model, run: Run, step: int, saves: bool) -> ZooError:
    message = f"the loss or the weights turned NaN or infinite by step {step}: try a lower learning_rate"
    if run.output and saves:
        model.save_pretrained(run.output / "last-good")
        message += f". The last good weights are in {run.output / 'last-good'}"
    return ZooError(message)
