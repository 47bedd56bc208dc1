"""How sure a score is: intervals from resampling the examples."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..data.tag_schemes import spans

_RESAMPLES = 1000
# An example's correct, predicted and expected items. Accuracy is the F1 of items that are each predicted once.
Counts = Sequence[Sequence[int]]


def count_items(guess: Any, truth: Any, by_span: bool) -> list[int]:
    """Of one label, or of one sentence's tags."""
    if not isinstance(truth, list):
        return [int(guess == truth), 1, 1]
    found, wanted = (spans(tags) if by_span else set(enumerate(tags)) for tags in ([one or "" for one in guess], truth))
    return [len(found & wanted), len(found), len(wanted)]


def _f1(totals: NDArray[Any]) -> Any:
    return 2 * totals[..., 0] / np.maximum(totals[..., 1] + totals[..., 2], 1)


def score(counts: Counts) -> float:
    return float(_f1(np.sum(counts, 0)))


def interval(counts: Counts, other: Counts | None = None) -> list[float]:
    """The 95% interval of the score, or of its lead over `other` on the same examples."""
    rng, sides = np.random.default_rng(0), [np.array(one) for one in (counts, other) if one is not None]
    draws = (np.bincount(rng.integers(len(counts), size=len(counts)), minlength=len(counts)) for _ in range(_RESAMPLES))
    scores = _f1(np.array([[weights @ side for side in sides] for weights in draws]))  # (resamples, sides)
    return np.percentile(scores[:, 0] - scores[:, 1:].sum(1), [2.5, 97.5]).tolist()
