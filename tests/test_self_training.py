import json
from itertools import pairwise

import pytest
from toy import reviews, tagged_sentences

import hf_pretrain
from hf_pretrain.tasks.lookup import trained_task
from hf_pretrain.training.fine_tuning import FineTuning

GOLD = reviews(12)
# Every one is new and distinct, and its label is a trap.
RAW = [{"text": f"{row['text']} {index}", "label": "trap"} for index, row in enumerate(reviews(20, seed=1))]


@pytest.fixture
def rounds(monkeypatch):
    """What each round trained on, and the model's own results for all the raw texts."""
    seen, train = [], FineTuning.train

    def record(self, run, start, examples, *arguments):
        trained = train(self, run, start, examples, *arguments)
        seen.append((examples, list(trained_task(trained.model.config).predict(*trained, RAW))))
        return trained

    monkeypatch.setattr(FineTuning, "train", record)
    return seen


def test_each_round_moves_the_surest_once_and_gold_stays(rounds, tmp_path):
    settings = {"self_training_share": 0.3, "max_steps": 10}
    out = hf_pretrain.self_train("word2vec", GOLD, [*RAW, *GOLD], tmp_path, validation=GOLD, size="tiny", set=settings)
    assert [len(examples) - 12 for examples, _ in rounds] == [0, 6, 12, 18, 20]
    for (before, results), (after, _) in pairwise(rounds):
        left = [result for result in results if result["text"] not in {row["text"] for row in before}]
        surest = sorted(left, key=lambda result: -result["score"])[:6]
        assert after[: len(before)] == before
        assert {row["text"]: row["label"] for row in after[len(before) :]} == {
            row["text"]: row["label"] for row in surest
        }
    assert rounds[-1][0][:12] == GOLD
    report = json.loads((out / "training_log.json").read_text())["self-training"]
    assert [(row["unlabelled"], "accuracy" in row) for row in report] == [(left, True) for left in (20, 14, 8, 2, 0)]
    assert "20 model-labelled examples" in (out / "README.md").read_text()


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
    assert len(examples) == 10
    assert all(example in results and None not in example["tags"] for example in examples[8:])
