"""The ways in which a table gives a text any number of labels."""

import re
from collections.abc import Callable
from functools import partial

from ..errors import InputError
from .examples import as_items, parsed_list
from .labelled import as_label, class_label, label_list
from .records import Columns, Record, column_key, is_blank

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
    if chosen or (label and label not in map(column_key, known) and not is_one_hot(label)):
        return []
    if known:
        return [name for name in first.headers if name in map(column_key, known)]
    found = [name for name in first.headers if name not in ("id", "1") and is_one_hot(name)]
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


def label_set_reader(records: list[Record], columns: Columns, known: list[str]) -> Callable[[Record], list[str] | None]:
    """A row's labels, or None if it is not yet labelled. `known` are a trained model's."""
    if names := _one_hot_columns(records, columns, known):
        return partial(_from_columns, names, {column_key(label): label for label in known})
    cells = [record.fields.get(columns.find("label", record.fields) or "") for record in records]
    vectors = [_vector(cell) for cell in cells if not is_blank(cell)]
    is_multi_hot = len({*map(len, vectors)}) == 1 < len(vectors[0]) and all(
        one in (0, 1) for row in vectors for one in row
    )
    columns.notes.update({"labels as multi-hot vectors": None} if is_multi_hot else {})
    plain = "\n".join(cell for cell in cells if isinstance(cell, str) and not re.match(r"""\s*[\[({]['"]""", cell))
    # The label C# has no second part.
    separator = next(
        (mark for mark in SEPARATORS if re.search(r"\w#\w" if mark == "#" else re.escape(mark), plain)), ";"
    )

    def labels_of(record: Record) -> list[str] | None:
        if is_blank(cell := record.fields[columns.require("label", record)]):
            return None
        if is_multi_hot:
            return [str(index) for index, one in enumerate(_vector(cell)) if one]
        if (labels := label_list(cell, record)) is not None:
            return labels
        parts = re.sub(r"(?s)^\[([^\]]*)\]$", r"\1", str(cell).strip()).split(separator)
        return list(dict.fromkeys(filter(None, (class_label(part, record) for part in parts)))) or None

    return labels_of
