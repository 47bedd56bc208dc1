"""The ways in which a table gives a text any number of labels."""

import re
from collections.abc import Callable
from functools import partial

from ..errors import InputError
from .examples import as_items, parsed_list
from .labelled import as_label, class_label, label_list
from .records import LONGEST_NAME_SHOWN, Columns, Record, Repeated, column_key, is_blank

SEPARATORS = ";|,#"  # Between several labels in one cell.
_DEFAULT_SEPARATOR = ";"
# These marks stand in a column that belongs to one label.
_YES = {"1", "true", "yes", "y", "x"}
_NO = {"0", "false", "no", "n", ""}
_YES_OR_NO = _YES | _NO
_UNLABELLED = {"", "-1"}  # A row that has no other marks is not yet labelled, or its labels are withheld.
_LEAST_MARKED_SHARE = 0.5  # Of a label's filled cells. A few odd ones must be reported, and not cost the label.
_START_OF_COLLECTION = re.compile(r"""\s*[\[({]['"]""")
_BRACKETED = re.compile(r"(?s)^\[([^\]]*)\]$")


def label_set_reader(records: list[Record], columns: Columns, known: list[str]) -> Callable[[Record], list[str] | None]:
    """Return a function that gives a row's labels, or None if it is not yet labelled. `known` are a trained model's."""
    one_hot_columns = _one_hot_columns(records, columns, known)
    if one_hot_columns:
        spellings = {column_key(label): label for label in known}
        return partial(_labels_from_marks, one_hot_columns, spellings)

    cells = []
    for record in records:
        if columns.find("label", record.fields):
            cells += _label_cells(record, columns)
    if _are_multi_hot(cells):
        columns.note("labels as multi-hot vectors")
        return partial(_labels_from_cells, columns, _labels_in_vector)
    return partial(_labels_from_cells, columns, partial(_labels_in_list, _separator_of(cells)))


def _one_hot_columns(records: list[Record], columns: Columns, known: list[str]) -> list[str]:
    """Return the columns that each stand for one label, or none if the labels are written inside cells."""
    first = records[0]
    chosen = columns.chosen("label")
    if chosen and "," in chosen and chosen not in first.fields:
        return [columns.require("label", first, name.strip()) for name in chosen.split(",")]

    label_column = columns.find("label", first.fields)
    if label_column and (chosen or columns.learnt):
        names = columns.label_columns("label", first)
        if len(names) > 1:
            are_one_hot = all(_is_one_hot(records, name) for name in names)
            return names if are_one_hot else []
    if chosen:
        return []

    known_keys = set(map(column_key, known))
    if label_column and label_column not in known_keys and not _is_one_hot(records, label_column):
        return []
    if known:
        return [name for name in first.headers if name in known_keys]
    ignored = ("id", "1", columns.chosen("group"))  # "1" is a first column without a name.
    found = [name for name in first.headers if name not in ignored and _is_one_hot(records, name)]
    if found == [label_column]:
        return []
    return found


def _mark(record: Record, name: str) -> str:
    """Return a cell in the spelling of the marks for yes and no. A list of any kind stays as it is."""
    cell = record.fields.get(name)
    if isinstance(cell, list | dict) or "," in str(cell):
        return str(cell)
    return as_label(cell, record).lower()


def _is_one_hot(records: list[Record], name: str) -> bool:
    """Return whether most of a column's filled cells say yes or no, and at least one says yes."""
    marks = [_mark(record, name) for record in records]
    filled = [mark for mark in marks if mark not in _UNLABELLED]
    valid = [mark for mark in filled if mark in _YES_OR_NO]
    return len(valid) > _LEAST_MARKED_SHARE * len(filled) and not _YES.isdisjoint(valid)


def _labels_from_marks(names: list[str], spellings: dict[str, str], record: Record) -> list[str] | None:
    """Return the labels in whose columns a row says yes, or None if it is not yet labelled."""
    marks = {name: _mark(record, name) for name in names}
    record.fields.taken.update(dict.fromkeys(names))
    if _UNLABELLED.issuperset(marks.values()):
        return None
    for name, mark in marks.items():
        if mark not in _YES_OR_NO:
            raise InputError(
                f"{record.where}: the column {name!r} holds {mark[:LONGEST_NAME_SHOWN]!r}, "
                "but a label's column must hold 0 or 1. Fix the cell, or list the labels' columns in --label-column."
            )
    return [spellings.get(name, record.headers[name]) for name in names if marks[name] in _YES]


def _label_cells(record: Record, columns: Columns) -> list[object]:
    """Return a row's label cells that are not blank, also from several columns of one name."""
    cells: list[object] = []
    for name in columns.label_columns("label", record):
        cell = record.fields[name]
        if isinstance(cell, Repeated):
            cells += [record.fields[key] for key in cell.keys_of_columns]
        else:
            cells.append(cell)
    return [cell for cell in cells if not is_blank(cell)]


def _labels_from_cells(
    columns: Columns, labels_in: Callable[[object, Record], list[str] | None], record: Record
) -> list[str] | None:
    """Return the distinct labels that `labels_in` finds in a row's cells, or None if it is not yet labelled."""
    is_labelled = False
    labels = []
    for cell in _label_cells(record, columns):
        found = labels_in(cell, record)
        if found is not None:
            is_labelled = True
            labels += found
    if not is_labelled:
        return None
    return list(dict.fromkeys(labels))


def _as_vector(cell: object) -> list[object]:
    """Return the items of a cell. A string has none, unless a list is written in it."""
    if isinstance(cell, str):
        return parsed_list(cell) or []
    return as_items(cell)


def _are_multi_hot(cells: list[object]) -> bool:
    """Return whether all the cells are vectors of one length that hold only 0 and 1."""
    vectors = list(map(_as_vector, cells))
    lengths = set(map(len, vectors))
    if len(lengths) != 1 or len(vectors[0]) <= 1:
        return False
    return all(item in (0, 1) for vector in vectors for item in vector)


def _labels_in_vector(cell: object, record: Record) -> list[str]:
    """Return the positions of the ones in a multi-hot vector, as labels."""
    return [str(index) for index, item in enumerate(_as_vector(cell)) if item]


def _separator_of(cells: list[object]) -> str:
    """Return the first of `SEPARATORS` that occurs in a cell of plain text."""
    plain_text = "\n".join(cell for cell in cells if isinstance(cell, str) and not _START_OF_COLLECTION.match(cell))
    for separator in SEPARATORS:
        pattern = re.escape(separator)
        if separator == "#":
            pattern = r"\w#\w"  # The label C# has no second part.
        if re.search(pattern, plain_text):
            return separator
    return _DEFAULT_SEPARATOR


def _labels_in_list(separator: str, cell: object, record: Record) -> list[str] | None:
    """Return the labels of a collection, or of a text that `separator` divides. A text with none gives None."""
    labels = label_list(cell, record)
    if labels is not None:
        return labels
    text = _BRACKETED.sub(r"\1", str(cell).strip())
    parts = [class_label(part, record) for part in text.split(separator)]
    return [label for label in parts if label] or None
