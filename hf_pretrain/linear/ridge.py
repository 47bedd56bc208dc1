"""Ridge regression on dense or sparse features."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix, issparse
from scipy.sparse.linalg import LinearOperator, cg
from sklearn.linear_model import Ridge

from ..evaluation.folds import Indices

Array = NDArray[np.float32]

_LEAST_VARIANCE = 1e-6  # Features that never vary still get a penalty.


class View(NamedTuple):
    """One kind of features of every text.

    Attributes:
        features: (texts, size), dense or sparse.
        penalty: The L2 penalty, relative to the features' mean squared length.
        subwords: For sparse features, (size, subwords). Features with subwords in common share some of their weight.
        is_gaussian: Whether discriminant analysis suits it, as it does centred vectors of length 1.
        class_names: For such a view, the features (classes, size) of each class's name.
    """

    features: Any
    penalty: float = 2.0
    subwords: csr_matrix | None = None
    is_gaussian: bool = False
    class_names: Array | None = None


class Head(NamedTuple):
    """A linear layer on one view."""

    weight: Array  # (size, labels)
    bias: Array  # (labels,)


def fit_ridge(view: View, rows: Indices, targets: Array, sample_weights: Array) -> Head:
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
