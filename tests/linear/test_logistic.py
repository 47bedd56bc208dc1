"""The logistic head against scikit-learn's probabilities."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

from hf_pretrain.linear.logistic import fit_each_label, fit_logistic, search_strength

FEATURES = np.random.default_rng(0).normal(size=(60, 7))
GROUPS = np.arange(60)
STRENGTHS = [0.01, 1.0, 100.0]


@pytest.mark.parametrize("classes", [[4, 9], [1, 4, 9]])
def test_the_softmax_has_a_row_for_each_class_that_was_seen(classes):
    labels = np.array(classes)[FEATURES[:, : len(classes)].argmax(1)]
    sample_weights = np.linspace(0.2, 1, len(labels))
    head = fit_logistic(FEATURES, labels, 3.0, sample_weights)
    expected = LogisticRegression(C=3.0).fit(FEATURES, labels, sample_weights)
    assert head.classes.tolist() == classes
    np.testing.assert_allclose(softmax(FEATURES @ head.weight.T + head.bias, 1), expected.predict_proba(FEATURES))
    assert head.predict(FEATURES).tolist() == expected.predict(FEATURES).tolist()


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_head_is_the_optimum_at_its_own_strength(n_classes):
    labels = FEATURES[:, :n_classes].argmax(1)
    head = fit_logistic(FEATURES, labels, 3.0, tolerance=1e-8)
    errors = softmax(FEATURES @ head.weight.T + head.bias, 1) - np.eye(n_classes)[labels]
    np.testing.assert_allclose(head.strength * errors.T @ FEATURES, -head.weight, atol=1e-3)


def test_the_search_trusts_clean_labels_doubts_noise_and_needs_enough_groups():
    clean = FEATURES[:, 0] > 0
    noise = np.arange(60) % 2
    assert search_strength(FEATURES, clean, STRENGTHS, GROUPS, seed=0) == 100.0
    assert search_strength(FEATURES, noise, STRENGTHS, GROUPS, seed=0) == 0.01
    assert search_strength(FEATURES, noise, STRENGTHS, GROUPS % 8, seed=0) == 1.0


def test_a_label_that_never_varies_keeps_its_prior():
    truths = np.stack([FEATURES[:, 0] > 0, np.zeros(60, bool)], 1)
    head = fit_each_label(FEATURES, truths, STRENGTHS, GROUPS, seed=0)
    probabilities = expit(FEATURES @ head.weight.T + head.bias)
    expected = LogisticRegression(C=head.strength).fit(FEATURES, truths[:, 0]).predict_proba(FEATURES)[:, 1]
    np.testing.assert_allclose(probabilities[:, 0], expected, atol=1e-6)
    np.testing.assert_allclose(probabilities[:, 1], 0.5 / 61)
