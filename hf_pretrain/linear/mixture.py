"""Linear classifiers on fixed features: fitted in several ways, self-trained, and mixed by cross-validation.

A fit takes a moment, so every fold can have its own pseudo-labels. All the heads are linear, so their mix is one too.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from ..data.copies import Groups
from ..data.labelled import split_sample
from ..evaluation.folds import Indices, make_folds, other_rows, strata_of
from . import gaussian
from .calibration import Calibration, calibrate, is_regression
from .priors import label_prior
from .pseudo_labels import most_confident_label_sets, most_confident_of_each_class
from .ridge import Array, Head, View, fit_ridge

_PSEUDO_LABELLED_SHARES = (0.3, 0.6, 0.8)  # The share of the raw texts that gets pseudo-labels in each round.
_PSEUDO_WEIGHT = 10  # All the pseudo-labels weigh at most this many times the real ones.
_RARITY_TO_MAGNIFY = 10  # A class's scores are magnified once it is this many times rarer than the average class.
_PENALTY_FACTORS = (1 / 16, 1 / 2, 4)  # Scores differ far more than classes do in how noisy they are.


class Member(NamedTuple):
    """This is one head of the mix, with the index of the view that it reads."""

    head: Head
    view: int
    is_self_trained: bool = False


class HeldOutScores(NamedTuple):
    """These are the scores (members, texts, labels) of members that were fitted without those texts' labels."""

    scores: Array
    members: list[Member]


def _strata(targets: Array) -> Indices:
    """Return each row's quintile of the scores, or else its first most probable label."""
    if is_regression(targets):
        return strata_of(targets)
    return targets.argmax(1)


def stratified_order(targets: Array, seed: int) -> Indices:
    """Return an order of the rows in which every prefix is stratified."""
    examples = [{"label": stratum, "row": row} for row, stratum in enumerate(_strata(targets).tolist())]
    ordered, _ = split_sample(examples, len(examples), seed)
    return np.array([example["row"] for example in ordered], np.int64)


def as_head(fitted: gaussian.Discriminant) -> Head:
    """Return the discriminant in units in which a class's mean leads by 1, as it would in a perfect ridge fit."""
    return Head(fitted.weight / fitted.separation, fitted.bias / fitted.separation)


@dataclass
class LinearTask:
    """The features and targets of a linear fit. The views' first rows are the labelled texts, and any others are raw.

    Attributes:
        targets: (labelled texts, labels), each from 0 to 1; or (labelled texts, 1), of scores.
    """

    views: Sequence[View]
    targets: Array
    is_multi_label: bool

    @property
    def raw_rows(self) -> Indices:
        return np.arange(len(self.targets), self.views[0].features.shape[0])

    @property
    def self_trained_rows(self) -> int:
        """Return the number of raw texts from which `fit` takes pseudo-labels."""
        if is_regression(self.targets):
            return 0
        return len(self.raw_rows)

    def with_raw_texts(self, count: int) -> Self:
        """Return the task with only the first `count` of the raw texts that it is self-trained on."""
        if count >= self.self_trained_rows:
            return self
        views = [view._replace(features=view.features[: len(self.targets) + count]) for view in self.views]
        return replace(self, views=views)

    @cached_property
    def _gaussian_views(self) -> dict[int, gaussian.RawTexts]:
        """Return the raw texts of each view that gets discriminants, by its index. Those are for classes alone."""
        if self.is_multi_label:
            return {}
        suitable = {index: view for index, view in enumerate(self.views) if view.is_gaussian}
        return {index: gaussian.RawTexts.of(view.features[self.raw_rows]) for index, view in suitable.items()}

    def fit(self, rows: Indices) -> list[Member]:
        """Return the members that the labels of `rows` give. Whatever the rows, they come in the same order."""
        if is_regression(self.targets):
            return self._fit_scores(rows)
        return self._fit_labels(rows)

    def _fit_scores(self, rows: Indices) -> list[Member]:
        """Return a head for each penalty and view, among which cross-validation chooses."""
        sample_weights = np.ones(len(rows), np.float32)
        members = []
        for factor in _PENALTY_FACTORS:
            for index, view in enumerate(self.views):
                penalised = view._replace(penalty=view.penalty * factor)
                members.append(Member(fit_ridge(penalised, rows, self.targets[rows], sample_weights), index))
        return members

    def _fit_labels(self, rows: Indices) -> list[Member]:
        """Return a ridge fit for each view and any discriminants, and with raw text their self-trained versions."""
        targets = self.targets[rows]
        prior = label_prior(targets)
        ridges = self._fit_views(rows, targets, np.ones(len(rows), np.float32), prior)
        members = list(ridges)
        raw_prior = targets.mean(0)
        for index, raw in self._gaussian_views.items():
            view = self.views[index]
            labelled = gaussian.with_class_names(view.features[rows], targets, view.class_names)
            members.append(Member(as_head(gaussian.fit_discriminant(*labelled)), index))
            if self.self_trained_rows:
                raw_prior = gaussian.raw_prior(labelled, raw, prior / prior.sum())
                fitted = gaussian.self_trained(labelled, raw, raw_prior)
                members.append(Member(as_head(fitted), index, is_self_trained=True))
        has_other_views = len(self._gaussian_views) < len(self.views)
        if self.self_trained_rows and has_other_views:
            members += self._self_train(ridges, rows, prior, raw_prior)
        return members

    def _self_train(self, ridges: list[Member], rows: Indices, prior: Array, raw_prior: Array) -> list[Member]:
        """Return the ridge fits after several rounds, in each of which they are fitted to more of their own labels."""
        targets = self.targets[rows]
        most_confident = most_confident_label_sets if self.is_multi_label else most_confident_of_each_class
        for share in _PSEUDO_LABELLED_SHARES:
            raw_scores = self.scores(ridges, self.raw_rows).sum(0)  # (raw texts, labels)
            chosen, pseudo_labels = most_confident(raw_scores, raw_prior, share)
            pseudo_weight = min(1, _PSEUDO_WEIGHT * len(rows) / max(len(chosen), 1))
            sample_weights = np.repeat(np.array([1, pseudo_weight], np.float32), [len(rows), len(chosen)])
            all_rows = np.concatenate([rows, self.raw_rows[chosen]])
            all_targets = np.concatenate([targets, pseudo_labels])
            ridges = self._fit_views(all_rows, all_targets, sample_weights, prior)
        return [member._replace(is_self_trained=True) for member in ridges]

    def _fit_views(self, rows: Indices, targets: Array, sample_weights: Array, prior: Array) -> list[Member]:
        """Return a classifier's ridge fit for each view."""
        scaled_targets = (targets - prior) * self._magnification(prior)
        heads = [fit_ridge(view, rows, scaled_targets, sample_weights) for view in self.views]
        return [Member(head, index) for index, head in enumerate(heads)]

    def _magnification(self, prior: Array) -> Array:
        """Return the factor (labels,) on each label's targets."""
        rarity = prior.mean() / prior
        even_spread = np.sqrt(rarity)  # With this, a rare label's scores spread as far as a common one's.
        if self.is_multi_label:
            return even_spread
        # Classes compete, so the magnified noise of a rare one would win too often.
        # Only a class that is too rare ever to overcome its prior is magnified.
        return np.maximum(1, np.minimum(rarity / _RARITY_TO_MAGNIFY, even_spread))

    def scores(self, members: Sequence[Member], rows: Indices) -> Array:
        """Return (members, rows, labels)."""
        return np.stack([self.views[view].features[rows] @ head.weight + head.bias for head, view, _ in members])

    def held_out_scores(self, held_out: Indices) -> HeldOutScores:
        """Fit the members to the other labels, and score these rows."""
        members = self.fit(other_rows(held_out, len(self.targets)))
        return HeldOutScores(self.scores(members, held_out), members)

    def cross_validated(self, groups: Groups, seed: int) -> Calibration:
        """Return the mix of the members that does best on held-out groups."""
        if len(groups) == 1:  # A saved model may get one new row, which cannot be held out.
            rows = np.arange(1)
            return calibrate(self.scores(self.fit(rows), rows), self.targets, self.is_multi_label)
        if len(set(groups)) < 2:
            groups = np.arange(len(groups))  # Such a fit is not scored, and some calibration is better than none.
        folds = make_folds(strata_of(self.targets), groups, seed)
        scores = np.concatenate([self.held_out_scores(fold).scores for fold in folds], 1)
        return calibrate(scores, self.targets[np.concatenate(folds)], self.is_multi_label)

    def raw_logits(self, heads: Sequence[Head]) -> Array:
        """Return the logits (raw texts, labels) that the `final_heads` give."""
        on_views = zip(self.views, heads, strict=True)
        return np.sum([view.features[self.raw_rows] @ head.weight + head.bias for view, head in on_views], 0)

    def final_heads(self, calibration: Calibration) -> list[Head]:
        """Return one head for each view, fitted to all the labels. Their scores add up to the logits."""
        scaled = list(zip(calibration.scales, self.fit(np.arange(len(self.targets))), strict=True))
        mixed = []
        for index in range(len(self.views)):
            on_view = [(scale, member.head) for scale, member in scaled if member.view == index]
            weight = np.sum([scale * head.weight for scale, head in on_view], 0)
            bias = np.sum([scale * head.bias for scale, head in on_view], 0)
            mixed.append(Head(weight, bias))
        mixed[0] = mixed[0]._replace(bias=mixed[0].bias + calibration.bias)
        return mixed
