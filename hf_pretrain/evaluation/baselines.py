"""Regularised linear classifiers: the plain baseline, and the fit that starts a linear head."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import Pipeline, make_pipeline


def fit_logistic(features: Any, labels: Sequence[Any], strengths: Sequence[float], seed: int) -> LogisticRegression:
    """Logistic regression, with C chosen among the rising `strengths` by cross-validated log loss."""
    targets = np.asarray(labels)
    # A class with fewer examples than folds cannot be held out.
    usable = np.flatnonzero(np.isin(targets, [label for label, count in Counter(targets).items() if count >= 5]))
    chosen = strengths[len(strengths) // 2]
    if len(set(targets[usable])) > 1:
        folds = list(StratifiedKFold(5, shuffle=True, random_state=seed).split(usable, targets[usable]))
        folds = [(usable[fitted], usable[held]) for fitted, held in folds[: 5 if len(usable) < 2000 else 1]]
        models, lowest = [LogisticRegression(max_iter=1000, tol=1e-3, warm_start=True) for _ in folds], np.inf
        for strength in strengths:
            loss = 0.0
            for model, (fitted, held) in zip(models, folds, strict=True):
                model.set_params(C=strength).fit(features[fitted], targets[fitted])
                loss += log_loss(targets[held], model.predict_proba(features[held]), labels=model.classes_)
            if loss >= lowest:
                break
            chosen, lowest = strength, loss
    return LogisticRegression(C=chosen, max_iter=1000).fit(features, targets)


def tfidf_classifier(texts: Sequence[str], labels: Sequence[str], seed: int = 0) -> Pipeline:
    """Words and word pairs, with sublinear counts."""
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    features = vectorizer.fit_transform(texts)
    return make_pipeline(vectorizer, fit_logistic(features, labels, [1.0, 3.0, 10.0, 30.0, 100.0, 300.0], seed))
