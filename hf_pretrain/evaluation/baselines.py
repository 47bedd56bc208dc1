"""The TF-IDF baseline, and the regularised fit that also starts a linear head."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import Pipeline, make_pipeline

from ..base.tokenization_base import is_chinese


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


def tfidf_classifier(texts: Sequence[str], labels: Sequence[str], seed: int = 0) -> Pipeline:
    """Words and word pairs, or for Chinese up to three characters, with sublinear counts."""
    by_character = is_chinese(texts[:: max(len(texts) // 1000, 1)])
    units = {"analyzer": "char", "ngram_range": (1, 3)} if by_character else {"ngram_range": (1, 2)}
    vectorizer = TfidfVectorizer(sublinear_tf=True, **units)
    features = vectorizer.fit_transform(texts)
    return make_pipeline(vectorizer, fit_logistic(features, labels, [1.0, 3.0, 10.0, 30.0, 100.0, 300.0], seed))
