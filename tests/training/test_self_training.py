import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toy import reviews, tagged_sentences, topics

import hf_pretrain
from hf_pretrain.linear.pseudo_labels import most_confident_of_each_class
from hf_pretrain.tasks.lookup import trained_task
from hf_pretrain.training.fine_tuning import FineTuning

GOLD = reviews(12)
# Every one is new and distinct, and its label is a trap.
RAW = [{"text": f"{row['text']} {index}", "label": "trap"} for index, row in enumerate(reviews(20, seed=1))]
HELD_OUT = [row | {"label": ("pos", "neg")[index % 2]} for index, row in enumerate(RAW)]


@pytest.fixture
def rounds(monkeypatch):
    """What each round trained on, and the model's own results for all the raw texts."""
    seen, train = [], FineTuning.train

    def record(self, run, start, examples, *arguments):
        outcome = train(self, run, start, examples, *arguments)
        trained = outcome.trained
        seen.append((examples, list(trained_task(trained.model.config).predict(*trained, RAW))))
        return outcome

    monkeypatch.setattr(FineTuning, "train", record)
    return seen


def test_a_few_rounds_keep_the_classes_in_proportion_and_leave_held_out_texts_out(rounds, tmp_path):
    # Nine in ten of the raw texts are positive, and half of the labelled ones.
    raw = [{"text": f"{row['text']} {n}"} for n, row in enumerate(reviews(144, 2)) if n % 2 == 0 or n < 16]
    out = hf_pretrain.self_train("word2vec", GOLD, [*raw, *GOLD, *RAW], tmp_path, validation=HELD_OUT, size="tiny")
    assert [len(examples) - 12 for examples, _ in rounds] == [0, 20, 40, 60]
    for examples, _ in rounds:
        assert examples[:12] == GOLD
        assert {row["text"] for row in examples[12:]} <= {row["text"] for row in raw}
        assert 2 * sum(row["label"] == "pos" for row in examples) == len(examples)
    truly_negative = {row["text"] for row in raw if "hated" in row["text"] or "regretted" in row["text"]}
    assert truly_negative <= {row["text"] for row in rounds[1][0] if row["label"] == "neg"}
    report = json.loads((out / "training_log.json").read_text())["self-training"]
    assert [(row["unlabelled"], "accuracy" in row) for row in report] == [(left, True) for left in (80, 60, 40, 20)]
    assert "60 model-labelled examples" in (out / "README.md").read_text()


@given(st.integers(0, 999), st.integers(2, 5), st.floats(0.1, 0.6))
def test_no_class_gets_more_than_its_share_whatever_the_classifiers_bias(seed, classes, share):
    rng = np.random.default_rng(seed)
    scores, prior = rng.normal(size=(200, classes)), rng.dirichlet([20] * classes)
    rows, labels = most_confident_of_each_class(scores + 9 * rng.normal(size=classes), prior, share)
    assert labels.sum(0).tolist() == np.round(share * prior * 200).tolist()
    assert rows.tolist() == most_confident_of_each_class(scores, prior, share)[0].tolist()


def test_of_the_rows_that_labels_leaves_half_score_and_half_get_pseudo_labels(rounds, tmp_path):
    out = hf_pretrain.self_train("word2vec", HELD_OUT, HELD_OUT, tmp_path, labels=4, size="tiny")
    assert json.loads((out / "training_log.json").read_text())["self-training"][0]["unlabelled"] == 8


def test_several_labels(rounds, tmp_path):
    hf_pretrain.self_train("word2vec", topics(12), RAW, tmp_path, task="multi-label", size="tiny")
    assert {label for row in rounds[-1][0][12:] for label in row["labels"]} == {"pos", "neg", "strong"}


def test_an_unreachable_threshold_leaves_the_supervised_model(tmp_path):
    options = {"size": "tiny", "set": {"self_training_threshold": 1.1}}
    ours = hf_pretrain.self_train("lm-lstm", GOLD, RAW, tmp_path / "ours", **options)
    plain = hf_pretrain.train("lm-lstm", GOLD, tmp_path / "plain", **options)
    assert (ours / "model.safetensors").read_bytes() == (plain / "model.safetensors").read_bytes()


@pytest.mark.parametrize("start", ["cvt", "bert"])
def test_any_tagger_can_self_train(start, rounds, tiny_bert, tmp_path):
    model, settings = tiny_bert if start == "bert" else start, {"self_training_rounds": 1, "max_steps": 2}
    hf_pretrain.self_train(model, tagged_sentences(8), RAW, tmp_path, task="tagging", size="tiny", set=settings)
    (_, results), (examples, _) = rounds
    assert len(examples) == 13
    assert all(example in results and None not in example["tags"] for example in examples[8:])
