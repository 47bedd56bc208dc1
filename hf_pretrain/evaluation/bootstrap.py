"""How sure a score is: intervals from resampling the examples."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import bootstrap

_RESAMPLES = 1000
# An example's correct, predicted and expected items. Accuracy is the F1 of items that are each predicted once.
Counts = Sequence[Sequence[int]]


def _f1(totals: NDArray[Any]) -> Any:
    return 2 * totals[..., 0] / np.maximum(totals[..., 1] + totals[..., 2], 1)


def item_counts(predicted: Iterable[Any], expected: Iterable[Any], items: Callable[[Any], set[Any]]) -> list[list[int]]:
    """`items` gives those that a label stands for, such as the spans of a sentence's tags."""
    pairs = zip(map(items, predicted), map(items, expected), strict=True)
    return [[len(found & wanted), len(found), len(wanted)] for found, wanted in pairs]


def score(counts: Counts) -> float:
    return float(_f1(np.sum(counts, 0)))


def interval(counts: Counts, other: Counts | None = None) -> list[float]:
    """The 95% interval of the score, or of its lead over `other` on the same examples."""
    if len(counts) < 2:
        return [score(counts) - score(other or [[0, 0, 0]])] * 2
    sides = np.array([counts, other or np.zeros_like(counts)])  # (2, examples, 3)

    def lead(indices: NDArray[np.int64]) -> float:
        return np.subtract(*_f1(np.bincount(indices, minlength=len(counts)) @ sides))

    options = {"n_resamples": _RESAMPLES, "batch": 50, "method": "percentile", "rng": np.random.default_rng(0)}
    return list(map(float, bootstrap([np.arange(len(counts))], lead, **options).confidence_interval))


def correlation(predicted: NDArray[Any], expected: NDArray[Any]) -> float:
    """Return Pearson's correlation, or 0 if either side never varies."""
    varies = np.ptp(predicted) > 0 and np.ptp(expected) > 0
    return float(np.corrcoef(predicted, expected)[0, 1]) if varies else 0.0


def correlation_interval(predicted: NDArray[Any], expected: NDArray[Any], groups: NDArray[np.int64]) -> list[float]:
    """Return the 95% interval of the correlation, from resampling whole groups of rows."""
    distinct, numbers = np.unique(groups, return_inverse=True)
    rng = np.random.default_rng(0)
    found = []
    for _ in range(_RESAMPLES):
        draws = np.bincount(rng.integers(len(distinct), size=len(distinct)), minlength=len(distinct))
        rows = np.repeat(np.arange(len(groups)), draws[numbers])
        found.append(correlation(predicted[rows], expected[rows]))
    return np.quantile(found, [0.025, 0.975]).tolist()
