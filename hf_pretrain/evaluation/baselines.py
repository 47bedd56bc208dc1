"""The TF-IDF baseline, and the regularised fit that also starts a linear head."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from statistics import geometric_mean
from typing import Any

import numpy as np
import regex
from numpy.typing import NDArray
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV, Ridge
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.svm import LinearSVC

from ..base.scripts import is_unspaced
from ..data.copies import Groups, group_numbers
from .folds import FOLDS, Indices, make_folds, other_rows, strata_of

TFIDF_STRENGTHS = [1.0, 3.0, 10.0, 30.0, 100.0, 300.0]
_RIDGE_PENALTIES = (0.1, 0.3, 1.0, 3.0)
_ROWS_FOR_ONE_FOLD = 2000
_MOST_CHARACTERS = 3_000_000  # On more text, character n-grams are slow and no better.


def fit_logistic(
    features: Any, labels: Sequence[Any], strengths: Sequence[float], groups: Groups, seed: int
) -> LogisticRegression:
    """Logistic regression, with C chosen among `strengths` by cross-validated log loss."""
    targets = np.asarray(labels)
    # A class with fewer groups than folds cannot be held out.
    counts = Counter(targets[np.unique(groups, return_index=True)[1]])
    usable = np.flatnonzero(np.isin(targets, [label for label, count in counts.items() if count >= FOLDS]))
    classes, strata = np.unique(targets[usable], return_inverse=True)
    splits = []
    for fold in make_folds(strata, groups[usable], seed)[: _fold_count(len(usable))]:
        training = other_rows(fold, len(usable))
        if len(set(strata[training])) == len(set(strata[fold])) == len(classes) > 1:
            splits.append((training, fold))
    chosen = strengths[len(strengths) // 2]
    if splits:
        options = {"l1_ratios": (0.0,), "max_iter": 1000, "tol": 1e-3, "use_legacy_attributes": False}
        search = LogisticRegressionCV(Cs=strengths, cv=splits, scoring="neg_log_loss", refit=False, **options)
        chosen = strengths[search.fit(features[usable], targets[usable]).scores_.sum(0).argmax()]
    return LogisticRegression(C=chosen, max_iter=1000).fit(features, targets)


def _fold_count(rows: int) -> int:
    return FOLDS if rows < _ROWS_FOR_ONE_FOLD else 1


def fit_each_label(
    features: Any, labels: NDArray[np.bool_], strengths: Sequence[float], groups: Groups, seed: int
) -> tuple[NDArray, NDArray, float]:
    """One logistic regression for each column of `labels`: their weights, their biases, and the geometric mean of C."""
    shares = (labels.sum(0) + 0.5) / (len(labels) + 1)
    weights, biases, chosen = np.zeros((labels.shape[1], features.shape[1])), np.log(shares / (1 - shares)), []
    for index in np.flatnonzero(labels.any(0) & ~labels.all(0)):
        fitted = fit_logistic(features, labels[:, index].tolist(), strengths, groups, seed)
        weights[index], biases[index] = fitted.coef_[0], fitted.intercept_[0]
        chosen.append(fitted.C)
    return weights, biases, geometric_mean(chosen or strengths)


def _vectorizers(texts: Sequence[str]) -> list[TfidfVectorizer]:
    """Words and word pairs, and character n-grams, with sublinear counts."""
    make = partial(TfidfVectorizer, sublinear_tf=True)
    if is_unspaced(texts[:: max(len(texts) // 1000, 1)]):
        return [make(analyzer="char", ngram_range=(1, longest)) for longest in (2, 3)]
    # To `regex`, unlike `re`, a vowel sign is part of its word.
    words = make(tokenizer=partial(regex.findall, r"\w+|[^\w\s]"), token_pattern=None, ngram_range=(1, 2))
    return [words, *[make(analyzer="char_wb", ngram_range=(2, 5))] * (sum(map(len, texts)) < _MOST_CHARACTERS)]


def tfidf_held_out(
    texts: Sequence[str], truths: NDArray[np.bool_], folds: Sequence[NDArray[np.int64]], is_multi_label: bool
) -> tuple[TfidfVectorizer, NDArray[np.bool_]]:
    """The features on which a linear SVM does best in these folds, and its (rows of the folds, labels) there."""

    def decide(features: Any, fold: NDArray[np.int64]) -> NDArray[np.bool_]:
        rows, margins = other_rows(fold, len(texts)), np.full((len(fold), truths.shape[1]), -9.0)
        for label, column in enumerate(truths[rows].T):
            if 0 < column.sum() < len(column):
                margins[:, label] = (
                    LinearSVC(random_state=0).fit(features[rows], column).decision_function(features[fold])
                )
            margins[:, label] += 18 * column.all()
        best = np.eye(truths.shape[1], dtype=bool)[margins.argmax(1)]
        return (margins > 0) | (best & truths.any(1).all()) if is_multi_label else best

    def judged(vectorizer: TfidfVectorizer) -> tuple[TfidfVectorizer, NDArray[np.bool_]]:
        features = vectorizer.fit_transform(texts)
        return vectorizer, np.concatenate([decide(features, fold) for fold in folds])

    return min(map(judged, _vectorizers(texts)), key=lambda pair: (pair[1] != truths[np.concatenate(folds)]).sum())


def tfidf_held_out_scores(texts: Sequence[str], scores: NDArray[np.float32], folds: Sequence[Indices]) -> NDArray:
    """Return the scores that ridge regression gives the folds' rows, with the features and penalty that do best."""
    trials = []
    for vectorizer in _vectorizers(texts):
        features = vectorizer.fit_transform(texts)
        for penalty in _RIDGE_PENALTIES:
            predicted = []
            for fold in folds:
                training = other_rows(fold, len(texts))
                predicted.append(Ridge(penalty).fit(features[training], scores[training]).predict(features[fold]))
            trials.append(np.concatenate(predicted))
    return min(trials, key=lambda predicted: np.square(predicted - scores[np.concatenate(folds)]).sum())


def tfidf_vectorizer(
    texts: Sequence[str], truths: NDArray[np.bool_], groups: Groups, is_multi_label: bool
) -> TfidfVectorizer:
    """Words or characters, by cross-validation."""
    folds = make_folds(strata_of(truths), groups, 0)[: _fold_count(len(texts))]
    return tfidf_held_out(texts, truths, folds, is_multi_label)[0]


def tfidf_classifier(
    texts: Sequence[str], labels: Sequence[str], seed: int = 0, groups: Groups | None = None
) -> Pipeline:
    groups = group_numbers([{"text": text} for text in texts]) if groups is None else groups
    vectorizer = tfidf_vectorizer(texts, np.array(labels)[:, None] == np.unique(labels), groups, False)
    return make_pipeline(vectorizer, fit_logistic(vectorizer.transform(texts), labels, TFIDF_STRENGTHS, groups, seed))
