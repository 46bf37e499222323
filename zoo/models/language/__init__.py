"""Embeddings of words, sentences and the subgraphs that answer questions."""

ARCHITECTURES = {
    "word-vectors": "vectors.WordVectors",
    "neural-language-model": "forerunners.NeuralLanguageModel",
    "window-ranking": "forerunners.WindowRanking",
    "sentence-embedding": "sentences.SentenceEmbedding",
    "subgraph-qa": "subgraph_qa.SubgraphQA",
}
RECIPES = {
    "word2vec-wiki": "word_recipes.WIKI",
    "word2vec-cbow": "word_recipes.CBOW",
    "word2vec-skip-gram": "word_recipes.SKIP_GRAM",
    "neural-language-model": "word_recipes.LANGUAGE_MODEL",
    "window-ranking": "word_recipes.WINDOW_RANKING",
    "sentence-sick": "sentence_recipes.SICK",
    "sentence-wiki": "sentence_recipes.WIKI",
    "subgraph-qa-webquestions": "qa_recipes.WEBQUESTIONS",
}
