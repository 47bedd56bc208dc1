"""Linear discriminant analysis, and its self-training by expectation-maximisation.

Each class is a Gaussian, and all have one covariance, so the classifier is a linear layer. With many classes of a few
labels each it is far ahead of ridge regression, which has to learn every class against all the others.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg
from numpy.typing import NDArray
from scipy.special import softmax

from .pseudo_labels import balanced

Array = NDArray[np.float32]
Neighbours = NDArray[np.int64]  # (texts, neighbours)

# These were set together on validation data of 14 sets in seven languages. The optimum is flat around each of them.
_SHRINKAGE = 0.6  # Of the covariance, toward a multiple of the identity.
_ROUNDS = 4
_RAW_WEIGHT = 2  # All the raw texts together weigh at most this many times the labelled ones.
_TEMPERATURE = 2  # A Gaussian in hundreds of dimensions is too sure of itself.
_NAME_WEIGHT = 2  # A class's name counts as this many labelled texts.
_NEIGHBOURS = 10
_NEIGHBOUR_SHARE = 0.3  # Of a raw text's soft label.
# The total variation distance between the labels' shares and the estimate of the raw text's was at most 0.14 for
# random samples of labels, and mostly over 0.23 when the commonest class had ten times the texts of the rarest.
_DISTANCE_BY_CHANCE = 0.1
_CLEAR_DISTANCE = 0.2

_DEVIATIONS_ABOVE_CHANCE = 2
_LEAST_WEIGHT = 1e-6  # Of a class, which may have no text in a fold.
_LEAST_VARIANCE = 1e-6
_ROWS_AT_ONCE = 1024


class Discriminant(NamedTuple):
    """This is a fitted classifier. Its scores are log-likelihoods, and so have no prior in them.

    Attributes:
        separation: The mean lead of a class at its own mean over the other classes.
    """

    weight: Array  # (size, classes)
    bias: Array  # (classes,)
    separation: float

    def scores(self, features: Array) -> Array:
        return features @ self.weight + self.bias


class Labelled(NamedTuple):
    """These are the features (texts, size) of labelled texts, and each one's weight in each class (texts, classes)."""

    features: Array
    memberships: Array


def with_class_names(features: Array, targets: Array, names: Array | None) -> Labelled:
    """Return the labelled texts, and after them the `names` (classes, size) if those say anything of their classes.

    They do if the name that is nearest to a text is its own more often than by chance. `3` and `ENTY` are left out.
    """
    if names is None:
        return Labelled(features, targets)
    identity = np.eye(len(names), dtype=np.float32)
    nearest = identity[(features @ names.T).argmax(1)]  # (texts, classes)
    hits = (nearest * targets).sum()
    chance = nearest.mean(0) @ targets.mean(0)
    standard_deviation = (len(targets) * chance * (1 - chance)) ** 0.5
    if hits <= len(targets) * chance + _DEVIATIONS_ABOVE_CHANCE * standard_deviation:
        return Labelled(features, targets)
    return Labelled(np.concatenate([features, names]), np.concatenate([targets, _NAME_WEIGHT * identity]))


def fit_discriminant(features: Array, memberships: Array) -> Discriminant:
    """Fit to `features` (texts, size), where `memberships` (texts, classes) is each text's weight in each class."""
    class_weights = memberships.sum(0) + _LEAST_WEIGHT
    means = memberships.T @ features / class_weights[:, None]  # (classes, size)
    total_scatter = (features.T * memberships.sum(1)) @ features
    scatter_of_means = (means.T * class_weights) @ means
    covariance = (total_scatter - scatter_of_means).astype(np.float64) / class_weights.sum()

    size = len(covariance)
    variance = max(np.trace(covariance) / size, _LEAST_VARIANCE)
    shrunk = (1 - _SHRINKAGE) * covariance + _SHRINKAGE * variance * np.eye(size)
    # Measured from the middle of the classes, the scores stay small enough for any precision.
    middle = means.mean(0)
    offsets = (means - middle).T  # (size, classes)
    weight = scipy.linalg.solve(shrunk, offsets, assume_a="pos").astype(np.float32)
    squared_distances = (offsets * weight).sum(0)
    bias = -squared_distances / 2 - middle @ weight
    return Discriminant(weight, bias, max(float(squared_distances.mean()), _LEAST_VARIANCE))


def nearest_neighbours(features: Array) -> Neighbours:
    """Return for each row the other rows whose product with it is greatest. A lone row is its own neighbour."""
    count = max(min(_NEIGHBOURS, len(features) - 1), 1)
    neighbours = [np.zeros((0, count), np.int64)]
    for start in range(0, len(features), _ROWS_AT_ONCE):
        distances = -features[start : start + _ROWS_AT_ONCE] @ features.T
        np.fill_diagonal(distances[:, start:], np.inf)
        neighbours.append(np.argpartition(distances, count - 1, axis=1)[:, :count])
    return np.concatenate(neighbours)


class RawTexts(NamedTuple):
    """These are the features (texts, size) of the texts that have no label, and each one's nearest neighbours."""

    features: Array
    neighbours: Neighbours

    @classmethod
    def of(cls, features: Array) -> "RawTexts":
        return cls(features, nearest_neighbours(features))

    def soft_labels(self, fitted: Discriminant, prior: Array) -> Array:
        """Return the `smoothed` probabilities (texts, classes) that the classifier gives the texts."""
        return self.smoothed(softmax(fitted.scores(self.features) / _TEMPERATURE + np.log(prior), 1))

    def smoothed(self, own: Array) -> Array:
        """Return the texts' `own` probabilities (texts, classes), each mixed with those of its neighbours."""
        of_neighbours = sum(own[column] for column in self.neighbours.T) / self.neighbours.shape[1]
        return (1 - _NEIGHBOUR_SHARE) * own + _NEIGHBOUR_SHARE * of_neighbours


def _refit(labelled: Labelled, raw: RawTexts, soft_labels: Array) -> Discriminant:
    raw_weight = min(_RAW_WEIGHT * labelled.memberships.sum() / len(soft_labels), 1)
    features = np.concatenate([labelled.features, raw.features])
    memberships = np.concatenate([labelled.memberships, raw_weight * soft_labels])
    return fit_discriminant(features, memberships)


def raw_prior(labelled: Labelled, raw: RawTexts, label_prior: Array) -> Array:
    """Return the share of each class in the raw texts.

    If the labels are a random sample, their own shares are the better estimate. But people also label the same number
    of each class, and forcing those shares on skewed raw text cost 12 points. So the shares are also estimated from the
    raw text (Saerens et al. 2002), and that estimate is believed as far as it differs by more than it would by chance.
    """
    fitted = fit_discriminant(*labelled)
    estimate = label_prior
    for _ in range(_ROUNDS):
        soft_labels = raw.soft_labels(fitted, estimate)
        estimate = (soft_labels.sum(0) + 1) / (len(soft_labels) + len(label_prior))
        fitted = _refit(labelled, raw, soft_labels)
    distance = np.abs(estimate - label_prior).sum() / 2
    belief = float(np.interp(distance, (_DISTANCE_BY_CHANCE, _CLEAR_DISTANCE), (0, 1)))
    return belief * estimate + (1 - belief) * label_prior


def self_trained(labelled: Labelled, raw: RawTexts, prior: Array) -> Discriminant:
    """Return the classifier after some rounds on its own soft labels of the raw texts, balanced to `prior`."""
    fitted = fit_discriminant(*labelled)
    for _ in range(_ROUNDS):
        fitted = _refit(labelled, raw, balanced(raw.soft_labels(fitted, prior), prior))
    return fitted
