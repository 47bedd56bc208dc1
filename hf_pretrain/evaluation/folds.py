"""The one way to hold rows out, once or in folds. Rows of one group always stay on one side."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from ..data.copies import Groups, group_numbers
from ..data.examples import Example
from ..data.labelled import split_sample
from ..errors import InputError

Indices = NDArray[np.int64]
FOLDS = 5
_MOST_HELD_OUT = 2000  # More held-out groups would cost time, and make no estimate much surer.
_SCORE_STRATA = 5


def strata_of(targets: NDArray[np.float32] | NDArray[np.bool_]) -> Indices:
    """Return what folds should balance: for (rows, labels) each row's rarest label, and for (rows, 1) a quintile."""
    if targets.shape[1] == 1:
        ranks = np.argsort(np.argsort(targets[:, 0], kind="stable"))
        return ranks * _SCORE_STRATA // len(targets)
    return (targets / (targets.sum(0) + 1)).argmax(1)


def make_folds(strata: Indices, groups: Groups, seed: int, count: int = FOLDS) -> list[Indices]:
    """Return the rows that each fold holds out, with the strata in proportion.

    There are fewer than `count` folds if there are fewer groups, or if the first folds already hold out enough.
    """
    firsts = np.sort(np.unique(groups, return_index=True)[1])
    order = firsts[np.random.default_rng(seed).permutation(len(firsts))]
    order = order[np.argsort(strata[order], kind="stable")]
    count = min(count, len(order))
    needed = [fold for fold in range(count) if fold * len(order) / count < _MOST_HELD_OUT]
    return [np.flatnonzero(np.isin(groups, groups[order[fold::count]])) for fold in needed]


def other_rows(fold: Indices, count: int) -> Indices:
    """Return those of `count` rows that a fold trains on."""
    return np.setdiff1d(np.arange(count), fold)


def cross_fitting_parts(strata: Indices, groups: Groups) -> list[Indices]:
    """Return folds that cover every row, for settings that are themselves chosen on held-out scores."""
    folds = make_folds(strata, groups, 0)
    rest = other_rows(np.concatenate(folds), len(groups))
    return [*folds, rest] if len(rest) else folds


def hold_out(examples: list[Example], count: int, groups: Groups | None = None) -> tuple[list[Example], list[Example]]:
    """Return the examples to train on, and about `count` to score on, with each label in proportion.

    The split has no seed, so that runs can be compared. `groups` are by default those of `group_numbers`.
    """
    members: dict[int, list[Example]] = defaultdict(list)
    for example, group in zip(examples, (group_numbers(examples) if groups is None else groups).tolist(), strict=True):
        members[group].append(example)
    if count and len(members) < 2:
        raise InputError(
            "No example can be held out: all of them are copies of one text, or in one group of --group-column. "
            "Label some other texts, or give --validation a file."
        )
    leaders = [{"label": rows[0].get("label"), "group": group} for group, rows in members.items()]
    order = [leader["group"] for leader in split_sample(leaders, len(leaders), 0)[0]]
    held: set[int] = set()
    room = count
    for group in reversed(order):
        if len(members[group]) <= room:
            held.add(group)
            room -= len(members[group])
    if count and not held:
        held.add(min(reversed(order), key=lambda group: len(members[group])))
    training = [example for group in order if group not in held for example in members[group]]
    return training, [example for group in order if group in held for example in members[group]]
