"""`evaluate`: a model and data in, scores out."""

from ..data.records import Columns
from ..data.sources import Source
from ..errors import InputError
from ..hub.loading import ModelName, load_model
from ..models.registry import method_of
from ..tasks.lookup import trained_task


def evaluate(
    model: ModelName,
    data: Source,
    *,
    text_column: str | None = None,
    label_column: str | None = None,
    device: str | None = None,
) -> dict[str, float]:
    """Score a model in the way that suits it. Shares run from 0 to 1.

    A model for a task takes labelled data; docs/commands.md lists each task's metrics. A language model or an
    autoencoder takes raw text and gives `perplexity`. Word vectors take a file of analogies (`accuracy`) or of word
    similarities (`pearson`, `spearman`).
    """
    (loaded, tokenizer), columns = load_model(model, device), Columns(text_column, label_column)
    if task := trained_task(loaded.config):
        return task.evaluate(loaded, tokenizer, task.load(data, columns, "test"))
    if (scores := method_of(loaded.config).score(loaded, tokenizer, data, columns)) is None:
        raise InputError(f"{model} has no head that can be scored here. Give it one with `train`.")
    return scores
