"""Records as a model's inputs: `text` and perhaps `text_pair` or `choices`, or `tokens`."""

import ast
import heapq
import json
import math
import random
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
InputReader = Callable[[Record, Columns], Example]
LITERAL_ERRORS = (ValueError, SyntaxError, RecursionError, MemoryError, TypeError)  # Of `ast.literal_eval`.
_TEXT_NAMES = {*USUAL_NAMES["context"], *USUAL_NAMES["tokens"]}
_QUOTED = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
# Since NumPy 2, a list of its scalars prints as [np.int64(1), np.True_].
_NUMPY_SCALAR = re.compile(rf"\bnp\.(?:\w+\((?P<value>{_QUOTED}|[\d.]+)\)|(?P<truth>True|False)_)")
_START_OF_LIST = re.compile(r"""\[\s*['"\[{(\d\]]""")
_ARRAY_ITEM = re.compile(rf"{_QUOTED}|\d+")
_ARRAY_WITHOUT_COMMAS = re.compile(rf"\[\s*(({_ARRAY_ITEM.pattern})\s+)*({_ARRAY_ITEM.pattern})\s*\]")
_FLAGS = {"True": True, "true": True, "False": False, "false": False, "1.": 1, "0.": 0}


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Yield lists of `size` items, of which the last may be shorter."""
    iterator = iter(items)
    while True:
        batch = list(islice(iterator, size))
        if not batch:
            return
        yield batch


def random_sample(items: Iterable[T], size: int, seed: int) -> list[T]:
    """Return at most `size` items in random order. This takes one pass, and holds no more than the sample."""
    rng = random.Random(seed)
    return heapq.nsmallest(size, items, key=lambda _: rng.random())


def as_text(value: object, record: Record) -> str:
    """Return a single value as a text, which is empty for a missing one. `record` is for the errors."""
    if type(value) is str:
        return encodable(value)
    if isinstance(value, Repeated):
        raise value.refusal(record.where)
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, dict | list | bytes):
        raise record.form_error(f"expected a single value, not a {type(value).__name__}")
    return encodable(str(value))


def _parsed_flags(cell: str) -> list[Any] | None:
    """Return the items of a written list of truth values, or of floats that are all 0 or 1."""
    items = cell[1:-1].replace(",", " ").split()
    if items and all(item in _FLAGS for item in items):
        return [_FLAGS[item] for item in items]
    return None


def parsed_list(cell: str) -> list[Any] | None:
    """Return the items of a cell into which a Python, JSON or NumPy list was written, or None for any other."""
    cell = cell.strip()
    if not (cell.startswith("[") and cell.endswith("]")):
        return None
    cell = _NUMPY_SCALAR.sub(lambda match: match["value"] or match["truth"], cell)
    flags = _parsed_flags(cell)
    if flags is not None:
        return flags
    if not _START_OF_LIST.match(cell):
        return None
    # NumPy leaves out the commas, and Python would then join the strings.
    if _ARRAY_WITHOUT_COMMAS.fullmatch(cell):
        cell = "[" + ",".join(_ARRAY_ITEM.findall(cell)) + "]"
    for parse in (json.loads, ast.literal_eval):
        with suppress(*LITERAL_ERRORS):
            return list(parse(cell))
    return None


def as_items(value: Any) -> list[Any]:
    """Return a cell as a list. A string gives the list that is written in it, or else its words."""
    if isinstance(value, str):
        items = parsed_list(value)
        if items is None:
            return value.split()
        return items
    if value is None:
        return []
    if hasattr(value, "__len__"):
        return list(value)
    return [value]


def tokens_column(record: Record, columns: Columns) -> str | None:
    """Return the column that may hold a row's tokens, or None.

    A column of the same name is passed over if it holds a count, a questionnaire's name, or an annotation tool's own
    tokens.
    """
    name = columns.find("tokens", record.fields)
    if name is None:
        return None
    value: Any = record.fields.get(name)
    if isinstance(value, str):
        if columns.chosen("tokens") or (name in ("tokens", "words") and not value.isdecimal()):
            return name
        return None
    if isinstance(value, Repeated) or not hasattr(value, "__len__"):
        return None
    if any(isinstance(item, dict) for item in value):
        return None
    return name


def text_input(record: Record, columns: Columns, prefer_tokens: bool = False) -> Example:
    """Return a row's `tokens`, or its `text` and any `text_pair`. `prefer_tokens` decides for a row that has both."""
    fields = record.fields
    tokens_name = tokens_column(record, columns)
    if tokens_name is not None and _takes_tokens(fields, tokens_name, columns, prefer_tokens):
        tokens = [as_text(token, record) for token in as_items(fields[tokens_name])]
        if record.lines:
            return {"tokens": tokens, "lines": record.lines}
        return {"tokens": tokens}

    names, pair_name = columns.text_columns(record)
    if len(names) == 1:
        text = as_text(fields[names[0]], record)
    else:
        parts = [as_text(fields[name], record) for name in names]
        text = " ".join(part for part in parts if part.strip())
    if pair_name:
        return {"text": text, "text_pair": as_text(fields[pair_name], record)}
    return {"text": text}


def _takes_tokens(fields: Fields, name: str, columns: Columns, prefer_tokens: bool) -> bool:
    """Return whether a row's input is the tokens in its column `name`, and not a text."""
    if columns.chosen("tokens") is None:
        return prefer_tokens or not any(isinstance(fields.get(usual), str) for usual in USUAL_NAMES["text"])
    cell = fields.get(name)
    if not isinstance(cell, str):
        return True
    if not prefer_tokens or len(columns.named["text"]) > 1:
        return False
    # A text in a column that the user names is already split into tokens if there are tags for them.
    return _has_tags(fields, columns, cell) or parsed_list(cell) is not None


def _has_tags(fields: Fields, columns: Columns, text: str) -> bool:
    """Return whether a row has tags for `text`. A column called `label` may instead hold the whole text's class."""
    name = columns.find("tags", fields)
    if name not in ("label", "labels"):
        return name is not None
    n_tags = len(as_items(fields.get(name)))
    return n_tags > 1 and n_tags == len(as_items(text))


def texts_of(example: Example) -> list[str]:
    """Return an example's text, second text and choices, or its tokens joined into one text."""
    if "tokens" in example:
        return [" ".join(example["tokens"])]
    texts = [example[name] for name in ("text", "text_pair") if name in example]
    return texts + example.get("choices", [])


def read_texts(source: Source, columns: Columns, split: str = "train") -> Iterator[str]:
    """Stream raw text. Labels are never read."""
    for example in read_inputs(source, columns, split=split):
        yield from texts_of(example)


def read_inputs(
    source: Source,
    columns: Columns,
    prefer_tokens: bool = False,
    split: str = "test",
    read: InputReader | None = None,
    keeps_columns: bool = False,
    expect: Expect | None = None,
) -> Iterator[Example]:
    """Stream one example for every row, empty ones too, so that results line up with the source.

    With `keeps_columns`, each has the fields that were not read as `columns`.
    """
    if expect is None:
        expect = "words" if prefer_tokens else "text"
    if read is None:
        read = partial(text_input, prefer_tokens=prefer_tokens)
    records = read_records(source, columns, expect, split)
    summary = Summary(source, columns)
    if keeps_columns:
        return _examples_with_columns(records, columns, read, summary)
    return _examples(records, columns, read, summary)


def _examples(records: Iterable[Record], columns: Columns, read: InputReader, summary: Summary) -> Iterator[Example]:
    """Yield each record's example, and at the end say what was read."""
    for record in with_all_columns(records):
        example = read(record, columns)
        summary.add(record)
        yield example
    summary.say()


def _examples_with_columns(
    records: Iterable[Record], columns: Columns, read: InputReader, summary: Summary
) -> Iterator[Example]:
    """Yield each record's example with its other fields as `columns`, and at the end say what was read."""
    # Once a table has shown its only text column, its later rows need no look for their columns.
    settled_headers = None
    text_column = ""
    other_headers: list[tuple[str, str]] = []
    for record in with_all_columns(records):
        if record.headers is settled_headers:
            text = record.fields.get(text_column)
            if type(text) is str:
                if not text.isascii():
                    text = encodable(text)
                summary.rows += 1
                yield {"text": text, "columns": {name: record.fields.get(key) for key, name in other_headers}}
                continue

        example = read(record, columns)
        summary.add(record)
        if read is text_input:
            only_column = _only_text_column(record, columns)
            if only_column:
                settled_headers = record.headers
                text_column = only_column
                other_headers = [(key, name) for key, name in record.headers.items() if key != only_column]
        yield example | {"columns": record.other_columns()}
    summary.say()


def _only_text_column(record: Record, columns: Columns) -> str | None:
    """Return the column from which a row's text was just read, if its table has no other that could serve."""
    if len(record.fields.taken) != 1:
        return None
    [name] = record.fields.taken
    if not isinstance(record.fields.get(name), str) or name in USUAL_NAMES["tokens"]:
        return None
    if name == "text" or columns.named["text"]:
        return name
    rivals = (record.fields.keys() & _TEXT_NAMES) - {name}
    return None if rivals else name


def input_batches(source: Source, columns: Columns, size: int) -> Iterator[list[Any]]:
    """Yield what `read_inputs` gives with `keeps_columns`, `size` at a time.

    Texts that have no other columns come as strings, which spares the cost of records.
    """
    rows = _bare_rows(source, columns)
    if rows is None:
        yield from batched(read_inputs(source, columns, read=text_input, keeps_columns=True), size)
        return

    summary = Summary(source, columns)
    for batch in batched(rows, size):
        if set(map(type, batch)) != {str}:
            # From this batch on, every row is read as a record.
            remaining = enumerate(chain(batch, rows), summary.rows + 1)
            records = (as_record(f"item {number}", row) for number, row in remaining)
            yield from batched(_examples_with_columns(records, columns, text_input, summary), size)
            return
        # `encodable` would leave ASCII as it is, but a call for each text is slow.
        yield [text if text.isascii() else encodable(text) for text in batch]
        summary.rows += len(batch)
    summary.say()


def _bare_rows(source: Source, columns: Columns) -> Iterator[Any] | None:
    """Return the lines of a plain file, or the items of a list or an iterator. Any other source gives None."""
    lines = plain_lines(source, columns)
    if lines is not None:
        return lines
    if isinstance(source, Iterator):
        return iter(source)
    # A list of locations is split into them, and a list of rows stays whole.
    if isinstance(source, list | tuple) and split_sources(source)[0] is source:
        return iter(source)
    return None


def with_all_columns(records: Iterable[Record]) -> Iterator[Record]:
    """Yield the records, with None in the fields that a JSON row leaves out. The first row has to show the columns."""
    first = None
    for record in records:
        if first is None:
            first = record
        if record.headers is first.headers and record.fields:  # The rows of a table.
            yield record
        elif record.headers and _lacks_fields(record, first):
            fields = Fields(dict.fromkeys(first.fields))
            fields.update(record.fields.items())
            yield record._replace(fields=fields)
        else:
            yield record


def _lacks_fields(record: Record, first: Record) -> bool:
    """Return whether a row has only some of the first row's fields, or none for the text that its file's rows have."""
    if record.fields.keys() < first.fields.keys():
        return True
    if not _TEXT_NAMES.isdisjoint(record.fields) or _TEXT_NAMES.isdisjoint(first.fields):
        return False
    file, _, _ = record.where.rpartition(",")
    first_file, _, _ = first.where.rpartition(",")
    return file == first_file
