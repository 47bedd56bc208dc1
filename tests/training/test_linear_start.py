"""Classifiers that start from a linear fit."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import hstack
from scipy.sparse import random as random_sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from toy import reviews, synonyms

import hf_pretrain
from hf_pretrain.hub.loading import load_model
from hf_pretrain.layers.ngrams import ngram_keys
from hf_pretrain.linear.mixture import LinearTask
from hf_pretrain.linear.ngrams import ngram_view
from hf_pretrain.linear.ridge import View, fit_ridge
from hf_pretrain.models.registry import METHODS
from hf_pretrain.tasks.classification import Classification


@pytest.mark.parametrize(
    ("frames", "new", "good", "bad", "no"),
    [
        (["the film is {}", "it was {} today", "{} food"], "this book is {}", "good", "bad", "not "),
        (["这个菜{}", "今天的饭{}啊", "面{}"], "那家的鱼{}", "好吃", "难吃", "不"),
    ],
)
@pytest.mark.parametrize("has_raw_text", [False, True])
def test_word2vec_reads_negation(frames, new, good, bad, no, has_raw_text, tmp_path):
    """No weights for single words can give these four labels."""
    meanings = {good: "pos", no + good: "neg", bad: "neg", no + bad: "pos"}
    rows = [{"text": frame.format(words), "label": label} for frame in frames for words, label in meanings.items()]
    out = hf_pretrain.train("word2vec", rows * 2, tmp_path, unlabeled=rows if has_raw_text else None)
    results = hf_pretrain.predict(out, texts=[new.format(words) for words in meanings])
    assert [result["label"] for result in results] == list(meanings.values())


@given(st.lists(st.lists(st.integers(2, 6), min_size=1, max_size=6), min_size=1, max_size=4), st.booleans())
def test_the_models_ngram_features_are_tf_idf(texts, pads_left):
    def ngrams(ids):
        return [*map(str, ids), *map(str, zip(["start", *ids], ids, strict=False))]

    table, view = ngram_view(texts, len(texts), list("abcdefg"), 1, 1)
    expected = TfidfVectorizer(analyzer=ngrams, binary=True).fit_transform(texts)
    np.testing.assert_allclose(
        (view.features @ view.features.T).toarray(), (expected @ expected.T).toarray(), atol=1e-5
    )
    table.weight.data.normal_()
    ids = torch.nn.utils.rnn.pad_sequence(
        list(map(torch.tensor, texts)), True, padding_side="left" if pads_left else "right"
    )
    np.testing.assert_allclose(
        table(ngram_keys(ids, ids > 0, 1)).detach(), view.features @ table.weight.detach().numpy(), atol=1e-5
    )


def test_with_a_cap_raw_text_makes_no_ngram_rarer_than_a_word_of_one_labelled_text():
    labelled = [[2, 3], [2, 4], [2, 4]]
    raw = [[2, 5]] * 100
    table, _ = ngram_view(labelled + raw, len(labelled), list("abcdef"), 1, 1, caps_idf=True)
    idf = dict(zip(table.keys.tolist(), table.idf.tolist(), strict=True))
    of_labelled = TfidfVectorizer(analyzer=list).fit(labelled).idf_
    of_all = TfidfVectorizer(analyzer=list).fit(labelled + raw).idf_
    assert [idf[word] for word in (2, 3, 4, 5)] == pytest.approx([1, of_labelled[1], of_labelled[1], of_all[3]])


@pytest.mark.parametrize(("is_multi_label", "n_rare", "factor"), [(True, 100, 3), (False, 100, 1), (False, 20, 2.5)])
def test_a_rare_labels_scores_are_magnified_and_a_class_only_if_very_rare(is_multi_label, n_rare, factor):
    targets = np.eye(2, dtype=np.float32)[[0] * (1000 - n_rare) + [1] * n_rare]
    task = LinearTask([View(targets, penalty=1e-3)], targets, is_multi_label)
    (scores,) = task.scores(task.fit(np.arange(1000)), np.arange(1000))
    common_spread, rare_spread = scores.std(0)
    assert rare_spread / common_spread == pytest.approx(factor, rel=0.05)


def test_sparse_ridge_with_folded_pieces_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    features, pieces = (random_sparse(*shape, 0.2, "csr", np.float32, rng) for shape in ((40, 25), (25, 9)))
    targets, weights = rng.normal(size=(30, 3)).astype(np.float32), rng.uniform(0.2, 1, 30).astype(np.float32)
    head = fit_ridge(View(features, 1.0, pieces), np.arange(30), targets, weights)
    expanded = hstack([features, features @ pieces]).toarray()
    expected = Ridge(1.0).fit(expanded[:30], targets, weights).predict(expanded)
    np.testing.assert_allclose(features @ head.weight + head.bias, expected, atol=0.06)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lm-lstm", "sa-lstm", "elmo", "gpt", "cvt"])
def test_with_few_labels_no_method_needs_many_steps(name, tmp_path):
    rows, raw, test = synonyms()
    rows = [row | {"text": " ".join([row["text"]] * 20)} for row in rows] if name == "cvt" else rows
    sizes = METHODS[name].presets["tiny"].model
    settings = sizes | {"max_steps": 1, "threads": 1} | ({} if name == "cvt" else {"pretrain.max_steps": 1})
    out = hf_pretrain.train(name, rows, tmp_path, unlabeled=raw * 8, set=settings)
    assert load_model(out)[0].config.pool_embeddings
    assert hf_pretrain.evaluate(out, test)["accuracy"] > 0.85


def test_a_head_that_the_user_shapes_is_trained_as_it_is(tmp_path):
    out = hf_pretrain.train("word2vec", reviews(40), tmp_path, size="tiny", set={"classifier_hidden_size": 5})
    assert (load_model(out)[0].config.ngram_count, hf_pretrain.evaluate(out, reviews(20, 1))["accuracy"]) == (0, 1)


def test_the_baseline_knows_a_word_by_its_characters():
    def inflected(endings):
        return [{"text": stem + ending, "label": stem} for stem in ("deliver", "refund") for ending in endings]

    label, _ = Classification().baseline(inflected(["s", "ed", "ing", "able", "er", "ers"]))
    assert label(inflected(["", "y"])) == ["deliver", "deliver", "refund", "refund"]
