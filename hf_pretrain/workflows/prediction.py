"""`predict`: a trained model and text in, one result per input out."""

import os
from collections.abc import Iterator
from itertools import tee
from pathlib import Path
from typing import Any

from ..data.conll import fill_conllu
from ..data.records import Columns
from ..data.sources import Source, source_files
from ..data.writing import check_result_file, write_results
from ..errors import InputError
from ..hub.loading import ALL_MODEL_FILES, ModelName, load_model, model_files
from ..tasks.lookup import require_task


def stream_predictions(
    model: ModelName, data: Source, text_column: str | None = None, as_conllu: bool = False, device: str | None = None
) -> Iterator[dict[str, Any]]:
    loaded, tokenizer = load_model(model, device)
    task = require_task(model, loaded.config)
    if not as_conllu:
        return task.predict(loaded, tokenizer, task.inputs(data, Columns(text_column)))
    if not task.by_word:
        raise InputError(f"CoNLL-U holds results for words, and {model} is for {task.name}. Write .jsonl instead.")
    examples, again = tee(task.inputs(data, Columns(text_column)))
    return (
        {"lines": fill_conllu(result["tokens"], example.get("lines", ()), task.conllu_columns(result))}
        for result, example in zip(task.predict(loaded, tokenizer, examples), again, strict=True)
    )


def predict(
    model: ModelName,
    data: Source,
    out: str | os.PathLike[str] | None = None,
    *,
    text_column: str | None = None,
    device: str | None = None,
) -> list[dict[str, Any]] | Path:
    """Label every input, in order. docs/commands.md lists each task's fields.

    Returns the results; or streams them to `out` (.jsonl, .csv, .tsv, .conll or .conllu) and returns its path.
    """
    if out is None:
        return list(stream_predictions(model, data, text_column, device=device))
    path = Path(out)
    check_result_file(path, [*source_files(data), *model_files(model, ALL_MODEL_FILES)])
    write_results(stream_predictions(model, data, text_column, path.suffix.lower() == ".conllu", device), path)
    return path
