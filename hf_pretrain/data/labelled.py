"""Labels, and the labelled examples of a source."""

import ast
import json
import logging
import math
import random
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..errors import InputError
from .annotations import choices_of, verdict_of
from .date_labels import MIDNIGHT, date_spellings
from .examples import LITERAL_ERRORS, Example, InputReader, as_items, as_text, parsed_list, texts_of, tokens_column
from .records import Columns, Record, Repeated
from .summary import Summary

logger = logging.getLogger(__name__)

Reader = Callable[[Record, Columns], Example | None]
_ERROR_CELL = re.compile(r"#(DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!|SPILL!|CALC!|ERROR!)")
_SCIENTIFIC = re.compile(r"-?\d(\.\d+)?[eE][-+]\d\d")
_WHOLE_NUMBER = re.compile(r"(-?\d+)(?:[.,]0{1,2})?")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_SORTABLE_INTEGER = re.compile(r"-?\d{1,18}")
_WRITTEN_COLLECTION = re.compile(r"""(?s)[{(]['"].*[})]""")  # A dict, set or tuple of strings, as Python prints it.
_LEAST_SCORE_OF_LABEL = 0.5  # In spaCy's `cats`.
_MOST_LABELS_SHOWN = 20
_MOST_STRATA = 100  # More distinct labels than this, and than the rows of the sample, are scores.


def as_label(value: object, record: Record) -> str:
    """Return one spelling of a value, by which `1`, `1.0` and `"1"` are one label, as are `pos` and `pos `."""
    label = MIDNIGHT.sub("", as_text(value, record).strip())
    if label in ("True", "TRUE", "False", "FALSE"):
        return label.lower()
    if _SCIENTIFIC.fullmatch(label) and float(label).is_integer():
        return str(int(float(label)))
    whole_number = _WHOLE_NUMBER.fullmatch(label)
    if whole_number:
        return unicodedata.normalize("NFKC", whole_number[1])
    return label


def class_label(value: object, record: Record) -> str:
    """Return a value as a class. It is empty for no label, which is also what a spreadsheet's error cell stands for."""
    label = as_label(value, record)
    if _ERROR_CELL.fullmatch(label):
        return ""
    return label


def as_number(label: str) -> float | None:
    """Return the finite number that a label spells with a decimal point or a decimal comma, or else None."""
    label = unicodedata.normalize("NFKC", label).replace("\N{MINUS SIGN}", "-")
    if not _NUMBER.fullmatch(label):
        return None
    number = float(label.replace(",", "."))
    return number if math.isfinite(number) else None


def label_list(value: object, record: Record) -> list[str] | None:
    """Return the distinct labels in a cell that holds several, or None if it holds a single value.

    It may be a list, also one written into a cell, Label Studio's `choices` or spaCy's `cats`.
    """
    items = _label_items(value, record)
    if items is None:
        return None
    if any(isinstance(item, list | dict) for item in items):
        raise record.form_error("expected labels, not lists or objects such as the spans of --task tagging")
    labels = [class_label(item, record) for item in items]
    return [label for label in dict.fromkeys(labels) if label]


def _label_items(value: Any, record: Record) -> list[Any] | None:
    """Return the items of any collection that a cell holds, or None if it holds a single value."""
    if isinstance(value, str) and _WRITTEN_COLLECTION.fullmatch(value.strip()):
        value = _parsed_collection(value)
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict) and "taxonomy" in value[0]:
        value = value[0]
    if isinstance(value, dict):
        value = _labels_in_object(value, record)
    if isinstance(value, str):
        return parsed_list(value)
    if hasattr(value, "__len__"):
        return list(value)
    return None


def _parsed_collection(cell: str) -> object:
    """Return the Python literal in a cell, with a set in order, or the cell itself if it does not parse."""
    with suppress(*LITERAL_ERRORS):
        parsed = ast.literal_eval(cell.strip())
        if isinstance(parsed, set):
            return sorted(parsed)
        return parsed
    return cell


def _labels_in_object(value: dict[str, Any], record: Record) -> list[Any]:
    """Return Label Studio's choices, or the names that have a high score."""
    choices = choices_of(value)
    if choices is not None:
        return choices
    if not all(isinstance(score, int | float) for score in value.values()):
        raise record.form_error(f"expected labels, not the object {value!r:.60}")
    return [name for name, score in value.items() if score >= _LEAST_SCORE_OF_LABEL]


def single_label(record: Record, name: str) -> str:
    """Return the label in a row's column `name`, which is empty if there is none."""
    cell = record.fields[name]
    if isinstance(cell, Repeated):
        raise cell.refusal(record.where)
    labels = label_list(cell, record)
    if labels is None:
        return class_label(cell, record)
    if len(labels) > 1:
        raise InputError(
            f"{record.where}: this row has the labels {labels}. For several at once, pass --task multi-label."
        )
    return labels[0] if labels else ""


def one_spelling(known: list[str], records: list[Record], columns: Columns) -> Callable[[str], str]:
    """Return a function that gives each label one spelling: the model's, or else the first that is met."""
    cells: list[object] = []
    for record in records:
        cells += map(record.fields.get, columns.possible_label_columns(record.fields))
    spellings = {_spelling_key(label): label for label in known}
    spellings.update(date_spellings(cells, known, columns))
    known_labels = set(known)

    def respell(label: str) -> str:
        if label in known_labels:
            return label
        return spellings.setdefault(_spelling_key(label), label)

    return respell


def _spelling_key(label: str) -> str:
    """Return what the spellings of one label share, whatever their Unicode form, and with or without a time."""
    return unicodedata.normalize("NFC", MIDNIGHT.sub("", label))


def is_unlabeled_value(cell: object, record: Record, columns: Columns) -> bool:
    """Return whether a cell holds the user's `unlabeled_value`, however either is written."""
    if columns.unlabeled_value is None:
        return False
    return _comparable(cell, record) == _comparable(columns.unlabeled_value, record)


def _comparable(value: object, record: Record) -> str | None:
    """Return one spelling of a label cell's value, by which `-1` is `-1.0` and `[]` is an empty list."""
    if isinstance(value, dict | bytes):
        return None
    items = value
    if isinstance(value, str):
        items = parsed_list(value)
    if not isinstance(items, list | tuple):
        return as_label(value, record)
    if len(items) == 1:
        return _comparable(items[0], record)
    return json.dumps(items, default=str)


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
        columns.doubt(f"--unlabeled-value is {columns.unlabeled_value!r}, but no label has that value.")


def word_columns(record: Record, columns: Columns, *roles: str) -> list[list[str]] | None:
    """Return the tokens, and then for each role a value for every token; or None if the row is not annotated."""
    fields = record.fields
    has_only_text = tokens_column(record, columns) is None and bool(columns.find("text", fields))
    tokens_role = "text" if has_only_text else "tokens"
    tokens_cell = fields[columns.require(tokens_role, record)]
    tokens = [as_text(token, record) for token in as_items(tokens_cell)]

    annotations = []
    for role in roles:
        cell = fields[columns.require(role, record)]
        annotations.append([as_label(item, record) for item in as_items(cell)])
    if not tokens or not _is_annotated(annotations[0], is_conllu="upos" in fields):
        return None

    for role, values in zip(roles, annotations, strict=True):
        n_filled = len(values) - values.count("")
        if len(values) != len(tokens) or n_filled != len(tokens):
            raise InputError(
                f"{record.where}: {len(tokens)} tokens but {n_filled} {role}. The two counts must be equal."
            )
    return [tokens, *annotations]


def _is_annotated(values: list[str], is_conllu: bool) -> bool:
    """Return whether any token has a value. CoNLL-U writes _ for what is not annotated."""
    if is_conllu:
        return any(value.strip("_") for value in values)
    return any(values)


class Labelled(list[Example]):
    """This list holds the labelled examples of a source. Its `unlabelled` ones have a text and no label."""

    def __init__(self) -> None:
        self.unlabelled: list[Example] = []
        self.is_reviewed = False  # Whether some rows came from `review`.
        self._records: dict[int, Record] = {}  # By the id of each example.

    def add(self, example: Example, record: Record, has_label: bool) -> None:
        (self if has_label else self.unlabelled).append(example)
        self._records[id(example)] = record

    def record_of(self, example: Example) -> Record:
        """Return the record that one of these very examples was read from."""
        return self._records[id(example)]

    def forget_records(self) -> None:
        """Free the memory of all the cells that are no part of an example."""
        self._records.clear()


def load_labelled(
    records: list[Record], read: Reader, read_input: InputReader, columns: Columns, summary: Summary
) -> Labelled:
    """Return the examples of `records`. Rows without a text or a label are left out, and counted in `summary`."""
    examples = Labelled()
    for record in records:
        if verdict_of(record, columns) in ("reject", "ignore"):
            summary.leave_out(record, "that the annotator rejected or ignored")
            summary.add(record)
            continue

        example = read(record, columns)
        if example is not None:
            if examples and ("text_pair" in example) != ("text_pair" in examples[0]):
                raise InputError(
                    f"{record.where}: some rows have a second text and some do not. Use one form throughout."
                )
            examples.add(example | _group_field(record, columns), record, has_label=True)
        else:
            unlabelled = read_input(record, columns)
            if texts_of(unlabelled)[0].strip():
                examples.add(unlabelled, record, has_label=False)
                if not columns.keeps_unlabelled:
                    summary.leave_out(record, "with no label")
            else:
                summary.leave_out(record, "with no text")
        summary.add(record)
    return examples


def _group_field(record: Record, columns: Columns) -> dict[str, str]:
    """Return the row's `group`, if the user has named that column and it is not blank here."""
    if columns.group is None:
        return {}
    if not columns.needs_group and not columns.find("group", record.fields):
        return {}
    cell = record.fields[columns.require("group", record)]
    group = as_label(cell, record)
    if not group:
        return {}
    return {"group": group}


def sorted_labels(names: set[str]) -> list[str]:
    """Return the labels in order, which is numerical if all are whole numbers."""
    if all(map(_SORTABLE_INTEGER.fullmatch, names)):
        return sorted(names, key=int)
    return sorted(names)


def class_names(names: set[str]) -> list[str]:
    """Return the classes in order, with a warning if some look like spellings of one."""
    loose_spellings = {unicodedata.normalize("NFKC", name).casefold().rstrip(".") for name in names}
    if len(loose_spellings) < len(names):
        logger.warning(
            "Some labels differ only in case, character width or a full stop, and are treated as different classes: "
            f"{sorted(names)[:_MOST_LABELS_SHOWN]}."
        )
    return sorted_labels(names)


def split_sample(examples: list[Example], size: int, seed: int) -> tuple[list[Example], list[Example]]:
    """Return a seeded sample with each label in proportion, and at least once if there is room; and the rest."""
    indices_by_label = defaultdict(list)
    for index, example in enumerate(examples):
        indices_by_label[example.get("label")].append(index)
    strata = list(indices_by_label.values())
    if len(strata) > max(size, _MOST_STRATA):
        # Scores, not classes: one of each would favour the rare values.
        strata = [list(range(len(examples)))]

    order = _stratified_order(strata, random.Random(seed))
    sample = [examples[index] for index in order[:size]]
    rest = [examples[index] for index in order[size:]]
    return sample, rest


def _stratified_order(strata: list[list[int]], rng: random.Random) -> list[int]:
    """Return an order of the indices in which every prefix is stratified, so that it holds the smaller samples."""
    # Each stratum is spread evenly over [0, 1), except that its first member goes to the front.
    sort_keys = {}
    for members in strata:
        rng.shuffle(members)
        for rank, index in enumerate(members):
            position = 0.0
            if rank > 0:
                position = (rank + 0.5) / len(members)  # The middle of its share.
            tie_breaker = rng.random()
            sort_keys[index] = (position, tie_breaker)
    return sorted(sort_keys, key=sort_keys.__getitem__)
