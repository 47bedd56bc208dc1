"""The baseline for texts: a linear model on the TF-IDF of their words, word pairs and character n-grams.

Labels get one linear SVM each, and a number gets ridge regression. With 100 to 1,500 labels on eight data sets, the SVM
on words and characters together was on average a point above both a tuned logistic regression and an SVM on the better
of the two alone. Its strength made no difference between 0.5 and 2, so there is no search for one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import regex
from numpy.typing import NDArray
from scipy.sparse import csr_matrix, diags, hstack, vstack
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import Ridge
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

from ..base.scripts import is_unspaced
from ..data.copies import Groups
from .folds import Check, Indices, folds_for_search, never_stop, other_rows, strata_of

Floats = NDArray[np.float64]
Truths = NDArray[np.bool_]  # (texts, labels)

_TOKEN = r"\w+|[^\w\s]"
_TEXTS_TO_DETECT_SCRIPT = 1000
_MOST_CHARACTERS = 3_000_000  # On more text, character n-grams are slow and no better.
_SVM_TOLERANCE = 0.1  # LIBLINEAR's own default. scikit-learn's, of 0.0001, is slower and no better.
_RIDGE_PENALTIES = (0.1, 0.3, 1.0, 3.0)
_USUAL_RIDGE_PENALTY = 1.0


@dataclass
class TfidfFeatures:
    """The n-grams that were seen in training. Each kind of them has a counter, and inverse document frequencies."""

    counters: list[CountVectorizer]
    idfs: list[Floats]

    def __call__(self, texts: Sequence[str]) -> csr_matrix:
        """Return the features (texts, n-grams)."""
        return _tfidf([counter.transform(texts) for counter in self.counters], self.idfs)


def _counters(texts: Sequence[str]) -> list[CountVectorizer]:
    """Return an unfitted counter for each kind of n-gram that suits `texts`."""
    stride = max(len(texts) // _TEXTS_TO_DETECT_SCRIPT, 1)
    if is_unspaced(texts[::stride]):
        return [
            CountVectorizer(analyzer="char", ngram_range=(1, 2)),
            CountVectorizer(analyzer="char", ngram_range=(1, 3)),
        ]
    # To `regex`, unlike `re`, a vowel sign is part of its word.
    words = CountVectorizer(tokenizer=partial(regex.findall, _TOKEN), token_pattern=None, ngram_range=(1, 2))
    if sum(map(len, texts)) >= _MOST_CHARACTERS:
        return [words]
    return [words, CountVectorizer(analyzer="char_wb", ngram_range=(2, 5))]


def _idf(counts: csr_matrix) -> Floats:
    """Return the smoothed inverse document frequency of each n-gram, and 0 for one that none of these texts has."""
    n_texts, n_ngrams = counts.shape
    frequencies = np.bincount(counts.indices, minlength=n_ngrams)
    idf = np.log((1 + n_texts) / (1 + frequencies)) + 1
    return np.where(frequencies > 0, idf, 0.0)


def _tfidf(counts_by_kind: list[csr_matrix], idfs: list[Floats]) -> csr_matrix:
    """Return rows of length 1, with sublinear counts, in which each kind of n-gram weighs the same."""
    blocks = []
    for counts, idf in zip(counts_by_kind, idfs, strict=True):
        sublinear = counts.astype(np.float64)
        sublinear.data = 1 + np.log(sublinear.data)
        blocks.append(normalize(sublinear @ diags(idf)))
    return hstack(blocks, "csr") / len(blocks) ** 0.5


def _fit_features(texts: Sequence[str]) -> tuple[TfidfFeatures, list[csr_matrix]]:
    """Return the features that `texts` define, and the texts' counts of each kind of n-gram."""
    counters = _counters(texts)
    counts_by_kind = [counter.fit_transform(texts) for counter in counters]
    return TfidfFeatures(counters, [_idf(counts) for counts in counts_by_kind]), counts_by_kind


def _features_by_fold(
    counts_by_kind: list[csr_matrix], folds: Sequence[Indices]
) -> Iterator[tuple[Indices, csr_matrix, csr_matrix]]:
    """Yield each fold's training rows, their features, and the features of the rows that it holds out.

    Counting is the slow part, and is done once. The held-out texts have no say in any n-gram's weight.
    """
    for fold in folds:
        training = other_rows(fold, counts_by_kind[0].shape[0])
        features = _tfidf(counts_by_kind, [_idf(counts[training]) for counts in counts_by_kind])
        yield training, features[training], features[fold]


class _LabelSvms:
    """A linear SVM for each label, fitted against the rest."""

    def __init__(self, features: csr_matrix, truths: Truths, is_multi_label: bool, check: Check = never_stop) -> None:
        self._is_multi_label = is_multi_label
        self._needs_a_label = bool(truths.any(1).all())
        weights = []
        biases = []
        for has_label in truths.T:
            check()
            weight, bias = _fit_svm(features, has_label)
            weights.append(weight)
            biases.append(bias)
        self._weight = vstack(weights, "csr")  # (labels, n-grams)
        self._bias = np.array(biases)

    def decide(self, features: csr_matrix) -> Truths:
        """Return which labels each text gets. If every training text had a label, so has each of these."""
        margins = (features @ self._weight.T).toarray() + self._bias
        is_best = np.arange(len(self._bias)) == margins.argmax(1)[:, None]
        if not self._is_multi_label:
            return is_best
        is_chosen = margins > 0
        if self._needs_a_label:
            is_chosen |= is_best
        return is_chosen


def _fit_svm(features: csr_matrix, has_label: NDArray[np.bool_]) -> tuple[csr_matrix, float]:
    """Return one label's weights (1, n-grams) and bias. The weights are sparse, since labels may be many."""
    if not has_label.any():
        return csr_matrix((1, features.shape[1])), -np.inf
    if has_label.all():
        return csr_matrix((1, features.shape[1])), np.inf
    svm = LinearSVC(dual=True, tol=_SVM_TOLERANCE, random_state=0).fit(features, has_label)
    return csr_matrix(svm.coef_), float(svm.intercept_[0])


class TfidfClassifier:
    """The baseline for one label, or for any number of them, fitted to `texts` and their `truths` (texts, labels)."""

    def __init__(self, texts: Sequence[str], truths: Truths, is_multi_label: bool) -> None:
        self._features, counts_by_kind = _fit_features(texts)
        self._svms = _LabelSvms(_tfidf(counts_by_kind, self._features.idfs), truths, is_multi_label)

    def predict(self, texts: Sequence[str]) -> Truths:
        """Return which labels each text gets."""
        return self._svms.decide(self._features(texts))


def held_out_labels(
    texts: Sequence[str], truths: Truths, is_multi_label: bool, folds: Sequence[Indices], check: Check = never_stop
) -> Truths:
    """Return which labels each row of the joined `folds` gets from a `TfidfClassifier` of the other rows."""
    _, counts_by_kind = _fit_features(texts)
    decisions = []
    for training, training_features, held_out_features in _features_by_fold(counts_by_kind, folds):
        svms = _LabelSvms(training_features, truths[training], is_multi_label, check)
        decisions.append(svms.decide(held_out_features))
    return np.concatenate(decisions)


class TfidfRegressor:
    """The baseline for a number, fitted to `texts` and their `scores`, with the penalty that does best on folds."""

    def __init__(self, texts: Sequence[str], scores: Floats, groups: Groups) -> None:
        self._features, counts_by_kind = _fit_features(texts)
        penalty = _USUAL_RIDGE_PENALTY
        if len(set(groups)) > 1:
            folds = folds_for_search(strata_of(scores[:, None]), groups, seed=0)
            penalty, _ = _search_penalty(counts_by_kind, scores, folds)
        self._ridge = Ridge(penalty).fit(_tfidf(counts_by_kind, self._features.idfs), scores)

    def predict(self, texts: Sequence[str]) -> Floats:
        """Return the score of each text."""
        return self._ridge.predict(self._features(texts))


def held_out_scores(
    texts: Sequence[str], scores: Floats, folds: Sequence[Indices], check: Check = never_stop
) -> Floats:
    """Return the score that each row of the joined `folds` gets from a ridge regression on the other rows.

    The penalty is chosen on these very folds, which can only flatter the baseline.
    """
    _, counts_by_kind = _fit_features(texts)
    _, predicted = _search_penalty(counts_by_kind, scores, folds, check)
    return predicted


def _search_penalty(
    counts_by_kind: list[csr_matrix], scores: Floats, folds: Sequence[Indices], check: Check = never_stop
) -> tuple[float, Floats]:
    """Return the ridge penalty with the least squared error on the joined `folds`, and its predictions there."""
    by_fold = []
    for training, training_features, held_out_features in _features_by_fold(counts_by_kind, folds):
        check()
        ridges = [Ridge(penalty).fit(training_features, scores[training]) for penalty in _RIDGE_PENALTIES]
        by_fold.append([ridge.predict(held_out_features) for ridge in ridges])
    predicted = np.concatenate(by_fold, 1)  # (penalties, rows)
    errors = np.square(predicted - scores[np.concatenate(folds)]).sum(1)
    best = errors.argmin()
    return _RIDGE_PENALTIES[best], predicted[best]
