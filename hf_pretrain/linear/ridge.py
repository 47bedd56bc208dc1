"""Linear classifiers on fixed features: fitted by ridge regression, self-trained, and mixed by cross-validation.

A fit takes a moment, so every fold can have its own pseudo-labels. All the heads are linear, so their mix is one too.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix, issparse
from scipy.sparse.linalg import LinearOperator, cg
from sklearn.linear_model import Ridge

from ..data.copies import Groups
from ..data.labelled import split_sample
from ..evaluation.folds import Indices, make_folds, other_rows, strata_of
from .calibration import Calibration, calibrate, is_regression
from .priors import label_prior
from .pseudo_labels import most_confident_label_sets, most_confident_of_each_class

Array = NDArray[np.float32]

_PSEUDO_LABELLED_SHARES = (0.3, 0.6, 0.8)  # The share of the raw texts that gets pseudo-labels in each round.
_PSEUDO_WEIGHT = 10  # All the pseudo-labels weigh at most this many times the real ones.
_PENALTY_FACTORS = (1 / 16, 1 / 2, 4)  # Scores differ far more than classes do in how noisy they are.
_LEAST_VARIANCE = 1e-6  # Features that never vary still get a penalty.


class View(NamedTuple):
    """One kind of features of every text.

    Attributes:
        features: (texts, size), dense or sparse.
        penalty: The L2 penalty, relative to the features' mean squared length.
        subwords: For sparse features, (size, subwords). Features with subwords in common share some of their weight.
    """

    features: Any
    penalty: float = 2.0
    subwords: csr_matrix | None = None


class Head(NamedTuple):
    """A linear layer on one view."""

    weight: Array  # (size, labels)
    bias: Array  # (labels,)


def _ridge(view: View, rows: Indices, targets: Array, sample_weights: Array) -> Head:
    """Return the ridge regression of `targets` (rows, labels) on those `rows` of the view."""
    if issparse(view.features):
        return _sparse_ridge(view, rows, targets, sample_weights)
    features = view.features[rows]
    variance = max(float(features.var(0).sum()), _LEAST_VARIANCE)
    regression = Ridge(view.penalty * variance, solver="cholesky")
    regression.fit(features.astype(np.float64), targets, sample_weights)
    weight = regression.coef_.reshape(targets.shape[1], -1).T  # For one target, scikit-learn leaves out an axis.
    return Head(weight.astype(np.float32), regression.intercept_.astype(np.float32))


def _sparse_ridge(view: View, rows: Indices, targets: Array, sample_weights: Array) -> Head:
    """Solve the dual problem by conjugate gradients, so that the subwords are never expanded into features."""
    all_features = view.features[rows]
    used = np.unique(all_features.indices)
    features = all_features[:, used]  # (rows, used)
    subwords = _subwords_of(view, used)
    root_weights = np.sqrt(sample_weights)[:, None]
    shares = sample_weights / sample_weights.sum()

    def centred_and_weighted(values: Array) -> Array:
        """Return `values` (rows, labels) as the dual system sees them, in one flat vector."""
        return (root_weights * (values - shares @ values)).ravel()

    def own_weight_of(dual: Array) -> Array:
        """Return the features' weights (used, labels), without what they share through subwords."""
        scaled = root_weights * dual.reshape(targets.shape)
        return features.T @ (scaled - shares[:, None] * scaled.sum(0))

    def times_system(dual: Array) -> Array:
        own_weight = own_weight_of(dual)
        shared_weight = subwords @ (subwords.T @ own_weight)
        return centred_and_weighted(features @ (own_weight + shared_weight)) + view.penalty * dual

    system = LinearOperator((targets.size, targets.size), times_system, dtype=np.float32)
    dual, _ = cg(system, centred_and_weighted(targets), rtol=0.02, maxiter=30)

    own_weight = own_weight_of(dual)
    weight = np.zeros((all_features.shape[1], targets.shape[1]), np.float32)
    weight[used] = own_weight
    if view.subwords is not None:
        # This also reaches the features that no row has.
        weight += view.subwords @ (view.subwords[used].T @ own_weight)
    bias = shares @ (targets - all_features @ weight)
    return Head(weight, bias)


def _subwords_of(view: View, used: Indices) -> csr_matrix:
    """Return the matrix (used, subwords) of just those subwords that the `used` features have."""
    if view.subwords is None:
        return csr_matrix((len(used), 0), dtype=np.float32)
    subwords = view.subwords[used]
    return subwords[:, np.unique(subwords.indices)]


def _strata(targets: Array) -> Indices:
    """Return each row's quintile of the scores, or else its first most probable label."""
    if is_regression(targets):
        return strata_of(targets)
    return targets.argmax(1)


def stratified_order(targets: Array, seed: int) -> Indices:
    """Return an order of the rows in which every prefix is stratified."""
    examples = [{"label": stratum, "row": row} for row, stratum in enumerate(_strata(targets).tolist())]
    ordered, _ = split_sample(examples, len(examples), seed)
    return np.array([example["row"] for example in ordered])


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
    def self_trained_rows(self) -> int:
        """Return the number of raw texts from which `fit` takes pseudo-labels."""
        if is_regression(self.targets):
            return 0
        return self.views[0].features.shape[0] - len(self.targets)

    def fit(self, rows: Indices) -> list[Head]:
        """Return the heads that the labels of `rows` give: one for each view, in one or several rounds."""
        if is_regression(self.targets):
            return self._fit_scores(rows)
        return self._fit_labels(rows)

    def _fit_scores(self, rows: Indices) -> list[Head]:
        """Return a head for each penalty and view, among which cross-validation chooses."""
        sample_weights = np.ones(len(rows), np.float32)
        heads = []
        for factor in _PENALTY_FACTORS:
            for view in self.views:
                penalised = view._replace(penalty=view.penalty * factor)
                heads.append(_ridge(penalised, rows, self.targets[rows], sample_weights))
        return heads

    def _fit_labels(self, rows: Indices) -> list[Head]:
        """Return a head for each view, and with raw text a self-trained one for each too."""
        targets = self.targets[rows]
        prior = label_prior(targets)
        supervised = self._fit_views(rows, targets, np.ones(len(rows), np.float32), prior)
        if not self.self_trained_rows:
            return supervised
        return [*supervised, *self._self_train(supervised, rows, prior)]

    def _self_train(self, heads: list[Head], rows: Indices, prior: Array) -> list[Head]:
        """Return the heads after several rounds, in each of which they are fitted to more of their own labels."""
        targets = self.targets[rows]
        raw_rows = np.arange(len(self.targets), self.views[0].features.shape[0])
        most_confident = most_confident_label_sets if self.is_multi_label else most_confident_of_each_class
        for share in _PSEUDO_LABELLED_SHARES:
            raw_scores = self.scores(heads, raw_rows).sum(0)  # (raw texts, labels)
            chosen, pseudo_labels = most_confident(raw_scores, targets.mean(0), share)
            pseudo_weight = min(1, _PSEUDO_WEIGHT * len(rows) / max(len(chosen), 1))
            sample_weights = np.repeat(np.array([1, pseudo_weight], np.float32), [len(rows), len(chosen)])
            all_rows = np.concatenate([rows, raw_rows[chosen]])
            all_targets = np.concatenate([targets, pseudo_labels])
            heads = self._fit_views(all_rows, all_targets, sample_weights, prior)
        return heads

    def _fit_views(self, rows: Indices, targets: Array, sample_weights: Array, prior: Array) -> list[Head]:
        """Return a classifier's head for each view."""
        # In these units a rare label's scores spread as far as a common one's.
        scaled_targets = (targets - prior) * np.sqrt(prior.mean() / prior)
        return [_ridge(view, rows, scaled_targets, sample_weights) for view in self.views]

    def scores(self, heads: Sequence[Head], rows: Indices) -> Array:
        """Return the scores (heads, rows, labels) of heads that are in the order in which `fit` gives them."""
        n_rounds = len(heads) // len(self.views)
        views = list(self.views) * n_rounds
        scores = [view.features[rows] @ head.weight + head.bias for view, head in zip(views, heads, strict=True)]
        return np.stack(scores)

    def held_out_scores(self, held_out: Indices) -> Array:
        """Return the scores (heads, held_out, labels) of heads that are fitted to the other labels."""
        heads = self.fit(other_rows(held_out, len(self.targets)))
        return self.scores(heads, held_out)

    def cross_validated(self, groups: Groups, seed: int) -> Calibration:
        """Return the mix of the heads that does best on held-out groups."""
        if len(set(groups)) < 2:
            groups = np.arange(len(groups))  # Such a fit is not scored, and some calibration is better than none.
        folds = make_folds(strata_of(self.targets), groups, seed)
        scores = np.concatenate([self.held_out_scores(fold) for fold in folds], 1)
        return calibrate(scores, self.targets[np.concatenate(folds)], self.is_multi_label)

    def final_heads(self, calibration: Calibration) -> list[Head]:
        """Return one head for each view, fitted to all the labels. Their scores add up to the logits."""
        heads = self.fit(np.arange(len(self.targets)))
        weights = [scale * head.weight for scale, head in zip(calibration.scales, heads, strict=True)]
        biases = [scale * head.bias for scale, head in zip(calibration.scales, heads, strict=True)]
        n_views = len(self.views)
        mixed = [Head(np.sum(weights[view::n_views], 0), np.sum(biases[view::n_views], 0)) for view in range(n_views)]
        mixed[0] = mixed[0]._replace(bias=mixed[0].bias + calibration.bias)
        return mixed
