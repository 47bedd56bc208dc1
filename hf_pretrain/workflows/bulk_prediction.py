"""`predict` on many single texts, for a classifier on word vectors."""

from collections.abc import Generator, Iterable
from itertools import chain
from typing import cast

from transformers import PreTrainedModel

from .._progress import progress
from ..data.encoding import Encoder
from ..data.examples import Example, input_batches
from ..data.records import Columns
from ..data.sources import Source
from ..serving.bulk import BulkClassifier, is_word_bag
from ..tasks.base import Result, Task
from ..tasks.classification import Classification
from ..tasks.multi_label import MultiLabel
from ..tasks.routing import Routing
from .inputs import with_columns

# Fewer texts than one batch do not repay starting numba.
BATCH_SIZE = 2048


def suits_bulk(model: PreTrainedModel, encoder: Encoder, task: Task) -> bool:
    """Return whether `predict_in_bulk` can run this model."""
    return type(task) in (Classification, MultiLabel) and model.device.type == "cpu" and is_word_bag(model, encoder)


def predict_in_bulk(
    model: PreTrainedModel, encoder: Encoder, task: Task, data: Source, columns: Columns, routing: Routing | None
) -> Generator[list[Result], None, tuple[Iterable[Example], int]]:
    """Yield batches of results, for as long as the inputs are single texts.

    Returns:
        The examples that are left for the usual way, and how many of the labelled texts had no known word.
    """
    batches = input_batches(data, columns, BATCH_SIZE)
    classify = None
    n_without_known_words = 0
    with progress(None, "Predicting", "texts") as bar:
        for batch in batches:
            texts = _single_texts(batch)
            is_too_little = classify is None and len(batch) < BATCH_SIZE
            if texts is None or is_too_little:
                remaining = chain(batch, chain.from_iterable(batches))
                return map(_as_example, remaining), n_without_known_words
            if classify is None:
                classify = BulkClassifier(model, encoder)
            logits, rows_without_known_words = classify(texts)
            results = cast(Classification, task).results(texts, logits)
            for row in rows_without_known_words:
                results[row]["no_known_words"] = True
            if routing is not None:
                _route(results, routing.is_out_of_scope(logits.numpy(), classify.known_shares()).tolist(), routing)
            n_without_known_words += len(rows_without_known_words)
            bar.update(len(batch))
            if not isinstance(batch[0], str):
                with_examples = zip(results, batch, strict=True)
                results = [with_columns(result, example["columns"]) for result, example in with_examples]
            yield results
    return (), n_without_known_words


def _route(results: list[Result], are_out_of_scope: list[bool], routing: Routing) -> None:
    """Add `out_of_scope` to each result, and take away the labels that a saved threshold does not allow."""
    threshold = routing.threshold
    for result, is_out_of_scope in zip(results, are_out_of_scope, strict=True):
        result["out_of_scope"] = is_out_of_scope or "no_known_words" in result
        if threshold is not None and (result["out_of_scope"] or result["score"] < threshold):
            result["label"] = None


def _single_texts(batch: list[str] | list[Example]) -> list[str] | None:
    """Return the texts of a batch, or None if any of its inputs is a pair or a list of words."""
    if isinstance(batch[0], str):
        return cast(list[str], batch)
    examples = cast(list[Example], batch)
    if all(example.keys() == {"text", "columns"} for example in examples):
        return [example["text"] for example in examples]
    return None


def _as_example(item: str | Example) -> Example:
    if isinstance(item, str):
        return {"text": item, "columns": {}}
    return item
