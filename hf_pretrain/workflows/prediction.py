"""`predict`: a trained model and text in, one result per input out."""

import heapq
import logging
import math
import os
from collections.abc import Iterable, Iterator, Sized
from dataclasses import dataclass, replace
from itertools import chain, islice, tee
from pathlib import Path
from typing import Any, NamedTuple, cast

import torch
from transformers import PreTrainedModel, TokenizersBackend

from .._arguments import checked
from .._progress import quietly
from ..data.conll import fill_conllu
from ..data.copies import text_key
from ..data.earlier_results import remember_result
from ..data.encoding import Encoded, Encoder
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
from ..tasks.classification import Classification, TextLabels
from ..tasks.lookup import require_task
from ..tasks.multi_label import MultiLabel
from ..tasks.routing import Routing, known_share
from ..tasks.tagging import Tagging
from .bulk_prediction import predict_in_bulk, suits_bulk
from .inputs import data_or_texts, load_for_inference, with_columns, with_learnt_columns

logger = logging.getLogger(__name__)

# A workbook needs room for this many columns beside the input's own.
_MAX_RESULT_FIELDS = 9


@dataclass(frozen=True)
class View:
    """A view says what the results show beyond the usual fields, and for which kind of file they are."""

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

    @property
    def is_plain(self) -> bool:
        """Return whether every input gets just the usual fields."""
        return replace(self, as_workbook=False) == View()


class _Row(NamedTuple):
    """A row is one input with its result. Rows sort into the order in which a person should label them."""

    is_labelled: bool
    certainty: float
    number: int
    example: Example
    result: Result


def stream_predictions(
    model: ModelName, data: Source, columns: Columns, view: View, device: str | None, quantize: str | None = None
) -> Iterator[Result]:
    """Load the model and check the options at once, and return an iterator that labels the inputs as it is read."""
    loaded, tokenizer = load_for_inference(model, device, quantize)
    task = require_task(model, loaded.config)
    _check_view(view, task, model)
    encoder = encoder_for(loaded, tokenizer)
    columns = with_learnt_columns(columns, loaded.config)
    if view.as_workbook and not view.least_sure:
        data = _fitting_a_workbook(task, data, columns)
    prediction = _Prediction(loaded, encoder, task, columns, view)
    return chain.from_iterable(prediction.result_batches(data))


def _check_view(view: View, task: Task, model: ModelName) -> None:
    """Refuse a view that the model's task cannot give."""
    if view.as_conllu and not task.by_word:
        raise InputError(f"CoNLL-U holds results for words, and {model} is for {task.name}. Write .jsonl instead.")
    if isinstance(task, TextLabels) and task.ranks_labels:
        return
    takes_threshold = isinstance(task, Tagging) and task.finds_spans
    needs_ranked_labels = view.top_k is not None or view.explain or (view.threshold is not None and not takes_threshold)
    if needs_ranked_labels or (view.least_sure and not task.label_key):
        raise InputError(
            f"--top-k, --threshold, --least-sure and --explain are for classifiers, and {model} is for {task.name}. "
            "A tagger takes --least-sure, and --threshold if it finds spans."
        )


def _fitting_a_workbook(task: Task, data: Source, columns: Columns) -> Source:
    """Return `data`, unless it has more rows or columns than Excel takes. That is found before any is labelled."""
    counted = data
    if isinstance(data, Iterator):
        counted, data = tee(data)
    # What this reading notices must not count as said, since the next reading will say it.
    scratch_columns = replace(columns, notes={}, doubts={}, said=set())
    with quietly():
        examples = task.inputs(counted, scratch_columns, keeps_columns=True)
        widths = [len(example["columns"]) for example in islice(examples, EXCEL_ROWS + 1)]
    check_workbook_size(len(widths), max(widths, default=0) + _MAX_RESULT_FIELDS)
    return data


class _Prediction:
    """A prediction is one pass of a loaded model over a source, with the results as a `View` asks for them."""

    def __init__(self, model: PreTrainedModel, encoder: Encoder, task: Task, columns: Columns, view: View) -> None:
        self._model = model
        self._encoder = encoder
        self._task = task
        self._columns = columns
        self._view = view
        self._routing = Routing.of(model.config) if type(task) is Classification else None
        self._threshold = view.threshold
        if view.threshold is None and self._routing is not None:
            self._threshold = self._routing.threshold
        self._label_columns = _label_columns(task, columns)
        self._n_without_known_words = 0

    def result_batches(self, data: Source) -> Iterator[Iterable[Result]]:
        """Yield the results in order: first the batches that are labelled in bulk, and then all the rest as one."""
        if self._view.is_plain and suits_bulk(self._model, self._encoder, self._task):
            bulk_batches = predict_in_bulk(self._model, self._encoder, self._task, data, self._columns, self._routing)
            examples, self._n_without_known_words = yield from bulk_batches
        else:
            examples = self._task.inputs(data, self._columns, keeps_columns=True)
        rows: Iterable[_Row] = self._rows(examples)
        if self._view.least_sure:
            rows = _least_sure(rows, self._view.least_sure)
        yield map(self._finished_result, rows)
        if self._n_without_known_words:
            logger.warning(
                f"{self._n_without_known_words:,} text(s) have no word in the model's vocabulary, "
                "and are marked no_known_words."
            )

    def _rows(self, examples: Iterable[Example]) -> Iterator[_Row]:
        """Run the model, and yield each example's row with all that depends on the model's output."""
        task = self._task
        view = self._view
        predictions = task.run(self._model, self._encoder, examples)
        for number, (example, encoded, output, result) in enumerate(predictions, start=1):
            has_known_word = self._encoder.has_known_word(encoded)
            is_out_of_scope = not has_known_word or self._is_out_of_scope(encoded, output)
            if self._threshold is not None:
                result |= self._above_threshold(self._threshold, output, result, is_out_of_scope)
            if isinstance(task, TextLabels) and view.top_k:
                result["top"] = task.top(output, view.top_k)
            if not has_known_word:
                result["no_known_words"] = True
                self._n_without_known_words += 1
            if self._routing is not None:
                result["out_of_scope"] = is_out_of_scope
            certainty = 0.0
            is_labelled = False
            if view.least_sure:
                if has_known_word:
                    certainty = task.certainty(result, output)
                is_labelled = _has_label(example, self._label_columns, self._columns)
            yield _Row(is_labelled, certainty, number, example, result)

    def _is_out_of_scope(self, encoded: Encoded, logits: torch.Tensor) -> bool:
        if self._routing is None:
            return False
        share = known_share(encoded.inputs["input_ids"], self._encoder.tokenizer.unk_token_id)
        return bool(self._routing.is_out_of_scope(logits.numpy(), share))

    def _above_threshold(self, threshold: float, output: torch.Tensor, result: Result, is_out_of_scope: bool) -> Result:
        """Return the fields of a result that the threshold changes."""
        if isinstance(self._task, Tagging):
            return self._task.spans_above(result, threshold)
        return cast(TextLabels, self._task).above(output, math.inf if is_out_of_scope else threshold)

    def _finished_result(self, row: _Row) -> Result:
        """Return a row's result as it is written, followed by the input's other columns."""
        result = dict(row.result)
        if self._view.least_sure:
            result["row"] = row.number
        if self._view.as_conllu:
            input_lines = row.example.get("lines", ())
            return {"lines": fill_conllu(result["tokens"], input_lines, self._task.conllu_columns(result))}
        if self._view.explain and isinstance(self._task, TextLabels):
            result["words"] = _explained(self._model, self._encoder.tokenizer, self._task, row.example)
        if "out_of_scope" in result:
            result["out_of_scope"] = result.pop("out_of_scope")  # It follows the fields that programs already expect.
        if "entities" in result:
            result["text"] = " ".join(texts_of(row.example))  # The entities' offsets are in this text.
        return with_columns(result, row.example["columns"])


def _label_columns(task: Task, columns: Columns) -> set[str]:
    """Return the keys of the columns in which training would look for a row's label, unless it was told of others."""
    keys = {*USUAL_NAMES["label"], *USUAL_NAMES["tags"], *USUAL_NAMES["spans"]}
    if isinstance(task, MultiLabel):
        keys.update(column_key(label) for label in task.labels)
    return keys


def _has_label(example: Example, label_columns: set[str], columns: Columns) -> bool:
    """Return whether training would find a label in the row. A class may be called `None`."""
    record = Record("", Fields())
    learnt = set(columns.learnt_columns("label"))
    if learnt and learnt <= set(map(column_key, example["columns"])):
        label_columns = learnt
    for name, cell in example["columns"].items():
        if column_key(name) not in label_columns or is_unlabeled_value(cell, record, columns):
            continue
        items = cell
        if isinstance(cell, str):
            items = parsed_list(cell)
        if isinstance(items, Sized):
            if len(items) > 0:
                return True
        elif class_label(cell, record):
            return True
    return False


def _distinct_rows(rows: Iterable[_Row]) -> Iterator[_Row]:
    """Yield the first row of each text that is not blank."""
    seen = set()
    for row in rows:
        key = hash((text_key(row.example), row.is_labelled))
        if key not in seen and "".join(texts_of(row.example)).strip():
            seen.add(key)
            yield row


def _least_sure(rows: Iterable[_Row], count: int) -> list[_Row]:
    """Return the rows to label next. Those that have a label are left out, unless all do."""
    chosen = heapq.nsmallest(count, _distinct_rows(rows))
    return [row for row in chosen if row.is_labelled == chosen[0].is_labelled]


def _explained(
    model: PreTrainedModel, tokenizer: TokenizersBackend, task: TextLabels, example: Example
) -> list[dict[str, Any]]:
    """Return an example's words, each with how far it raised the log-odds of the label."""
    # With an encoder of their own, the altered texts do not count in the notices about the user's.
    encoder = encoder_for(model, tokenizer)

    def probabilities(examples: list[Example]) -> torch.Tensor:
        outputs = task.outputs(model, task.encode(encoder, examples))
        return task.probabilities(torch.stack(outputs).double())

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
        threshold: A label that is less likely than this becomes None, or is left out of `labels` or `entities`. So does
            that of a text which is `out_of_scope`. The default is any threshold that the model was saved with.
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
    source = data_or_texts(data, texts)
    columns = Columns(
        text=text_column,
        pair=pair_column,
        header=header,
        encoding=encoding,
        sheet=sheet,
        separator=separator,
        skip_rows=skip_rows,
        documents=documents,
        unlabeled_value=unlabeled_value,
    )
    view = View(top_k=top_k, threshold=threshold, least_sure=least_sure, explain=explain)
    if out is None:
        return list(stream_predictions(model, source, columns, view, device, quantize))
    path = Path(out)
    input_files = [*source_files(source), *model_files(model, ALL_MODEL_FILES)]
    check_result_file(path, input_files, overwrite, "predict")
    suffix = path.suffix.lower()
    view = replace(view, as_conllu=suffix == ".conllu", as_workbook=suffix == ".xlsx")
    write_results(stream_predictions(model, source, columns, view, device, quantize), path)
    remember_result(path, "predict")
    return path
