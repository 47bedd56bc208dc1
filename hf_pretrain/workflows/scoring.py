"""`evaluate`: a model and data in, scores out."""

from typing import Any

from .._arguments import checked
from ..data.records import ColumnNames, Columns
from ..data.sources import Source
from ..errors import InputError
from ..hub.loading import ModelName
from ..models.registry import method_of
from ..tasks.lookup import trained_task
from .inputs import load_for_inference, with_learnt_columns


@checked
def evaluate(
    model: ModelName,
    data: Source,
    *,
    text_column: ColumnNames | None = None,
    pair_column: str | int | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    label_column: str | int | None = None,
    report: bool = False,
    device: str | None = None,
    quantize: str | None = None,
) -> dict[str, Any]:
    """Score a model in the way that suits it. Shares run from 0 to 1.

    A model for a task takes labelled data; docs/commands.md lists each task's metrics. A language model or an
    autoencoder takes raw text and gives `perplexity`. Word vectors take a file of analogies (`accuracy`) or of word
    similarities (`pearson`, `spearman`).

    Args:
        report: Add `per_class` scores and the `confusion` counts.
        quantize: `int8` scores the model as `predict` would run it with that option.
    """
    loaded, tokenizer = load_for_inference(model, device, quantize)
    columns = with_learnt_columns(Columns(text_column, label_column, pair_column, header, encoding), loaded.config)
    if task := trained_task(loaded.config):
        return task.evaluate(loaded, tokenizer, task.load(data, columns, "test"), report)
    if report:
        raise InputError(f"--report is for classifiers and taggers, and {model} is neither.")
    if (scores := method_of(loaded.config).score(loaded, tokenizer, data, columns)) is None:
        raise InputError(f"{model} has no head that can be scored here. Give it one with `train`.")
    return scores
