"""The labelled examples of one or several sources, of which some may be files from `review`."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from .._files import extension
from ..errors import InputError
from .conll import looks_like_conll
from .examples import InputReader, with_all_columns
from .formats import DATA_ENDINGS
from .label_checks import doubt_predictions
from .labelled import Labelled, Reader, blank_unlabeled, is_unlabeled_value, load_labelled
from .records import Columns, Expect, Record, is_blank
from .reviewed import Row, doubt_untouched_files, is_review_file, merged, reason_of, review_columns
from .sources import Source, describe, read_records, source_files, split_sources
from .summary import Summary
from .text_files import first_filled_line


class Readers(NamedTuple):
    """These are a task's ways to read a row.

    Attributes:
        for_records: Returns the reader of labelled examples that suits all the records.
        read_input: Reads a row that has no label.
        expects: What a source should hold.
    """

    for_records: Callable[[list[Record], Columns], Reader]
    read_input: InputReader
    expects: Expect


def _holds_bare_texts(source: Source, columns: Columns, expects: Expect) -> bool:
    """Return whether a source is text files in which no label can stand."""
    files = list(source_files(source))
    if not files or any(extension(file) in DATA_ENDINGS for file in files):
        return False
    if expects == "tags":
        is_annotated = looks_like_conll(files[0], columns.encoding) or files[0].with_suffix(".ann").exists()
        return not is_annotated
    if columns.documents:
        return True
    has_class_folders = len({file.parent for file in files}) > 1
    has_columns = columns.separator is not None or any(columns.named.values())
    return not (has_class_folders or has_columns or "\t" in first_filled_line(files[0], columns.encoding))


def _records(source: Source, columns: Columns, expects: Expect, split: str) -> Iterator[tuple[Record, bool]]:
    """Yield each record, and whether `review` wrote it."""
    parts = split_sources(source)
    are_reviews = [len(parts) > 1 and is_review_file(part) for part in parts]
    may_lack_labels = any(are_reviews) or not columns.needs_labels
    for part, is_review in zip(parts, are_reviews, strict=True):
        if is_review:
            records = read_records(part, review_columns(columns, expects), expects, split)
        elif may_lack_labels and _holds_bare_texts(part, columns, expects):
            records = read_records(part, columns, "words" if expects == "tags" else "text", split)
        else:
            records = read_records(part, columns, expects, split)
        for record in records:
            yield record, is_review or reason_of(record) is not None


def _add_blank_labels(records: list[Record], columns: Columns, expects: Expect) -> None:
    """Give an empty label to the records that have no column for one."""
    if records and expects == "labels" and not columns.find("tokens", records[0].fields):
        columns.text_columns(records[0])  # Any error should list the columns as the user has them.
    for record in records:
        fields = record.fields
        if columns.possible_label_columns(fields):
            continue
        if len(fields) == 1 and not columns.find("tokens", fields):
            fields["text"] = next(iter(fields.values()))  # A lone column is the text, whatever its name.
        for name in columns.named["label"] or ["tags" if expects == "tags" else "label"]:
            fields.setdefault(name, None)


def _take_from_own_column(reviewed: list[Record], own: list[Record], columns: Columns) -> None:
    """Move into `label` what a person wrote into the review's copy of their own label column."""
    name = columns.find("label", own[0].fields) if own and len(columns.named["label"]) < 2 else None
    for record in reviewed if name else ():
        cell = record.fields.get(str(name))
        is_new = not is_blank(cell) and not is_unlabeled_value(cell, record, columns)
        if is_new and is_blank(record.fields.get("label")) and is_blank(record.fields.get("input_label")):
            record.fields["label"] = cell


def _examples(records: list[Record], columns: Columns, readers: Readers, summary: Summary) -> Labelled:
    if not records:
        return Labelled()
    blank_unlabeled(records, columns)
    doubt_predictions(records, columns)
    return load_labelled(records, readers.for_records(records, columns), readers.read_input, columns, summary)


def _rows(examples: Labelled, positions: dict[int, int]) -> list[Row]:
    """Return the labelled and the unlabelled examples in the order of their records, whose ids give `positions`."""
    rows = []
    for has_label, some in ((True, examples), (False, examples.unlabelled)):
        for example in some:
            record = examples.record_of(example)
            rows.append(Row(example, record, positions[id(record)], has_label))
    return sorted(rows, key=lambda row: row.position)


def _as_labelled(rows: list[Row], columns: Columns, summary: Summary) -> Labelled:
    examples = Labelled()
    for row in rows:
        examples.add(row.example, row.record, row.has_label)
        if not row.has_label and not columns.keeps_unlabelled:
            summary.leave_out(row.record, "with no label")
    return examples


def read_labelled(source: Source, columns: Columns, split: str, readers: Readers, summary: Summary) -> Labelled:
    """Return the examples of `source`. It must have some with a label, unless `columns` says otherwise."""
    marked = list(_records(source, columns, readers.expects, split))
    own = list(with_all_columns(record for record, is_reviewed in marked if not is_reviewed))
    reviewed = list(with_all_columns(record for record, is_reviewed in marked if is_reviewed))
    if reviewed or not columns.needs_labels:
        _add_blank_labels(own, columns, readers.expects)

    if reviewed:
        in_order = (iter(own), iter(reviewed))
        positions = {id(next(in_order[is_reviewed])): number for number, (_, is_reviewed) in enumerate(marked)}
        keeping = replace(columns, keeps_unlabelled=True)
        _take_from_own_column(reviewed, own, columns)
        doubt_untouched_files(reviewed, columns)
        own_rows = _rows(_examples(own, keeping, readers, summary), positions)
        for_review = review_columns(keeping, readers.expects)
        reviewed_rows = _rows(_examples(reviewed, for_review, readers, summary), positions)
        examples = _as_labelled(merged(own_rows, reviewed_rows), columns, summary)
        examples.is_reviewed = True
    else:
        examples = _examples(own, columns, readers, summary)
    _require_examples(examples, source, columns)
    if not columns.keeps_records:
        examples.forget_records()
    return examples


def _require_examples(examples: Labelled, source: Source, columns: Columns) -> None:
    if examples or (examples.unlabelled and not columns.needs_labels):
        return
    fix = "Check the file and its columns."
    if examples.unlabelled:
        fix += " To start without labels, name the classes: train auto --classes billing,delivery,repair"
    raise InputError(f"{describe(source)}: no row has both a text and a label. {fix}")
