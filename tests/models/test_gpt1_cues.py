"""A large GPT's classifier with very few labels, whose task tokens start as words."""

import numpy as np
import pytest
import torch
from toy import reviews

import hf_pretrain
from hf_pretrain.hub.loading import load_model
from hf_pretrain.models.gpt1 import cues_gpt1

FEW = reviews(60)
UNTRAINED = {"max_steps": 1, "learning_rate": 1e-12}


@pytest.fixture(autouse=True)
def tiny_is_large(monkeypatch):
    monkeypatch.setattr("hf_pretrain.training.request.LARGE_WIDTH", 16)


def cue_of(folder, cues=cues_gpt1.CUES):
    """Return the word whose vector `<extract>` has, if any."""
    model, tokenizer = load_model(folder, "cpu")
    for cue in cues:
        word = tokenizer(f" {cue}", add_special_tokens=False).input_ids[-1]
        if torch.allclose(model.model.task_embeddings.weight[2], model.model.embeddings.weight[word], atol=1e-6):
            return cue
    return None


def leave_one_out_error(folder):
    model, tokenizer = load_model(folder, "cpu")
    with torch.no_grad():
        features = model.features(**tokenizer([row["text"] for row in FEW], padding=True, return_tensors="pt")).numpy()
    features = (features - features.mean(0)) / np.maximum(features.std(0), 1e-6)
    targets = np.array([row["label"] == "pos" for row in FEW], float)
    size = features.shape[1]
    errors = []
    for left_out in range(len(FEW)):
        others = np.delete(features, left_out, 0)
        known = np.delete(targets, left_out)
        centred = others - others.mean(0)
        weights = np.linalg.solve(centred.T @ centred + size / 2 * np.eye(size), centred.T @ known)
        errors.append((features[left_out] - others.mean(0)) @ weights + known.mean() - targets[left_out])
    return np.mean(np.square(errors))


def test_the_cue_is_the_one_with_the_least_leave_one_out_error(saved, tmp_path, monkeypatch):
    def trained(*cues):
        monkeypatch.setattr(cues_gpt1, "CUES", cues)
        return hf_pretrain.train(saved("gpt"), FEW, tmp_path / "-".join(cues), set=UNTRAINED)

    cues = ["was", "the", "it"]
    best = min(cues, key=lambda cue: leave_one_out_error(trained(cue)))
    assert cue_of(trained(*cues), cues) == cue_of(trained(*reversed(cues)), cues) == best


@pytest.mark.parametrize(
    ("task", "rows"),
    [
        ("classification", FEW),
        ("multi-label", [{"text": row["text"], "labels": [row["label"], "review"]} for row in FEW]),
        ("regression", [{"text": row["text"], "score": 1 + 4 * (row["label"] == "pos")} for row in FEW]),
    ],
)
def test_very_few_single_texts_get_a_cue_and_a_fitted_head(saved, tmp_path, task, rows):
    out = hf_pretrain.train(saved("gpt"), rows, tmp_path, task=task, set=UNTRAINED)
    assert f"starts as the word '{cue_of(out)}'" in (out / "README.md").read_text()
    metric = {"classification": "accuracy", "multi-label": "micro_f1", "regression": "pearson"}[task]
    assert hf_pretrain.evaluate(out, rows)[metric] > 0.85


@pytest.mark.parametrize(
    ("rows", "settings"),
    [(reviews(500), {}), ([row | {"text_pair": "a film"} for row in FEW], {}), (FEW, {"linear_probe": False})],
    ids=["many labels", "pairs", "switched off"],
)
def test_otherwise_the_head_is_the_papers(saved, tmp_path, rows, settings):
    out = hf_pretrain.train(saved("gpt"), rows, tmp_path, set=UNTRAINED | settings)
    assert cue_of(out) is None
    assert load_model(out, "cpu")[0].config.classifier_pooling == "last"


def test_a_second_training_keeps_the_task_tokens_that_the_first_learnt(saved, tmp_path):
    first = hf_pretrain.train(saved("gpt"), FEW, tmp_path / "first", set={"max_steps": 5, "learning_rate": 1e-2})
    second = hf_pretrain.train(first, FEW, tmp_path / "second", set=UNTRAINED)
    torch.testing.assert_close(*(load_model(out, "cpu")[0].model.task_embeddings.weight for out in (first, second)))
    assert cue_of(second) is None
