"""Records as a model's inputs: `text` and perhaps `text_pair` or `choices`, or `tokens`."""

import ast
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import Any, TypeVar

from ..base.tokenization_base import encodable
from .objects import as_record
from .records import USUAL_NAMES, Columns, Expect, Fields, Record, Repeated
from .sources import Source, plain_lines, read_records, split_sources
from .summary import Summary

T = TypeVar("T")
Example = dict[str, Any]
_TEXT_NAMES = {*USUAL_NAMES["context"], *USUAL_NAMES["tokens"]}
_QUOTED = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
# Since NumPy 2, a list of its scalars prints as [np.int64(1), np.True_].
_NUMPY_SCALAR = re.compile(rf"\bnp\.(?:\w+\((?P<value>{_QUOTED}|[\d.]+)\)|(?P<truth>True|False)_)")
_FLAGS = {"True": True, "true": True, "False": False, "false": False, "1.": 1, "0.": 0}


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


def as_text(value: Any, record: Record) -> str:
    if type(value) is str:
        return encodable(value)
    if isinstance(value, Repeated):
        raise value.refusal(record.where)
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, dict | list | bytes):
        raise record.form_error(f"expected a single value, not a {type(value).__name__}")
    return encodable(str(value))


def _flags(cell: str) -> list[Any] | None:
    """Return the items of a written list of truth values, or of floats that are all 0 or 1."""
    items = cell[1:-1].replace(",", " ").split()
    if items and all(item in _FLAGS for item in items):
        return [_FLAGS[item] for item in items]
    return None


def parsed_list(cell: str) -> list[Any] | None:
    """The items of a cell into which a Python, JSON or NumPy list was written."""
    cell = cell.strip()
    if not (cell.startswith("[") and cell.endswith("]")):
        return None
    cell = _NUMPY_SCALAR.sub(lambda match: match["value"] or match["truth"], cell)
    if (flags := _flags(cell)) is not None:
        return flags
    if not re.match(r"""\[\s*['"\[{(\d\]]""", cell):
        return None
    # NumPy leaves out the commas, and Python would then join the strings.
    if re.fullmatch(rf"\[\s*(({_QUOTED}|\d+)\s+)*({_QUOTED}|\d+)\s*\]", cell):
        cell = "[" + ",".join(match[0] for match in re.finditer(rf"{_QUOTED}|\d+", cell)) + "]"
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, RecursionError, MemoryError, TypeError):
            return list(parse(cell))
    return None


def as_items(value: Any) -> list[Any]:
    if isinstance(value, str):
        return items if (items := parsed_list(value)) is not None else value.split()
    return [] if value is None else list(value) if hasattr(value, "__len__") else [value]


def tokens_column(record: Record, columns: Columns) -> str | None:
    """Not a column of the same name that holds a count, a questionnaire's name, or an annotation tool's own tokens."""
    value = record.fields.get(name := columns.find("tokens", record.fields) or "")
    if isinstance(value, Repeated):
        return None
    if isinstance(value, str):
        return name if columns.chosen("tokens") or (name in ("tokens", "words") and not value.isdecimal()) else None
    return (
        name
        if name and hasattr(value, "__len__") and not any(isinstance(item, dict) for item in as_items(value))
        else None
    )


def _has_tags(fields: Fields, columns: Columns, text: str) -> bool:
    """A column called `label` may instead hold the whole text's class."""
    name = columns.find("tags", fields)
    if name not in ("label", "labels"):
        return name is not None
    return len(as_items(fields.get(name))) == len(as_items(fields.get(text))) > 1


def text_input(record: Record, columns: Columns, prefer_tokens: bool = False) -> Example:
    fields, name = record.fields, tokens_column(record, columns)
    is_tokens = name is not None and not isinstance(fields.get(name), str) and columns.chosen("tokens") is not None
    if name is not None and columns.chosen("tokens") is None:
        is_tokens = prefer_tokens or not any(isinstance(fields.get(one), str) for one in USUAL_NAMES["text"])
    elif name is not None and prefer_tokens and len(columns.named["text"]) == 1:
        # A text in a column that the user names is already split into tokens if there are tags for them.
        is_tokens |= _has_tags(fields, columns, name) or parsed_list(str(fields.get(name))) is not None
    if is_tokens:
        tokens = [as_text(token, record) for token in as_items(fields[str(name)])]
        return {"tokens": tokens} | ({"lines": record.lines} if record.lines else {})
    names, pair = columns.text_columns(record)
    if len(names) == 1 and pair is None:
        return {"text": as_text(fields[names[0]], record)}
    texts = [as_text(fields[name], record) for name in names]
    example = {"text": " ".join(filter(str.strip, texts)) if len(texts) > 1 else texts[0]}
    return example | ({"text_pair": as_text(fields[pair], record)} if pair else {})


def read_inputs(
    source: Source,
    columns: Columns,
    prefer_tokens: bool = False,
    split: str = "test",
    read: Callable[[Record, Columns], Example] | None = None,
    keeps_columns: bool = False,
    expect: Expect | None = None,
) -> Iterator[Example]:
    """Stream one example for every row, empty ones too, so that results line up with the source.

    With `keeps_columns`, each has the fields that were not read as `columns`.
    """
    records = read_records(source, columns, expect or ("words" if prefer_tokens else "text"), split)
    read = read or partial(text_input, prefer_tokens=prefer_tokens)
    return _examples(records, columns, read, keeps_columns, Summary(source, columns))


def _examples(
    records: Iterable[Record],
    columns: Columns,
    read: Callable[[Record, Columns], Example],
    keeps_columns: bool,
    summary: Summary,
) -> Iterator[Example]:
    headers = None  # Of a table whose rows need no look for their columns.
    text_column = ""
    other_columns: list[tuple[str, str]] = []
    for record in with_all_columns(records):
        if record.headers is headers and type(text := record.fields.get(text_column)) is str:
            summary.rows += 1
            others = {name: record.fields.get(key) for key, name in other_columns}
            yield {"text": text if text.isascii() else encodable(text), "columns": others}
            continue
        example = read(record, columns)
        summary.add(record)
        if keeps_columns and read is text_input and (only := _only_text_column(record, columns)):
            headers = record.headers
            text_column = only
            other_columns = [(key, name) for key, name in headers.items() if key != only]
        yield example | {"columns": record.other_columns()} if keeps_columns else example
    summary.say()


def _only_text_column(record: Record, columns: Columns) -> str | None:
    """Return the column from which a row's text was just read, if its table has no other that could serve."""
    taken = list(record.fields.taken)
    if len(taken) != 1 or not isinstance(record.fields.get(taken[0]), str) or taken[0] in USUAL_NAMES["tokens"]:
        return None
    is_settled = taken == ["text"] or columns.named["text"] or (record.fields.keys() & _TEXT_NAMES) <= {*taken}
    return taken[0] if is_settled else None


def input_batches(source: Source, columns: Columns, size: int) -> Iterator[list[Any]]:
    """`read_inputs` with `keeps_columns`, `size` at a time. Texts that have no other columns come as strings."""
    summary, items = Summary(source, columns), plain_lines(source, columns)
    is_list = isinstance(source, list | tuple) and split_sources(source)[0] is source
    if items is None and not (is_list or isinstance(source, Iterator)):
        yield from batched(read_inputs(source, columns, read=text_input, keeps_columns=True), size)
        return
    rows = iter(items or source)  # type: ignore[arg-type]
    for batch in batched(rows, size):
        if set(map(type, batch)) == {str}:
            yield [text if text.isascii() else encodable(text) for text in batch]
        else:
            records = (
                as_record(f"item {number}", row) for number, row in enumerate(chain(batch, rows), summary.rows + 1)
            )
            yield from batched(_examples(records, columns, text_input, True, summary), size)
            return
        summary.rows += len(batch)
    summary.say()


def with_all_columns(records: Iterable[Record]) -> Iterator[Record]:
    """JSON rows leave out a field that has no value, but the first row has to show the columns."""
    first = None
    for record in records:
        first = first or record
        if record.headers is first.headers and record.fields:  # The rows of a table.
            yield record
            continue
        is_bare = (
            not record.fields.keys() & _TEXT_NAMES and record.where.rpartition(",")[0] == first.where.rpartition(",")[0]
        )
        if record.headers and (
            record.fields.keys() < first.fields.keys() or (is_bare and first.fields.keys() & _TEXT_NAMES)
        ):
            record = record._replace(fields=Fields(dict.fromkeys(first.fields) | dict(record.fields.items())))
        yield record


def texts_of(example: Example) -> list[str]:
    if "tokens" in example:
        return [" ".join(example["tokens"])]
    return [example[name] for name in ("text", "text_pair") if name in example] + example.get("choices", [])


def read_texts(source: Source, columns: Columns, split: str = "train") -> Iterator[str]:
    """Stream raw text. Labels are never read."""
    for example in read_inputs(source, columns, split=split):
        yield from texts_of(example)
