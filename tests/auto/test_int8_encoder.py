"""`auto` reads texts in int8 on a processor without bf16, if its encoder stays exact enough."""

import pytest
import torch
from tickets import CLASSES, blanked, tickets

from hf_pretrain import predict, review, train
from hf_pretrain.auto import embedding, encoder, int8_encoder, saved_classifiers
from hf_pretrain.models.pretrained.building_sentence import sentence_classifier
from hf_pretrain.serving import int8
from hf_pretrain.serving.int8_layers import Int8Linear
from hf_pretrain.tasks.classification import Classification

ROWS = blanked(tickets(90))


@pytest.fixture(autouse=True)
def int8_suits(monkeypatch, tmp_path):
    """Make any machine one for int8, and a tiny encoder one that is large and exact enough."""
    monkeypatch.setenv("HF_PRETRAIN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(int8, "_MIN_LINEAR_WEIGHTS", 0)
    monkeypatch.setattr(int8_encoder, "_has_fast_int8", lambda device: device.type == "cpu")
    monkeypatch.setattr(int8_encoder, "_MOST_RELATIVE_ERROR", 1.0)
    for module in (encoder, saved_classifiers):
        monkeypatch.setattr(module, "cpu_has_bf16", lambda: False)


@pytest.fixture
def readers(monkeypatch):
    """This list gets the model of each reading of new texts."""
    models = []
    run_model = embedding.run_model

    def record(model, texts, compute):
        if texts:
            models.append(model)
        return run_model(model, texts, compute)

    monkeypatch.setattr(embedding, "run_model", record)
    return models


def is_int8(model):
    return any(isinstance(layer, Int8Linear) for layer in model.modules())


def test_int8_and_float32_give_the_same_labels_and_do_not_share_the_cache(readers, ticket_encoder, tmp_path):
    options = {"classes": CLASSES, "encoder": ticket_encoder, "device": "cpu"}
    rounded = train("auto", ROWS, tmp_path / "int8", **options)
    assert set(map(is_int8, readers)) == {True}
    readers.clear()
    review(rounded, ROWS, count=5, device="cpu")
    assert readers == []

    exact = train("auto", ROWS, tmp_path / "float32", set={"bf16": False}, **options)
    assert set(map(is_int8, readers)) == {False}
    texts = [row["text"] for row in ROWS]
    first, second = ([result["label"] for result in predict(model, texts=texts)] for model in (rounded, exact))
    assert first == second
    assert ["| int8 |" in (model / "README.md").read_text() for model in (rounded, exact)] == [True, False]
    assert len(set(first)) == len(CLASSES)


def test_a_time_limit_keeps_float32(readers, ticket_encoder, tmp_path):
    train("auto", ROWS, tmp_path / "out", classes=CLASSES, encoder=ticket_encoder, device="cpu", minutes=60)
    assert set(map(is_int8, readers)) == {False}


def test_after_fine_tuning_the_new_weights_are_read(readers, ticket_encoder, tmp_path):
    rows = [row | {"suggestion": None, "reason": "unsure"} for row in tickets(30)]
    settings = {"max_steps": 3, "learning_rate": 1e-2}
    train("auto", rows, tmp_path / "out", classes=CLASSES, encoder=ticket_encoder, device="cpu", set=settings)
    assert set(map(is_int8, readers)) == {True}
    before, after = (model.model.backbone.encoder.layer[-1].output.dense for model in (readers[0], readers[-1]))
    inputs = torch.ones(1, before.in_features)
    assert not torch.allclose(before(inputs), after(inputs))


def test_an_encoder_that_rounding_would_spoil_stays_in_float32(ticket_encoder, monkeypatch):
    trained = sentence_classifier(str(ticket_encoder), Classification(CLASSES), reads_pairs=False)
    assert is_int8(int8_encoder.int8_encoder(trained))
    assert not is_int8(trained.model)
    assert all(weight.requires_grad for weight in trained.model.parameters())

    forward = Int8Linear.forward
    monkeypatch.setattr(Int8Linear, "forward", lambda layer, inputs: forward(layer, inputs).add(5).relu().cumsum(-1))
    assert int8_encoder.int8_encoder(trained) is None
