"""Rows that are already Python objects, from JSON, Parquet, a dataset or a program, as records."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ..errors import InputError
from .annotations import flattened
from .records import Fields, Record, column_key

_MISSING_TYPES = ("NoneType", "NaTType", "NAType")


def _is_missing(value: object) -> bool:
    """Return whether a value is None, or one of pandas' three ways to say so: NaN, NaT and NA."""
    if isinstance(value, float):
        return math.isnan(value)
    return type(value).__name__ in _MISSING_TYPES


def as_record(where: str, row: Any) -> Record:
    """Return a row as a record. A mapping keeps its fields, a string is a text, and a list is a sentence's tokens."""
    if isinstance(row, str):
        return Record(where, Fields({"text": row}))
    if isinstance(row, list | tuple) and _is_spacy_example(row):
        text, annotations = row
        row = {"text": text, **annotations}
    elif isinstance(row, list):
        return Record(where, Fields({"tokens": row}))
    elif _is_missing(row):
        return Record(where, Fields({"text": None}))
    elif not hasattr(row, "items"):
        raise InputError(f'{where}: expected a text or an object such as {{"text": ...}}, not {type(row).__name__}.')

    fields = Fields()
    headers = {}
    for name, value in flattened(row).items():
        key = column_key(name)
        headers[key] = str(name)
        fields[key] = None if _is_missing(value) else value
    return Record(where, fields, headers)


def _is_spacy_example(row: list[object] | tuple[object, ...]) -> bool:
    """Return whether a row is a pair of a text and its annotations, as spaCy's training examples are."""
    return len(row) == 2 and isinstance(row[0], str) and isinstance(row[1], dict)


def read_object(data: Any, split: str) -> Iterator[Record]:
    """Return the records of a dataset, a data frame, a dict of splits or of columns, or any other iterable of rows."""
    if isinstance(data, dict):
        data = _rows_of_dict(data, split)
    if hasattr(data, "features"):
        return with_label_names(data, data.features, "the dataset")
    if hasattr(data, "iterrows"):
        data = data.to_dict("records")
    return (as_record(f"item {number}", row) for number, row in enumerate(data, 1))


def _rows_of_dict(data: dict[str, Any], split: str) -> Iterable[Any]:
    """Return one split of a dict of splits, or the rows of a dict of columns."""
    if split in data:
        return data[split]
    are_lists = all(isinstance(column, list) for column in data.values())
    if not are_lists or len({len(column) for column in data.values()}) != 1:
        raise InputError(f"Expected a {split!r} split or columns of equal length, but got the keys {list(data)}.")
    rows = zip(*data.values(), strict=True)
    return [dict(zip(data, cells, strict=True)) for cells in rows]


def with_label_names(
    rows: Iterable[dict[str, Any]], features: Mapping[str, object] | None, origin: str
) -> Iterator[Record]:
    """Yield the rows of a `datasets` table as records, with class numbers replaced by their names."""
    class_names = _class_names_by_column(features or {})
    for number, row in enumerate(rows, 1):
        labels = {column: _label_name(row[column], names) for column, names in class_names.items()}
        yield as_record(f"{origin}, row {number}", row | labels)


def _class_names_by_column(features: Mapping[str, object]) -> dict[str, list[str]]:
    """Return the class names of each column that holds a `ClassLabel`, or a list of them."""
    class_names = {}
    for column, feature in features.items():
        item_feature = getattr(feature, "feature", feature)
        names = getattr(item_feature, "names", None)
        if names:
            class_names[column] = names
    return class_names


def _label_name(value: int | list[Any] | None, names: list[str]) -> str | list[Any] | None:
    """Return the name of a class number, or of each in a list. -1 means no label."""
    if isinstance(value, list):
        return [_label_name(item, names) for item in value]
    if value is None or value < 0:
        return None
    return names[value]
