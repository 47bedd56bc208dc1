"""Which raw texts get a pseudo-label. Left to itself, a classifier would give most of them to its favourite class."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

Array = NDArray[np.float32]


def surest_of_each_class(scores: Array, prior: Array, share: float) -> tuple[NDArray[np.int64], Array]:
    """About `share` of `scores` (texts, classes), in the proportions of `prior`, with one-hot labels."""
    centred = scores - scores.mean(0)
    chances = softmax(centred / (0.7 * centred.std() + 1e-9), 1) + 1e-12
    for _ in range(20):  # Sinkhorn's iteration, after which the classes are as common as among the labels.
        chances *= prior / np.maximum(chances.mean(0), 1e-12)
        chances /= chances.sum(1, keepdims=True)
    order = np.argsort(-chances.max(1), kind="stable")
    labels, quotas = chances.argmax(1), np.round(share * prior * len(scores)).astype(int)
    chosen = np.concatenate([order[labels[order] == label][:quota] for label, quota in enumerate(quotas)])
    return chosen, np.eye(len(prior), dtype=np.float32)[labels[chosen]]


def surest_label_sets(scores: Array, prior: Array, share: float) -> tuple[NDArray[np.int64], Array]:
    """The same where a text has any number of labels. Each label goes to as many texts as `prior` says."""
    thresholds = [np.quantile(column, 1 - common) for column, common in zip(scores.T, prior, strict=True)]
    margins = (scores - thresholds) / (scores.std(0) + 1e-9)
    labels, chosen = margins > 0, set[int]()
    # Texts that are surely nothing would otherwise crowd out the rest.
    for group in (*labels.T, ~labels.any(1)):
        rows = np.flatnonzero(group)
        chosen.update(rows[np.argsort(-np.abs(margins[rows].max(1)), kind="stable")[: round(share * len(rows))]])
    rows = np.array(sorted(chosen), np.int64)
    return rows, labels[rows].astype(np.float32)
