"""`--task regression`. tests/models/test_every_model.py also trains every method on it."""

import json
import runpy

import numpy as np
import pytest
import transformers
from scipy.stats import pearsonr, spearmanr
from toy import load, nearly, ratings

import hf_pretrain
from hf_pretrain import InputError, evaluate, predict, train

TEST = ratings(40, 9)


def in_units(rows, factor, shift):
    return [row | {"score": factor * row["score"] + shift} for row in rows]


def scores_of(model, rows=TEST):
    return np.array([row["score"] for row in predict(model, rows)])


def test_the_metrics_and_the_pipeline(saved):
    model = saved("word2vec", "regression")
    found = scores_of(model)
    expected = np.array([row["score"] for row in TEST])
    wanted = {"pearson": pearsonr(found, expected)[0], "spearman": spearmanr(found, expected)[0]}
    assert evaluate(model, TEST) == pytest.approx(wanted | {"mae": abs(found - expected).mean(), "examples": 40})
    assert list(predict(model, texts=["great"])[0]) == ["text", "score"]
    [result] = transformers.pipeline("text-classification", model)(TEST[0]["text"])
    assert result["score"] == pytest.approx(found[0], rel=1e-5)


@pytest.mark.parametrize("name", ["word2vec", "ulmfit", "gpt", "bert"])
def test_the_unit_of_the_scores_changes_nothing_else(name, tmp_path):
    options = {"task": "regression", "size": "tiny", "set": {"max_steps": 5}}
    plain = train(name, ratings(60), tmp_path / "a", **options)
    tiny = train(name, in_units(ratings(60), 1e-9, -3e-6), tmp_path / "b", **options)
    np.testing.assert_allclose((scores_of(tiny) + 3e-6) / 1e-9, scores_of(plain), atol=0.5)


@pytest.mark.parametrize("name", ["word2vec", "gpt"])
def test_a_saved_regressor_goes_on_from_its_own_scores(name, saved, tmp_path):
    model = saved(name, "regression")
    options = {"max_steps": 1, "learning_rate": 0, "linear_probe": False}
    again = train(model, ratings(200), tmp_path, task="regression", size="tiny", set=options)
    np.testing.assert_allclose(scores_of(again), scores_of(model), atol=3)


@pytest.mark.slow
@pytest.mark.parametrize("start", ["tiny_bert", "tiny_gpt2"])
def test_a_hub_model_through_to_the_export(start, request, tmp_path):
    settings = {"max_steps": 60, "learning_rate": 3e-3}
    model = train(request.getfixturevalue(start), ratings(100), tmp_path / "m", task="regression", set=settings)
    assert scores_of(model, ratings(100)).mean() == pytest.approx(
        np.mean([row["score"] for row in ratings(100)]), abs=1
    )
    if start == "tiny_bert":
        assert evaluate(model, TEST)["pearson"] > 0.8
        folder = hf_pretrain.export(model, "onnx", tmp_path / "onnx")
        texts = [row["text"] for row in TEST]
        results = runpy.run_path(str(folder / "predict.py"))["Predictor"](folder)(texts)
        assert nearly(results, 0) == nearly(predict(model, texts=texts), 0.05)


@pytest.mark.slow
@pytest.mark.parametrize(("has_encoder", "n_routes"), [(False, 1), (True, 2)])
def test_auto_estimates_the_correlation(has_encoder, n_routes, tiny_bert, tmp_path, caplog):
    caplog.set_level("INFO")
    options = {"encoder": "none"}
    if has_encoder:
        options = {"encoder": tiny_bert, "set": {"max_steps": 2}}
    model = train("auto", ratings(150), tmp_path, task="regression", size="tiny", unlabeled=ratings(99, 3), **options)
    report = json.loads((model / "training_log.json").read_text())["auto"]
    scores = evaluate(model, TEST)
    estimate = report["estimate"]
    assert len(report["brier_scores"]) == n_routes
    assert 0.9 < estimate["low"] <= estimate["estimate"] <= estimate["high"] and scores["pearson"] > 0.9
    assert max(scores["mae"], estimate["mae"]) < estimate["mae_of_the_median"] / 3
    assert "Estimated pearson" in caplog.text


def test_autos_estimate_of_random_scores_is_near_zero(tmp_path):
    rng = np.random.default_rng(0)
    rows = [{"text": f"own{n} word", "score": rng.normal()} for n in range(100)] * 2
    model = train("auto", rows, tmp_path, task="regression", encoder="none", size="tiny")
    assert json.loads((model / "training_log.json").read_text())["auto"]["estimate"]["estimate"] < 0.15


def test_scores_as_people_write_them():
    rows = [{"text": "a", "label": score} for score in ("3,5", "1,250", "4", "1e2", "", "#N/A", "-")]
    assert [row["label"] for row in load(rows, "regression")] == [3.5, 1.25, 4, 100]
    for score, message in (("1,250", "decimals or thousands"), ("NA", "--unlabeled-value"), ("$3", "not a plain")):
        with pytest.raises(InputError, match=f"item 1: .*{message}"):
            load([{"text": "a", "label": score}], "regression")


@pytest.mark.parametrize(
    ("scores", "warning"),
    [
        ([1, 5, 2.5, 4, 12.5], "sum of the others"),
        ([1, 5, -999, 4, 2], "--unlabeled-value -999"),
        ([1, 5, -1, 4, 2], "--unlabeled-value -1"),
        ([1, 5, 99, 4, 2], "--unlabeled-value 99"),
        (["990.000", "375", "1.115"], "marks thousands"),
        (["990.000", "0.375", "1.115"], None),
        ([1.7e9, 1.7e9 + 50, 1.7e9 + 900], "Subtract a constant"),
        ([0, 0.5, -1, 1, 0.25], None),
        ([10, 55, 99, 80, 3], None),
    ],
)
def test_a_total_and_a_placeholder_among_the_scores_get_a_warning(scores, warning, caplog):
    load([{"text": f"text {number}", "score": score} for number, score in enumerate(scores)], "regression")
    warnings = [record.message for record in caplog.records if record.levelname == "WARNING"]
    if warning is None:
        assert warnings == []
    else:
        [message] = warnings
        assert warning in message


def test_a_typeset_minus_is_read_and_a_lone_column_is_refused(file):
    assert load([{"text": "cold", "score": "\N{MINUS SIGN}2.5"}], "regression")[0]["label"] == -2.5
    with pytest.raises(InputError, match="only one column"):
        load(file("a.csv", "score\n1.5\n2\n"), "regression")


def test_scores_read_as_classes_get_a_warning_and_a_true_card(tmp_path, caplog):
    rows = [{"text": row["text"], "label": row["score"] / 1000} for row in ratings(30)]
    model = train("word2vec", rows, tmp_path, size="tiny", set={"problem_type": "regression"})
    assert caplog.text.count("--task regression") == 2
    assert "regression" not in (model / "README.md").read_text()
