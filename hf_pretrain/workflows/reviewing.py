"""`review`: a model and a sheet in, the rows that most deserve a person's time out."""

import logging
import os
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from .._arguments import checked
from ..auto.raw_sample import lasting_sample
from ..data.earlier_results import remember_result
from ..data.examples import Example
from ..data.labelled import Labelled
from ..data.records import ColumnNames, Columns, Record
from ..data.remembered_rows import remembered_rows, row_hash
from ..data.review_rows import ReviewRow, span_row, table_row, with_same_columns, write_review
from ..data.reviewed import SPAN_FILES, TABLE_FILES
from ..data.sources import Source, describe, source_files
from ..data.writing import check_result_file
from ..errors import InputError
from ..hub.loading import ALL_MODEL_FILES, ModelName, load_config, load_model, model_files
from ..tasks.base import Task
from ..tasks.classification import is_classifier
from ..tasks.lookup import require_task
from ..tasks.tagging import Tagging
from ..training.request import Trained
from .inputs import with_learnt_columns

if TYPE_CHECKING:
    from .review_choice import Pick

logger = logging.getLogger(__name__)

# The most unlabelled texts that are chosen from. A tagger's encoder is larger, and its answers are not cached.
_MOST_TEXTS = 5000
_MOST_TEXTS_TO_TAG = 1000
_LEAST_TEXTS_FOR_EACH_PICK = 4


class _Row(NamedTuple):
    example: Example
    record: Record


def _distinct_rows(sheet: Labelled, model: ModelName) -> tuple[list[_Row], list[_Row]]:
    """Return the labelled and the unlabelled texts, each once. One that the model had a label for has that label."""
    remembered = remembered_rows(Path(model))
    labelled: dict[str, _Row] = {}
    unlabelled: dict[str, _Row] = {}
    for example in sheet:
        key = row_hash(example)
        later_label = {} if sheet.is_reviewed else remembered.get(key, {})
        labelled.setdefault(key, _Row(example | later_label, sheet.record_of(example)))
    for example in sheet.unlabelled:
        key = row_hash(example)
        if key in remembered:
            labelled.setdefault(key, _Row(example | remembered[key], sheet.record_of(example)))
        elif key not in labelled:
            unlabelled.setdefault(key, _Row(example, sheet.record_of(example)))
    return list(labelled.values()), list(unlabelled.values())


def _sample(rows: list[_Row], task: Task, count: int, seed: int) -> list[_Row]:
    size = max(_MOST_TEXTS_TO_TAG if task.by_word else _MOST_TEXTS, _LEAST_TEXTS_FOR_EACH_PICK * count)
    if len(rows) > size:
        logger.info(f"Choosing from a random {size:,} of the {len(rows):,} unlabelled texts.")
    return lasting_sample(rows, size, seed, lambda row: row.example)


def _picks(
    model: ModelName, trained: Trained, task: Task, labelled: list[_Row], unlabelled: list[_Row], count: int, seed: int
) -> list[tuple[_Row, "Pick"]]:
    # scikit-learn is slow to import.
    from .review_answers import Answers, answers_of, features_without_labels
    from .review_choice import pick_labelled, pick_unlabelled, suspects

    labelled_examples = [row.example for row in labelled]
    answers = answers_of(model, trained, task, [row.example for row in unlabelled] + labelled_examples)
    labelled_features = answers.features[len(unlabelled) :]
    doubted = []
    if labelled and is_classifier(task):
        features = features_without_labels(model, trained, task, labelled_examples, labelled_features)
        doubted = pick_labelled(suspects(task, labelled_examples, features), len(unlabelled), count)
    new = []
    if unlabelled:
        of_unlabelled = Answers(*(values[: len(unlabelled)] for values in answers))  # type: ignore[arg-type]
        new = pick_unlabelled(of_unlabelled, labelled_features, count - len(doubted), seed)
    return [(unlabelled[pick.row], pick) for pick in new] + [(labelled[pick.row], pick) for pick in doubted]


def _reviewed_task(model: ModelName) -> Task:
    task = require_task(model, load_config(model))
    finds_entities = isinstance(task, Tagging) and task.finds_spans
    if not (finds_entities or is_classifier(task)):
        raise InputError(
            f"review is for classifiers, and for taggers of entities or other spans. {model} is neither. "
            "For a tagger of single words, use predict --least-sure."
        )
    return task


def _rows_to_write(picks: list[tuple[_Row, "Pick"]], task: Task) -> list[ReviewRow]:
    counts = Counter(pick.reason.partition(":")[0] for _, pick in picks)
    logger.info(f"Chose {len(picks):,} row(s): " + "; ".join(f"{n:,} {reason}" for reason, n in counts.items()) + ".")
    if task.by_word:
        return [span_row(*row, pick.suggestion, pick.reason) for row, pick in picks]  # type: ignore[arg-type]
    return with_same_columns([table_row(*row, pick.suggestion, pick.reason) for row, pick in picks])


@checked
def review(
    model: ModelName,
    data: Source,
    out: str | os.PathLike[str] | None = None,
    *,
    count: int = 50,
    text_column: ColumnNames | None = None,
    pair_column: str | int | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    separator: str | None = None,
    skip_rows: int = 0,
    documents: bool = False,
    unlabeled_value: str | int | None = None,
    label_column: ColumnNames | None = None,
    seed: int = 0,
    device: str | None = None,
    overwrite: bool = False,
) -> list[dict[str, Any]] | Path:
    """Choose the rows that are most worth labelling or checking. Returns them, or `out` if that is given.

    Each has the input's columns, a blank `label`, a `suggestion` and a `reason`. Fill in `label`, and give the rows to
    `train` after the sheet. A tagger's rows come with its own spans in `label`, to be corrected.

    Args:
        model: A classifier's or a tagger's folder or Hub id.
        data: The sheet, of which any rows may have labels, and any files of earlier rounds.
        out: A file for the rows: .xlsx, .csv, .tsv or .jsonl; for a tagger .jsonl or .json.
        count: The number of rows.
        text_column: The column of texts or tokens, by name or by number from 1. The columns of a list are joined.
        pair_column: The column of each pair's second text.
        header: Whether a table's first row names its columns. By default this is detected.
        encoding: The encoding of the text files, such as `cp1252`. By default it is detected.
        sheet: The sheet to read in a workbook, by name or by number from 1. The default is the one with the columns.
        separator: The character between a table's columns, or `tab`. By default it is detected.
        skip_rows: The number of rows below a table's header that are not data.
        documents: Read each file of a folder as one text, instead of each line.
        unlabeled_value: A label that counts as blank, such as `-1` or `[]`.
        label_column: The column of labels or tags, by name or by number from 1. The columns of a list are joined.
        seed: The random seed for the rows that are drawn at random.
        device: `cpu`, `cuda` or `mps`. The default is CUDA if there is a GPU, and otherwise the CPU.
        overwrite: Replace `out` even if someone has changed it.

    Examples:
        ```python
        hf_pretrain.review("classifier", "labelled.csv", "round1.xlsx", count=10)
        ```
    """
    if count < 1 or seed < 0:
        raise InputError(f"--count must be at least 1 and --seed at least 0, and they are {count} and {seed}.")
    task = _reviewed_task(model)
    if out is not None:
        input_files = [*source_files(data), *model_files(model, ALL_MODEL_FILES)]
        check_result_file(Path(out), input_files, overwrite, "review", SPAN_FILES if task.by_word else TABLE_FILES)
    columns = Columns(
        text=text_column,
        label=label_column,
        pair=pair_column,
        header=header,
        encoding=encoding,
        sheet=sheet,
        separator=separator,
        skip_rows=skip_rows,
        documents=documents,
        unlabeled_value=unlabeled_value,
        keeps_unlabelled=True,
        needs_labels=False,
        keeps_records=True,
    )
    trained = Trained(*load_model(model, device))
    examples = task.load(data, with_learnt_columns(columns, trained.model.config), "train")
    assert isinstance(examples, Labelled)
    labelled, unlabelled = _distinct_rows(examples, model)
    # Reading may have changed what the task knows of the data's form.
    task = _reviewed_task(model)
    picks = _picks(model, trained, task, labelled, _sample(unlabelled, task, count, seed), count, seed)
    if not picks:
        raise InputError(f"{describe(data)} has no unlabelled text, and no label that can be doubted. Add more texts.")

    rows = _rows_to_write(picks, task)
    if out is None:
        return rows
    write_review(rows, Path(out), task.labels)
    remember_result(Path(out), "review")
    return Path(out)
