"""Training a saved model on more labels."""

import json

import pytest
from tickets import CLASSES, tickets
from toy import tagged_sentences

from hf_pretrain import evaluate, predict, train

ROWS = tickets(30)
TEST = tickets(90, 1)
NEW = [{"text": f"{word} today", "label": label} for word, label in zip(["my", "the", "was"], CLASSES, strict=True)]


@pytest.fixture(scope="module", params=["encoder", "n-grams"])
def model(request, ticket_encoder, tmp_path_factory):
    out = tmp_path_factory.mktemp("old")
    if request.param == "n-grams":
        return train("auto", ROWS, out, encoder="none", size="tiny")
    rows = [row | {"suggestion": None, "reason": "random, for the estimate"} for row in ROWS]
    return train("auto", rows, out, classes=CLASSES, encoder=ticket_encoder, set={"max_steps": 0})


def labels_of(folder):
    return list(json.loads((folder / "config.json").read_text())["label2id"])


@pytest.mark.parametrize("n_classes", [1, 2, 3])
def test_a_few_new_rows_keep_every_class_and_the_accuracy(n_classes, model, tmp_path, caplog):
    out = train(model, NEW[:n_classes], tmp_path)
    assert labels_of(out) == CLASSES
    assert evaluate(out, TEST)["accuracy"] >= evaluate(model, TEST)["accuracy"] - 0.02 > 0.9
    assert "train on the old and the new rows together" in caplog.text
    assert json.loads((out / "training_log.json").read_text())["labels_so_far"] == len(ROWS) + n_classes
    assert "thresholds of" in caplog.text and "out_of_scope" not in predict(out, texts=["my brake"])[0]


def test_the_new_rows_are_learnt_in_proportion(model, tmp_path):
    def chance_of_repair(folder):
        [result] = predict(folder, texts=["hello again"], top_k=3)
        return next(choice["score"] for choice in result["top"] if choice["label"] == "repair")

    rows = [{"text": f"hello again {word}", "label": "repair"} for word in ("my", "the", "was")] + ROWS[:2]
    assert chance_of_repair(train(model, rows, tmp_path)) > chance_of_repair(model)
    assert "| share of the new weights | 14% |" in (tmp_path / "README.md").read_text()


def test_classes_are_dropped_only_when_asked_and_a_new_one_comes_with_a_warning(model, tmp_path, caplog):
    assert labels_of(train(model, NEW[:2], tmp_path / "fewer", classes=CLASSES[:2])) == CLASSES[:2]
    train(model, tickets(4, classes=["billing", "chess"]), tmp_path / "more")
    assert "lacks 'chess', so its head forgets" in caplog.text


def test_a_tagger_keeps_the_types_that_the_new_rows_lack(tmp_path):
    rows = tagged_sentences(12)
    old_rows = [*rows, {"tokens": ["in", "Oslo"], "tags": ["O", "B-TOWN"]}]
    old = train("word2vec", old_rows, tmp_path / "old", task="tagging", size="tiny")
    assert labels_of(train(old, rows, tmp_path / "new", task="tagging", size="tiny")) == labels_of(old)
