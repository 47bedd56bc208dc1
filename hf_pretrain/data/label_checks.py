"""Warnings about labels that are probably not what the user takes them for."""

import logging
import math
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Sequence, Sized
from itertools import pairwise

from .headers import MOST_EXTRA_HEADERS
from .label_sets import SEPARATORS
from .labelled import as_number
from .records import Columns, Record

logger = logging.getLogger(__name__)

_PLACEHOLDER = re.compile(r"\?+|n/a|nan|tbd|todo|unlabell?ed|unsup|-99|-100|-999", re.IGNORECASE)
_USUAL_EMPTY_SHARE = 0.25  # With more rows than this empty, a warning is due.
_UNLIKELY = 1e-3  # A run of empty rows with a lower probability than this is no accident.
_LEAST_EMPTY = 3
_MOST_NUMBERED_CLASSES = 10  # More whole numbers than this, with gaps between them, are likely to be amounts.
_MOST_STEP_BETWEEN_CLASSES = 2  # On average.
_LEAST_DISTINCT_SCORES = 3  # Fewer show no scale.
_LEAST_PER_CLASS = 3
_LONGEST_LABEL_SHOWN = 60  # In characters.
_PLACEHOLDER_SCORES = (-1, -99, -100, -999, -9999, 99, 999, 9999)
_MOST_SPREADS = 1e5  # From zero. Farther out, float32 has about a hundred steps for all the scores.
_LEAST_SUMMED = 4  # Fewer scores often add up to the next one by chance.


def doubt_empty_rows(rows: Sequence[Sized | None], what: str, columns: Columns) -> None:
    """Warn if many rows, or all the last ones, have an empty list. doccano writes that for a row that nobody saw."""
    lengths = [len(row) for row in rows if row is not None]
    n_empty = lengths.count(0)
    if n_empty < _LEAST_EMPTY:
        return
    n_empty_at_end = 0
    for length in reversed(lengths):
        if length > 0:
            break
        n_empty_at_end += 1
    empty_share = n_empty / len(lengths)
    probability_of_run = empty_share**n_empty_at_end
    if empty_share > _USUAL_EMPTY_SHARE or probability_of_run < _UNLIKELY:
        columns.doubt(
            f"{n_empty:,} of {len(lengths):,} rows have an empty list, and are taken as texts with no {what}. "
            "If they are only not yet annotated, pass --unlabeled-value '[]'."
        )


def doubt_predictions(records: Iterable[Record], columns: Columns) -> None:
    """Warn if labels are taken from a file of `predict`, which moves any of the input's own to `input_label`."""
    for record in records:
        answer = _predicted_column(record)
        if answer is None or columns.named["label"] not in ([], [answer]):
            continue
        if f"input_{answer}" in record.fields:
            fix = f"To use your own labels, pass --label-column input_{answer}."
        else:
            fix = "It is learnt as true in every row that nobody has checked. `review` writes rows with a blank label."
        columns.doubt(f"This looks like a file that predict wrote, whose {answer!r} is a model's guess. {fix}")
        return


def _predicted_column(record: Record) -> str | None:
    """Return the column of a model's answer, if a probability follows it as in the results of `predict`."""
    fields = record.fields
    if "score" not in fields and "scores" not in fields:
        return None
    for answer, confidence in pairwise(fields):
        if answer in ("labels", "tags") and confidence == "scores":
            return answer
        if (answer, confidence) == ("label", "score"):
            score = as_number(str(fields.get(confidence)))
            is_probability = score is not None and 0 < score < 1
            return answer if is_probability or "input_label" in fields else None
    return None


def combined_labels(cells: set[str]) -> set[str]:
    """Return the labels that look like lists of other labels, with a warning."""
    combined = set()
    for cell in cells:
        parts = {part.strip() for part in re.split(f"[{SEPARATORS}]", cell)}
        if len(parts) > 1 and parts <= cells:
            combined.add(cell)
    if combined:
        logger.warning(
            f"Labels such as {min(combined)!r} look like lists of other labels, but each is read as one class. "
            "If a text can have several, pass --task multi-label."
        )
    return combined


def warn_of_odd_classes(labels: list[str], is_table: bool, columns: Columns) -> None:
    """Warn of classes that look like placeholders, scores or headings. `labels` are those of a source, in order."""
    counts = Counter(labels)
    for label, count in counts.items():
        if _is_placeholder(label, counts):
            logger.warning(
                f"{label!r} is read as a class, of {count:,} rows in {len(labels):,}. "
                f"If it stands for no label, pass --unlabeled-value {shlex.quote(label)}."
            )
    if _are_scores(counts):
        logger.warning(
            f"The labels are {len(counts):,} different numbers, and each is read as a class. "
            "To predict a number, pass --task regression."
        )
    if not is_table or columns.skip_rows:
        return
    n_headings = _count_heading_labels(labels, counts)
    was_suggested = any("--skip-rows" in message for message in columns.said)
    if n_headings and not was_suggested:
        logger.warning(
            f"Only the first row has the label {labels[0][:_LONGEST_LABEL_SHOWN]!r}. "
            f"If the first {n_headings} row(s) are more headings, pass --skip-rows {n_headings}."
        )


def _is_placeholder(label: str, counts: Counter[str]) -> bool:
    """Return whether a class looks as if it stands for "not labelled yet"."""
    if label != "-1":
        return _PLACEHOLDER.fullmatch(label) is not None
    # It is a real class on a scale from -1 to 1, or from -2 to 2, unless it outnumbers several others together.
    is_on_a_scale = "-2" in counts or counts.keys() <= {"-1", "0", "1"}
    if not is_on_a_scale:
        return True
    other_counts = [count for other, count in counts.items() if other != label]
    return len(other_counts) > 1 and counts[label] > sum(other_counts)


def _are_scores(counts: Counter[str]) -> bool:
    """Return whether all the classes are numbers, and either have fractions or are many and far apart."""
    numbers = [number for number in map(as_number, counts) if number is not None]
    if len(numbers) < len(counts) or len(numbers) < _LEAST_DISTINCT_SCORES:
        return False
    if not all(number.is_integer() for number in numbers):
        return True
    has_gaps = max(numbers) - min(numbers) > _MOST_STEP_BETWEEN_CLASSES * len(numbers)
    return len(numbers) > _MOST_NUMBERED_CLASSES and has_gaps


def _count_heading_labels(labels: list[str], counts: Counter[str]) -> int:
    """Return how many of the first rows have a label of their own, if every other label is common."""
    n_unique_at_top = next((index for index, label in enumerate(labels) if counts[label] > 1), 0)
    n_other_classes = len(counts) - n_unique_at_top
    if n_unique_at_top > MOST_EXTRA_HEADERS or n_other_classes <= 1:
        return 0
    if any(counts[label] < _LEAST_PER_CLASS for label in labels[n_unique_at_top:]):
        return 0
    return n_unique_at_top


def warn_of_odd_scores(scores: list[float]) -> None:
    """Warn of a placeholder or a total, which would rule the squared error, and of scores that hardly differ.

    `scores` are those of a source's rows, in order.
    """
    counts = Counter(scores)
    for score in _PLACEHOLDER_SCORES:
        if score in counts and _is_placeholder_score(score, counts.keys() - {score}):
            logger.warning(
                f"{score} is read as a score, of {counts[score]:,} rows in {len(scores):,}. "
                f"If it stands for no score, pass --unlabeled-value {score}."
            )
    if len(counts) > 1:
        spread = max(scores) - min(scores)
        if max(map(abs, scores)) > _MOST_SPREADS * spread:
            logger.warning("The scores differ only in their last digits, and a model keeps seven. Subtract a constant.")
    if len(scores) > _LEAST_SUMMED:
        last = scores[-1]
        if counts[last] == 1 and math.isclose(last, math.fsum(scores[:-1])):
            logger.warning(f"The last score, {last:g}, is the sum of the others. If its row is a total, delete it.")


def _is_placeholder_score(score: float, others: set[float]) -> bool:
    """Return whether a score lies off the scale of the others."""
    if len(others) < _LEAST_DISTINCT_SCORES:
        return False
    lowest = min(others)
    highest = max(others)
    if score == -1:
        return lowest >= 0 and highest > 1
    spread = highest - lowest
    return score < lowest - spread or score > highest + spread
