"""Classifying by the names of the classes, with no labels or with a few that were not drawn at random.

A name's embedding is a poor class mean, since names are shorter and plainer than texts. But it finds the texts of its
class, and their mean is a good one.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax
from sklearn.preprocessing import normalize

from ..evaluation.folds import Indices
from . import gaussian
from .mixture import LinearTask, Member, as_head
from .priors import label_prior
from .pseudo_labels import balanced
from .ridge import Array

# These were set together on validation data of six sets, balanced and skewed.
_TEMPERATURE = 0.5  # In standard deviations of a text's similarities to the names.
_ROUNDS = 4
_NAME_SHARE = 0.1  # A name weighs this much of an average class's texts.
# Forcing even shares on the classes gains 5 points where they are even, and loses 20 where they are not.
_TEXTS_ADDED_TO_A_CLASS = 5
_LABELS_ADDED_TO_A_CLASS = 20

# Chosen texts lie between the classes, and alone say little of where those are. Even names like `ENTY` did no harm.
_LABELS_FOR_ALL_ANCHORS = 12  # Each anchor weighs at least one.
_LABELS_PER_CLASS_FOR_MIX = 20  # With fewer, the heads that have no raw text only drag the mix down.
_LEAST_SPREAD = 1e-9
_LEAST_SHARE = 1e-4


def _evened(probabilities: Array) -> Array:
    """Return `probabilities` (texts, classes) with the classes' shares a little more even, so that none dies out."""
    n_texts, n_classes = probabilities.shape
    shares = probabilities.mean(0) + min(_TEXTS_ADDED_TO_A_CLASS / n_texts, 1 / n_classes)
    return balanced(probabilities, shares / shares.sum())


def soft_labels_by_name(texts: gaussian.RawTexts, names: Array) -> Array:
    """Return probabilities (texts, classes) from the features of the `names` (classes, size), with no label at all."""
    similarities = texts.features @ normalize(names - names.mean(0)).T
    spread = (similarities - similarities.mean(1, keepdims=True)).std() + _LEAST_SPREAD
    soft_labels = _evened(texts.smoothed(softmax(similarities / (_TEMPERATURE * spread), 1)))

    features = np.concatenate([texts.features, names])
    of_names = np.eye(len(names), dtype=np.float32) * _NAME_SHARE * len(texts.features) / len(names)
    for _ in range(_ROUNDS):
        fitted = gaussian.fit_discriminant(features, np.concatenate([soft_labels, of_names]))
        soft_labels = _evened(texts.soft_labels(fitted, soft_labels.mean(0) + _LEAST_SHARE))
    return soft_labels


@dataclass
class NamedTask(LinearTask):
    """This task has one view, with the names of the classes. A class may have no label.

    Attributes:
        is_chosen: For each labelled text, whether a model picked it. Such labels say little of how common a class is.
    """

    is_chosen: NDArray[np.bool_]

    @cached_property
    def _anchors(self) -> Array:
        """Return for each class a point (classes, size) halfway between its name and the texts that the name finds."""
        (view,) = self.views
        assert view.class_names is not None
        soft_labels = soft_labels_by_name(gaussian.RawTexts.of(view.features), view.class_names)
        means = soft_labels.T @ view.features / soft_labels.sum(0)[:, None]
        return (means + view.class_names) / 2

    def _with_anchors(self, rows: Indices) -> gaussian.Labelled:
        """Return the labelled texts, and after them the anchors."""
        n_classes = len(self._anchors)
        of_anchors = max(_LABELS_FOR_ALL_ANCHORS / n_classes, 1) * np.eye(n_classes, dtype=np.float32)
        features = np.concatenate([self.views[0].features[rows], self._anchors])
        return gaussian.Labelled(features, np.concatenate([self.targets[rows], of_anchors]))

    @property
    def _has_many_labels(self) -> bool:
        counts = self.targets.sum(0)
        return bool(counts.all() and counts.mean() >= _LABELS_PER_CLASS_FOR_MIX)

    def fit(self, rows: Indices) -> list[Member]:
        labelled = self._with_anchors(rows)
        members = []
        if self._has_many_labels:
            targets = self.targets[rows]
            members += self._fit_views(rows, targets, np.ones(len(rows), np.float32), label_prior(targets))
        if self._has_many_labels or not self.self_trained_rows:
            members.append(Member(as_head(gaussian.fit_discriminant(*labelled)), 0))
        if self.self_trained_rows:
            (raw,) = self._gaussian_views.values()
            counts = self.targets[rows][~self.is_chosen[rows]].sum(0) + _LABELS_ADDED_TO_A_CLASS
            prior = gaussian.raw_prior(labelled, raw, counts / counts.sum())
            members.append(Member(as_head(gaussian.self_trained(labelled, raw, prior)), 0, is_self_trained=True))
        return members
