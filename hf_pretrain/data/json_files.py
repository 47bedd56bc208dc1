"""JSON and JSON Lines. pandas would turn `17` into `17.0` where another row lacks it, so this uses `json`."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from .._files import extension, read_lines
from ..errors import InputError
from .headers import has_text_name
from .objects import as_record
from .records import Columns, Record

JSON_ENDINGS = (".jsonl", ".ndjson", ".json")
# A line that opens an array of objects, or that holds only the first bracket or brace of an indented value.
_START_OF_DOCUMENT = re.compile(r"\s*(\[\s*(\{|$)|\{\s*$)")


class _WrittenFloat(float):
    """This number prints as it was written, in case it is a text."""

    def __init__(self, written: str) -> None:
        self._written = written

    def __str__(self) -> str:
        return self._written


_DECODER = json.JSONDecoder(parse_float=_WrittenFloat, strict=False)  # `json.loads` would build one for each line.


def read_json(path: Path, columns: Columns) -> Iterator[Record]:
    """Yield the rows of JSON Lines, of one array of objects, or of one object around such an array."""
    is_dot_json = extension(path) == ".json"
    is_whole_in_one_line = is_dot_json and _has_one_filled_line(path, columns.encoding)
    lines = enumerate(read_lines(path, columns.encoding), 1)
    for number, line in lines:
        if not line.strip():
            continue
        if _START_OF_DOCUMENT.match(line) or (is_dot_json and line.lstrip().startswith("[")):
            rest = "".join(later_line for _, later_line in lines)
            document = _parse_json(line + rest, path, number)
            yield from _item_records(_rows_of_document(document, path, columns), path)
            return

        value = _parse_json(line.rstrip(), path, number)
        inner_rows = []
        if is_whole_in_one_line:
            inner_rows = _rows_inside(value, path, columns)
        elif is_dot_json:
            inner_rows = _wrapped_rows(value)
        if inner_rows:
            yield from _item_records(inner_rows, path)
        else:
            yield as_record(f"{path}, line {number}", value)


def _has_one_filled_line(path: Path, encoding: str | None) -> bool:
    filled_lines = filter(str.strip, read_lines(path, encoding))
    first_two = list(islice(filled_lines, 2))
    return len(first_two) == 1


def _parse_json(text: str, path: Path, first_line: int) -> Any:
    """Return the value of `text`, which starts on line `first_line` of the file."""
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise InputError(f"{path}, line {line}: not valid JSON ({error.msg}). Write one object per line.") from None
    except (RecursionError, ValueError):
        raise InputError(
            f"{path}, line {first_line}: JSON nested too deeply, or a number too long. Flatten it."
        ) from None


def _item_records(rows: list[Any], path: Path) -> Iterator[Record]:
    for number, row in enumerate(rows, 1):
        yield as_record(f"{path}, item {number}", row)


def _rows_of_document(document: object, path: Path, columns: Columns) -> list[Any]:
    """Return the items of an array, or the rows inside an object, or else that object as the only row."""
    if isinstance(document, list):
        return document
    return _rows_inside(document, path, columns) or [document]


def _rows_inside(value: object, path: Path, columns: Columns) -> list[Any]:
    """Return the rows of a file that is one object around them, or none if that object is itself a row."""
    if not isinstance(value, dict):
        return []
    rows = _wrapped_rows(value)
    if rows:
        return rows

    keys = [key for key, inner in value.items() if _is_list_of_objects(inner)]
    other_keys = [key for key in value if key not in keys]
    is_label_studio_task = isinstance(value.get("data"), dict)
    if not keys or is_label_studio_task or has_text_name(other_keys, columns):
        return []
    keys_with_texts = [key for key in keys if has_text_name(list(value[key][0]), columns)]
    keys = keys_with_texts or keys
    if len(keys) > 1:
        raise InputError(
            f"{path}: several keys hold rows ({', '.join(map(repr, keys))}). Save the list to read as its own file."
        )
    columns.note(f"the rows under {keys[0]!r}")
    return value[keys[0]]


def _is_list_of_objects(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)


def _wrapped_rows(value: object) -> list[Any]:
    """Return the rows inside one of the wrappers that spaCy's annotators, many APIs and pandas write."""
    if not isinstance(value, dict):
        return []
    if value.keys() <= {"classes", "annotations"}:
        return [row for row in value.get("annotations", ()) if row]
    if value.keys() <= {"data", "schema", "version"} and isinstance(value.get("data"), list):
        return value["data"]
    if all(map(_is_pandas_column, value.values())):
        row_numbers = next(iter(value.values()))
        return [{name: column.get(number) for name, column in value.items()} for number in row_numbers]
    return []


def _is_pandas_column(value: object) -> bool:
    """Return whether a value is an object of cells under their row numbers, as `DataFrame.to_json` writes."""
    return isinstance(value, dict) and all(map(str.isdecimal, value))
