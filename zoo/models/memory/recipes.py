from dataclasses import replace

from zoo.core.record import TALK, Published, generated
from zoo.training.recipe import Recipe
from zoo.training.settings import Training

from .babi import BABI, BabiFeed
from .babi_training import HopTraining, fit_lstm, fit_memn2n
from .lstm import StoryLSTMConfig
from .memn2n import MemN2NConfig
from .memnn import MemNNConfig
from .memnn_training import MemNNFeed, fit_memnn
from .stack_rnn import StackConfig
from .stack_training import PatternFeed, StackTraining, fit_lstm_patterns, fit_stacks
from .turing import TuringConfig
from .turing_training import CopyFeed, fit_copy

MEMN2N_1K = Recipe(
    name="memn2n-babi-1k",
    config=MemN2NConfig(restarts=10),
    feed=BabiFeed(),
    training=HopTraining(
        steps=3600, batch_size=256, optimizer="muon", learning_rate=0.02, weight_decay=0.15, ema=0, compile=False
    ),
    dataset=BABI,
    fit=fit_memn2n,
    published=Published(
        metric="mean_error",
        value=12.4,
        source=f"MemN2N, PE LS RN joint, in {TALK}",
        protocol="It has the same model and training questions, but was trained by SGD, and on bAbI's earlier release.",
    ),
    tiny={"width": 8, "hops": 2, "restarts": 2, "batch_size": 8},
)

GATED_1K = replace(
    MEMN2N_1K,
    name="memn2n-gated-1k",
    config=MemN2NConfig(width=64, hops=4, encoding="learned", gated=True, restarts=3),
    training=replace(MEMN2N_1K.training, weight_decay=0.4, noise=0.15, choose_by="validation"),
    published=None,
)

MEMN2N = replace(
    MEMN2N_1K,
    name="memn2n-babi",
    config=MemN2NConfig(width=64, hops=4, encoding="learned", feedforward=192),
    feed=BabiFeed(size="10k"),
    training=replace(
        MEMN2N_1K.training,
        steps=13_000,
        batch_size=384,
        learning_rate=0.012,
        warmup=0.02,
        linear_start=0.05,
        noise=0.15,
        hard_tasks=(3, 17, 18, 19),
    ),
    published=Published(
        metric="mean_error",
        value=7.5,
        source=f"MemN2N, PE LS RN joint, on 10k, in {TALK}",
        protocol=(
            "That is the best of several runs of the plain model with 3 hops, trained by SGD on bAbI's earlier "
            "release. This one adds a hop, learned position weights and a feed-forward layer after each hop."
        ),
    ),
    limits=(
        "It knows only the words of bAbI, and refuses a story with any other.",
        "It reads up to 50 sentences of up to 12 words, and refuses more.",
        "It learned bAbI's twenty kinds of story, each with its own names and phrases. It answers other mixtures of "
        "those words with confidence, and may be wrong.",
    ),
    tiny={"width": 8, "hops": 2, "feedforward": 8, "batch_size": 8},
)

LSTM_BABI = Recipe(
    name="lstm-babi",
    config=StoryLSTMConfig(),
    feed=BabiFeed(),
    training=Training(steps=1500, batch_size=128, learning_rate=0.01, clip_norm=1, validate_every=250, compile=False),
    dataset=BABI,
    fit=fit_lstm,
    published=Published("mean_error", 51.3, f"the LSTM on 1k in {TALK}", "It had a model for each task."),
    tiny={"width": 8, "batch_size": 8, "memory_size": 1, "sentence_length": 1},
)

MEMNN_BABI = Recipe(
    name="memnn-babi",
    config=MemNNConfig(hops=3, nonlinear=True),
    feed=MemNNFeed(hiding=0),
    training=Training(steps=2000, batch_size=64, learning_rate=0.005, weight_decay=0.05, compile=False),
    dataset=BABI,
    fit=fit_memnn,
    published=Published(
        metric="mean_error",
        value=6.7,
        source=f"the strongly supervised MemNN on 1k in {TALK}",
        protocol="It had a model for each task, with n-grams and any number of hops.",
    ),
    tiny={"width": 4, "hops": 2, "batch_size": 8},
)

MEMNN_WORLD = Recipe(
    name="memnn-world",
    config=MemNNConfig(memory_size=1000),
    feed=MemNNFeed(),
    training=Training(steps=1500, batch_size=64, learning_rate=0.005, weight_decay=0.05, compile=False),
    dataset=generated("a simulated world", "after Weston, Chopra and Bordes, 2014"),
    fit=fit_memnn,
    limits=(
        'It answers only "Where is ...?", about people who go to places and take and drop things.',
        "A name is one word, such as Mount-Doom. It does not follow pronouns or negation.",
        "It guesses what an unseen verb means from the words around it. The evidence lists the unseen words.",
        'It answers "unknown" where no sentence says where someone went, even if that could be inferred.',
        "Its scores rank the answers, and are not probabilities.",
    ),
    tiny={"width": 4, "stories": 10, "batch_size": 8},
)

STACK_RNN = Recipe(
    name="stack-rnn",
    config=StackConfig(),
    feed=PatternFeed(),
    training=StackTraining(),
    dataset=generated("algorithmic patterns", "Joulin and Mikolov, 2015"),
    fit=fit_stacks,
    published=Published(
        metric="solved",
        value=100,
        source=f"Stack RNN 40+10 with rounding, on the five counting patterns, in {TALK}",
        protocol="It was trained by SGD with an update at every symbol, and with no noise on the reads.",
    ),
    limits=("Each net knows one pattern. A start that fits none of them is refused.",),
    tiny={"patterns": ["anbn"], "hidden": 8, "stacks": 2, "restarts": 1, "stream_length": 6},
)

LIST_RNN = replace(
    STACK_RNN,
    name="list-rnn",
    config=StackConfig(memory="list", stacks=5),
    published=Published(
        metric="solved",
        value=86.66,
        source=f"List RNN 40+5, as the mean of its five counting patterns, in {TALK}",
        protocol="It was trained by SGD with an update at every symbol, with no noise on the reads, and not rounded.",
    ),
)

STACK_ADDITION = replace(
    STACK_RNN,
    name="stack-rnn-addition",
    config=StackConfig(patterns=("addition", "reversal"), hidden=64, stacks=12, no_op=True, rounding=False),
    feed=PatternFeed(stream_length=64, growth=0.15),
    training=StackTraining(steps=20_000, learning_rate=0.01, weight_decay=0.003, clip_norm=3, restarts=16),
    published=None,
    limits=(*STACK_RNN.limits, "A sum of numbers with over 60 digits between them can be wrong."),
    tiny={"hidden": 8, "stacks": 2, "restarts": 1, "patterns": ["addition"], "stream_length": 12},
)

RNN_PATTERNS = replace(
    STACK_RNN, name="rnn-patterns", config=StackConfig(memory="rnn"), training=StackTraining(restarts=5), published=None
)

LSTM_PATTERNS = replace(
    RNN_PATTERNS,
    name="lstm-patterns",
    config=StackConfig(memory="lstm"),
    training=Training(steps=2000, batch_size=4, learning_rate=0.02, clip_norm=1, compile=False),
    fit=fit_lstm_patterns,
    tiny={"patterns": ["anbn"], "hidden": 8, "stream_length": 4},
)

NTM_COPY = Recipe(
    name="ntm-copy",
    config=TuringConfig(),
    feed=CopyFeed(),
    training=Training(steps=1500, batch_size=16, learning_rate=0.01, clip_norm=0.5, validate_every=100, compile=False),
    dataset=generated("the copy task", "Graves, Wayne and Danihelka, 2014"),
    fit=fit_copy,
    limits=("It copies up to 120 bytes. With the tape nearly full, it can get a few bytes of a repeating text wrong.",),
    tiny={"hidden": 8, "slots": 128, "width": 4, "longest": 1, "batch_size": 2},
)

LSTM_COPY = replace(
    NTM_COPY,
    name="lstm-copy",
    config=TuringConfig(controller="lstm", hidden=128, slots=0),
    training=replace(NTM_COPY.training, steps=6000, batch_size=32, learning_rate=0.005),
    limits=(),
    tiny={"hidden": 8, "longest": 1, "batch_size": 2},
)
