"""The classes that a user names, each with any description."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path

from .._files import extension, read_lines
from ..errors import InputError
from .examples import as_text
from .formats import DATA_ENDINGS
from .labelled import as_label
from .records import TABLE_LABEL_NAMES, Columns, Fields, Record, column_key, is_blank
from .sources import read_records

ClassList = str | os.PathLike[str] | Sequence[str | int] | Mapping[str, str | None]
Classes = Mapping[str, str]  # The description of each class, which may be empty.

_NAME_COLUMNS = ("name", "names", "classes", "class name", "categories", "topic", *TABLE_LABEL_NAMES)
_DESCRIPTION_COLUMNS = ("description", "descriptions", "definition", "meaning")
_MARKDOWN_FENCE = "```"
_FEWEST_CLASSES = 2
_MOST_SHOWN = 5
_USUAL_COLUMNS = 2  # A name and a description.


def read_classes(given: ClassList) -> Classes:
    """Return the classes of a list with commas, of a file, or of a list or a dict in Python."""
    place = Record("--classes", Fields())
    classes: dict[str, str] = {}
    for written_name, description in _entries(given):
        name = as_label(written_name, place)
        if name in classes:
            raise InputError(f"--classes has {name!r} twice. Give each class once.")
        if name:
            classes[name] = as_text(description, place).strip()
    if len(classes) < _FEWEST_CLASSES:
        raise InputError(
            f"--classes gives {len(classes)} class(es), and a classifier needs two or more. "
            "Write their names with commas between, or give a file that has one on each line."
        )
    return classes


def _entries(given: ClassList) -> Iterable[tuple[object, object]]:
    if isinstance(given, Mapping):
        return given.items()
    if not isinstance(given, str | os.PathLike):
        return [(name, None) for name in given]
    written = os.fspath(given)
    if "," in written and not os.path.isfile(os.path.expanduser(written)):
        return [(name, None) for name in written.split(",")]
    path = Path(written).expanduser()
    if not os.path.isfile(path):
        raise InputError(f"--classes is {written!r}, which is neither a file nor several names with commas between.")
    return _entries_of_rows(_without_title(_rows_of(path)), path)


def _rows_of(path: Path) -> list[list[object]]:
    """Return a file's rows of cells, with any header."""
    if extension(path) not in DATA_ENDINGS:
        lines = [line.rstrip("\n") for line in read_lines(path, None) if line.strip()]
        return [list(line.split("\t")) for line in lines if not line.startswith(_MARKDOWN_FENCE)]
    records = [record for record in read_records(path, Columns(header=False), "labels") if record.fields]
    rows = [list(record.fields.values()) for record in records]
    has_named_fields = bool(records) and not all(name.isdecimal() for name in records[0].fields)
    if not has_named_fields:
        return rows
    names = list(dict.fromkeys(name for record in records for name in record.fields))
    return [list(names), *([record.fields.get(name) for name in names] for record in records)]


def _without_title(rows: list[list[object]]) -> list[list[object]]:
    """Return the rows from one that can only be a header, since it names both columns; or else all of them."""
    for number, row in enumerate(rows):
        keys = set(map(column_key, row))
        if not keys.isdisjoint(_NAME_COLUMNS) and not keys.isdisjoint(_DESCRIPTION_COLUMNS):
            return rows[number:]
        if sum(not is_blank(cell) for cell in row) > 1:
            break
    return rows


def _entries_of_rows(rows: list[list[object]], path: Path) -> Iterator[tuple[object, object]]:
    header = [column_key(cell) for cell in rows[0]] if rows else []
    name_column = next((header.index(name) for name in _NAME_COLUMNS if name in header), None)
    description_column = next((header.index(name) for name in _DESCRIPTION_COLUMNS if name in header), None)
    has_header = name_column is not None or description_column is not None
    if name_column is None and len(header) > _USUAL_COLUMNS:
        raise InputError(
            f"{path} has {len(header)} columns. Call the classes' column `name`, and any other `description`."
        )
    if name_column is None:
        name_column = 1 if description_column == 0 else 0
    if description_column is None and len(header) <= _USUAL_COLUMNS:
        description_column = 1 - name_column
    for row in rows[has_header:]:
        cells = dict(enumerate(row))
        yield cells.get(name_column), None if description_column is None else cells.get(description_column)


def refuse_other_labels(labels: Iterable[str], classes: Classes) -> None:
    """Raise if a label is not one of the classes."""
    others = [label for label in labels if label not in classes]
    if others:
        shown = [f"{label!r} (the nearest name is {nearest_name(label, classes)!r})" for label in others[:_MOST_SHOWN]]
        raise InputError(
            f"{len(others):,} label(s) are not among --classes: {', '.join(shown)}. Correct them, or add them there."
        )


def nearest_name(label: str, names: Iterable[str]) -> str:
    """Return the name that is spelt most like a label, whatever their case."""
    by_spelling = {name.casefold(): name for name in names}
    [nearest] = get_close_matches(label.casefold(), by_spelling, n=1, cutoff=0)
    return by_spelling[nearest]
