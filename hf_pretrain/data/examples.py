"""Records as examples with standard columns: `text`, `text_pair` and `label`, or `tokens` and `tags`."""

import logging
import math
import random
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from datasets import Dataset

from ..errors import InputError
from ..models.tokenization_base import encodable
from .records import Columns, Record
from .sources import Source, describe, read_records

logger = logging.getLogger(__name__)

Example = dict[str, Any]


def _text(value: Any, record: Record) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, dict | list | bytes):
        raise InputError(f"{record.where}: expected a single value, not {type(value).__name__}. Check the column.")
    return encodable(str(value))


def _label(value: Any, record: Record) -> str:
    """`1`, `1.0` and `"1"` are one label, as are `pos` and `pos `."""
    label = _text(value, record).strip()
    if label in ("True", "TRUE", "False", "FALSE"):
        return label.lower()
    if re.fullmatch(r"-?\d(\.\d+)?[eE][-+]\d\d", label) and float(label).is_integer():
        return str(int(float(label)))
    whole = re.fullmatch(r"(-?\d+)(?:[.,]0{1,2})?", label)
    return unicodedata.normalize("NFKC", whole[1]) if whole else label


def _items(value: Any, record: Record) -> list[Any]:
    if isinstance(value, str):
        if re.fullmatch(r"""\[['"].*['"]\]""", value, re.DOTALL):
            raise InputError(f"{record.where}: a list was saved as text. Use JSON Lines, or spaces between the items.")
        return value.split()
    return [] if value is None else list(value) if hasattr(value, "__len__") else [value]


def _input(record: Record, columns: Columns, prefer_tokens: bool) -> Example:
    fields = record.fields
    text_name, tokens_name = columns.find("text", fields), columns.find("tokens", fields)
    if tokens_name is not None and (text_name is None or prefer_tokens or isinstance(fields[text_name], list)):
        return {"tokens": [_text(token, record) for token in _items(fields[tokens_name], record)]}
    example = {"text": _text(fields[columns.require("text", record)], record)}
    if (pair_name := columns.find("text_pair", fields)) not in (None, text_name):
        example["text_pair"] = _text(fields[str(pair_name)], record)
    return example


def read_inputs(source: Source, columns: Columns, prefer_tokens: bool = False) -> Iterator[Example]:
    """Stream one example for every row, empty ones too, so that results line up with the source."""
    for record in read_records(source, columns, "text", "test"):
        yield _input(record, columns, prefer_tokens)


def texts_of(example: Example) -> list[str]:
    if "tokens" in example:
        return [" ".join(example["tokens"])]
    return [example[name] for name in ("text", "text_pair") if name in example]


def read_texts(source: Source, columns: Columns, split: str = "train") -> Iterator[str]:
    """Stream raw text. Labels are never read."""
    for record in read_records(source, columns, "text", split):
        yield from texts_of(_input(record, columns, prefer_tokens=False))


def _classified(record: Record, columns: Columns, is_first: bool) -> Example | None:
    # JSON rows leave out a field that has no value, but the first row has to show the columns.
    if not is_first and None in (
        columns.find("label", record.fields),
        columns.find("text", record.fields) or columns.find("tokens", record.fields),
    ):
        return None
    example = dict(zip(("text", "text_pair"), texts_of(_input(record, columns, prefer_tokens=False)), strict=False))
    label = _label(record.fields[columns.require("label", record)], record)
    return example | {"label": label} if label and example["text"].strip() else None


def _tagged(record: Record, columns: Columns, is_first: bool) -> Example | None:
    role = "text" if columns.find("tokens", record.fields) is None and columns.find("text", record.fields) else "tokens"
    tokens = [_text(token, record) for token in _items(record.fields[columns.require(role, record)], record)]
    tags = [_label(tag, record) for tag in _items(record.fields[columns.require("tags", record)], record)]
    if not tokens or not any(tags):
        return None
    if len(tokens) != sum(map(bool, tags)) or len(tokens) != len(tags):
        raise InputError(f"{record.where}: {len(tokens)} tokens but {sum(map(bool, tags))} tags. Give each token one.")
    return {"tokens": tokens, "tags": tags}


def load_labelled(source: Source, task: str, columns: Columns | None = None, split: str = "train") -> Dataset:
    """All the labelled examples of `source`. Rows without text or without a label are left out and counted."""
    columns, is_tagging = columns or Columns(), task == "tagging"
    examples: list[Example] = []
    incomplete = []
    for index, record in enumerate(read_records(source, columns, "tags" if is_tagging else "labels", split)):
        example = (_tagged if is_tagging else _classified)(record, columns, index == 0)
        if example is None:
            incomplete.append(record.where)
            continue
        if examples and example.keys() != examples[0].keys():
            raise InputError(f"{record.where}: some rows have a second text and some do not. Use one form throughout.")
        examples.append(example)
    if not examples:
        raise InputError(f"{describe(source)}: no row has both a text and a label. Check the file and its columns.")
    if incomplete:
        logger.warning(f"Left out {len(incomplete):,} row(s) with no text or no label; the first is {incomplete[0]}.")
    return Dataset.from_list(examples)


def label_names(examples: list[Example]) -> list[str]:
    """The distinct labels or tags, numbers in numerical order."""
    names = {name for example in examples for name in (example["tags"] if "tags" in example else [example["label"]])}
    if (
        len({unicodedata.normalize("NFKC", name).casefold().rstrip(".") for name in names}) < len(names)
        and "label" in examples[0]
    ):
        logger.warning(
            f"Some labels differ only in case, width or a full stop, and are kept apart: {sorted(names)[:20]}."
        )
    return sorted(names, key=int) if all(re.fullmatch(r"-?\d{1,18}", name) for name in names) else sorted(names)


def split_sample(examples: list[Example], size: int, seed: int) -> tuple[list[Example], list[Example]]:
    """A seeded sample with each label in proportion, and at least once if there is room; and the rest."""
    rng = random.Random(seed)
    classes = defaultdict(list)
    for index, example in enumerate(examples):
        classes[example.get("label")].append(index)
    # Spread each class evenly over [0, 1), so that every prefix is stratified and holds the smaller samples.
    places: dict[int, tuple[float, float]] = {}
    for members in classes.values():
        rng.shuffle(members)
        places |= {
            index: ((rank + 0.5) / len(members) if rank else 0, rng.random()) for rank, index in enumerate(members)
        }
    order = sorted(places, key=places.__getitem__)
    return [examples[index] for index in order[:size]], [examples[index] for index in order[size:]]
