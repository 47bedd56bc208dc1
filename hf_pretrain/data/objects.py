"""Rows that are already Python objects, from JSON, Parquet, a dataset or a program, as records."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

from ..errors import InputError
from .annotations import flattened
from .records import Fields, Record, column_key


def _is_missing(value: object) -> bool:
    """pandas has three ways to say so."""
    return math.isnan(value) if isinstance(value, float) else type(value).__name__ in ("NoneType", "NaTType", "NAType")


def as_record(where: str, row: Any) -> Record:
    """A mapping keeps its fields; a string is a text; a list of strings is a sentence's tokens."""
    if isinstance(row, list | tuple) and len(row) == 2 and isinstance(row[0], str) and isinstance(row[1], dict):
        row = {"text": row[0], **row[1]}  # spaCy's training examples.
    if isinstance(row, str | list) or _is_missing(row):
        return Record(where, Fields({"tokens" if isinstance(row, list) else "text": None if _is_missing(row) else row}))
    if not hasattr(row, "items"):
        raise InputError(f'{where}: expected a text or an object such as {{"text": ...}}, not {type(row).__name__}.')
    row = flattened(row)
    headers = {column_key(name): str(name) for name in row.keys()}  # noqa: SIM118 (a pandas row iterates over values)
    values = (None if _is_missing(value) else value for _, value in row.items())
    return Record(where, Fields(zip(map(column_key, row.keys()), values, strict=True)), headers)


def with_label_names(rows: Iterable[dict[str, Any]], features: Any, origin: str) -> Iterator[Record]:
    """Rows of a `datasets` table, with class numbers replaced by their names. -1 means no label."""
    classes = {
        column: names
        for column, feature in (features or {}).items()
        if (names := getattr(getattr(feature, "feature", feature), "names", None))
    }

    def name(value: Any, names: list[str]) -> Any:
        if isinstance(value, list):
            return [name(item, names) for item in value]
        return None if value is None or value < 0 else names[value]

    for number, row in enumerate(rows, 1):
        yield as_record(f"{origin}, row {number}", row | {key: name(row[key], names) for key, names in classes.items()})
