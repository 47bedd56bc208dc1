"""Precision and coverage at each of several thresholds."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

THRESHOLDS = (0.0, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


class Answer(NamedTuple):
    """This is a label or an entity that a model would give, unless a threshold is above its `score`."""

    score: float
    is_correct: bool


def by_threshold(
    answers_by_text: Sequence[Sequence[Answer]], n_expected: int, saved: Iterable[float] = ()
) -> list[dict[str, float | None]]:
    """Return the precision, the share of texts with an answer, and the recall, also at any `saved` threshold."""
    rows: list[dict[str, float | None]] = []
    for threshold in sorted({*THRESHOLDS, *saved}):
        given = [[answer for answer in answers if answer.score >= threshold] for answers in answers_by_text]
        n_given = sum(map(len, given))
        n_correct = sum(answer.is_correct for answers in given for answer in answers)
        rows.append({
            "threshold": threshold,
            "precision": n_correct / n_given if n_given else None,
            "coverage": sum(map(bool, given)) / len(given),
            "recall": n_correct / n_expected if n_expected else None,
        })  # fmt: skip
    return rows
