"""Logistic regression on fixed features, and the search for its strength.

A strength is scikit-learn's `C`: the larger it is, the more closely the weights fit the labels.
"""

from collections import Counter
from collections.abc import Sequence
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV

from ..data.copies import Groups
from ..evaluation.folds import FOLDS, Indices, folds_for_search, other_rows
from .priors import label_prior, log_odds

Floats = NDArray[np.floating]
_MOST_ITERATIONS = 1000
_SEARCH_TOLERANCE = 1e-3


class LogisticHead(NamedTuple):
    """A linear layer whose softmax gives the probabilities of the classes that were seen.

    Attributes:
        weight: (classes, size).
        bias: (classes,).
        classes: The label of each row of `weight`, in sorted order.
        strength: The strength at which these rows are the optimum. With two classes it is half of the one asked for.
    """

    weight: Floats
    bias: Floats
    classes: NDArray[Any]
    strength: float

    def predict(self, features: Floats) -> NDArray[Any]:
        """Return the most probable class for each row of `features`."""
        logits = features @ self.weight.T + self.bias
        return self.classes[logits.argmax(1)]


class MultiLabelHead(NamedTuple):
    """A linear layer whose sigmoids give the probability of each label.

    Attributes:
        weight: (labels, size).
        bias: (labels,).
        strength: The geometric mean of the strengths that were chosen for the labels.
    """

    weight: Floats
    bias: Floats
    strength: float


def fit_logistic(
    features: ArrayLike,
    labels: ArrayLike,
    strength: float,
    sample_weights: ArrayLike | None = None,
    tolerance: float = 1e-4,
) -> LogisticHead:
    """Fit a logistic regression to `labels`, which must have at least two classes."""
    regression = LogisticRegression(C=strength, tol=tolerance, max_iter=_MOST_ITERATIONS)
    regression.fit(features, labels, sample_weights)
    weight = regression.coef_
    bias = regression.intercept_
    if len(regression.classes_) == 2:
        # scikit-learn gives one logit. It becomes two opposite halves, whose squared norm is half as large.
        weight = np.vstack([-weight, weight]) / 2
        bias = np.hstack([-bias, bias]) / 2
        strength = strength / 2
    return LogisticHead(weight, bias, regression.classes_, strength)


def search_strength(
    features: Floats, labels: ArrayLike, strengths: Sequence[float], groups: Groups, seed: int
) -> float:
    """Return the strength with the least cross-validated log loss, or the middle one if labels are too few to tell."""
    targets = np.asarray(labels)
    rows = _rows_of_common_classes(targets, groups)
    splits = _splits_with_every_class(targets[rows], groups[rows], seed)
    if not splits:
        return strengths[len(strengths) // 2]
    search = LogisticRegressionCV(
        Cs=strengths,
        l1_ratios=(0.0,),
        cv=splits,
        scoring="neg_log_loss",
        max_iter=_MOST_ITERATIONS,
        tol=_SEARCH_TOLERANCE,
        refit=True,  # The refit is not used, but scikit-learn 1.8 fails without one.
        use_legacy_attributes=False,
    )
    search.fit(features[rows], targets[rows])
    return strengths[search.scores_.sum(0).argmax()]


def _rows_of_common_classes(targets: NDArray[Any], groups: Groups) -> Indices:
    """Return the rows whose class has a group for every fold. A rarer class cannot be held out."""
    _, first_rows = np.unique(groups, return_index=True)
    groups_per_class = Counter(targets[first_rows])
    common = [label for label, count in groups_per_class.items() if count >= FOLDS]
    return np.flatnonzero(np.isin(targets, common))


def _splits_with_every_class(targets: NDArray[Any], groups: Groups, seed: int) -> list[tuple[Indices, Indices]]:
    """Return the training and held-out rows of each fold that has every class on both sides."""
    classes, strata = np.unique(targets, return_inverse=True)
    if len(classes) < 2:
        return []
    splits = []
    for fold in folds_for_search(strata, groups, seed):
        training = other_rows(fold, len(targets))
        if len(set(strata[training])) == len(set(strata[fold])) == len(classes):
            splits.append((training, fold))
    return splits


def fit_each_label(
    features: Floats, truths: NDArray[np.bool_], strengths: Sequence[float], groups: Groups, seed: int
) -> MultiLabelHead:
    """Fit a logistic regression to each column of `truths` (rows, labels), each with its own search for a strength."""
    # A label that every row has, or that none has, keeps this bias and has no weights.
    bias = log_odds(label_prior(truths))
    weight = np.zeros((truths.shape[1], features.shape[1]))
    chosen_strengths = []
    varies = truths.any(0) & ~truths.all(0)
    for label in np.flatnonzero(varies):
        strength = search_strength(features, truths[:, label], strengths, groups, seed)
        head = fit_logistic(features, truths[:, label], strength)
        weight[label] = head.weight[1] - head.weight[0]
        bias[label] = head.bias[1] - head.bias[0]
        chosen_strengths.append(strength)
    return MultiLabelHead(weight, bias, geometric_mean(chosen_strengths or strengths))
