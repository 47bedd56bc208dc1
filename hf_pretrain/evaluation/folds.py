"""The one way to hold rows out, once or in folds. Rows of one group always stay on one side."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from ..data.copies import Groups, group_numbers
from ..data.examples import Example
from ..data.labelled import split_sample
from ..errors import InputError

Indices = NDArray[np.int64]
Check = Callable[[], None]  # A long fit calls it every now and then, and is stopped by what it raises.

FOLDS = 5
_MOST_HELD_OUT = 2000  # More held-out groups would cost time, and make no estimate much surer.
_ROWS_FOR_ONE_FOLD = 2000  # With this many, a search for a setting scores one fold.
_SCORE_STRATA = 5


def never_stop() -> None:
    """This is the `Check` of a fit that has no time limit."""


def strata_of(targets: NDArray[np.floating] | NDArray[np.bool_]) -> Indices:
    """Return what folds should balance: for (rows, labels) each row's rarest label, and for (rows, 1) a quintile."""
    if targets.shape[1] == 1:
        ranks = np.argsort(np.argsort(targets[:, 0], kind="stable"))
        return ranks * _SCORE_STRATA // len(targets)
    label_counts = targets.sum(0)
    return (targets / (label_counts + 1)).argmax(1)


def make_folds(strata: Indices, groups: Groups, seed: int, count: int = FOLDS) -> list[Indices]:
    """Return the rows that each fold holds out, with the strata in proportion.

    There are fewer than `count` folds if there are fewer groups, or if the first folds already hold out enough.
    """
    # Each group is dealt to a fold by its first row.
    _, first_rows = np.unique(groups, return_index=True)
    shuffled = np.sort(first_rows)[np.random.default_rng(seed).permutation(len(first_rows))]
    groups_by_stratum = groups[shuffled[np.argsort(strata[shuffled], kind="stable")]]
    n_groups = len(groups_by_stratum)
    n_folds = min(count, n_groups)
    folds = []
    for fold in range(n_folds):
        n_held_out_so_far = fold * n_groups / n_folds
        if n_held_out_so_far >= _MOST_HELD_OUT:
            break
        folds.append(np.flatnonzero(np.isin(groups, groups_by_stratum[fold::n_folds])))
    return folds


def folds_for_search(strata: Indices, groups: Groups, seed: int) -> list[Indices]:
    """Return the folds on which to choose a setting: all of them, or just the first if the rows are many."""
    folds = make_folds(strata, groups, seed)
    if len(groups) >= _ROWS_FOR_ONE_FOLD:
        return folds[:1]
    return folds


def other_rows(fold: Indices, count: int) -> Indices:
    """Return those of `count` rows that a fold trains on."""
    return np.setdiff1d(np.arange(count), fold)


def cross_fitting_parts(strata: Indices, groups: Groups) -> list[Indices]:
    """Return folds that cover every row, for settings that are themselves chosen on held-out scores."""
    parts = make_folds(strata, groups, seed=0)
    rest = other_rows(np.concatenate(parts), len(groups))
    if len(rest):
        parts.append(rest)
    return parts


def hold_out(examples: list[Example], count: int, groups: Groups | None = None) -> tuple[list[Example], list[Example]]:
    """Return the examples to train on, and about `count` to score on, with each label in proportion.

    The split has no seed, so that runs can be compared. `groups` are by default those of `group_numbers`.
    """
    if groups is None:
        groups = group_numbers(examples)
    members: dict[int, list[Example]] = defaultdict(list)
    for example, group in zip(examples, groups.tolist(), strict=True):
        members[group].append(example)
    if count and len(members) < 2:
        raise InputError(
            "No example can be held out: all of them are copies of one text, or in one group of --group-column. "
            "Label some other texts, or give --validation a file."
        )

    order = _stratified_groups(members)
    held_out_groups = _groups_that_fit({group: len(members[group]) for group in reversed(order)}, count)
    training = []
    held_out = []
    for group in order:
        if group in held_out_groups:
            held_out += members[group]
        else:
            training += members[group]
    return training, held_out


def _stratified_groups(members: dict[int, list[Example]]) -> list[int]:
    """Return an order of the groups in which every prefix is stratified, by the label of each group's first example."""
    leaders = [{"label": examples[0].get("label"), "group": group} for group, examples in members.items()]
    ordered, _ = split_sample(leaders, len(leaders), 0)
    return [leader["group"] for leader in ordered]


def _groups_that_fit(sizes: dict[int, int], count: int) -> set[int]:
    """Return the groups that fit in `count` rows when taken in order, or the smallest group if none does."""
    chosen = set()
    room = count
    for group, size in sizes.items():
        if size <= room:
            chosen.add(group)
            room -= size
    if count and not chosen:
        chosen.add(min(sizes, key=lambda group: sizes[group]))
    return chosen
