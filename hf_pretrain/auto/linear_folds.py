"""Cross-validates a route's linear heads. Under a time limit, it takes fewer raw texts, and then fewer folds."""

import math
from typing import NamedTuple

import numpy as np

from ..evaluation.folds import Indices
from ..hub.cards import DataUse
from ..linear.mixture import HeldOutScores, LinearTask, Member
from ..linear.ridge import Array
from ..runs.reports import Report
from .trial import Trial

RAW_TEXT = "the raw text"  # As the card names it.
_FIRST_RAW_TEXTS = 250
_GROWTH = 4  # Of the raw texts from one try to the next. The time grows by no more.


class Validation(NamedTuple):
    """This is what the folds gave.

    Attributes:
        task: The linear problem, with the raw texts that there was time for.
        rows: Those that were held out.
        scores: (members, rows, labels).
        members: Those of the first fold.
    """

    task: LinearTask
    rows: Indices
    scores: Array
    members: list[Member]


def self_training_report(task: LinearTask) -> Report:
    if not task.self_trained_rows:
        return Report()
    return Report(data=[DataUse("self-training", RAW_TEXT, f"{task.self_trained_rows:,} texts, model-labelled")])


def _first_fold(
    task: LinearTask, fold: Indices, seconds: float, trial: Trial
) -> tuple[LinearTask, HeldOutScores, float]:
    """Return the task with as many raw texts as let a fit take `seconds`, its scores on `fold`, and their time."""
    count = task.self_trained_rows if math.isinf(seconds) else 0
    while True:
        smaller = task.with_raw_texts(count)
        began = trial.now()
        held_out = smaller.held_out_scores(fold)
        spent = trial.now() - began
        if count == task.self_trained_rows or _GROWTH * spent > seconds:
            return smaller, held_out, spent
        count = min(max(_GROWTH * count, _FIRST_RAW_TEXTS), task.self_trained_rows)


def cross_validate(task: LinearTask, folds: list[Indices], seconds: float, route: str, trial: Trial) -> Validation:
    """Score at least one fold if there is any, and leave time within `seconds` for the fit on all the labels."""
    if not folds:  # There are only the names of the classes.
        no_rows = np.zeros(0, np.int64)
        held_out = task.held_out_scores(no_rows)
        return Validation(task, no_rows, held_out.scores, held_out.members)
    seconds *= trial.policy.texts.fitting_time_share
    end = trial.now() + seconds
    affordable, first, seconds_per_fit = _first_fold(task, folds[0], seconds / (len(folds) + 2), trial)
    scores = [first.scores]
    for fold in folds[1:]:
        if trial.now() + 2 * seconds_per_fit > end:
            break
        scores.append(affordable.held_out_scores(fold).scores)

    n_unused = task.self_trained_rows - affordable.self_trained_rows
    if n_unused:
        trial.left_out.append(f"{n_unused:,} of {task.self_trained_rows:,} raw texts for {route}")
    if len(scores) < len(folds):
        trial.left_out.append(f"{len(folds) - len(scores)} of {len(folds)} folds for {route}")
    return Validation(affordable, np.concatenate(folds[: len(scores)]), np.concatenate(scores, 1), first.members)
