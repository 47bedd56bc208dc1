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

from ..base.scripts import is_unspaced

TFIDF_STRENGTHS = [1.0, 3.0, 10.0, 30.0, 100.0, 300.0]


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


def tfidf_vectorizer(texts: Sequence[str]) -> TfidfVectorizer:
    """Words and word pairs, or up to three characters in scripts without spaces, with sublinear counts."""
    if is_unspaced(texts[:: max(len(texts) // 1000, 1)]):
        return TfidfVectorizer(sublinear_tf=True, analyzer="char", ngram_range=(1, 3))
    # To `regex`, unlike `re`, a vowel sign is part of its word.
    return TfidfVectorizer(
        sublinear_tf=True, tokenizer=partial(regex.findall, r"\w\w+"), token_pattern=None, ngram_range=(1, 2)
    )


def tfidf_classifier(texts: Sequence[str], labels: Sequence[str], seed: int = 0) -> Pipeline:
    vectorizer = tfidf_vectorizer(texts)
    return make_pipeline(vectorizer, fit_logistic(vectorizer.fit_transform(texts), labels, TFIDF_STRENGTHS, seed))
