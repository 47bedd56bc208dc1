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
from .records import Columns, Expect, Record


class _Decimal(float):
    """Prints as it was written, in case it is a text."""

    def __init__(self, written: str) -> None:
        self._written = written

    def __str__(self) -> str:
        return self._written


def _parse_json(text: str, path: Path, first_line: int) -> Any:
    try:
        return json.loads(text, parse_float=_Decimal, strict=False)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise InputError(f"{path}, line {line}: not valid JSON ({error.msg}). Write one object per line.") from None
    except (RecursionError, ValueError):
        raise InputError(
            f"{path}, line {first_line}: JSON nested too deeply, or a number too long. Flatten it."
        ) from None


def read_json(path: Path, columns: Columns, expect: Expect) -> Iterator[Record]:
    """Yield the rows of JSON Lines, of one array of objects, or of one object around such an array."""
    is_json = extension(path) == ".json"
    is_one_line = is_json and len(list(islice(filter(str.strip, read_lines(path, columns.encoding)), 2))) == 1
    lines = enumerate(read_lines(path, columns.encoding), 1)
    for number, line in lines:
        if re.match(r"\s*(\[\s*(\{|$)|\{\s*$)", line) or (is_json and line.lstrip().startswith("[")):
            value = _parse_json(line + "".join(rest for _, rest in lines), path, number)
            rows = value if isinstance(value, list) else _rows_inside(value, path, columns) or [value]
        elif line.strip():
            value = _parse_json(line.rstrip(), path, number)
            rows = []
            if is_json:
                rows = _rows_inside(value, path, columns) if is_one_line else _wrapped_rows(value)
            if not rows:
                yield as_record(f"{path}, line {number}", value)
        else:
            continue
        yield from (as_record(f"{path}, item {index}", row) for index, row in enumerate(rows, 1))


def _wrapped_rows(value: object) -> list[Any]:
    """Return the rows inside one of the wrappers that spaCy's annotators, many APIs and pandas write."""
    if not isinstance(value, dict):
        return []
    if value.keys() <= {"classes", "annotations"}:
        return list(filter(None, value.get("annotations", ())))
    if value.keys() <= {"data", "schema", "version"} and isinstance(value.get("data"), list):
        return value["data"]
    if all(isinstance(column, dict) and all(map(str.isdecimal, column)) for column in value.values()):
        return [{name: value[name].get(row) for name in value} for row in next(iter(value.values()), ())]
    return []


def _is_list_of_objects(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)


def _rows_inside(value: object, path: Path, columns: Columns) -> list[Any]:
    """Return the rows of a file that is one object around them, or none if that object is itself a row."""
    if (rows := _wrapped_rows(value)) or not isinstance(value, dict):
        return rows
    keys = [key for key, inner in value.items() if _is_list_of_objects(inner)]
    is_label_studio_task = isinstance(value.get("data"), dict)
    if is_label_studio_task or has_text_name([key for key in value if key not in keys], columns):
        return []
    if len(keys) > 1:
        keys = [key for key in keys if has_text_name(list(value[key][0]), columns)] or keys
    if len(keys) > 1:
        raise InputError(
            f"{path}: several keys hold rows ({', '.join(map(repr, keys))}). Save the list to read as its own file."
        )
    if not keys:
        return []
    columns.notes[f"the rows under {keys[0]!r}"] = None
    return value[keys[0]]
