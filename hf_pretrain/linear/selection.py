"""Which texts are worth labelling next, and which labels are worth a second look. Features have length 1."""

import heapq

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from ..data.copies import Groups
from ..evaluation.folds import Indices, cross_fitting_parts, strata_of
from .calibration import calibrate
from .mixture import LinearTask
from .ridge import Array, View

_DOUBT_POWER = 2  # On validation data of five sets, 1 to 3 did alike, and 0 lost two points on one.
_GROUP_SIMILARITY = 0.3
_NEIGHBOURS_IN_A_GROUP = 20
_RIDGE_PENALTY = 3.0


def _closeness(first: Array, second: Array) -> Array:
    """Return how far a label for each of `second` would speak for each of `first`: (first, second)."""
    products = first @ second.T
    return np.square(np.maximum(products, 0, out=products), out=products)


def doubt_ranks(doubts: Array) -> Array:
    """Return each doubt's rank from 0 to 1. Unlike the doubts, these do not depend on the model's calibration."""
    return (rankdata(doubts) / len(doubts)).astype(np.float32)


def best_cover(features: Array, doubts: Array, labelled: Array, free: NDArray[np.bool_], count: int) -> list[int]:
    """Return the `free` rows that, one after another, come close to the most doubt that no label is yet close to.

    This is greedy facility location. It passes over outliers, which speak for nothing, and over rows like those taken.
    """
    closeness = _closeness(features, features)
    weights = doubt_ranks(doubts) ** _DOUBT_POWER
    covered = np.maximum(_closeness(features, labelled).max(1, initial=0), closeness[~free].max(0, initial=0))

    def gain(row: int) -> float:
        return float(weights @ np.maximum(closeness[row] - covered, 0))

    # A row's gain can only fall, so an old one is an upper bound.
    queue = [(-gain(row), row) for row in np.flatnonzero(free).tolist()]
    heapq.heapify(queue)
    chosen: list[int] = []
    while queue and len(chosen) < count:
        _, row = heapq.heappop(queue)
        entry = (-gain(row), row)
        if queue and entry > queue[0]:
            heapq.heappush(queue, entry)
        else:
            chosen.append(row)
            covered = np.maximum(covered, closeness[row])
    return chosen


def has_no_label_nearby(features: Array, labelled: Array, rows: list[int]) -> NDArray[np.bool_]:
    """Return for each of `rows` whether many unlabelled texts are nearer to it than any labelled one."""
    nearest_label = (features[rows] @ labelled.T).max(1, initial=-1)
    n_nearer = (features[rows] @ features.T > nearest_label[:, None]).sum(1)
    return n_nearer > min(_NEIGHBOURS_IN_A_GROUP, len(features) - 1)


def dense_groups(features: Array, count: int) -> list[Indices]:
    """Return at most `count` groups of similar rows, the densest first, and each from its middle outwards."""
    closeness = _closeness(features, features)
    left = np.arange(len(features))
    groups: list[Indices] = []
    while len(left) and len(groups) < count:
        middle = left[closeness[np.ix_(left, left)].sum(1).argmax()]
        similarities = features[left] @ features[middle]
        is_member = (similarities >= _GROUP_SIMILARITY) | (left == middle)
        groups.append(left[is_member][np.argsort(-similarities[is_member], kind="stable")])
        left = left[~is_member]
    return groups


def held_out_probabilities(features: Array, targets: Array, is_multi_label: bool, groups: Groups) -> Array:
    """Return each text's probabilities (texts, labels) from a linear fit that has not seen its label."""
    task = LinearTask([View(features, _RIDGE_PENALTY, is_gaussian=True)], targets, is_multi_label)
    parts = cross_fitting_parts(strata_of(targets), groups)
    scores = np.concatenate([task.held_out_scores(part).scores for part in parts], 1)
    in_order = scores[:, np.argsort(np.concatenate(parts))]
    return calibrate(in_order, targets, is_multi_label).probabilities(in_order)
