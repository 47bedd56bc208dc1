"""Discriminant analysis and its self-training."""

import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from hf_pretrain.linear import gaussian


def clusters(counts, seed, size=30, spread=2.2):
    """Returns points around fixed centres, with so many in each class, and their one-hot labels."""
    centres = np.random.default_rng(0).normal(size=(len(counts), size))
    labels = np.repeat(np.arange(len(counts)), counts)
    features = centres[labels] + spread * np.random.default_rng(seed).normal(size=(len(labels), size))
    return features.astype(np.float32), np.eye(len(counts), dtype=np.float32)[labels]


def accuracy(fitted, features, targets):
    return (fitted.scores(features).argmax(1) == targets.argmax(1)).mean()


@pytest.mark.parametrize("seed", range(3))
def test_the_scores_are_those_of_scikit_learn(seed):
    features, targets = clusters([20, 20, 20], seed + 1, size=8)

    class Shrunk:
        def fit(self, rows):
            covariance = np.cov(rows.T, bias=True)
            self.covariance_ = 0.4 * covariance + 0.6 * np.trace(covariance) / 8 * np.eye(8)

    theirs = LinearDiscriminantAnalysis("lsqr", covariance_estimator=Shrunk()).fit(features, targets.argmax(1))
    difference = gaussian.fit_discriminant(features, targets).scores(features) - theirs.decision_function(features)
    assert np.ptp(difference, axis=1).max() < 1e-3  # Scores are only known up to a constant for each text.


@pytest.mark.parametrize("seed", range(1, 4))
def test_raw_texts_improve_a_fit_to_few_labels(seed):
    labelled = gaussian.Labelled(*clusters([3] * 5, seed))
    raw = gaussian.RawTexts.of(clusters([200] * 5, seed + 10)[0])
    test = clusters([200] * 5, seed + 20)
    self_trained = gaussian.self_trained(labelled, raw, np.full(5, 0.2, np.float32))
    assert accuracy(self_trained, *test) > accuracy(gaussian.fit_discriminant(*labelled), *test) + 0.08


def test_the_labels_shares_are_not_forced_on_skewed_raw_text():
    labelled = gaussian.Labelled(*clusters([10] * 3, 1, spread=1.5))
    even = np.full(3, 1 / 3, np.float32)
    skewed, alike = (
        gaussian.RawTexts.of(clusters(counts, 2, spread=1.5)[0]) for counts in ([800, 100, 100], [310, 330, 360])
    )
    assert gaussian.raw_prior(labelled, skewed, even)[0] > 0.7
    assert gaussian.raw_prior(labelled, alike, even) == pytest.approx(even)


def test_class_names_count_only_if_they_are_like_their_texts():
    features, targets = clusters([8] * 4, 1)
    names, _ = clusters([1] * 4, 2, spread=0.5)
    assert len(gaussian.with_class_names(features, targets, names).features) == 36
    assert len(gaussian.with_class_names(features, targets, np.roll(names, 1, 0)).features) == 32
