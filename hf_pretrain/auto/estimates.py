"""What cross-validation says of a way to classify texts, or to score them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binomtest

from ..data.copies import Groups
from ..evaluation import bootstrap
from ..evaluation.folds import Indices, cross_fitting_parts, other_rows, strata_of
from ..linear.calibration import Calibration, calibrate, decisions, is_regression
from ..linear.ridge import Array
from ..training.request import Trained


def counts_of(chosen: NDArray[np.bool_], targets: Array) -> list[list[int]]:
    """Each text's correct, predicted and expected labels."""
    return np.stack([chosen & (targets > 0.5), chosen, targets > 0.5]).sum(2).T.tolist()


@dataclass
class Candidate:
    """
    Attributes:
        rows: The labelled texts that it was judged on.
        scores: (heads, rows, labels), each from a fold that had not seen that text's label.
        all_groups: The group of every labelled text.
        control: The heads that had no raw text.
        finish: Trains it on all the labels.
    """

    name: str
    rows: Indices
    scores: Array
    all_targets: Array
    all_groups: Groups
    is_multi_label: bool
    control: list[int]
    finish: Callable[[Calibration], Trained]

    @cached_property
    def calibration(self) -> Calibration:
        return calibrate(self.scores, self.all_targets[self.rows], self.is_multi_label)

    def errors(self, rows: Indices) -> Array:
        """Each text's squared error in probability, which few labels measure better than they do accuracy."""
        predict = self.calibration.logits if is_regression(self.all_targets) else self.calibration.probabilities
        errors = np.square(predict(self.scores).astype(np.float64) - self.all_targets[self.rows]).sum(1)
        return errors[np.intersect1d(self.rows, rows, return_indices=True)[1]]

    def clearly_beats(self, other: "Candidate", standard_errors: float) -> bool:
        """On the texts that both were judged on."""
        leads = other.errors(self.rows) - self.errors(other.rows)
        return bool(leads.mean() > standard_errors * leads.std() / len(leads) ** 0.5)

    def _cross_fitted(self, heads: list[int] | None) -> Iterator[tuple[Indices, Calibration, Array]]:
        """Yield parts of the rows with their scores, each with a calibration in which its labels had no say."""
        scores = self.scores if heads is None else self.scores[heads]
        targets = self.all_targets[self.rows]
        for part in cross_fitting_parts(strata_of(targets), self.all_groups[self.rows]):
            others = other_rows(part, len(targets)) if len(part) < len(targets) else part
            yield part, calibrate(scores[:, others], targets[others], self.is_multi_label), scores[:, part]

    def chosen(self, heads: list[int] | None = None) -> NDArray[np.bool_]:
        """Return the labels that cross-validation gives: (rows, labels)."""
        targets = self.all_targets[self.rows]
        chosen = np.zeros(targets.shape, bool)
        for part, calibration, scores in self._cross_fitted(heads):
            probabilities = calibration.probabilities(scores)
            chosen[part] = decisions(probabilities, calibration.threshold, bool(targets.any(1).all()))
        return chosen

    def predicted(self, heads: list[int] | None = None) -> Array:
        """Return the numbers that cross-validation gives in regression: (rows,)."""
        predicted = np.zeros(len(self.rows), np.float32)
        for part, calibration, scores in self._cross_fitted(heads):
            predicted[part] = calibration.logits(scores)[:, 0]
        return predicted

    def estimate(self, chosen: NDArray[np.bool_]) -> dict[str, float]:
        """Return accuracy or micro F1, with its 95% interval. More rows of one group make that no narrower."""
        targets = self.all_targets[self.rows]
        firsts = np.unique(self.all_groups[self.rows], return_index=True)[1]
        score = bootstrap.score(counts_of(chosen, targets))
        if self.is_multi_label:
            low, high = bootstrap.interval(counts_of(chosen[firsts], targets[firsts]))
        else:
            low, high = map(float, binomtest(round(score * len(firsts)), len(firsts)).proportion_ci(method="wilson"))
        commonest = np.broadcast_to(np.arange(targets.shape[1]) == targets.sum(0).argmax(), targets.shape)
        estimate = {"estimate": score, "low": min(low, score), "high": max(high, score), "judged": len(firsts)}
        estimate["commonest_label"] = bootstrap.score(counts_of(commonest, targets))
        if len(self.control) < len(self.scores):
            estimate["without_raw_text"] = bootstrap.score(counts_of(self.chosen(self.control), targets))
        return estimate
