"""Runs that release cd7c437 left unfinished after Ctrl-C, and the weights of its unbroken runs. Never regenerated."""

import shutil

import pytest
import torch
from safetensors.torch import load_file
from toy import ROOT

import hf_pretrain


@pytest.fixture(autouse=True)
def released(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests" / "fixtures" / "unfinished_runs", tmp_path / "runs"))
    caplog.set_level("INFO", "hf_pretrain")


def assert_resumed(folder, name, caplog):
    assert "Resuming from step 5 of 6" in caplog.text
    expected = load_file(f"{name}.safetensors")
    torch.testing.assert_close(load_file(f"{folder}/model.safetensors"), expected, atol=2e-3, rtol=0)


def test_train(caplog):
    settings = {"max_steps": 6, "pretrain.max_steps": 2}
    hf_pretrain.train("ulmfit", "train.jsonl", "train", unlabeled="raw.jsonl", size="tiny", set=settings, resume=True)
    assert_resumed("train", "train", caplog)


def test_pretrain(caplog):
    settings = {"max_steps": 6, "threads": 1}
    hf_pretrain.pretrain("word2vec", "raw.jsonl", "pretrain", size="tiny", set=settings, resume=True)
    assert_resumed("pretrain", "pretrain", caplog)


def test_run(caplog):
    assert list(hf_pretrain.run("recipe.yaml", "run", resume=True)) == ["base", "tuned"]
    assert_resumed("run/tuned", "run", caplog)


def test_compare(caplog):
    options = {"methods": "word2vec", "size": "tiny", "minutes": 1, "resume": True}
    results = hf_pretrain.compare("train.jsonl", "test.jsonl", "compare", **options)
    assert {entry["variant"] for entry in results["entries"] if "score" in entry} == {
        "baseline",
        "pre-trained",
        "scratch",
    }
    assert (caplog.text.count("Job "), caplog.text.count("Resuming from step 5 of 20")) == (1, 1)
