"""When `auto`'s classifier gives no label: `--target-precision`, `out_of_scope`, and the report by threshold."""

import json
import random
import runpy

import numpy as np
import pytest
import transformers
from scipy.stats import binomtest
from tickets import FILLERS, WORDS, blanked, tickets
from toy import documents, reviews, topics

from hf_pretrain import InputError, evaluate, export, predict, train
from hf_pretrain.linear.thresholds import answers_to_promise, choose_threshold, least_precision
from hf_pretrain.tasks.routing import Routing
from hf_pretrain.workflows.bulk_prediction import BATCH_SIZE

STRANGERS = [row["text"] for row in tickets(40, classes=["chess"])]


def with_coin_tosses(count, seed):
    """A third of the tickets have words of two classes, and either one as their label."""
    rng = random.Random(seed)
    rows = tickets(count, seed)
    for row in rows[: count // 3]:
        words = [rng.choice(WORDS["billing"]), rng.choice(WORDS["delivery"]), *rng.sample(FILLERS, 4)]
        row.update(text=" ".join(rng.sample(words, 6)), label=rng.choice(["billing", "delivery"]))
    return rows


@pytest.fixture(scope="module", params=["encoder", "n-grams"])
def router(request, ticket_encoder, tmp_path_factory):
    options = {"encoder": "none"}
    rows = with_coin_tosses(300, 0)
    if request.param == "encoder":
        # Rows from `review` keep the n-grams out of the choice.
        options = {"encoder": ticket_encoder, "classes": ["billing", "delivery", "repair"]}
        rows = [row | {"suggestion": None, "reason": "random, for the estimate"} for row in rows]
    return train("auto", rows, tmp_path_factory.mktemp("router"), target_precision=0.95, size="tiny", **options)


def test_the_saved_threshold_keeps_its_promise_on_new_texts(router):
    test = with_coin_tosses(600, 1)
    results = predict(router, test)
    routed = [row for row in results if row["label"] is not None]
    promise = json.loads((router / "training_log.json").read_text())["target_precision"]
    assert promise["promised"]
    assert np.mean([row["label"] == row["input_label"] for row in routed]) >= 0.94
    assert len(routed) / len(test) == pytest.approx(promise["coverage"], abs=0.07)
    scores = evaluate(router, test, report=True)
    assert scores["accuracy"] < 0.9  # It counts every text, whatever the threshold.
    [saved] = [row for row in scores["thresholds"] if row["threshold"] == promise["threshold"]]
    assert saved["coverage"] == len(routed) / len(test)
    assert saved["precision"] == np.mean([row["label"] == row["input_label"] for row in routed])
    assert sum(row["label"] is not None for row in predict(router, test, threshold=0)) > len(routed)


def test_a_text_of_no_class_gets_no_label_under_any_threshold(router):
    for results in (predict(router, texts=STRANGERS), predict(router, texts=STRANGERS, threshold=0, top_k=1)):
        flagged = [row for row in results if row["out_of_scope"]]
        assert len(flagged) >= 0.8 * len(results)
        assert {row["label"] for row in flagged} == {None}
    assert list(results[0]) == ["text", "label", "score", "top", "out_of_scope"]
    assert sum(row["out_of_scope"] for row in predict(router, tickets(100, 2))) < 10


def test_bulk_prediction_and_the_exported_script_route_alike(router, tmp_path):
    texts = [row["text"] for row in with_coin_tosses(60, 3)] + STRANGERS + ["", "brake zzz yyy xxx"]
    expected = predict(router, texts=texts)
    folder = export(router, "onnx", tmp_path)
    exported = runpy.run_path(str(folder / "predict.py"))["Predictor"](folder)(texts)
    many = predict(router, texts=texts * (BATCH_SIZE // len(texts) + 1))[: len(texts)]
    for results in (exported, many):
        assert [row | {"score": 0} for row in results] == [row | {"score": 0} for row in expected]
        assert [list(row) for row in results] == [list(row) for row in expected]
    assert len({(row["label"] is None, row["out_of_scope"]) for row in expected}) == 3


def test_without_a_threshold_a_flagged_text_keeps_its_label_and_too_few_labels_promise_nothing(tmp_path, caplog):
    out = train("auto", tickets(15), tmp_path / "plain", encoder="none", size="tiny")
    assert {(row["out_of_scope"], row["label"] is None) for row in predict(out, texts=STRANGERS)} == {(True, False)}
    out = train("auto", tickets(15), tmp_path / "asked", encoder="none", size="tiny", target_precision=0.95)
    assert "to promise a precision of 95.0%" in caplog.text and "at least 45" in caplog.text
    assert "to promise a precision" in (out / "README.md").read_text()


def test_a_fine_tuned_encoder_flags_as_few_of_its_own_texts(ticket_encoder, tmp_path):
    rows = [row | {"suggestion": None, "reason": "random, for the estimate"} for row in blanked(tickets(400), 60)]
    options = {"classes": ["billing", "delivery", "repair"], "encoder": ticket_encoder}
    out = train("auto", rows, tmp_path, set={"max_steps": 10, "learning_rate": 1e-2}, **options)
    assert 0 < sum(row["out_of_scope"] for row in predict(out, tickets(200, 2))) < 30
    assert sum(row["out_of_scope"] for row in predict(out, texts=STRANGERS)) > 30


def test_without_raw_text_the_scope_follows_the_fine_tuned_encoder(ticket_encoder, tmp_path):
    rows = [row | {"suggestion": None, "reason": "random, for the estimate"} for row in tickets(60)]
    options = {"classes": ["billing", "delivery", "repair"], "encoder": ticket_encoder}
    limits = []
    for steps in (0, 10):
        out = train("auto", rows, tmp_path / str(steps), set={"max_steps": steps, "learning_rate": 1e-2}, **options)
        limits.append(Routing.of(transformers.AutoConfig.from_pretrained(out)).least_familiarity)
    assert limits[1] != pytest.approx(limits[0], rel=0.01)
    assert sum(row["out_of_scope"] for row in predict(out, tickets(200, 2))) < 40
    assert sum(row["out_of_scope"] for row in predict(out, texts=STRANGERS)) > 30


def test_thresholds_do_not_follow_a_config_to_other_labels(router):
    config = transformers.AutoConfig.from_pretrained(router)
    assert Routing.of(config).threshold > 0.5
    assert Routing.of(transformers.AutoConfig.from_pretrained(router, id2label={0: "a", 1: "b", 2: "c"})) is None


def test_a_set_of_labels_gets_a_threshold_for_its_precision(tmp_path):
    options = {"task": "multi-label", "encoder": "none", "size": "tiny", "target_precision": 0.9}
    config = json.loads((train("auto", topics(80), tmp_path, **options) / "config.json").read_text())
    assert config["classifier_min_labels"] == 0
    rows = evaluate(tmp_path, topics(200, 1), report=True)["thresholds"]
    [saved] = [row for row in rows if row["threshold"] == config["classifier_threshold"]]
    assert saved["precision"] > 0.88 and saved["recall"] > 0.9


@pytest.mark.parametrize(
    ("model", "rows", "options"),
    [
        ("word2vec", reviews(9), {"target_precision": 0.9}),
        ("auto", reviews(9), {"target_precision": 95}),
        ("auto", documents(9), {"target_precision": 0.9, "task": "tagging"}),
    ],
)
def test_a_target_that_cannot_be_served_is_refused(model, rows, options, tmp_path):
    with pytest.raises(InputError, match="--target-precision is"):
        train(model, rows, tmp_path, **options)


def test_the_bound_is_scipys_and_a_promise_holds_about_nine_times_in_ten():
    assert least_precision(46, 50) == pytest.approx(binomtest(46, 50, alternative="greater").proportion_ci(0.9).low)
    count = answers_to_promise(0.95)
    assert least_precision(count - 1, count - 1) < 0.95 <= least_precision(count, count)
    rng = np.random.default_rng(0)
    true_precisions = []
    for _ in range(200):
        probabilities = rng.uniform(0.5, 1, 300)
        threshold = choose_threshold(probabilities, rng.random(300) < probabilities, 0.85)
        true_precisions += [(threshold.probability + 1) / 2] * threshold.is_promised
    assert len(true_precisions) > 180
    assert 0.85 <= np.mean(np.array(true_precisions) >= 0.85) < 1


def test_a_threshold_takes_away_entities_and_their_tags(saved):
    model = saved("word2vec", "tagging")
    texts = ["the film was great , the song was dull", "a zzz meal was it", "the the book"]
    plain = predict(model, texts=texts)
    scores = sorted(entity["score"] for row in plain for entity in row["entities"])
    assert scores[0] < scores[-1]
    for before, after in zip(plain, predict(model, texts=texts, threshold=scores[-1]), strict=True):
        assert after["entities"] == [entity for entity in before["entities"] if entity["score"] == scores[-1]]
        assert sum(tag.startswith("B-") for tag in after["tags"]) == len(after["entities"])


def test_a_taggers_report_starts_from_its_precision_and_recall(saved):
    rows = documents(20, 5)
    scores = evaluate(saved("word2vec", "tagging"), rows, report=True)
    first = scores["thresholds"][0]
    assert (first["precision"], first["recall"]) == pytest.approx((scores["precision"], scores["recall"]))
