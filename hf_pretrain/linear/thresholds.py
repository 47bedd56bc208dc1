"""The probability from which a classifier's answers reach a precision, as far as held-out labels can show that."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.stats import beta

Array = NDArray[np.float32]

CONFIDENCE = 0.9  # That the precision is no lower than what is promised.


class Threshold(NamedTuple):
    """This is a threshold, and what the held-out answers that reach it show.

    Attributes:
        answers: Their number.
        correct: The number of those that were right.
        is_promised: Whether they show the target with `CONFIDENCE`.
    """

    probability: float
    answers: int
    correct: int
    is_promised: bool


def least_precision(correct: NDArray[np.int64] | int, answers: NDArray[np.int64] | int) -> NDArray[np.float64]:
    """Return Clopper and Pearson's one-sided lower bound."""
    return np.nan_to_num(beta.ppf(1 - CONFIDENCE, correct, np.asarray(answers) - correct + 1))


def answers_to_promise(precision: float) -> int:
    """Return the fewest held-out answers, all of them right, that can show a precision."""
    return int(np.ceil(np.log(1 - CONFIDENCE) / np.log(precision)))


def choose_threshold(probabilities: Array, is_correct: NDArray[np.bool_], precision: float) -> Threshold:
    """Return the lowest threshold that can be promised, from each held-out answer's probability.

    If none can, the threshold is the precision itself, which is enough if the probabilities are calibrated.
    """
    order = np.argsort(-probabilities, kind="stable")
    ranked = probabilities[order]
    answers = np.arange(1, len(ranked) + 1)
    correct = np.cumsum(is_correct[order], dtype=np.int64)
    ends_a_tie = np.diff(ranked, append=-1) < 0
    passing = np.flatnonzero(ends_a_tie & (least_precision(correct, answers) >= precision))
    if len(passing):
        last = passing[-1]
        return Threshold(float(ranked[last]), int(answers[last]), int(correct[last]), is_promised=True)
    reaches = probabilities >= precision
    return Threshold(precision, int(reaches.sum()), int(is_correct[reaches].sum()), is_promised=False)
