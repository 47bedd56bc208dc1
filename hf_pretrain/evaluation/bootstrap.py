"""How sure a score is: intervals from resampling the examples."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import bootstrap

# An example's correct, predicted and expected items. Accuracy is the F1 of items that are each predicted once.
Counts = Sequence[Sequence[int]]
# Gives the items that a label stands for, such as the spans of a sentence's tags.
Items = Callable[[Any], set[Any]]

_RESAMPLES = 1000
_INTERVAL_QUANTILES = (0.025, 0.975)


def _f1(totals: NDArray[Any]) -> NDArray[np.float64]:
    """Return the F1 of `totals` (..., 3), which are sums of `Counts`."""
    correct = totals[..., 0]
    predicted = totals[..., 1]
    expected = totals[..., 2]
    return 2 * correct / np.maximum(predicted + expected, 1)


def item_counts(predicted: Iterable[Any], expected: Iterable[Any], items: Items) -> list[list[int]]:
    """Return the numbers of correct, predicted and expected items for each example's label."""
    counts = []
    for predicted_items, expected_items in zip(map(items, predicted), map(items, expected), strict=True):
        counts.append([len(predicted_items & expected_items), len(predicted_items), len(expected_items)])
    return counts


def score(counts: Counts) -> float:
    """Return the F1 over all the examples' items."""
    return float(_f1(np.sum(counts, 0)))


def interval(counts: Counts, other: Counts | None = None) -> list[float]:
    """Return the 95% interval of the score, or of its lead over `other` on the same examples."""
    if not other:
        other = [[0, 0, 0]] * len(counts)  # These always score 0.
    if len(counts) < 2:
        only_lead = score(counts) - score(other)
        return [only_lead, only_lead]
    both_counts = np.array([counts, other])  # (2, examples, 3)

    def lead(resampled: NDArray[np.int64]) -> float:
        times_drawn = np.bincount(resampled, minlength=len(counts))
        f1, other_f1 = _f1(times_drawn @ both_counts)
        return f1 - other_f1

    rng = np.random.default_rng(0)
    result = bootstrap([np.arange(len(counts))], lead, n_resamples=_RESAMPLES, batch=50, method="percentile", rng=rng)
    return [float(end) for end in result.confidence_interval]


def correlation(predicted: NDArray[Any], expected: NDArray[Any]) -> float:
    """Return Pearson's correlation, or 0 if either side never varies."""
    if np.ptp(predicted) > 0 and np.ptp(expected) > 0:
        return float(np.corrcoef(predicted, expected)[0, 1])
    return 0.0


def correlation_interval(predicted: NDArray[Any], expected: NDArray[Any], groups: NDArray[np.int64]) -> list[float]:
    """Return the 95% interval of the correlation, from resampling whole groups of rows."""
    distinct, group_of_row = np.unique(groups, return_inverse=True)
    n_groups = len(distinct)
    rng = np.random.default_rng(0)
    correlations = []
    for _ in range(_RESAMPLES):
        times_drawn = np.bincount(rng.integers(n_groups, size=n_groups), minlength=n_groups)
        rows = np.repeat(np.arange(len(groups)), times_drawn[group_of_row])
        correlations.append(correlation(predicted[rows], expected[rows]))
    return np.quantile(correlations, _INTERVAL_QUANTILES).tolist()
