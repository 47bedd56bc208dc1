"""Labels, and the labelled examples of a source."""

import logging
import math
import random
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from ..errors import InputError
from .examples import Example, as_items, as_text
from .records import Columns, Record
from .sources import Expect, Source, describe, read_records

logger = logging.getLogger(__name__)


def as_label(value: Any, record: Record) -> str:
    """`1`, `1.0` and `"1"` are one label, as are `pos` and `pos `."""
    label = as_text(value, record).strip()
    if label in ("True", "TRUE", "False", "FALSE"):
        return label.lower()
    if re.fullmatch(r"-?\d(\.\d+)?[eE][-+]\d\d", label) and float(label).is_integer():
        return str(int(float(label)))
    whole = re.fullmatch(r"(-?\d+)(?:[.,]0{1,2})?", label)
    return unicodedata.normalize("NFKC", whole[1]) if whole else label


def as_number(label: str) -> float | None:
    """With a decimal point or a decimal comma; None for anything else."""
    label = unicodedata.normalize("NFKC", label)
    is_number = re.fullmatch(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", label)
    return number if is_number and math.isfinite(number := float(label.replace(",", "."))) else None


def word_columns(record: Record, columns: Columns, *roles: str) -> list[list[str]] | None:
    """The tokens, then for each role a value for every token."""
    fields = record.fields
    role = "text" if columns.find("tokens", fields) is None and columns.find("text", fields) else "tokens"
    tokens = [as_text(token, record) for token in as_items(fields[columns.require(role, record)], record)]
    lists = [
        [as_label(one, record) for one in as_items(fields[columns.require(role, record)], record)] for role in roles
    ]
    # CoNLL-U writes _ for what is not annotated.
    if not tokens or not any(value.strip("_") if "upos" in fields else value for value in lists[0]):
        return None
    for role, values in zip(roles, lists, strict=True):
        if not len(tokens) == len(values) == sum(map(bool, values)):
            raise InputError(
                f"{record.where}: {len(tokens)} tokens but {sum(map(bool, values))} {role}. Give each token one."
            )
    return [tokens, *lists]


def load_labelled(
    source: Source, read: Callable[[Record, Columns], Example | None], columns: Columns, expect: Expect, split: str
) -> list[Example]:
    """All the labelled examples of `source`. Rows without text or without a label are left out and counted."""
    examples: list[Example] = []
    incomplete, names = [], None
    for record in read_records(source, columns, expect, split):
        # JSON rows leave out a field that has no value, but the first row has to show the columns.
        names = names or dict.fromkeys(record.fields)
        example = read(
            Record(record.where, names | record.fields) if record.fields.keys() < names.keys() else record, columns
        )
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
    return examples


def sorted_labels(names: set[str]) -> list[str]:
    """Numbers go in numerical order."""
    return sorted(names, key=int) if all(re.fullmatch(r"-?\d{1,18}", name) for name in names) else sorted(names)


def class_names(examples: list[Example]) -> list[str]:
    names = {example["label"] for example in examples}
    if len({unicodedata.normalize("NFKC", name).casefold().rstrip(".") for name in names}) < len(names):
        logger.warning(
            f"Some labels differ only in case, width or a full stop, and are kept apart: {sorted(names)[:20]}."
        )
    return sorted_labels(names)


def split_sample(examples: list[Example], size: int, seed: int) -> tuple[list[Example], list[Example]]:
    """A seeded sample with each label in proportion, and at least once if there is room; and the rest."""
    rng = random.Random(seed)
    classes = defaultdict(list)
    for index, example in enumerate(examples):
        classes[example.get("label")].append(index)
    if len(classes) > max(size, 100):
        # Scores, not classes: one of each would favour the rare values.
        classes = defaultdict(list, {None: list(range(len(examples)))})
    # Spread each class evenly over [0, 1), so that every prefix is stratified and holds the smaller samples.
    places: dict[int, tuple[float, float]] = {}
    for members in classes.values():
        rng.shuffle(members)
        places |= {
            index: ((rank + 0.5) / len(members) if rank else 0, rng.random()) for rank, index in enumerate(members)
        }
    order = sorted(places, key=places.__getitem__)
    return [examples[index] for index in order[:size]], [examples[index] for index in order[size:]]
