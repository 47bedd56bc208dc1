"""Which raw texts get a pseudo-label. Left to itself, a classifier would give most of them to its favourite class."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

Array = NDArray[np.float32]

_TEMPERATURE = 0.7  # In standard deviations of the scores.
_SINKHORN_ITERATIONS = 20
_LEAST_SPREAD = 1e-9
_LEAST_PROBABILITY = 1e-12


def most_confident_of_each_class(scores: Array, prior: Array, share: float) -> tuple[NDArray[np.int64], Array]:
    """Return about `share` of the rows of `scores` (texts, classes), and their one-hot labels.

    The classes are in the proportions of `prior`.
    """
    probabilities = _balanced_probabilities(scores, prior)
    labels = probabilities.argmax(1)
    by_confidence = np.argsort(-probabilities.max(1), kind="stable")
    quotas = np.round(share * prior * len(scores)).astype(int)
    rows_by_class = []
    for label, quota in enumerate(quotas):
        rows_of_class = by_confidence[labels[by_confidence] == label]
        rows_by_class.append(rows_of_class[:quota])
    rows = np.concatenate(rows_by_class)
    return rows, np.eye(len(prior), dtype=np.float32)[labels[rows]]


def _balanced_probabilities(scores: Array, prior: Array) -> Array:
    """Return probabilities (texts, classes) under which the classes are as common as in `prior`."""
    centred = scores - scores.mean(0)
    temperature = _TEMPERATURE * centred.std() + _LEAST_SPREAD
    return balanced(softmax(centred / temperature, 1), prior)


def balanced(probabilities: Array, prior: Array) -> Array:
    """Return `probabilities` (texts, classes), rescaled by Sinkhorn's method until their mean is about `prior`."""
    probabilities = probabilities + _LEAST_PROBABILITY
    for _ in range(_SINKHORN_ITERATIONS):
        probabilities *= prior / np.maximum(probabilities.mean(0), _LEAST_PROBABILITY)
        probabilities /= probabilities.sum(1, keepdims=True)
    return probabilities


def most_confident_label_sets(scores: Array, prior: Array, share: float) -> tuple[NDArray[np.int64], Array]:
    """Return about `share` of the rows of `scores` (texts, labels), and any number of labels for each.

    Each label goes to as many texts as `prior` says.
    """
    thresholds = [np.quantile(column, 1 - frequency) for column, frequency in zip(scores.T, prior, strict=True)]
    margins = (scores - thresholds) / (scores.std(0) + _LEAST_SPREAD)
    has_label = margins > 0  # (texts, labels)
    has_no_label = ~has_label.any(1)

    # Each label has its own quota. Texts that surely have no label would otherwise crowd out the rest.
    chosen: set[int] = set()
    for is_member in (*has_label.T, has_no_label):
        members = np.flatnonzero(is_member)
        confidences = np.abs(margins[members].max(1))
        by_confidence = members[np.argsort(-confidences, kind="stable")]
        chosen.update(by_confidence[: round(share * len(members))])
    rows = np.array(sorted(chosen), np.int64)
    return rows, has_label[rows].astype(np.float32)
