"""Networks with a memory: memory networks, Stack-RNN and List-RNN, and the Neural Turing Machine."""

ARCHITECTURES = {
    "memnn": "memnn.MemNN",
    "memn2n": "memn2n.MemN2N",
    "story-lstm": "lstm.StoryLSTM",
    "stack-rnn": "stack_model.StackRNN",
    "ntm": "turing.TuringMachine",
}
RECIPES = {
    "memnn-world": "recipes.MEMNN_WORLD",
    "memnn-babi": "recipes.MEMNN_BABI",
    "memn2n-babi": "recipes.MEMN2N",
    "memn2n-babi-1k": "recipes.MEMN2N_1K",
    "memn2n-gated-1k": "recipes.GATED_1K",
    "lstm-babi": "recipes.LSTM_BABI",
    "stack-rnn": "recipes.STACK_RNN",
    "stack-rnn-addition": "recipes.STACK_ADDITION",
    "list-rnn": "recipes.LIST_RNN",
    "rnn-patterns": "recipes.RNN_PATTERNS",
    "lstm-patterns": "recipes.LSTM_PATTERNS",
    "ntm-copy": "recipes.NTM_COPY",
    "lstm-copy": "recipes.LSTM_COPY",
}
