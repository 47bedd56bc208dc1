"""The ways in which a table gives a text any number of labels."""

import re
from collections.abc import Callable
from functools import partial
from itertools import chain

from ..errors import InputError
from .examples import as_items, parsed_list
from .labelled import as_label, class_label, label_list
from .records import Columns, Record, Repeated, column_key, is_blank

SEPARATORS = ";|,#"  # Between several labels in one cell.
_YES, _NO = {"1", "true", "yes", "y", "x"}, {"0", "false", "no", "n", ""}
_WITHHELD = "-1"


def _mark(record: Record, name: str) -> str:
    cell = record.fields.get(name)
    return str(cell) if isinstance(cell, list | dict) or "," in str(cell) else as_label(cell, record).lower()


def _one_hot_columns(records: list[Record], columns: Columns, known: list[str]) -> list[str]:
    first, chosen = records[0], columns.chosen("label") or ""
    if "," in chosen and chosen not in first.fields:
        return [columns.require("label", first, name.strip()) for name in chosen.split(",")]

    def is_one_hot(name: str) -> bool:
        """A few odd cells must be reported, and not cost a label."""
        marks = [mark for record in records if (mark := _mark(record, name)) not in ("", _WITHHELD)]
        return sum(mark in _YES or mark in _NO for mark in marks) > len(marks) / 2 and bool(_YES & {*marks})

    label = columns.find("label", first.fields)
    if label and len(names := columns.label_columns("label", first) if chosen or columns.learnt else []) > 1:
        return names if all(map(is_one_hot, names)) else []
    known_keys = set(map(column_key, known))
    if chosen or (label and label not in known_keys and not is_one_hot(label)):
        return []
    if known:
        return [name for name in first.headers if name in known_keys]
    ignored = ("id", "1", columns.chosen("group"))
    found = [name for name in first.headers if name not in ignored and is_one_hot(name)]
    return [] if found == [label] else found


def _from_columns(names: list[str], spellings: dict[str, str], record: Record) -> list[str] | None:
    marks = {name: _mark(record, name) for name in names}
    record.fields.taken.update(dict.fromkeys(names))
    if {*marks.values()} <= {"", _WITHHELD}:
        return None
    for name in (name for name in names if marks[name] not in _YES | _NO):
        raise InputError(
            f"{record.where}: the column {name!r} holds {marks[name][:40]!r}, but a label's column must hold 0 or 1. "
            "Fix the cell, or list the labels' columns in --label-column."
        )
    return [spellings.get(name, record.headers[name]) for name in names if marks[name] in _YES]


def _vector(cell: object) -> list[object]:
    return (parsed_list(cell) or []) if isinstance(cell, str) else as_items(cell)


def _cells_of(record: Record, names: list[str]) -> list[object]:
    """Return a row's label cells that are not blank, also from several columns of one name."""
    cells: list[object] = []
    for name in names:
        cell = record.fields[name]
        if isinstance(cell, Repeated):
            cells += [record.fields[key] for key in cell.keys_of_columns]
        else:
            cells.append(cell)
    return [cell for cell in cells if not is_blank(cell)]


def _separator_of(cells: list[object]) -> str:
    plain = "\n".join(cell for cell in cells if isinstance(cell, str) and not re.match(r"""\s*[\[({]['"]""", cell))
    # The label C# has no second part.
    patterns = {mark: r"\w#\w" if mark == "#" else re.escape(mark) for mark in SEPARATORS}
    return next((mark for mark in SEPARATORS if re.search(patterns[mark], plain)), ";")


def label_set_reader(records: list[Record], columns: Columns, known: list[str]) -> Callable[[Record], list[str] | None]:
    """A row's labels, or None if it is not yet labelled. `known` are a trained model's."""
    if names := _one_hot_columns(records, columns, known):
        return partial(_from_columns, names, {column_key(label): label for label in known})
    labelled = (record for record in records if columns.find("label", record.fields))
    cells = [cell for record in labelled for cell in _cells_of(record, columns.label_columns("label", record))]
    vectors = list(map(_vector, cells))
    has_one_length = len(set(map(len, vectors))) == 1 and len(vectors[0]) > 1
    is_multi_hot = has_one_length and all(item in (0, 1) for vector in vectors for item in vector)
    if is_multi_hot:
        columns.notes["labels as multi-hot vectors"] = None
    separator = _separator_of(cells)

    def labels_in(cell: object, record: Record) -> list[str] | None:
        if is_multi_hot:
            return [str(index) for index, item in enumerate(_vector(cell)) if item]
        if (labels := label_list(cell, record)) is not None:
            return labels
        parts = re.sub(r"(?s)^\[([^\]]*)\]$", r"\1", str(cell).strip()).split(separator)
        return list(filter(None, (class_label(part, record) for part in parts))) or None

    def labels_of(record: Record) -> list[str] | None:
        found = (labels_in(cell, record) for cell in _cells_of(record, columns.label_columns("label", record)))
        lists = [labels for labels in found if labels is not None]
        return list(dict.fromkeys(chain(*lists))) if lists else None

    return labels_of
