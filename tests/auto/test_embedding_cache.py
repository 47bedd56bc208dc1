"""The embeddings that `auto` and `review` keep between runs."""

import sqlite3

import pytest
import torch
import transformers
from safetensors.torch import load_file
from tickets import CLASSES, blanked, tickets

from hf_pretrain import review, train
from hf_pretrain.auto import embedding, embedding_cache
from hf_pretrain.auto.saved_classifiers import embeddings_and_logits
from hf_pretrain.hub.loading import load_model
from hf_pretrain.tasks.classification import Classification
from hf_pretrain.training.request import Trained

ROWS = blanked(tickets(90))


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_PRETRAIN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "embeddings.sqlite"


@pytest.fixture
def texts_read(monkeypatch):
    """Each call returns the number of texts that the encoder has read since the last."""
    read = []
    run_model = embedding.run_model
    monkeypatch.setattr(
        embedding, "run_model", lambda model, texts, how: read.extend(texts) or run_model(model, texts, how)
    )

    def count():
        n_texts = len(read)
        read.clear()
        return n_texts

    return count


def test_a_second_round_reads_no_text_again_and_gives_the_same_model(cache, texts_read, ticket_encoder, tmp_path):
    first = train("auto", ROWS, tmp_path / "first", classes=CLASSES, encoder=ticket_encoder)
    assert texts_read() == len(ROWS) + len(CLASSES)
    picks = [row | {"label": row["suggestion"]} for row in review(first, ROWS, count=5)]
    second = train("auto", ROWS, tmp_path / "second", classes=CLASSES, encoder=ticket_encoder)
    train("auto", ROWS + picks, tmp_path / "third", classes=CLASSES, encoder=ticket_encoder)
    assert texts_read() == 0
    torch.testing.assert_close(*(load_file(out / "model.safetensors") for out in (first, second)), atol=0, rtol=0)
    assert b"invoice" not in cache.read_bytes()


def test_other_weights_under_the_same_name_are_read_afresh(cache, texts_read, ticket_encoder, tmp_path):
    model = transformers.AutoModel.from_pretrained(ticket_encoder)
    transformers.AutoTokenizer.from_pretrained(ticket_encoder).save_pretrained(tmp_path / "encoder")
    for _ in range(2):
        model.encoder.layer[0].output.dense.bias.data[0] += 1
        model.save_pretrained(tmp_path / "encoder")
        train("auto", ROWS, tmp_path / "out", classes=CLASSES, encoder=tmp_path / "encoder", overwrite=True)
        assert texts_read() == len(ROWS) + len(CLASSES)


def test_a_fine_tuned_encoder_does_not_get_the_frozen_embeddings(
    cache, texts_read, ticket_encoder, tmp_path, monkeypatch
):
    rows = [row | {"suggestion": None, "reason": "unsure"} for row in tickets(30)]
    # Halves of different texts can be the same, which would blur the count.
    monkeypatch.setattr("hf_pretrain.auto.sentence_route.halves_of", lambda examples: [{"text": "my"}])
    train("auto", rows, tmp_path / "out", classes=CLASSES, encoder=ticket_encoder, set={"max_steps": 1})
    assert texts_read() == 2 * (len(rows) + len(CLASSES) + 1)


def test_the_cache_keeps_its_newest_rows_and_a_damaged_one_is_passed_over(
    cache, ticket_encoder, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(embedding_cache, "_MOST_ROWS", 10)
    train("auto", ROWS, tmp_path / "first", classes=CLASSES, encoder=ticket_encoder)
    assert sqlite3.connect(cache).execute("SELECT COUNT(*) FROM embeddings").fetchone() == (10,)
    cache.write_text("not a database" * 100)
    train("auto", ROWS, tmp_path / "second", classes=CLASSES, encoder=ticket_encoder)
    assert caplog.text.count("cache of embeddings cannot be used") == 1


def test_a_stock_classifiers_logits_follow_from_its_embeddings(ticket_encoder, tmp_path):
    out = train("auto", ROWS, tmp_path, classes=CLASSES, encoder=ticket_encoder)
    model, tokenizer = load_model(out, "cpu")
    _, logits = embeddings_and_logits(out, Trained(model, tokenizer), Classification(CLASSES), ROWS[:9])
    expected = model(**tokenizer([row["text"] for row in ROWS[:9]], return_tensors="pt")).logits
    assert type(model) is transformers.BertForSequenceClassification
    torch.testing.assert_close(torch.from_numpy(logits), expected, atol=0.02, rtol=0)
