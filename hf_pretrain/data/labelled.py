"""Labels, and the labelled examples of a source."""

import ast
import calendar
import json
import logging
import math
import random
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import date
from typing import Any

from ..errors import InputError
from .annotations import choices_of, verdict_of
from .examples import Example, as_items, as_text, parsed_list, texts_of, tokens_column
from .records import Columns, Record, Repeated
from .summary import Summary

logger = logging.getLogger(__name__)

Reader = Callable[[Record, Columns], Example | None]
_ERROR_CELL = re.compile(r"#(DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!|SPILL!|CALC!|ERROR!)")
_MIDNIGHT = re.compile(r"(?<=^\d{4}-\d\d-\d\d)[ T]00:00:00$")  # A workbook gives every date a time.
_MONTHS = {name.lower(): number for number, name in enumerate(calendar.month_abbr) if name}


def as_label(value: Any, record: Record) -> str:
    """`1`, `1.0` and `"1"` are one label, as are `pos` and `pos `."""
    label = _MIDNIGHT.sub("", as_text(value, record).strip())
    if label in ("True", "TRUE", "False", "FALSE"):
        return label.lower()
    if re.fullmatch(r"-?\d(\.\d+)?[eE][-+]\d\d", label) and float(label).is_integer():
        return str(int(float(label)))
    whole = re.fullmatch(r"(-?\d+)(?:[.,]0{1,2})?", label)
    return unicodedata.normalize("NFKC", whole[1]) if whole else label


def class_label(value: Any, record: Record) -> str:
    """Empty for no label, which is also what a spreadsheet's error cell stands for."""
    return "" if _ERROR_CELL.fullmatch(label := as_label(value, record)) else label


def label_list(value: Any, record: Record) -> list[str] | None:
    """From a list, also one written into a cell, Label Studio's `choices` or spaCy's `cats`. Otherwise None."""
    if isinstance(value, str) and re.fullmatch(r"""(?s)[{(]['"].*[})]""", value.strip()):
        with suppress(ValueError, SyntaxError, RecursionError, MemoryError, TypeError):
            value = sorted(parsed) if isinstance(parsed := ast.literal_eval(value.strip()), set) else parsed
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict) and "taxonomy" in value[0]:
        value = value[0]
    if isinstance(value, dict):
        value = _labels_in_object(value, record)
    items = parsed_list(value) if isinstance(value, str) else as_items(value) if hasattr(value, "__len__") else None
    if any(isinstance(item, list | dict) for item in items or ()):
        raise record.form_error("expected labels, not lists or objects such as the spans of --task tagging")
    return None if items is None else list(dict.fromkeys(filter(None, (class_label(item, record) for item in items))))


def _labels_in_object(value: dict[str, Any], record: Record) -> list[Any]:
    if (choices := choices_of(value)) is not None:
        return choices
    if not all(isinstance(score, int | float) for score in value.values()):
        raise record.form_error(f"expected labels, not the object {value!r:.60}")
    return [name for name, score in value.items() if score >= 0.5]


def single_label(record: Record, name: str) -> str:
    """Return the label in a row's column `name`, which is empty if there is none."""
    cell = record.fields[name]
    if isinstance(cell, Repeated):
        raise cell.refusal(record.where)
    labels = label_list(cell, record)
    if labels and labels[1:]:
        raise InputError(
            f"{record.where}: this row has the labels {labels}. For several at once, pass --task multi-label."
        )
    return class_label(cell, record) if labels is None else "".join(labels)


def _spells_date(label: str, day: date) -> bool:
    """Whether Excel makes this date of the label, in some country and year: `3-4` or `Mar-4` for the 4th of March."""
    parts = re.fullmatch(r"(\d+|[a-z]+)[-/. ]?(\d+|[a-z]+)(?:[-/. ](\d+))?", label.lower())
    if parts is None or re.fullmatch(r"\d+|\d{4}-\d\d-\d\d", label):
        return False
    numbers = sorted(int(part) if part.isdecimal() else _MONTHS.get(part[:3], -1) for part in parts.groups() if part)
    years = (day.year, day.year % 100)
    spellings = [[day.month, day.day], *([year, day.month, day.day] for year in years)]
    if day.day == 1:
        spellings += [[year, day.month] for year in years]
    return numbers in map(sorted, spellings)


def _date_spellings(cells: Iterable[object], known: list[str], columns: Columns) -> dict[str, str]:
    """Return the label that each date among the cells was typed as, where another cell still has that as text."""
    cells = list(cells)
    texts = {cell.strip() for cell in cells if isinstance(cell, str)} - {""} | set(known)
    spellings = {}
    for day in {cell for cell in cells if isinstance(cell, date)}:
        written = _MIDNIGHT.sub("", str(day))
        typed = [text for text in texts if _spells_date(text, day)]
        if len(typed) == 1:
            spellings[written] = typed[0]
            columns.notes[f"the date {written} as the label {typed[0]!r}"] = None
        elif texts and not {written, str(day)} & texts:
            doubt = f"The label {written} is stored as a date, which Excel makes of names such as 3-4."
            columns.doubts[f"{doubt} If it stands for another label, format the column as text and retype it."] = None
    return spellings


def one_spelling(known: list[str], records: list[Record], columns: Columns) -> Callable[[str], str]:
    """Return a function that gives each label one spelling: the model's, or else the first that is met."""

    def key(label: str) -> str:
        return unicodedata.normalize("NFC", _MIDNIGHT.sub("", label))

    cells = (record.fields.get(name) for record in records for name in columns.possible_label_columns(record.fields))
    spellings = {key(label): label for label in known} | _date_spellings(cells, known, columns)
    exact = set(known)
    return lambda label: label if label in exact else spellings.setdefault(key(label), label)


def _written(value: object, record: Record) -> str | None:
    """Return one spelling of a label cell's value, by which `-1` is `-1.0` and `[]` is an empty list."""
    items = parsed_list(value) if isinstance(value, str) else value
    if not isinstance(items, list | tuple):
        return None if isinstance(value, dict | bytes) else as_label(value, record)
    return _written(items[0], record) if len(items) == 1 else json.dumps(items, default=str)


def is_unlabeled_value(cell: object, record: Record, columns: Columns) -> bool:
    value = columns.unlabeled_value
    return value is not None and _written(cell, record) == _written(value, record)


def blank_unlabeled(records: list[Record], columns: Columns) -> None:
    """Empty the label cells that hold the user's `unlabeled_value`."""
    if columns.unlabeled_value is None:
        return
    for record in records:
        for name in columns.possible_label_columns(record.fields):
            if is_unlabeled_value(record.fields.get(name), record, columns):
                record.fields[name] = None
                columns.applied.add("--unlabeled-value")
    if "--unlabeled-value" not in columns.applied:
        columns.doubts[f"--unlabeled-value is {columns.unlabeled_value!r}, but no label has that value."] = None


def as_number(label: str) -> float | None:
    """With a decimal point or a decimal comma; None for anything else."""
    label = unicodedata.normalize("NFKC", label).replace("\N{MINUS SIGN}", "-")
    is_number = re.fullmatch(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", label)
    return number if is_number and math.isfinite(number := float(label.replace(",", "."))) else None


def word_columns(record: Record, columns: Columns, *roles: str) -> list[list[str]] | None:
    """The tokens, then for each role a value for every token."""
    fields = record.fields
    role = "text" if tokens_column(record, columns) is None and columns.find("text", fields) else "tokens"
    tokens = [as_text(token, record) for token in as_items(fields[columns.require(role, record)])]
    lists = [[as_label(one, record) for one in as_items(fields[columns.require(role, record)])] for role in roles]
    # CoNLL-U writes _ for what is not annotated.
    if not tokens or not any(value.strip("_") if "upos" in fields else value for value in lists[0]):
        return None
    for role, values in zip(roles, lists, strict=True):
        if not len(tokens) == len(values) == sum(map(bool, values)):
            raise InputError(
                f"{record.where}: {len(tokens)} tokens but {sum(map(bool, values))} {role}. "
                "The two counts must be equal."
            )
    return [tokens, *lists]


class Labelled(list[Example]):
    """The labelled examples of a source. Its `unlabelled` ones have a text and no label."""

    def __init__(self) -> None:
        self.unlabelled: list[Example] = []


def _group_of(record: Record, columns: Columns) -> Example:
    """Return the row's `group`, if the user has named that column and it is not blank here."""
    if columns.group is None or not (columns.needs_group or columns.find("group", record.fields)):
        return {}
    group = as_label(record.fields[columns.require("group", record)], record)
    return {"group": group} if group else {}


def load_labelled(
    records: list[Record],
    read: Reader,
    read_input: Callable[[Record, Columns], Example],
    columns: Columns,
    summary: Summary,
) -> Labelled:
    """Rows without a text or without a label are left out, and counted in `summary`."""
    examples = Labelled()
    for record in records:
        if verdict_of(record, columns) in ("reject", "ignore"):
            summary.leave_out(record, "that the annotator rejected or ignored")
        elif (example := read(record, columns)) is not None:
            if examples and ("text_pair" in example) != ("text_pair" in examples[0]):
                raise InputError(
                    f"{record.where}: some rows have a second text and some do not. Use one form throughout."
                )
            examples.append(example | _group_of(record, columns))
        elif not texts_of(example := read_input(record, columns))[0].strip():
            summary.leave_out(record, "with no text")
        else:
            examples.unlabelled.append(example)
            if not columns.keeps_unlabelled:
                summary.leave_out(record, "with no label")
        summary.add(record)
    return examples


def sorted_labels(names: set[str]) -> list[str]:
    """Numbers go in numerical order."""
    return sorted(names, key=int) if all(re.fullmatch(r"-?\d{1,18}", name) for name in names) else sorted(names)


def class_names(names: set[str]) -> list[str]:
    if len({unicodedata.normalize("NFKC", name).casefold().rstrip(".") for name in names}) < len(names):
        logger.warning(
            "Some labels differ only in case, character width or a full stop, and are treated as different classes: "
            f"{sorted(names)[:20]}."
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
