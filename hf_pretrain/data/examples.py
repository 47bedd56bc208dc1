"""Records as a model's inputs: `text` and perhaps `text_pair` or `choices`, or `tokens`."""

import math
import re
from collections.abc import Iterator
from typing import Any

from ..base.tokenization_base import encodable
from ..errors import InputError
from .records import Columns, Record
from .sources import Source, read_records

Example = dict[str, Any]


def as_text(value: Any, record: Record) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, dict | list | bytes):
        raise InputError(f"{record.where}: expected a single value, not {type(value).__name__}. Check the column.")
    return encodable(str(value))


def as_items(value: Any, record: Record) -> list[Any]:
    if isinstance(value, str):
        if re.fullmatch(r"""\[['"].*['"]\]""", value, re.DOTALL):
            raise InputError(f"{record.where}: a list was saved as text. Use JSON Lines, or spaces between the items.")
        return value.split()
    return [] if value is None else list(value) if hasattr(value, "__len__") else [value]


def text_input(record: Record, columns: Columns, prefer_tokens: bool = False) -> Example:
    fields = record.fields
    text_name, tokens_name = columns.find("text", fields), columns.find("tokens", fields)
    if tokens_name is not None and (text_name is None or prefer_tokens or isinstance(fields[text_name], list)):
        tokens = [as_text(token, record) for token in as_items(fields[tokens_name], record)]
        return {"tokens": tokens} | ({"lines": record.lines} if record.lines else {})
    example = {"text": as_text(fields[columns.require("text", record)], record)}
    if (pair_name := columns.find("text_pair", fields)) not in (None, text_name):
        example["text_pair"] = as_text(fields[str(pair_name)], record)
    return example


def read_inputs(
    source: Source, columns: Columns, prefer_tokens: bool = False, split: str = "test"
) -> Iterator[Example]:
    """Stream one example for every row, empty ones too, so that results line up with the source."""
    for record in read_records(source, columns, "text", split):
        yield text_input(record, columns, prefer_tokens)


def texts_of(example: Example) -> list[str]:
    if "tokens" in example:
        return [" ".join(example["tokens"])]
    return [example[name] for name in ("text", "text_pair") if name in example] + example.get("choices", [])


def read_texts(source: Source, columns: Columns, split: str = "train") -> Iterator[str]:
    """Stream raw text. Labels are never read."""
    for example in read_inputs(source, columns, split=split):
        yield from texts_of(example)
