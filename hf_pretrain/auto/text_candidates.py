"""What cross-validation says of a way to classify whole texts, or to score them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binomtest

from ..data.copies import Groups, group_numbers
from ..data.examples import Example
from ..data.reviewed import CHOSEN
from ..evaluation import bootstrap
from ..evaluation.folds import Indices, cross_fitting_parts, other_rows, strata_of
from ..linear.calibration import Calibration, calibrate, calibrate_with_even_prior, decisions, is_regression
from ..linear.ridge import Array
from ..tasks.multi_label import MultiLabel
from ..training.request import Outcome
from .choice import Lead
from .trial import Trial

Decisions = NDArray[np.bool_]  # (texts, labels)
Train = Callable[[Calibration], Outcome]


@dataclass(frozen=True)
class Labels:
    """These are the targets, (texts, labels), and the groups of some labelled texts.

    Attributes:
        chosen: For each text, whether a model picked it for labelling. By default none was.
        has_even_prior: Whether the labels' shares say nothing of how common the classes are.
    """

    targets: Array
    groups: Groups
    is_multi_label: bool
    balances_classes: bool = False
    chosen: NDArray[np.bool_] | None = None
    has_even_prior: bool = False

    @classmethod
    def of_examples(cls, examples: list[Example], targets: Array, trial: Trial) -> Self:
        is_multi_label = isinstance(trial.labelled.task, MultiLabel)
        chosen = np.array([CHOSEN in example for example in examples], bool)
        return cls(targets, group_numbers(examples), is_multi_label, trial.balances_classes, chosen)

    @property
    def is_chosen(self) -> NDArray[np.bool_]:
        return np.zeros(len(self.targets), bool) if self.chosen is None else self.chosen

    @property
    def are_scores(self) -> bool:
        return is_regression(self.targets)

    @property
    def truths(self) -> Decisions:
        return self.targets > 0.5

    def of(self, rows: Indices) -> "Labels":
        return replace(self, targets=self.targets[rows], groups=self.groups[rows], chosen=self.is_chosen[rows])

    def calibrate(self, scores: Array) -> Calibration:
        """Return the mix of heads for their held-out `scores` (heads, texts, labels) of these texts."""
        if self.has_even_prior:
            return calibrate_with_even_prior(scores, self.targets)
        return calibrate(scores, self.targets, self.is_multi_label, self.balances_classes)

    def counts(self, chosen: Decisions) -> list[list[int]]:
        """Return each text's numbers of correct, predicted and expected labels."""
        correct = chosen & self.truths
        return np.stack([correct.sum(1), chosen.sum(1), self.truths.sum(1)], axis=1).tolist()

    def score(self, answers: NDArray) -> float:
        """Return Pearson's correlation of predicted numbers, or the accuracy or micro F1 of decisions."""
        if self.are_scores:
            return bootstrap.correlation(answers, self.targets[:, 0])
        return bootstrap.score(self.counts(answers))

    def interval(self, answers: NDArray) -> tuple[float, float]:
        """Return the 95% interval of the score. More rows of one group make it no narrower."""
        if self.are_scores:
            low, high = bootstrap.correlation_interval(answers, self.targets[:, 0], self.groups)
            return low, high
        score = self.score(answers)
        _, firsts = np.unique(self.groups, return_index=True)
        if self.is_multi_label:
            low, high = bootstrap.interval(self.of(firsts).counts(answers[firsts]))
        else:
            # The random rows of a review are so few that Wilson's interval is too narrow near 100%.
            method = "exact" if self.has_even_prior else "wilson"
            low, high = binomtest(round(score * len(firsts)), len(firsts)).proportion_ci(method=method)
        return min(float(low), score), max(float(high), score)


@dataclass
class TextCandidate:
    """This candidate is a mix of linear heads.

    Attributes:
        name: What the user is told.
        rows: The labelled texts that it was validated on.
        labels: Those of `rows`.
        scores: (heads, rows, labels), each from a fold that had not seen that text's label.
        supervised_heads: The heads that had no raw text.
        train: Trains it on all the labels, with this mix of its heads.
        is_tuned_later: Whether `train` fine-tunes the encoder, which was frozen for `scores`.
    """

    name: str
    rows: Indices
    labels: Labels
    scores: Array
    supervised_heads: list[int]
    train: Train
    is_tuned_later: bool = False

    @cached_property
    def calibration(self) -> Calibration:
        return self.labels.calibrate(self.scores)

    def finish(self) -> Outcome:
        return self.train(self.calibration)

    def squared_errors(self, rows: Indices) -> Array:
        """Return the error of each of `rows` that it was validated on, in the order of their numbers."""
        if self.labels.are_scores:
            predictions = self.calibration.logits(self.scores)
        else:
            predictions = self.calibration.probabilities(self.scores)
        errors = np.square(predictions.astype(np.float64) - self.labels.targets).sum(1)
        _, positions, _ = np.intersect1d(self.rows, rows, return_indices=True)
        return errors[positions]

    def lead_over(self, other: "TextCandidate") -> Lead:
        """Return the lead in the squared error of probabilities, which few labels measure better than accuracy."""
        shared = np.intersect1d(self.rows, other.rows)
        leads = other.squared_errors(shared) - self.squared_errors(shared)
        metric = "squared error" if self.labels.are_scores else "Brier score"
        return Lead(metric, float(leads.mean()), float(leads.std() / len(leads) ** 0.5))

    @property
    def uses_raw_text(self) -> bool:
        return len(self.supervised_heads) < len(self.scores)

    def raw_text_does_harm(self, margin: float) -> bool:
        """Return whether the supervised heads beat the self-trained ones by more than `margin` standard errors."""
        if not (self.uses_raw_text and self.supervised_heads):
            return False
        supervised = replace(self, scores=self.scores[self.supervised_heads])
        self_trained = replace(self, scores=np.delete(self.scores, self.supervised_heads, 0))
        lead = supervised.lead_over(self_trained)
        return lead.size > margin * lead.standard_error

    @cached_property
    def answers(self) -> NDArray:
        """Return what cross-validation gives each row: a number, or a decision for each label."""
        return self._answers_from(self.scores)

    def answers_without_raw_text(self) -> NDArray:
        return self._answers_from(self.scores[self.supervised_heads])

    def _answers_from(self, scores: Array) -> NDArray:
        if self.labels.are_scores:
            numbers = np.zeros(len(self.rows), np.float32)
            for part, calibration in self._cross_fitted(scores):
                numbers[part] = calibration.logits(scores[:, part])[:, 0]
            return numbers
        chosen = np.zeros(self.labels.targets.shape, bool)
        always_has_label = bool(self.labels.targets.any(1).all())
        for part, calibration in self._cross_fitted(scores):
            chosen[part] = decisions(
                calibration.probabilities(scores[:, part]), calibration.threshold, always_has_label
            )
        return chosen

    def _cross_fitted(self, scores: Array) -> Iterator[tuple[Indices, Calibration]]:
        """Yield parts of the rows, each with a calibration in which its labels had no say."""
        targets = self.labels.targets
        for part in cross_fitting_parts(strata_of(targets), self.labels.groups):
            others = other_rows(part, len(targets))
            if not len(others):
                others = part
            yield part, self.labels.of(others).calibrate(scores[:, others])
