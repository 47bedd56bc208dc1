"""The plain baselines, and the regularised fit that also starts a linear head."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import Pipeline, make_pipeline

from ..base.tokenization_base import is_chinese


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
    """Words and word pairs, or for Chinese up to three characters, with sublinear counts."""
    by_character = is_chinese(texts[:: max(len(texts) // 1000, 1)])
    units = {"analyzer": "char", "ngram_range": (1, 3)} if by_character else {"ngram_range": (1, 2)}
    vectorizer = TfidfVectorizer(sublinear_tf=True, **units)
    features = vectorizer.fit_transform(texts)
    return make_pipeline(vectorizer, fit_logistic(features, labels, [1.0, 3.0, 10.0, 30.0, 100.0, 300.0], seed))


def frequent_tagger(sentences: Sequence[dict[str, list[str]]]) -> Callable[[list[str]], list[str]]:
    """Gives each word the tag that it had most often; an unseen word gets the commonest tag of words seen once."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for sentence in sentences:
        for word, tag in zip(sentence["tokens"], sentence["tags"], strict=True):
            counts[word.lower()][tag] += 1
    best = {word: tags.most_common(1)[0][0] for word, tags in counts.items()}
    rare = Counter(tag for word, tag in best.items() if counts[word].total() == 1) or Counter(best.values())
    return lambda words: [best.get(word.lower(), rare.most_common(1)[0][0]) for word in words]
