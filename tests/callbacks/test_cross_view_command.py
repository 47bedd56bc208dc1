"""`train HUB_MODEL --set cross_view=true`."""

import json

import pytest
from toy import reviews, tagged_sentences

import hf_pretrain
from hf_pretrain import CrossViewCallback, InputError

RAW = [row["text"] for row in reviews(40, seed=5)]


@pytest.mark.parametrize("task", ["classification", "tagging"])
def test_train_uses_it_in_place_of_masked_language_modelling(task, tiny_bert, tmp_path):
    rows = tagged_sentences(24) if task == "tagging" else reviews(24)
    settings = {"cross_view": True, "max_steps": 8, "logging_steps": 1, "cross_view_delay": 0.5}
    out = hf_pretrain.train(tiny_bert, rows, tmp_path / "out", task=task, unlabeled=RAW, set=settings)
    log = json.loads((out / "training_log.json").read_text())
    assert "pre-training" not in log
    assert ["cross_view_loss" in entry for entry in log["fine-tuning"][:8]] == [False] * 4 + [True] * 4
    assert "cross-view loss" in (out / "README.md").read_text()
    assert json.loads((out / "config.json").read_text())["architectures"][0].startswith("BertFor")


def test_under_a_time_limit_the_teacher_is_fitted_once(tiny_bert, tmp_path, monkeypatch):
    from hf_pretrain.callbacks.views.teaching import TextTeaching

    fits = []
    lessons = TextTeaching.lessons
    monkeypatch.setattr(TextTeaching, "lessons", lambda *args: fits.append(1) or lessons(*args))
    settings = {"cross_view": True, "max_steps": 6}
    hf_pretrain.train(tiny_bert, reviews(24), tmp_path / "out", unlabeled=RAW, minutes=1, set=settings)
    assert len(fits) == 1


def test_the_users_callback_takes_the_place_of_the_commands(tiny_bert, tmp_path):
    options = {
        "set": {"cross_view": True, "max_steps": 4, "logging_steps": 1},
        "callbacks": [CrossViewCallback(RAW, delay=0.5)],
    }
    out = hf_pretrain.train(tiny_bert, reviews(24), tmp_path, unlabeled=RAW, **options)
    log = json.loads((out / "training_log.json").read_text())["fine-tuning"]
    assert ["cross_view_weight" in entry for entry in log[:4]] == [False, False, True, True]
    assert "cross-view loss" not in (out / "README.md").read_text()


def test_the_setting_is_never_ignored_silently(tiny_bert, tmp_path):
    settings = {"cross_view": True, "max_steps": 1}
    with pytest.raises(InputError, match="Give some with --unlabeled"):
        hf_pretrain.train(tiny_bert, reviews(8), tmp_path / "plain", set=settings)
    with pytest.raises(InputError, match="only one of them"):
        hf_pretrain.train(tiny_bert, reviews(8), tmp_path / "both", unlabeled=RAW, self_train=True, set=settings)
