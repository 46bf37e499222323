"""The model card, rendered from a model's record."""

import json
import re

from huggingface_hub import EvalResult, ModelCard, ModelCardData

from .files import FIGURE
from .model import Model
from .record import Measurement, Record, figure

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
        parts.append(f"![What the model makes of the sample inputs]({FIGURE})")
    parts += ["## Use", f"```python\nimport zoo\n\nmodel = zoo.from_pretrained({quoted})\n{model.usage}\n```"]
    if labels := getattr(model.config, "labels", ()):
        more = f", and {len(labels) - MOST_LABELS} more" if len(labels) > MOST_LABELS else ""
        parts.append(f"Labels: {', '.join(map(text, labels[:MOST_LABELS]))}{more}.")
    parts += ["## Results", *(_results(model, record.measurement) if record.measurement else ["Not measured."])]
    if dataset := record.dataset:
        parts += ["## Data", f"Trained on {text(dataset.name)} ({text(dataset.credit)}). {text(dataset.terms)}"]
    if record.limits:
        parts += ["## Limits", "\n".join(f"- {text(limit)}" for limit in record.limits)]
    return str(ModelCard(f"---\n{_metadata(model, record, name).to_yaml()}\n---\n\n" + "\n\n".join(parts) + "\n"))


def _results(model: Model, measured: Measurement) -> list[str]:
    published = measured.published
    table = [f"| {text(measured.split)} split | measured | published |", "| --- | --- | --- |"]
    for metric, value in measured.results.items():
        theirs = figure(published.value) if published and published.metric == metric else ""
        table.append(f"| {text(model.metrics.get(metric, metric))} | {figure(value)} | {theirs} |")
    parts = ["\n".join(table), text(measured.protocol)]
    if published:
        parts.append(f"The published figure is that of {text(published.source)}. {text(published.protocol)}")
    return [*parts, "To train it again:", f"    {' '.join(measured.command.splitlines())}"]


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
        license=dataset.license if dataset else None,
        datasets=[dataset.hub_id] if dataset and dataset.hub_id else None,
        model_name=name,
        eval_results=results or None,
    )
