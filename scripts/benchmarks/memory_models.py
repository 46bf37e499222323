"""The memory models' training steps, against the same models in plain PyTorch."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from random import Random

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from zoo.data.step import Step
from zoo.models.memory import stack_loops
from zoo.models.memory.memn2n import MemN2N, MemN2NConfig, position_weights
from zoo.models.memory.patterns import PATTERNS, stream
from zoo.models.memory.stack_rnn import StackConfig, StackNet
from zoo.models.memory.story_batches import SHORT, groups_of, story_batches
from zoo.models.memory.vocabulary import Numbered
from zoo_kernels import cpu_loops

from .harness import Case, Work

WORDS, LABELS, SENTENCE, SLOTS = 160, 57, 12, 50  # as in bAbI


def cases(device: torch.device) -> Iterator[Case]:
    for restarts, batch in [(1, 32), (1, 256), (10, 256)]:
        name = f"MemN2N, {restarts} restart{'s' * (restarts > 1)}, batch {batch}"
        yield Case("memory_models", name, partial(_memn2n, restarts, batch, device))
    for memory, stacks, steps in [("stack", 10, 50), ("stack", 10, 512), ("list", 5, 128)]:
        name = f"{memory.title()}-RNN 40+{stacks}, {steps} symbols"
        yield Case("memory_models", name, partial(_stack_rnn, StackConfig(memory, stacks=stacks), steps, device))


def _memn2n(restarts: int, batch_size: int, device: torch.device) -> Work:
    words = tuple(map(str, range(WORDS)))
    model = MemN2N(MemN2NConfig(words, words[:LABELS], blank_slots=0, restarts=restarts)).to(device)
    present = torch.arange(SENTENCE) < torch.randint(4, 9, (3000, 1))
    sentences = torch.randint(1, WORDS + 1, present.shape) * present
    sentences[0] = 0
    lengths = torch.cat([torch.randint(2, SHORT + 1, (840, 1)), torch.randint(SHORT + 1, SLOTS + 1, (160, 1))])
    stories = torch.randint(1, 3000, (1000, SLOTS)) * (torch.arange(SLOTS) < lengths)
    data = Numbered(sentences, stories, torch.randint(1, 3000, (1000,)), torch.randint(LABELS, (1000,)))
    batch = story_batches(data, batch_size, device, SLOTS)(Step(0, 1, 0))
    groups, answers = groups_of(batch)
    positions = position_weights("position", SENTENCE, model.config.width, device)

    def ours() -> Tensor:
        with cpu_loops():
            return torch.autograd.grad(model.loss(batch)["answer"], model.tables)[0][0, :, 1:]

    def textbook(groups: list[tuple[Tensor, Tensor, Tensor]]) -> Tensor:
        tables, temporal = (x[0].detach().requires_grad_() for x in (model.tables, model.temporal))

        def embed(words: Tensor, weights: Tensor, table: Tensor) -> Tensor:
            return (F.embedding(words, table, padding_idx=0) * weights).sum(-2)

        logits = []
        for story, question, times in groups:
            in_story, in_question = (positions[x.count_nonzero(-1) - 1] * (x > 0)[..., None] for x in (story, question))
            memories = [embed(story, in_story, A) + T[times] for A, T in zip(tables, temporal, strict=True)]
            u = embed(question, in_question, tables[0])
            for m, c in pairwise(memories):
                p = (u[:, None] @ m.mT).masked_fill(times[:, None] < 0, -torch.inf).softmax(2)
                u = u + (p @ c)[:, 0]
            logits.append(u @ tables[-1, 1 : LABELS + 1].T)
        return torch.autograd.grad(F.cross_entropy(torch.cat(logits), answers), [tables, temporal])[0][:, 1:]

    (short, asked, times), (long, *rest) = groups
    missing = long.shape[1] - short.shape[1]
    short, times = F.pad(short, (0, 0, 0, missing)), F.pad(times, (0, missing), value=-1)
    padded = tuple(torch.cat(pair) for pair in zip((short, asked, times), (long, *rest), strict=True))
    peers: dict[str, Callable[[], Tensor]] = {
        "eager PyTorch": partial(textbook, groups),
        "eager PyTorch, one padded batch": partial(textbook, [padded]),
    }
    note = "The loss and its gradient. PyTorch trains one restart at a time, so it is timed on one and scaled up."
    return Work(ours, peers, scales=dict.fromkeys(peers, restarts), note=note)


def _stack_rnn(config: StackConfig, steps: int, device: torch.device) -> Work:
    net = StackNet(config, 3)
    symbols = stream(PATTERNS["anbncn"], [7] * steps, Random(0), steps + 1).symbols
    weights, counted = net.arrays(), np.ones(steps, bool)
    trace, spare = (net.trace(symbols[:-1], False, history) for history in (True, False))
    net, on_device = net.to(device), torch.from_numpy(symbols).to(device)

    def ours() -> Tensor:
        grads = tuple(map(np.zeros_like, weights))
        stack_loops.forward(weights, symbols[:-1], stack_loops.NO_NOISE, False, trace, 0, steps)
        stack_loops.backward(weights, symbols[:-1], symbols[1:], counted, trace, grads, spare)
        return torch.from_numpy(grads[0])

    def eager() -> Tensor:
        loss = F.cross_entropy(net(on_device[None, :-1])[0], on_device[1:], reduction="sum")
        return torch.autograd.grad(loss, [p for p in net.parameters() if p.requires_grad])[0].cpu()

    return Work(ours, {"eager PyTorch": eager})
