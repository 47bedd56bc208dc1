"""A classifier's teacher: linear heads on the encoder's states, self-trained on the raw texts."""

import math

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor
from torch.nn import functional as F

from ...evaluation.folds import make_folds, strata_of
from ...linear.calibration import Calibration, calibrate, is_regression
from ...linear.gaussian import RawTexts
from ...linear.mixture import LinearTask
from ...linear.ridge import Array, View
from .lessons import Lessons, trust
from .passages import Passage

_RIDGE_PENALTY = 3.0
_RAW_TEXTS_IN_A_FOLD = 1500
_WIDEST_SPREAD = 3  # Times the median. A few dimensions of GPT-2's states would drown all the others.
_LEAST_SPREAD = 1e-9
_LEAST_PROBABILITY = 1e-4
_UNUSUAL_SHARE = 0.05  # Of the labelled texts. A raw text that is lonelier than these is taken to be off the topic.
_USABLE_SHARES = (0.4, 0.75)  # Of raw text that has no suitability, and of any that has it all.
_SUREST_SHARE = 0.6  # Of each class. On the other texts, the teacher is no better than the model that it teaches.
_FEWEST_LABELS = 4  # Cross-validation needs these.


def _unit_vectors(states: Tensor) -> Tensor:
    centred = states - states.mean(0)
    spread = centred.std(0)
    widest = _WIDEST_SPREAD * spread.median() + _LEAST_SPREAD
    return F.normalize(centred / spread.clamp(min=widest) * widest, dim=1, eps=_LEAST_SPREAD)


def _features(states: list[Tensor]) -> list[View]:
    """Return the features of the texts' topics and of their forms. Cross-validation finds what each is worth."""
    top, lower, opening = map(_unit_vectors, torch.stack(states).unbind(1))
    form = F.normalize(torch.cat([lower, opening], 1), dim=1)
    return [View(features.numpy(), _RIDGE_PENALTY, is_gaussian=True) for features in (top, form)]


def _weight(held_out_logits: Array, targets: Array, is_multi_label: bool) -> float:
    """Return how far a head can be trusted, from its logits (texts, labels) for texts that it was not fitted to."""
    if is_regression(targets):
        return trust(np.square(held_out_logits - targets).mean(), targets.var())
    if is_multi_label:
        # Rare labels seldom reach a half, so each text gets as many of its likeliest labels as it truly has.
        ranks = np.argsort(np.argsort(-held_out_logits, 1), 1)
        ranks_of_guess = np.argsort(np.argsort(-targets.sum(0)))
        counts = np.maximum(targets.sum(1, keepdims=True), 1)
        return trust(targets[ranks >= counts].sum(), targets[ranks_of_guess >= counts].sum())
    classes = targets.argmax(1)
    return trust((held_out_logits.argmax(1) != classes).sum(), len(classes) - np.bincount(classes).max())


def _raw_logits(task: LinearTask, calibration: Calibration) -> list[Tensor]:
    """Return the logits (1, labels) of each of the task's raw texts. For classes, its neighbours have a say."""
    logits = task.raw_logits(task.final_heads(calibration))
    if not (task.is_multi_label or is_regression(task.targets)):
        probabilities = RawTexts.of(task.views[-1].features[task.raw_rows]).smoothed(softmax(logits, 1))
        logits = np.log(probabilities + _LEAST_PROBABILITY)
    return list(torch.from_numpy(logits).float().split(1))


def _is_like_a_labelled_text(labelled: list[Tensor], raw: list[Tensor]) -> Tensor:
    """Return for each raw text whether it is as near to a labelled one as nearly all of those are to one another."""
    labelled_topics = torch.stack(labelled)[:, 0].unique(dim=0)  # Copies would be nearest to each other.
    centre = labelled_topics.mean(0)
    known = F.normalize(labelled_topics - centre, dim=1)
    unknown = F.normalize(torch.stack(raw)[:, 0] - centre, dim=1)
    among_labelled = (known @ known.T).fill_diagonal_(-1).amax(1)
    return (unknown @ known.T).amax(1) >= among_labelled.quantile(_UNUSUAL_SHARE)


def _surest_of_each_class(logits: Tensor, is_usable: Tensor, label_shares: Array) -> list[list[int]]:
    """Return each class's usable raw texts, the surest first. No class gets more than its share of the labels."""
    sureness, classes = logits.log_softmax(1).max(1)
    order = sureness.argsort(descending=True, stable=True)
    usable = order[is_usable[order]]
    quotas = np.ceil(label_shares * len(logits)).astype(int)
    return [usable[classes[usable] == label][:quota].tolist() for label, quota in enumerate(quotas)]


def teach_texts(
    labelled: list[Tensor], targets: Array, is_multi_label: bool, passages: list[Passage], raw: list[Tensor]
) -> Lessons:
    """Return the lessons for `passages`. `labelled` and `raw` are states, and `targets` are (labelled, labels)."""
    if len(labelled) < _FEWEST_LABELS:
        return Lessons(passages, [torch.zeros(1, targets.shape[1])] * len(passages), weight=0.0)
    task = LinearTask(_features(labelled + raw), targets, is_multi_label)

    folds = make_folds(strata_of(targets), np.arange(len(targets)), seed=0)
    smaller = task.with_raw_texts(_RAW_TEXTS_IN_A_FOLD)
    scores = np.concatenate([smaller.held_out_scores(fold).scores for fold in folds], 1)
    held_out_targets = targets[np.concatenate(folds)]
    calibration = calibrate(scores, held_out_targets, is_multi_label)
    weight = _weight(calibration.logits(scores), held_out_targets, is_multi_label)

    logits = _raw_logits(task, calibration)
    is_usable = _is_like_a_labelled_text(labelled, raw)
    if is_multi_label or is_regression(targets):
        groups = [is_usable.nonzero()[:, 0].tolist()]
        chosen = groups[0]
    else:
        groups = _surest_of_each_class(torch.cat(logits), is_usable, targets.mean(0))
        chosen = [row for rows in groups for row in rows[: math.ceil(_SUREST_SHARE * len(rows))]]
    # Where much of the raw text is unsuitable, the teacher errs on the rest too.
    usable_share = sum(map(len, groups)) / len(raw)
    suitability = float(np.interp(usable_share, _USABLE_SHARES, (0, 1)))
    return Lessons(passages, logits, weight, suitability, chosen)
