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
from .inputs import with_columns

# Fewer texts than one batch do not repay starting numba.
BATCH_SIZE = 2048


def suits_bulk(model: PreTrainedModel, encoder: Encoder, task: Task) -> bool:
    return type(task) in (Classification, MultiLabel) and model.device.type == "cpu" and is_word_bag(model, encoder)


def predict_in_bulk(
    model: PreTrainedModel, encoder: Encoder, task: Task, data: Source, columns: Columns
) -> Generator[list[Result], None, tuple[Iterable[Example], int]]:
    """Yields batches of results. Returns the examples that it leaves, and how many texts had no known word."""
    batches, classify, unknown = input_batches(data, columns, BATCH_SIZE), None, 0
    with progress(None, "Predicting", "texts") as bar:
        for batch in batches:
            is_bare = isinstance(batch[0], str)
            is_single = is_bare or all(one.keys() == {"text", "columns"} for one in batch)
            if not is_single or (classify is None and len(batch) < BATCH_SIZE):
                rest = chain(batch, chain.from_iterable(batches))
                return ({"text": one, "columns": {}} if isinstance(one, str) else one for one in rest), unknown
            texts, classify = (
                batch if is_bare else [one["text"] for one in batch],
                classify or BulkClassifier(model, encoder),
            )
            logits, unknown_rows = classify(texts)
            results = cast(Classification, task).results(texts, logits)
            for row in unknown_rows:
                results[row]["no_known_words"] = True
            unknown += len(unknown_rows)
            bar.update(len(batch))
            yield (
                results
                if is_bare
                else [with_columns(one, row["columns"]) for one, row in zip(results, batch, strict=True)]
            )
    return (), unknown
