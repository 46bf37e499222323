"""The memory models' training steps, against the same models in plain PyTorch."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from itertools import pairwise
from random import Random
from types import MethodType

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

import zoo
from zoo.data.step import Step
from zoo.models.memory import stack_loops, world
from zoo.models.memory.memn2n import MemN2N, MemN2NConfig, position_weights
from zoo.models.memory.memnn import MemNN
from zoo.models.memory.memnn_parts import ROLES, Scorer, counts
from zoo.models.memory.patterns import PATTERNS, stream
from zoo.models.memory.stack_rnn import StackConfig, StackNet
from zoo.models.memory.story_batches import SHORT, groups_of, story_batches
from zoo.models.memory.turing import BITS, SHIFTS, TuringConfig, TuringMachine
from zoo.models.memory.vocabulary import Numbered
from zoo_kernels import cpu_loops

from .harness import Case, Work
from .plain import beside, gradient

WORDS, LABELS, SENTENCE, SLOTS = 160, 57, 12, 50  # as in bAbI


def cases(device: torch.device) -> Iterator[Case]:
    for restarts, batch in [(1, 32), (1, 256), (10, 256)]:
        name = f"MemN2N, {restarts} restart{'s' * (restarts > 1)}, batch {batch}"
        yield Case("memory_models", name, partial(_memn2n, restarts, batch, device))
    for memory, stacks, steps in [("stack", 10, 50), ("stack", 10, 512), ("list", 5, 128)]:
        name = f"{memory.title()}-RNN 40+{stacks}, {steps} symbols"
        yield Case("memory_models", name, partial(_stack_rnn, StackConfig(memory, stacks=stacks), steps, device))
    for count in (1, 64, 640):
        name = f"MemNN, answers to {count} question{'s' * (count > 1)}"
        yield Case("memory_models", name, partial(_memnn, count, False, device))
    yield Case("memory_models", "MemNN, batch 64", partial(_memnn, 64, True, device))
    for batch, length in [(1, 40), (100, 40)]:
        name = f"Turing machine, {batch} cop{'ies' if batch > 1 else 'y'} of {length} bytes"
        yield Case("memory_models", name, partial(_turing, batch, length, False, device))
    yield Case("memory_models", "Turing machine, batch 16 of 20 bytes", partial(_turing, 16, 20, True, device))


def _embedded_words(self: Scorer, batch: dict[str, Tensor], x: Tensor, u: Tensor) -> Tensor:
    """As in the paper: embed `phi(y)` for each word, and multiply by the embedding of x."""
    words, kinds = batch["story"].flatten(1), x.shape[2]
    rows, (own, left, right) = batch["rows"].gather(1, words), self.U_y.transpose(1, 2).flatten(2)
    around = F.embedding(rows.roll(1, 1), left) + F.embedding(rows.roll(-1, 1), right)
    context = (embedded := F.embedding(batch["rows"], own)).new_zeros(embedded.shape)
    context = context.scatter_add(1, words[..., None].expand_as(around), around)
    embedded = (embedded + context / counts(words, kinds).clamp(min=1)[..., None]).unflatten(2, (1 + ROLES, -1))
    return ((embedded * u[:, None, None]).sum(3) * F.pad(x.mT > 0, (1, 0), value=True)).sum(2)


def _memnn(count: int, learning: bool, device: torch.device) -> Work:
    model = zoo.from_pretrained("memnn-world", device=device).requires_grad_(learning)
    batch = {name: x.to(device) for name, x in model.encode(world.questions(count, 0)[:count])[0].items()}
    peer = deepcopy(model)
    for scorer in peer.O, peer.R:
        scorer.word_scores = MethodType(_embedded_words, scorer)

    def run(model: MemNN) -> Tensor:
        return gradient(model, model.loss(batch)) if learning else model(batch)[0].softmax(1)

    return beside(model, peer, run, learning)


def _textbook_machine(self: TuringMachine, inputs: Tensor, slots: int | None = None) -> tuple[Tensor, None]:
    count, width = len(inputs), self.config.width

    def address(head: Tensor, memory: Tensor, previous: Tensor) -> Tensor:
        key, beta, gate, shift, gamma = head.split([width, 1, 1, 3, 1], 1)
        content = (F.softplus(beta) * F.cosine_similarity(key[:, None], memory, dim=2, eps=1e-6)).softmax(1)
        gate, shift = gate.sigmoid(), shift.softmax(1)
        gated = gate * content + (1 - gate) * previous
        shifted = sum(shift[:, place, None] * gated.roll(by, 1) for place, by in enumerate(SHIFTS))
        return ((1 + F.softplus(gamma)) * (shifted + 1e-12).log()).softmax(1)

    memory, read = inputs.new_full((count, slots or self.config.slots, width), 1e-6), inputs.new_zeros(count, width)
    writing = reading = F.pad(inputs.new_ones(count, 1), (0, memory.shape[1] - 1))
    outputs = []
    for x in inputs.unbind(1):
        h = self.controller(torch.cat([x, read], 1)).tanh()
        write_head, read_head, erase, add = self.heads(h).split([width + 6] * 2 + [width] * 2, 1)
        writing = address(write_head, memory, writing)
        memory = memory * (1 - writing[..., None] * erase.sigmoid()[:, None]) + writing[..., None] * add.tanh()[:, None]
        reading = address(read_head, memory, reading)
        read = (reading[:, None] @ memory)[:, 0]
        outputs.append(self.output(torch.cat([h, read], 1)))
    return torch.stack(outputs, 1), None


def _turing(count: int, length: int, learning: bool, device: torch.device) -> Work:
    model = (TuringMachine(TuringConfig()) if learning else zoo.from_pretrained("ntm-copy").requires_grad_(False)).to(
        device
    )
    batch = {"bits": torch.randint(2, (count, length, BITS), device=device).float(), "tape": torch.empty(128)}
    peer = deepcopy(model)
    peer.forward = MethodType(_textbook_machine, peer)

    def run(model: TuringMachine) -> Tensor:
        return gradient(model, model.loss(batch)) if learning else model.copy(batch["bits"])[0]

    return beside(model, peer, run, learning)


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
        "eager": partial(textbook, groups),
        "eager, one padded batch": partial(textbook, [padded]),
    }
    note = "Batches and symbols time the loss and its gradient. Eager trains restarts in turn, so one is scaled up."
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

    return Work(ours, {"eager": eager})
