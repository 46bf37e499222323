"""The model card, rendered from a model's record."""

import json
import re
from collections.abc import Iterable

from huggingface_hub import EvalResult, ModelCard, ModelCardData

from .files import FIGURE
from .model import Model
from .record import Dataset, Measurement, Record, accuracy_by_class, figure

MOST_LABELS = 50


def text(value: str) -> str:
    """Markdown that shows `value` as it is, on one line."""
    return re.sub(r"([\\`*_{}\[\]<>|#&$~!])", r"\\\1", " ".join(value.split()))


def render_card(model: Model, record: Record, source: str) -> str:
    """`source` is what the snippet passes to `from_pretrained`."""
    name = source.rpartition("/")[2]
    quoted = json.dumps(source, ensure_ascii=False)
    parameters = sum(parameter.numel() for parameter in model.parameters())
    parts = [f"# {text(name)}", f"{model.summary} It has {parameters:,} parameters."]
    if record.measurement:
        shown = "Confusion matrix" if record.measurement.confusion else "What the model makes of the sample inputs"
        parts.append(f"![{shown}]({FIGURE})")
    parts += ["## Use", f"```python\nimport zoo\n\nmodel = zoo.from_pretrained({quoted})\n{model.usage}\n```"]
    if labels := getattr(model.config, "labels", ()):
        more = f", and {len(labels) - MOST_LABELS} more" if len(labels) > MOST_LABELS else ""
        parts.append(f"Labels: {', '.join(map(text, labels[:MOST_LABELS]))}{more}.")
    parts += ["## Results", *(_results(model, record.measurement) if record.measurement else ["Not measured."])]
    if sources := _sources(record):
        parts += ["## Data", *sources]
    if record.limits:
        parts += ["## Limits", "\n".join(f"- {text(limit)}" for limit in record.limits)]
    return str(ModelCard(f"---\n{_metadata(model, record, name).to_yaml()}\n---\n\n" + "\n\n".join(parts) + "\n"))


def _sources(record: Record) -> list[str]:
    def credited(dataset: Dataset) -> str:
        return f"{text(dataset.name)} ({text(dataset.credit)}). {text(dataset.terms)}"

    sources = [f"Trained on {credited(record.dataset)}"] if record.dataset else []
    if origin := record.origin:
        sources.append(f"Fine-tuned from {text(origin.name)}, whose terms still apply.")
        sources += [f"That model learned from {credited(origin.dataset)}"] if origin.dataset else []
    return sources


def _results(model: Model, measured: Measurement) -> list[str]:
    published = measured.published
    columns = 3 if published else 2
    header, rows = [f"{text(measured.split)} split", "measured", "published"], []
    for metric, value in measured.results.items():
        theirs = figure(published.value) if published and published.metric == metric else ""
        rows.append([text(model.metrics.get(metric, metric)), figure(value), theirs])
    parts = [markdown(header[:columns], (row[:columns] for row in rows)), text(measured.protocol)]
    if measured.confusion:
        classes = enumerate(accuracy_by_class(model.config.labels, measured), 1)
        rows = [[str(i), text(label), f"{n:,}", f"{accuracy:.1f}" if n else ""] for i, (label, n, accuracy) in classes]
        parts.append(markdown(["", "class", "images", "accuracy (%)"], rows))
    if published:
        parts.append(f"The published figure is that of {text(published.source)}. {text(published.protocol)}")
    return [*parts, "To train it again:", f"    {' '.join(measured.command.splitlines())}"]


def markdown(header: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def _metadata(model: Model, record: Record, name: str) -> ModelCardData:
    dataset, measured = record.dataset, record.measurement
    results = [
        EvalResult(
            task_type=model.task,
            dataset_type=(dataset and (dataset.hub_id or dataset.folder)) or "custom",
            dataset_name=dataset.name if dataset else "custom",
            dataset_split=measured.split,
            metric_type=metric,
            metric_name=model.metrics.get(metric),
            metric_value=float(figure(value)),
        )
        for measured in filter(None, [measured])
        for metric, value in measured.results.items()
    ]
    return ModelCardData(
        library_name="energy-zoo",
        pipeline_tag=model.task,
        tags=[model.architecture],
        license=record.licensed.license if record.licensed else None,
        base_model=(record.origin and record.origin.hub_id) or None,
        datasets=[dataset.hub_id] if dataset and dataset.hub_id else None,
        model_name=name,
        eval_results=results or None,
    )
