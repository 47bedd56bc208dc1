"""`predict`: a trained model and text in, one result per input out."""

import heapq
import logging
import math
import os
from collections.abc import Iterable, Iterator, Sized
from dataclasses import dataclass, replace
from itertools import chain, islice, tee
from pathlib import Path
from typing import Any, NamedTuple

import torch
from transformers import PreTrainedModel, TokenizersBackend

from .._arguments import checked
from .._progress import quietly
from ..data.conll import fill_conllu
from ..data.earlier_results import remember_result
from ..data.examples import Example, parsed_list, texts_of
from ..data.labelled import class_label, is_unlabeled_value
from ..data.records import USUAL_NAMES, ColumnNames, Columns, Fields, Record, column_key
from ..data.result_tables import EXCEL_ROWS, check_workbook_size
from ..data.sources import Source, source_files
from ..data.writing import check_result_file, write_results
from ..errors import InputError
from ..evaluation.explanation import word_weights
from ..hub.loading import ALL_MODEL_FILES, ModelName, model_files
from ..tasks.base import Result, Task, encoder_for
from ..tasks.classification import TextLabels
from ..tasks.lookup import require_task
from ..tasks.multi_label import MultiLabel
from .bulk_prediction import predict_in_bulk, suits_bulk
from .inputs import data_or_texts, load_for_inference, with_columns, with_learnt_columns

logger = logging.getLogger(__name__)

_MOST_RESULT_FIELDS = 8


@dataclass(frozen=True)
class View:
    """What the results show beyond the usual."""

    top_k: int | None = None
    threshold: float | None = None
    least_sure: int | None = None
    explain: bool = False
    as_conllu: bool = False
    as_workbook: bool = False

    def __post_init__(self) -> None:
        if any(count is not None and count < 1 for count in (self.top_k, self.least_sure)):
            raise InputError("--top-k and --least-sure take a number of at least 1.")
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise InputError(f"--threshold is {self.threshold}; it is a probability, from 0 to 1.")


class _Row(NamedTuple):
    """In the order in which rows should be labelled."""

    is_labelled: bool
    certainty: float
    number: int
    example: Example
    result: Result


def stream_predictions(
    model: ModelName, data: Source, columns: Columns, view: View, device: str | None, quantize: str | None = None
) -> Iterator[Result]:
    loaded, tokenizer = load_for_inference(model, device, quantize)
    task = require_task(model, loaded.config)
    if view.as_conllu and not task.by_word:
        raise InputError(f"CoNLL-U holds results for words, and {model} is for {task.name}. Write .jsonl instead.")
    ranks = isinstance(task, TextLabels) and task.ranks_labels
    if not ranks and (
        view.top_k or view.threshold is not None or view.explain or (view.least_sure and not task.label_key)
    ):
        raise InputError(
            f"--top-k, --threshold, --least-sure and --explain are for classifiers, and {model} is for {task.name}."
        )
    encoder, columns, unknown = encoder_for(loaded, tokenizer), with_learnt_columns(columns, loaded.config), 0
    label_columns = {
        *USUAL_NAMES["label"],
        *USUAL_NAMES["tags"],
        *USUAL_NAMES["spans"],
        *(columns.learnt or {}).get("label", ()),
    }
    if view.as_workbook and not view.least_sure:
        data = _fitting_a_workbook(task, data, columns)
    label_columns |= set(map(column_key, task.labels)) if isinstance(task, MultiLabel) else set()

    def rows(examples: Iterable[Example]) -> Iterator[_Row]:
        nonlocal unknown
        for number, (example, encoded, output, result) in enumerate(task.run(loaded, encoder, examples), 1):
            is_known = encoder.has_known_word(encoded)
            if isinstance(task, TextLabels) and view.threshold is not None:
                result |= task.above(output, view.threshold if is_known else math.inf)
            if isinstance(task, TextLabels) and view.top_k:
                result["top"] = task.top(output, view.top_k)
            if not is_known:
                result["no_known_words"], unknown = True, unknown + 1
            certainty = task.certainty(result, output) if view.least_sure and is_known else 0.0
            yield _Row(
                bool(view.least_sure) and _has_label(example, label_columns, columns),
                certainty,
                number,
                example,
                result,
            )

    def finished(row: _Row) -> Result:
        result: Result = row.result | ({"row": row.number} if view.least_sure else {})
        if view.as_conllu:
            return {"lines": fill_conllu(result["tokens"], row.example.get("lines", ()), task.conllu_columns(result))}
        if view.explain and isinstance(task, TextLabels):
            result["words"] = _explained(loaded, tokenizer, task, row.example)
        if "entities" in result:
            result["text"] = " ".join(texts_of(row.example))  # What their offsets are in.
        return with_columns(result, row.example["columns"])

    def one_by_one(examples: Iterable[Example]) -> Iterator[Result]:
        return map(finished, _least_sure(rows(examples), view.least_sure) if view.least_sure else rows(examples))

    def parts() -> Iterator[Iterable[Result]]:
        nonlocal unknown
        if replace(view, as_workbook=False) == View() and suits_bulk(loaded, encoder, task):
            rest, unknown = yield from predict_in_bulk(loaded, encoder, task, data, columns)
        else:
            rest = task.inputs(data, columns, keeps_columns=True)
        yield one_by_one(rest)
        if unknown:
            logger.warning(
                f"{unknown:,} text(s) have no word in the model's vocabulary, and are marked no_known_words."
            )

    return chain.from_iterable(parts())


def _fitting_a_workbook(task: Task, data: Source, columns: Columns) -> Source:
    """Return `data`, unless it has more rows or columns than Excel takes. That is found before any is labelled."""
    counted = data
    if isinstance(data, Iterator):
        counted, data = tee(data)
    with quietly():
        examples = task.inputs(counted, replace(columns, notes={}, doubts={}, said=set()), keeps_columns=True)
        widths = [len(example["columns"]) for example in islice(examples, EXCEL_ROWS + 1)]
    check_workbook_size(len(widths), max(widths, default=0) + _MOST_RESULT_FIELDS)
    return data


def _has_label(example: Example, names: set[str], columns: Columns) -> bool:
    """Whether training would find a label in the row. A class may be called `None`."""
    record = Record("", Fields())
    for name, cell in example["columns"].items():
        if column_key(name) not in names or is_unlabeled_value(cell, record, columns):
            continue
        items = parsed_list(cell) if isinstance(cell, str) else cell
        if len(items) if isinstance(items, Sized) else class_label(cell, record):
            return True
    return False


def _least_sure(rows: Iterable[_Row], count: int) -> list[_Row]:
    """Without blank texts, and without the rows that have a label unless all do."""
    chosen = heapq.nsmallest(count, (row for row in rows if "".join(texts_of(row.example)).strip()))
    return [row for row in chosen if row.is_labelled == chosen[0].is_labelled]


def _explained(model: PreTrainedModel, tokenizer: TokenizersBackend, task: TextLabels, example: Example) -> list[Any]:
    def probabilities(examples: list[Example]) -> torch.Tensor:
        return task.probabilities(torch.stack(task.outputs(model, task.encode(encoder, examples))).double())

    encoder = encoder_for(model, tokenizer)
    return word_weights(example, probabilities)


@checked
def predict(
    model: ModelName,
    data: Source | None = None,
    out: str | os.PathLike[str] | None = None,
    *,
    texts: Iterable[str] | None = None,
    text_column: ColumnNames | None = None,
    pair_column: str | int | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    separator: str | None = None,
    skip_rows: int = 0,
    documents: bool = False,
    unlabeled_value: str | int | None = None,
    top_k: int | None = None,
    threshold: float | None = None,
    least_sure: int | None = None,
    explain: bool = False,
    device: str | None = None,
    quantize: str | None = None,
    overwrite: bool = False,
) -> list[dict[str, Any]] | Path:
    """Label every input, in order. Returns the results, or `out` if that is given.

    docs/commands.md lists each task's fields. The input's other columns follow them.

    Args:
        model: A model folder or a Hub id.
        data: The data source to label.
        out: A file to stream the results to: .jsonl, .csv, .tsv, .xlsx, .conll or .conllu.
        texts: Strings to use in place of `data`. They are never taken for paths.
        text_column: The column of texts or tokens, by name or by number from 1. The columns of a list are joined.
        pair_column: The column of each pair's second text.
        header: Whether a table's first row names its columns. By default this is detected.
        encoding: The encoding of the text files, such as `cp1252`. By default it is detected.
        sheet: The sheet to read in a workbook, by name or by number from 1. The default is the one with the columns.
        separator: The character between a table's columns, or `tab`. By default it is detected.
        skip_rows: The number of rows below a table's header that are not data.
        documents: Read each file of a folder as one text, instead of each line.
        unlabeled_value: A label that counts as blank, such as `-1` or `[]`.
        top_k: Add `top`, this many likeliest labels with their scores.
        threshold: A label that is less likely than this becomes None, or is left out of `labels`.
        least_sure: Return only this many rows, the ones to label next, each with its `row` number.
        explain: Add `words`, with how far each word raised the log-odds of the label.
        device: `cpu`, `cuda` or `mps`. The default is CUDA if there is a GPU, and otherwise the CPU.
        quantize: `int8` runs the large layers in int8, on the CPU.
        overwrite: Replace `out` even if it is not an earlier result of this command.

    Examples:
        ```python
        print(hf_pretrain.predict("classifier", texts=["A lovely film."], top_k=2))
        ```
    """
    source, columns = (
        data_or_texts(data, texts),
        Columns(
            text_column, None, pair_column, header, encoding, sheet, separator, skip_rows, documents, unlabeled_value
        ),
    )
    view = View(top_k, threshold, least_sure, explain, out is not None and Path(out).suffix.lower() == ".conllu")
    if out is None:
        return list(stream_predictions(model, source, columns, view, device, quantize))
    check_result_file(Path(out), [*source_files(source), *model_files(model, ALL_MODEL_FILES)], overwrite, "predict")
    view = replace(view, as_workbook=Path(out).suffix.lower() == ".xlsx")
    write_results(stream_predictions(model, source, columns, view, device, quantize), Path(out))
    remember_result(Path(out), "predict")
    return Path(out)
