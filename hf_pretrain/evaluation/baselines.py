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
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.svm import LinearSVC

from ..base.scripts import is_unspaced

TFIDF_STRENGTHS = [1.0, 3.0, 10.0, 30.0, 100.0, 300.0]
_MOST_CHARACTERS = 3_000_000  # On more text, character n-grams are slow and no better.


def fit_logistic(features: Any, labels: Sequence[Any], strengths: Sequence[float], seed: int) -> LogisticRegression:
    """Logistic regression, with C chosen among `strengths` by cross-validated log loss."""
    targets = np.asarray(labels)
    # A class with fewer examples than folds cannot be held out.
    usable = np.flatnonzero(np.isin(targets, [label for label, count in Counter(targets).items() if count >= 5]))
    chosen = strengths[len(strengths) // 2]
    if len(set(targets[usable])) > 1:
        folds = list(StratifiedKFold(5, shuffle=True, random_state=seed).split(usable, targets[usable]))
        options = {"l1_ratios": (0.0,), "max_iter": 1000, "tol": 1e-3, "use_legacy_attributes": False}
        search = LogisticRegressionCV(
            Cs=strengths, cv=folds[: 5 if len(usable) < 2000 else 1], scoring="neg_log_loss", refit=False, **options
        )
        chosen = strengths[search.fit(features[usable], targets[usable]).scores_.sum(0).argmax()]
    return LogisticRegression(C=chosen, max_iter=1000).fit(features, targets)


def fit_each_label(
    features: Any, labels: NDArray[np.bool_], strengths: Sequence[float], seed: int
) -> tuple[NDArray, NDArray, float]:
    """One logistic regression for each column of `labels`: their weights, their biases, and the geometric mean of C."""
    shares = (labels.sum(0) + 0.5) / (len(labels) + 1)
    weights, biases, chosen = np.zeros((labels.shape[1], features.shape[1])), np.log(shares / (1 - shares)), []
    for index in np.flatnonzero(labels.any(0) & ~labels.all(0)):
        fitted = fit_logistic(features, labels[:, index].tolist(), strengths, seed)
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
        rows, margins = np.setdiff1d(np.arange(len(texts)), fold), np.full((len(fold), truths.shape[1]), -9.0)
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


def tfidf_vectorizer(texts: Sequence[str], truths: NDArray[np.bool_], is_multi_label: bool) -> TfidfVectorizer:
    """Words or characters, by cross-validation."""
    order = np.argsort(truths.argmax(1), kind="stable")
    folds = [order[fold::5] for fold in range(min(len(texts), 5 if len(texts) < 2000 else 1))]
    return tfidf_held_out(texts, truths, folds, is_multi_label)[0]


def tfidf_classifier(texts: Sequence[str], labels: Sequence[str], seed: int = 0) -> Pipeline:
    vectorizer = tfidf_vectorizer(texts, np.array(labels)[:, None] == np.unique(labels), False)
    return make_pipeline(vectorizer, fit_logistic(vectorizer.transform(texts), labels, TFIDF_STRENGTHS, seed))
