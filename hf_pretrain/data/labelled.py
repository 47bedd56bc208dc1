"""Labels, and the labelled examples of a source."""

import ast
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
from .examples import Example, as_items, as_text, parsed_list, texts_of, tokens_column
from .records import Columns, Record
from .summary import Summary

logger = logging.getLogger(__name__)

Reader = Callable[[Record, Columns], Example | None]
_ERROR_CELL = re.compile(r"#(DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!|SPILL!|CALC!|ERROR!)")


def as_label(value: Any, record: Record) -> str:
    """`1`, `1.0` and `"1"` are one label, as are `pos` and `pos `."""
    label = as_text(value, record).strip()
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
    if isinstance(value, dict) and "choices" not in value:
        if not all(isinstance(score, int | float) for score in value.values()):
            raise InputError(f"{record.where}: expected labels, not the object {value!r:.60}. Check --label-column.")
        value = [name for name, score in value.items() if score >= 0.5]
    value = value["choices"] if isinstance(value, dict) else value
    items = parsed_list(value) if isinstance(value, str) else as_items(value) if hasattr(value, "__len__") else None
    if any(isinstance(item, list | dict) for item in items or ()):
        raise InputError(
            f"{record.where}: expected labels, not a list of lists or objects. For spans, pass --task tagging."
        )
    return None if items is None else list(dict.fromkeys(filter(None, (class_label(item, record) for item in items))))


def one_spelling(known: list[str]) -> Callable[[str], str]:
    """Makes a label's composed and decomposed spellings one: the model's, or else the first that is met."""
    spellings = {unicodedata.normalize("NFC", label): label for label in known}
    return lambda label: label if label in known else spellings.setdefault(unicodedata.normalize("NFC", label), label)


def as_number(label: str) -> float | None:
    """With a decimal point or a decimal comma; None for anything else."""
    label = unicodedata.normalize("NFKC", label)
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


def _is_rejected(record: Record, columns: Columns) -> bool:
    """Prodigy keeps the suggestions that its annotator turned down."""
    is_verdict = columns.chosen("label") != "answer" and bool({"label", "accept", "spans"} & record.fields.keys())
    return (
        is_verdict
        and record.fields.get("answer") in ("accept", "reject", "ignore")
        and record.fields["answer"] != "accept"
    )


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
        if _is_rejected(record, columns):
            summary.leave_out(record, "that the annotator rejected or ignored")
        elif (example := read(record, columns)) is not None:
            if examples and ("text_pair" in example) != ("text_pair" in examples[0]):
                raise InputError(
                    f"{record.where}: some rows have a second text and some do not. Use one form throughout."
                )
            examples.append(example)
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
