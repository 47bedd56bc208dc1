"""How much `auto` does: by the data alone, or within `--minutes`."""

import json
import random
import re
from itertools import count

import numpy as np
import pytest
from toy import documents, reviews, tagged_sentences

from hf_pretrain import train
from hf_pretrain.auto.choice import Lead
from hf_pretrain.auto.policy import POLICY
from hf_pretrain.auto.tag_candidates import TagCandidate
from hf_pretrain.auto.text_candidates import Labels, TextCandidate
from hf_pretrain.auto.work import TextPlan, Workload, plan_cross_view_steps, plan_tagger_steps, plan_texts, token_cost
from hf_pretrain.runs.budget import Budget
from hf_pretrain.workflows import fine_tuning

QUESTIONS = Workload(100, 13, token_cost=1, batch_size=16, raw_texts=10_000, raw_length=13)


def work_of(plan, load):
    """Count every pass afresh, without the planner's own helpers."""
    tokens = load.labelled_texts * load.labelled_length + plan.validation_raw_texts * load.raw_length
    if plan.steps:
        trained_texts = plan.steps * min(load.batch_size, load.labelled_texts)
        tokens += (3 * trained_texts + load.labelled_texts) * load.labelled_length + plan.raw_texts * load.raw_length
    if plan.cross_view:
        tokens += 3 * plan.steps * load.batch_size * load.raw_length + load.labelled_texts * load.labelled_length
    return tokens * load.token_cost


@pytest.mark.parametrize(
    ("changes", "plan"),
    [
        ({}, TextPlan(120, 5000, 1500, cross_view=True)),
        ({"cross_view": False}, TextPlan(60, 5000, 1500)),
        ({"given_steps": 60}, TextPlan(60, 5000, 1500)),
        ({"labelled_length": 25, "raw_length": 25}, TextPlan(60, 5000, 1500)),  # No work is left over.
        ({"labelled_length": 300, "raw_length": 300, "cross_view": True}, TextPlan(120, 1100, 1100, cross_view=True)),
        ({"raw_texts": 0}, TextPlan(60, 0, 0)),
        ({"labelled_texts": 800}, TextPlan(150, 5000, 1500)),  # Three epochs.
        ({"labelled_length": 300, "raw_length": 300}, TextPlan(0, 1100, 1100)),
        ({"labelled_texts": 100_000}, TextPlan(0, 0, 0)),
        ({"labelled_length": 300, "given_steps": 500}, TextPlan(500, 0, 0)),
        ({"has_pairs": True}, TextPlan(0, 5000, 5000)),
        ({"given_steps": 0}, TextPlan(0, 5000, 5000)),
    ],
)
def test_the_plan_follows_from_the_data(changes, plan):
    assert plan_texts(QUESTIONS._replace(**changes), POLICY.work, POLICY) == plan


@pytest.mark.parametrize("seed", range(200))
def test_a_plan_keeps_to_its_work_and_uses_it(seed):
    rng = random.Random(seed)
    length = 10 ** rng.uniform(0.7, 3)
    cost = token_cost(rng.choice([3, 6, 12, 24]), rng.choice([128, 384, 768, 1024]), POLICY)
    load = Workload(int(10 ** rng.uniform(0.7, 4)), length, cost, 16, None, rng.choice([0, 80, 10_000]), length)
    work = 10 ** rng.uniform(4, 7)
    plan = plan_texts(load, work, POLICY)
    assert work_of(plan, load) <= max(work, load.labelled_work) * 1.000001
    assert plan.validation_raw_texts <= plan.raw_texts <= load.raw_texts
    if 0 < plan.raw_texts < min(load.raw_texts, POLICY.texts.most_embedded_raw_texts):
        assert work_of(plan, load) > 0.95 * work
    assert plan_texts(load, 2 * work, POLICY).steps >= plan.steps


def test_a_tagger_is_fine_tuned_only_where_the_work_allows_it_twice():
    sentences = Workload(200, 25, token_cost(12, 768, POLICY), batch_size=8)
    assert [plan_tagger_steps(sentences, work, POLICY) for work in (POLICY.work, 820_000, 10**7)] == [0, 100, 150]
    assert plan_tagger_steps(sentences._replace(given_steps=7), 0, POLICY) == 7
    assert plan_cross_view_steps(49, 490, False, POLICY) == 0
    assert plan_cross_view_steps(100, 50_000, False, POLICY) == 0 < plan_cross_view_steps(100, 50_000, True, POLICY)


@pytest.fixture
def with_clock(monkeypatch):
    """Gives `train` a clock on which every look takes so many seconds. The encoder always wins."""

    def use(seconds_per_look):
        looks = count()
        monkeypatch.setattr(
            fine_tuning, "Budget", lambda minutes: Budget(minutes, lambda: next(looks) * seconds_per_look)
        )

    monkeypatch.setattr(TextCandidate, "lead_over", lambda *args: Lead("", -1, 0))
    return use


def auto_log(folder):
    return json.loads((folder / "training_log.json").read_text())["auto"]


@pytest.mark.slow
@pytest.mark.parametrize(("task", "data"), [("classification", reviews), ("tagging", documents)])
@pytest.mark.parametrize("has_encoder", [False, True])
def test_a_slow_machine_makes_the_same_model(task, data, has_encoder, with_clock, tiny_bert, tmp_path):
    options = {"encoder": tiny_bert, "set": {"max_steps": 3}} if has_encoder else {"encoder": "none"}
    raw = [row["text"] for row in data(60, 1)]
    weights = []
    for seconds_per_look in (1e-6, 1e6):
        with_clock(seconds_per_look)
        out = train(
            "auto", data(12), tmp_path / str(seconds_per_look), task=task, unlabeled=raw, size="tiny", **options
        )
        assert auto_log(out)["left_out"] == []
        weights.append((out / "model.safetensors").read_bytes())
    assert weights[0] == weights[1]


@pytest.mark.parametrize(
    ("task", "data", "baseline"), [("classification", reviews, "TF-IDF"), ("tagging", documents, "CRFsuite")]
)
def test_a_run_that_is_out_of_time_says_what_it_left_out(task, data, baseline, with_clock, tiny_bert, tmp_path, caplog):
    with_clock(10)
    raw = [row["text"] for row in data(60, 1)]
    out = train("auto", data(30), tmp_path, task=task, unlabeled=raw, encoder=tiny_bert, size="tiny", minutes=1)
    left_out = "; ".join(auto_log(out)["left_out"])
    last = "; the end of the saved CRF's fit" if task == "tagging" else ""
    assert re.fullmatch(
        f"the comparison with {baseline}; .*4 of 5 folds for .*; the encoder {tiny_bert.name}{last}", left_out
    )
    assert f"auto left out {left_out}." in caplog.text
    assert "| left out for the time limit | the comparison" in (out / "README.md").read_text()
    assert baseline not in caplog.text.replace(left_out, "")


def test_the_card_counts_the_labels_that_the_encoder_had_time_for(with_clock, tiny_bert, tmp_path, monkeypatch):
    monkeypatch.setattr("hf_pretrain.auto.embedding._TOKENS_BETWEEN_CHECKS", 200)
    monkeypatch.setitem(vars(POLICY.texts), "labelled_time_share", 0)
    with_clock(0.01)
    out = train("auto", reviews(100), tmp_path, encoder=tiny_bert, size="tiny", minutes=1, set={"max_steps": 0})
    n_used = int(re.search(r"\| (\d+) of 100 labelled texts \|", (out / "README.md").read_text())[1])
    assert 4 < n_used < 50
    assert f"{100 - n_used} of 100 labelled texts for the encoder" in auto_log(out)["left_out"]


@pytest.mark.parametrize("raw_text_does_harm", [False, True])
def test_spare_work_goes_to_cross_view_training_unless_the_raw_text_does_harm(
    raw_text_does_harm, with_clock, tiny_bert, tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr(TextCandidate, "raw_text_does_harm", lambda *args: raw_text_does_harm)
    for name, value in {"cross_view_steps": 31, "usual_steps": 30, "fewest_raw_texts_for_cross_view": 50}.items():
        monkeypatch.setitem(vars(POLICY.texts), name, value)
    out = train("auto", reviews(20), tmp_path, unlabeled=reviews(300, 1), encoder=tiny_bert, size="tiny")
    log = (out / "training_log.json").read_text()
    assert ("cross_view_weight" in log) != raw_text_does_harm
    assert ("Trusting the labels" in caplog.text) == raw_text_does_harm


@pytest.mark.parametrize("is_self_trained_head_right", [False, True])
def test_raw_text_does_harm_if_the_self_trained_heads_are_clearly_worse(is_self_trained_head_right):
    rng = np.random.default_rng(0)
    targets = np.eye(2, dtype=np.float32)[np.arange(60) % 2]
    right = targets + rng.normal(0, 0.2, targets.shape).astype(np.float32)
    scores = np.stack([right, right if is_self_trained_head_right else rng.permutation(right)])
    candidate = TextCandidate("", np.arange(60), Labels(targets, np.arange(60), False), scores, [0], train=None)
    assert candidate.raw_text_does_harm(margin=1) != is_self_trained_head_right


@pytest.mark.slow
def test_a_tagger_gets_cross_view_training_when_it_is_asked_for(tiny_bert, tmp_path, monkeypatch):
    monkeypatch.setattr(TagCandidate, "lead_over", lambda *args: Lead("", -1, 0))
    options = {"encoder": tiny_bert, "size": "tiny", "set": {"max_steps": 3, "cross_view": True}}
    raw = [row["text"] for row in reviews(60, 1)]
    out = train("auto", tagged_sentences(24), tmp_path, task="tagging", unlabeled=raw, **options)
    assert "cross_view_loss" in (out / "training_log.json").read_text()


def test_a_dry_run_prints_the_plan_that_is_carried_out(with_clock, tiny_bert, tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(vars(POLICY.texts), "usual_steps", 31)
    monkeypatch.setitem(vars(POLICY.texts), "most_embedded_raw_texts", 55)
    options = {"unlabeled": reviews(300, 1), "encoder": tiny_bert, "size": "tiny"}
    train("auto", reviews(20), tmp_path / "m", dry_run=True, **options)
    plan = re.sub(" +", " ", capsys.readouterr().out)
    assert "labelled texts that it reads 20\n raw texts that it reads 55\n steps of its fine-tuning 31" in plan
    card = (train("auto", reviews(20), tmp_path / "m", **options) / "README.md").read_text()
    assert all(part in card for part in ("| 20 labelled examples", "| 55 texts, model-labelled", "steps | 31 ("))


def test_a_setting_for_a_fine_tuning_that_is_left_out_is_named(with_clock, tiny_bert, tmp_path, caplog, monkeypatch):
    monkeypatch.setitem(vars(POLICY), "work", 0)
    out = train("auto", reviews(20), tmp_path, encoder=tiny_bert, size="tiny", set={"learning_rate": 1e-3})
    assert auto_log(out)["route"].endswith("frozen")
    assert "so learning_rate had no effect on it" in caplog.text
