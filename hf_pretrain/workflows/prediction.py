"""`predict`: a classifier or a tagger and text in, one result per input out."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..data.examples import read_inputs
from ..data.records import Columns
from ..data.sources import Source
from ..data.writing import check_result_file, write_results
from ..hub.loading import ModelName, load_model
from .tasks import label_examples, require_task


def stream_predictions(model: ModelName, data: Source, text_column: str | None = None) -> Iterator[dict[str, Any]]:
    loaded, tokenizer = load_model(model)
    task = require_task(model, loaded.config)
    return label_examples(loaded, tokenizer, task, read_inputs(data, Columns(text_column), task == "tagging"))


def predict(
    model: ModelName, data: Source, out: str | os.PathLike[str] | None = None, *, text_column: str | None = None
) -> list[dict[str, Any]] | Path:
    """Label every input, in order: `text`, `label` and `score`, or `tokens`, `tags` and `scores`.

    Returns the results; or streams them to `out` (.jsonl, .csv, .tsv or .conll) and returns its path.
    """
    if out is None:
        return list(stream_predictions(model, data, text_column))
    check_result_file(Path(out), data)
    write_results(stream_predictions(model, data, text_column), Path(out))
    return Path(out)
