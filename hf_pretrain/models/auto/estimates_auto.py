"""What cross-validation says of a way to classify."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binomtest

from ...evaluation import bootstrap
from ...training.calibration import Calibration, calibrate, decisions
from ...training.linear_heads import Array, Indices
from ...training.request import Trained


def counts_of(chosen: NDArray[np.bool_], targets: Array) -> list[list[int]]:
    """Each text's correct, predicted and expected labels."""
    return np.stack([chosen & (targets > 0.5), chosen, targets > 0.5]).sum(2).T.tolist()


@dataclass
class Candidate:
    """
    Attributes:
        rows: The labelled texts that it was judged on.
        scores: (heads, rows, labels), each from a fold that had not seen that text's label.
        control: The heads that had no raw text.
        finish: Trains it on all the labels.
    """

    name: str
    rows: Indices
    scores: Array
    all_targets: Array
    is_multi_label: bool
    control: list[int]
    finish: Callable[[Calibration], Trained]

    @cached_property
    def calibration(self) -> Calibration:
        return calibrate(self.scores, self.all_targets[self.rows], self.is_multi_label)

    def errors(self, rows: Indices) -> Array:
        """Each text's squared error in probability, which few labels measure better than they do accuracy."""
        errors = np.square(self.calibration.probabilities(self.scores) - self.all_targets[self.rows]).sum(1)
        return errors[np.intersect1d(self.rows, rows, return_indices=True)[1]]

    def clearly_beats(self, other: "Candidate", standard_errors: float) -> bool:
        """On the texts that both were judged on."""
        leads = other.errors(self.rows) - self.errors(other.rows)
        return bool(leads.mean() > standard_errors * leads.std() / len(leads) ** 0.5)

    def counts(self, heads: list[int] | None = None) -> list[list[int]]:
        """No text's label has a say in the calibration that judges it."""
        scores, targets = self.scores if heads is None else self.scores[heads], self.all_targets[self.rows]
        # The rows are in the order of the folds.
        parts, chosen = 5 * np.arange(len(targets)) // len(targets), np.zeros(targets.shape, bool)
        for part in np.unique(parts):
            others = calibrate(scores[:, parts != part], targets[parts != part], self.is_multi_label)
            probabilities = others.probabilities(scores[:, parts == part])
            chosen[parts == part] = decisions(probabilities, others.threshold, bool(targets.any(1).all()))
        return counts_of(chosen, targets)

    def estimate(self) -> dict[str, float]:
        """Accuracy or micro F1, with its 95% interval."""
        counts = self.counts()
        wilson = binomtest(sum(row[0] > 0 for row in counts), len(counts)).proportion_ci(method="wilson")
        low, high = bootstrap.interval(counts) if self.is_multi_label else map(float, wilson)
        estimate = {"estimate": bootstrap.score(counts), "low": low, "high": high, "judged": len(counts)}
        if len(self.control) < len(self.scores):
            estimate["without_raw_text"] = bootstrap.score(self.counts(self.control))
        return estimate
