"""How `review` divides its rows among the reasons."""

from typing import NamedTuple

import numpy as np

from ..data.copies import group_numbers
from ..data.examples import Example
from ..data.reviewed import CHECKED, Reason
from ..linear.ridge import Array
from ..linear.selection import best_cover, dense_groups, doubt_ranks, has_no_label_nearby, held_out_probabilities
from ..tasks.classification import Classification
from ..tasks.multi_label import MultiLabel
from .review_answers import Answers

# Shares of the rows. The last two are upper limits, and the rest of the rows are typical or unsure.
RANDOM_SHARE = 0.2
MISLABELLED_SHARE = 0.1
OUT_OF_SCOPE_SHARE = 0.1

_ROWS_OF_A_GROUP = 2
_UNSURE_RANK = 0.8  # Of the doubts. A row above it is called unsure, even if no label is near.
_FEWEST_LABELS_TO_DOUBT = 10
_CLEAR_ODDS = 100  # Against a label. With less, an unlabelled row is the better use of a person's time.
_LEAST_PROBABILITY = 1e-12


class Pick(NamedTuple):
    """This is a row for a person, by its number among the unlabelled or the labelled rows."""

    row: int
    reason: str
    suggestion: object


class Suspect(NamedTuple):
    """This is a labelled row, with the odds that cross-validation gives against its label."""

    row: int
    suggestion: object
    odds: float

    def as_pick(self) -> Pick:
        reason = Reason.MISLABELLED if self.odds > 1 else Reason.LEAST_SURE_LABEL
        return Pick(self.row, reason.value, self.suggestion)


def suspects(task: Classification, labelled: list[Example], features: Array) -> list[Suspect]:
    """Return the labelled rows that can be doubted, the most doubtful first. A class's only text cannot."""
    groups = group_numbers(labelled)
    if len(set(groups)) < _FEWEST_LABELS_TO_DOUBT:
        return []
    names = sorted(task.count_labels(labelled))
    if len(names) < 2:
        return []
    is_multi_label = isinstance(task, MultiLabel)
    label_sets = [example["labels"] if is_multi_label else [example["label"]] for example in labelled]
    truths = np.array([[name in labels for name in names] for labels in label_sets])
    probabilities = held_out_probabilities(features, truths.astype(np.float32), is_multi_label, groups)

    suggestions: list[object]
    if is_multi_label:
        of_given = np.where(truths, probabilities, 1 - probabilities).min(1)
        of_rival = 1 - of_given
        suggestions = [[names[label] for label in np.flatnonzero(row >= 1 / 2)] for row in probabilities]
    else:
        of_given = probabilities[truths]
        of_others = np.where(truths, 0, probabilities)
        of_rival = of_others.max(1)
        suggestions = [names[label] for label in of_others.argmax(1)]
    odds = of_rival / np.maximum(of_given, _LEAST_PROBABILITY)
    is_only_text = (truths & (truths.sum(0) == 1)).any(1)
    rows = [row for row in np.argsort(-odds, kind="stable").tolist() if not is_only_text[row]]
    unchecked = [row for row in rows if CHECKED not in labelled[row]]
    return [Suspect(row, suggestions[row], float(odds[row])) for row in unchecked]


def pick_labelled(ranked: list[Suspect], n_unlabelled: int, count: int) -> list[Pick]:
    """Return the clearly doubtful labels. If no row is unlabelled, return the `count` most doubtful."""
    if not n_unlabelled:
        return [suspect.as_pick() for suspect in ranked[:count]]
    n_clear = sum(suspect.odds >= _CLEAR_ODDS for suspect in ranked)
    room = max(round(MISLABELLED_SHARE * count), count - n_unlabelled)
    return [suspect.as_pick() for suspect in ranked[: min(n_clear, room)]]


def _like_no_class(answers: Answers, free: list[int], count: int) -> list[Pick]:
    """Return a few rows of each dense group of texts that are like no class. Such a group may be a new one."""
    flagged = np.array([row for row in free if answers.is_out_of_scope[row]], int)
    picks = []
    for number, group in enumerate(dense_groups(answers.features[flagged], count), 1):
        reason = f"{Reason.OUT_OF_SCOPE}: group {number}, of {len(group):,} text(s)"
        picks += [Pick(row, reason, None) for row in flagged[group[:_ROWS_OF_A_GROUP]].tolist()]
    return picks[:count]


def _typical_or_unsure(answers: Answers, labelled: Array, taken: list[int], count: int) -> list[Pick]:
    is_free = ~np.isin(np.arange(len(answers.doubts)), taken)
    rows = best_cover(answers.features, answers.doubts, labelled, is_free, count)
    is_typical = has_no_label_nearby(answers.features, labelled, rows) & (
        doubt_ranks(answers.doubts)[rows] < _UNSURE_RANK
    )
    reasons = [Reason.TYPICAL if typical else Reason.UNSURE for typical in is_typical]
    return [Pick(row, reason.value, answers.suggestions[row]) for row, reason in zip(rows, reasons, strict=True)]


def pick_unlabelled(answers: Answers, labelled: Array, count: int, seed: int) -> list[Pick]:
    """Return `count` of the unlabelled rows. `labelled` are the features of the others.

    The random rows are drawn first, so that the hard ones are among them, and stand first, so that they get done.
    """
    order = np.random.default_rng([seed, len(labelled)]).permutation(len(answers.doubts)).tolist()
    count = min(count, len(order))
    # Of a choice that takes every row, each is as good as random.
    n_random = count if count == len(order) else round(RANDOM_SHARE * count)
    random = [Pick(row, Reason.RANDOM.value, answers.suggestions[row]) for row in order[:n_random]]
    strange = _like_no_class(answers, sorted(order[n_random:]), round(OUT_OF_SCOPE_SHARE * count))
    taken = [pick.row for pick in random + strange]
    return random + _typical_or_unsure(answers, labelled, taken, count - len(taken)) + strange
