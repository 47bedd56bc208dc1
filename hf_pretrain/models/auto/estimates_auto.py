"""What cross-validation says of a way to classify."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binomtest

from ...data.examples import Example, texts_of
from ...evaluation import bootstrap
from ...training.calibration import Calibration, calibrate, decisions
from ...training.linear_heads import Array, Indices
from ...training.request import Trained


def text_numbers(examples: list[Example]) -> Indices:
    """Copies of a text, whatever their case and spacing, get the same."""
    numbers: dict[str, int] = {}
    keys = ("".join("\0".join(texts_of(example)).casefold().split()) for example in examples)
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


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

    def chosen(self, heads: list[int] | None = None) -> NDArray[np.bool_]:
        """(rows, labels). No text's label has a say in the calibration that judges it."""
        scores, targets = self.scores if heads is None else self.scores[heads], self.all_targets[self.rows]
        # Each part has the classes in proportion, or the others would misjudge how common its own are.
        parts = np.argsort(np.argsort(targets.argmax(1), kind="stable")) % 5
        chosen = np.zeros(targets.shape, bool)
        for part in np.unique(parts):
            others = calibrate(scores[:, parts != part], targets[parts != part], self.is_multi_label)
            probabilities = others.probabilities(scores[:, parts == part])
            chosen[parts == part] = decisions(probabilities, others.threshold, bool(targets.any(1).all()))
        return chosen

    def estimate(self, chosen: NDArray[np.bool_], texts: Indices) -> dict[str, float]:
        """Accuracy or micro F1, with its 95% interval. Copies of a text make that no narrower."""
        targets, firsts = self.all_targets[self.rows], np.unique(texts[self.rows], return_index=True)[1]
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
