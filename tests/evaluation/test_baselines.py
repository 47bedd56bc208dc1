"""Each task has one baseline, whether it is fitted to all the labels or cross-validated."""

import numpy as np
import pytest
from scipy.sparse import hstack
from sklearn.feature_extraction.text import TfidfVectorizer
from toy import load, ratings, reviews, tagged_sentences, topics

from hf_pretrain.data.copies import group_numbers
from hf_pretrain.evaluation import crfsuite, tfidf
from hf_pretrain.evaluation.folds import make_folds, other_rows
from hf_pretrain.tasks.classification import Classification
from hf_pretrain.tasks.multi_label import MultiLabel
from hf_pretrain.tasks.regression import Regression
from hf_pretrain.tasks.tagging import Tagging


def groups_and_folds(examples):
    groups = group_numbers(examples)
    return groups, make_folds(np.zeros(len(examples), np.int64), groups, seed=3)


def with_shuffled(key, examples):
    """Return the examples with each other's labels, so that any difference between two fits shows in their answers."""
    order = np.random.default_rng(0).permutation(len(examples))
    return [example | {key: examples[other][key]} for example, other in zip(examples, order, strict=True)]


def test_the_features_are_scikit_learns_tfidf_of_words_beside_that_of_characters():
    training = ["the parcel is late, so late", "a broken parcel", "Late again!"]
    unseen = ["my parcel is broken", "zzz"]
    words = TfidfVectorizer(token_pattern=r"\w+|[^\w\s]", ngram_range=(1, 2), sublinear_tf=True)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    expected = hstack([vectorizer.fit(training).transform(unseen) for vectorizer in (words, characters)]) / 2**0.5
    features, _ = tfidf._fit_features(training)
    np.testing.assert_allclose(features(unseen).toarray(), expected.toarray())


@pytest.mark.parametrize(("task", "data"), [(Classification(), reviews), (MultiLabel(), topics)])
def test_held_out_labels_are_those_of_the_baseline_of_the_other_rows(task, data):
    examples = with_shuffled(task.label_key, load(data(40), task.name))
    groups, folds = groups_and_folds(examples)
    expected = []
    for fold in folds:
        label, _ = task.baseline([examples[row] for row in other_rows(fold, len(examples))])
        expected += label([examples[row] for row in fold])
    assert task.baseline_held_out(examples, groups, folds) == expected


@pytest.mark.parametrize(("task", "data"), [(Classification(), reviews), (MultiLabel(), topics)])
def test_the_baseline_learns_labels(task, data):
    label, size = task.baseline(load(data(150), task.name))
    test = load(data(30, 1), task.name)
    _, items = task.items(test)
    assert list(map(items, label(test))) == [items(example[task.label_key]) for example in test]
    assert size > 1000


def test_a_label_that_a_fold_never_saw_is_not_given_and_one_that_every_row_has_is():
    examples = [{"text": "late", "labels": ["all", "rare"]}, {"text": "late again", "labels": ["all"]}]
    folds = [np.array([0]), np.array([1])]
    assert MultiLabel().baseline_held_out(examples, np.arange(2), folds) == [["all"], ["all", "rare"]]


def test_a_text_gets_no_label_only_if_some_training_text_had_none():
    examples = [{"text": word, "labels": [word]} for word in ("late", "rude", "broken")]
    unseen = [{"text": "zzz"}]
    label, _ = MultiLabel().baseline(examples)
    assert len(label(unseen)[0]) == 1
    label, _ = MultiLabel().baseline([*examples, {"text": "fine", "labels": []}])
    assert label(unseen) == [[]]


def test_the_baseline_learns_numbers():
    examples = load(ratings(100), "regression")
    scores = np.array([example["label"] for example in examples])
    groups, folds = groups_and_folds(examples)
    held_out = Regression().baseline_held_out(examples, groups, folds)
    assert np.corrcoef(held_out, scores[np.concatenate(folds)])[0, 1] > 0.9

    score, _ = Regression().baseline(examples[:80])
    assert np.corrcoef(score(examples[80:]), scores[80:])[0, 1] > 0.9


@pytest.mark.parametrize(("most_words", "n_fits"), [(15_000, 3 * 5), (1, 3 + 4)])
def test_held_out_tags_come_from_the_best_penalties(most_words, n_fits, monkeypatch):
    passages = tagged_sentences(30)
    groups, folds = groups_and_folds(passages)
    sound = crfsuite.Penalties(l1=0.0, l2=0.01)
    crushing = crfsuite.Penalties(l1=1e6, l2=0.0)
    also_crushing = crfsuite.Penalties(l1=0.0, l2=1e6)
    fits = []
    fit = crfsuite.fit_crfsuite

    def counted_fit(training, penalties, *check):
        fits.append(penalties)
        return fit(training, penalties, *check)

    monkeypatch.setattr(crfsuite, "fit_crfsuite", counted_fit)
    monkeypatch.setattr(crfsuite, "_SEARCHED_PENALTIES", (crushing, sound, also_crushing))
    monkeypatch.setattr(crfsuite, "_MOST_WORDS_FOR_ALL_FOLDS", most_words)
    tags = Tagging().baseline_held_out(passages, groups, folds)
    assert tags == [passages[row]["tags"] for row in np.concatenate(folds)]
    assert len(fits) == n_fits
