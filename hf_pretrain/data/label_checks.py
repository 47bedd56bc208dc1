"""Warnings about labels that are probably not what the user takes them for."""

import logging
import math
import re
import shlex
from collections import Counter
from collections.abc import Sequence, Sized

from .headers import MOST_EXTRA_HEADERS
from .label_sets import SEPARATORS
from .labelled import as_number
from .records import Columns, Record

logger = logging.getLogger(__name__)

_PLACEHOLDER = re.compile(r"\?+|n/a|nan|tbd|todo|unlabell?ed|unsup|-99|-100|-999", re.IGNORECASE)
_USUAL_EMPTY_SHARE = 0.25  # With more rows than this empty, a warning is due.
_UNLIKELY = 1e-3
_LEAST_EMPTY = 3
_MOST_NUMBERED_CLASSES = 10  # More whole numbers than this, with gaps between them, are likely to be amounts.
_LEAST_PER_CLASS = 3
_PLACEHOLDER_SCORES = (-1, -99, -100, -999, -9999, 99, 999, 9999)
_MOST_SPREADS = 1e5  # From zero. Farther out, float32 has about a hundred steps for all the scores.
_LEAST_SUMMED = 4  # Fewer scores often add up to the next one by chance.


def doubt_empty_rows(rows: Sequence[Sized | None], what: str, columns: Columns) -> None:
    """Warn if many rows, or all the last ones, have an empty list. doccano writes that for a row that nobody saw."""
    is_empty = [len(row) == 0 for row in rows if row is not None]
    count = sum(is_empty)
    if count < _LEAST_EMPTY:
        return
    share = count / len(is_empty)
    last_run = next((number for number, one in enumerate(reversed(is_empty)) if not one), count)
    if share > _USUAL_EMPTY_SHARE or share**last_run < _UNLIKELY:
        doubt = f"{count:,} of {len(is_empty):,} rows have an empty list, and are taken as texts with no {what}."
        columns.doubts[f"{doubt} If they are only not yet annotated, pass --unlabeled-value '[]'."] = None


def doubt_predictions(record: Record, columns: Columns) -> None:
    """Warn if the labels are taken from a file of `predict`, which moves the input's own to `input_label`."""
    for answer, confidence in (("label", "score"), ("labels", "scores"), ("tags", "scores")):
        own = f"input_{answer}"
        if {answer, confidence, own} <= record.fields.keys() and not columns.named["label"]:
            doubt = f"This looks like a file that predict wrote, whose {answer!r} is a model's guess."
            columns.doubts[f"{doubt} To use your own labels, pass --label-column {own}."] = None


def combined_labels(cells: set[str]) -> set[str]:
    """Return the labels that look like lists of other labels, with a warning."""
    parts = {cell: {part.strip() for part in re.split(f"[{SEPARATORS}]", cell)} for cell in cells}
    combined = {cell for cell in cells if len(parts[cell]) > 1 and parts[cell] <= cells}
    if combined:
        logger.warning(
            f"Labels such as {min(combined)!r} look like lists of other labels, but each is read as one class. "
            "If a text can have several, pass --task multi-label."
        )
    return combined


def _is_placeholder(label: str, counts: Counter[str]) -> bool:
    if label != "-1":
        return _PLACEHOLDER.fullmatch(label) is not None
    # It is a real class on a scale from -1 to 1, or from -2 to 2.
    is_on_a_scale = "-2" in counts or counts.keys() <= {"-1", "0", "1"}
    return not is_on_a_scale or (len(counts) > 2 and counts[label] > counts.total() / 2)


def _are_scores(counts: Counter[str]) -> bool:
    numbers = [number for number in map(as_number, counts) if number is not None]
    if len(numbers) < len(counts) or len(numbers) < 3:
        return False
    if not all(number.is_integer() for number in numbers):
        return True
    return len(numbers) > _MOST_NUMBERED_CLASSES and max(numbers) - min(numbers) > 2 * len(numbers)


def _count_heading_labels(labels: list[str], counts: Counter[str]) -> int:
    """Return how many of the first rows have a label of their own, if every other label is common."""
    count = next((number for number, label in enumerate(labels) if counts[label] > 1), 0)
    is_rest_common = all(counts[label] >= _LEAST_PER_CLASS for label in labels[count:])
    return count if is_rest_common and count <= MOST_EXTRA_HEADERS and len(counts) > count + 1 else 0


def warn_of_odd_classes(labels: list[str], is_table: bool, columns: Columns) -> None:
    """`labels` are those of a source's rows, in order."""
    counts = Counter(labels)
    for label in counts:
        if _is_placeholder(label, counts):
            logger.warning(
                f"{label!r} is read as a class, of {counts[label]:,} rows in {len(labels):,}. "
                f"If it stands for no label, pass --unlabeled-value {shlex.quote(label)}."
            )
    if _are_scores(counts):
        logger.warning(
            f"The labels are {len(counts):,} different numbers, and each is read as a class. "
            "To predict a number, pass --task regression."
        )
    headings = _count_heading_labels(labels, counts) if is_table and not columns.skip_rows else 0
    if headings and not any("--skip-rows" in doubt for doubt in columns.said):
        logger.warning(
            f"Only the first row has the label {labels[0][:60]!r}. "
            f"If the first {headings} row(s) are more headings, pass --skip-rows {headings}."
        )


def _is_placeholder_score(score: float, others: set[float]) -> bool:
    if len(others) < 3:
        return False
    if score == -1:
        return min(others) >= 0 and max(others) > 1
    spread = max(others) - min(others)
    return score < min(others) - spread or score > max(others) + spread


def warn_of_odd_scores(scores: list[float]) -> None:
    """`scores` are those of a source's rows, in order. One that is far from the rest would rule the squared error."""
    counts = Counter(scores)
    for score in _PLACEHOLDER_SCORES:
        if score in counts and _is_placeholder_score(score, counts.keys() - {score}):
            logger.warning(
                f"{score} is read as a score, of {counts[score]:,} rows in {len(scores):,}. "
                f"If it stands for no score, pass --unlabeled-value {score}."
            )
    if len(counts) > 1 and max(map(abs, scores)) > _MOST_SPREADS * (max(scores) - min(scores)):
        logger.warning("The scores differ only in their last digits, and a model keeps seven. Subtract a constant.")
    if len(scores) > _LEAST_SUMMED and counts[scores[-1]] == 1 and math.isclose(scores[-1], math.fsum(scores[:-1])):
        logger.warning(f"The last score, {scores[-1]:g}, is the sum of the others. If its row is a total, delete it.")
