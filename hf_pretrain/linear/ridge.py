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
from .pseudo_labels import surest_label_sets, surest_of_each_class

Array = NDArray[np.float32]
_SHARES = (0.3, 0.6, 0.8)  # Of the raw texts, that get pseudo-labels in each round.
_PSEUDO_WEIGHT = 10  # All the pseudo-labels weigh at most this many times the real ones.
_PENALTY_FACTORS = (1 / 16, 1 / 2, 4)  # Scores differ far more than classes do in how noisy they are.


class View(NamedTuple):
    """One kind of features of every text.

    Attributes:
        features: (texts, size), dense or sparse.
        penalty: Relative to their mean squared length.
        pieces: For sparse ones, (size, pieces): features that have pieces in common share some of their weight.
    """

    features: Any
    penalty: float = 2.0
    pieces: csr_matrix | None = None


class Head(NamedTuple):
    weight: Array  # (size, labels)
    bias: Array


def _sparse_ridge(view: View, rows: Indices, targets: Array, weights: Array) -> Head:
    """By conjugate gradients on the dual, so that the pieces are never expanded into features."""
    whole, roots = view.features[rows], np.sqrt(weights)[:, None]
    features = whole[:, used := np.unique(whole.indices)]
    pieces = csr_matrix((len(used), 1), dtype=np.float32) if view.pieces is None else view.pieces[used]
    pieces, shares = pieces[:, np.unique(pieces.indices)], weights / weights.sum()

    def centred(values: Array) -> Array:
        return values - shares @ values

    def to_weights(dual: Array) -> Array:
        scaled = roots * dual.reshape(targets.shape)
        return features.T @ (scaled - shares[:, None] * scaled.sum(0))

    def product(dual: Array) -> Array:
        plain = to_weights(dual)
        return (roots * centred(features @ (plain + pieces @ (pieces.T @ plain)))).ravel() + view.penalty * dual

    system = LinearOperator((targets.size,) * 2, product, dtype=np.float32)
    plain = to_weights(cg(system, (roots * centred(targets)).ravel(), rtol=0.02, maxiter=30)[0])
    weight = np.zeros((whole.shape[1], targets.shape[1]), np.float32)
    weight[used] = plain
    weight += 0 if view.pieces is None else view.pieces @ (view.pieces[used].T @ plain)
    return Head(weight, shares @ (targets - whole @ weight))


def _ridge(view: View, rows: Indices, targets: Array, weights: Array) -> Head:
    if issparse(view.features):
        return _sparse_ridge(view, rows, targets, weights)
    features = view.features[rows]
    penalty = view.penalty * max(float(features.var(0).sum()), 1e-6)
    fitted = Ridge(penalty, solver="cholesky").fit(features.astype(np.float64), targets, weights)
    weight = fitted.coef_.reshape(targets.shape[1], -1).T  # For one target, scikit-learn leaves out an axis.
    return Head(weight.astype(np.float32), fitted.intercept_.astype(np.float32))


def stratified_order(targets: Array, seed: int) -> Indices:
    """Return an order of the rows in which every prefix is stratified."""
    strata = strata_of(targets) if is_regression(targets) else targets.argmax(1)
    rows = [{"label": label, "row": row} for row, label in enumerate(strata.tolist())]
    return np.array([one["row"] for one in split_sample(rows, len(rows), seed)[0]])


@dataclass
class LinearTask:
    """The views' first rows are the labelled texts, and any others are raw.

    Attributes:
        targets: (labelled texts, labels), each from 0 to 1; or (labelled texts, 1), of scores.
    """

    views: Sequence[View]
    targets: Array
    is_multi_label: bool

    def fit(self, rows: Indices) -> list[Head]:
        """Return the heads that the labels of `rows` give: one for each view, in one or several rounds."""
        return self._fit_scores(rows) if is_regression(self.targets) else self._fit_labels(rows)

    @property
    def self_trained_rows(self) -> int:
        """The number of raw texts from which `fit` takes pseudo-labels."""
        return 0 if is_regression(self.targets) else self.views[0].features.shape[0] - len(self.targets)

    def _fit_scores(self, rows: Indices) -> list[Head]:
        """Return a head for each penalty and view, among which cross-validation chooses."""
        views = [view._replace(penalty=view.penalty * factor) for factor in _PENALTY_FACTORS for view in self.views]
        return [_ridge(view, rows, self.targets[rows], np.ones(len(rows), np.float32)) for view in views]

    def _fit_labels(self, rows: Indices) -> list[Head]:
        """Return a head for each view, and with raw text a self-trained one for each too."""
        targets, raw = self.targets[rows], np.arange(len(self.targets), self.views[0].features.shape[0])
        prior = (targets.sum(0) + 0.5) / (len(rows) + 1)

        def heads_for(rows: Indices, targets: Array, weights: Array) -> list[Head]:
            # In these units a rare label's scores spread as far as a common one's.
            scaled = (targets - prior) * np.sqrt(prior.mean() / prior)
            return [_ridge(view, rows, scaled, weights) for view in self.views]

        heads = supervised = heads_for(rows, targets, np.ones(len(rows), np.float32))
        for share in _SHARES if len(raw) else ():
            choose = surest_label_sets if self.is_multi_label else surest_of_each_class
            chosen, pseudo_labels = choose(self.scores(heads, raw).sum(0), targets.mean(0), share)
            weight = min(1, _PSEUDO_WEIGHT * len(rows) / max(len(chosen), 1))
            weights = np.repeat(np.array([1, weight], np.float32), [len(rows), len(chosen)])
            heads = heads_for(np.concatenate([rows, raw[chosen]]), np.concatenate([targets, pseudo_labels]), weights)
        return [*supervised, *heads] if len(raw) else supervised

    def scores(self, heads: Sequence[Head], rows: Indices) -> Array:
        """(heads, rows, labels)."""
        views = [*self.views] * (len(heads) // len(self.views))
        return np.stack(
            [view.features[rows] @ weight + bias for view, (weight, bias) in zip(views, heads, strict=True)]
        )

    def held_out_scores(self, held_out: Indices) -> Array:
        return self.scores(self.fit(other_rows(held_out, len(self.targets))), held_out)

    def cross_validated(self, groups: Groups, seed: int) -> Calibration:
        if len(set(groups)) < 2:
            groups = np.arange(len(groups))  # Such a fit is not scored, and some calibration is better than none.
        folds = make_folds(strata_of(self.targets), groups, seed)
        scores = np.concatenate([self.held_out_scores(fold) for fold in folds], 1)
        return calibrate(scores, self.targets[np.concatenate(folds)], self.is_multi_label)

    def final_heads(self, calibration: Calibration) -> list[Head]:
        """One for each view, from all the labels. Their scores add up to the logits."""
        heads, count = self.fit(np.arange(len(self.targets))), len(self.views)
        scaled = [
            Head(scale * head.weight, scale * head.bias) for scale, head in zip(calibration.scales, heads, strict=True)
        ]
        mixed = [Head(*(np.sum(parts, 0) for parts in zip(*scaled[view::count], strict=True))) for view in range(count)]
        return [mixed[0]._replace(bias=mixed[0].bias + calibration.bias), *mixed[1:]]
