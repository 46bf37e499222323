"""The recipe for question answering."""

from zoo.core.record import Dataset, Published
from zoo.training.recipe import Recipe
from zoo.training.settings import Training

from .qa_training import QuestionFeed, fit_answers
from .subgraph_qa import SubgraphQAConfig

WEBQUESTIONS = Recipe(
    name="subgraph-qa-webquestions",
    config=SubgraphQAConfig(),
    feed=QuestionFeed(),
    training=Training(steps=400, batch_size=32, learning_rate=0.01, weight_decay=0.1, compile=False),
    dataset=Dataset(
        name="WebQuestions over FB15k",
        hub_id="",
        folder="webquestions",
        credit=(
            "Berant, Chou, Frostig and Liang, 2013, answered by Mechanical Turk workers; entity links by Yang and "
            "Chang, 2015, Yih, Chang, He and Gao, 2015, and the YodaQA contributors; FB15k by Bordes, Usunier, "
            "García-Durán, Weston and Yakhnenko, 2013, from the facts of Freebase's contributors"
        ),
        terms="WebQuestions is under CC BY 4.0, and FB15k is given as CC BY 2.5. The links' terms are not known.",
        license="cc-by-4.0",
        sizes={"train": 3778, "test": 2032, "triples": 592_213},
    ),
    fit=fit_answers,
    limits=(
        "It answers with entities of the graph: no dates, numbers, yes or no.",
        "If the graph lacks the fact, it still gives its best path from the question's entity. Read the path.",
        "It uses one entity of a question, and ignores conditions such as 'first' or 'in 2010'.",
        "It knows Freebase's relations. Others count by the words of their names, until it is trained on your graph.",
    ),
    tiny={"width": 8, "batch_size": 8, "generated": 20, "dropout": 0},
    published=Published(
        metric="f1",
        value=39.2,
        source="Bordes, Chopra and Weston, 2014",
        protocol=(
            "It searched far more of Freebase than FB15k's 14,951 entities, whose ceiling is well below that figure, "
            "so it is context and not a like-for-like target."
        ),
    ),
)
