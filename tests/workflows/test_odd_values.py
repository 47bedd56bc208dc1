"""Values and sizes that ordinary files hold, in the results of `predict` and `embed`."""

import csv
import json
import random

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from toy import nearly, reviews, shaken

import hf_pretrain
from hf_pretrain import InputError, predict
from hf_pretrain.base import word_vectors
from hf_pretrain.data import encoding, result_tables
from hf_pretrain.data.writing import write_results
from hf_pretrain.tasks import classification
from hf_pretrain.workflows import embedding


@pytest.fixture
def model(saved):
    return saved("word2vec", "classification")


def test_json_lines_have_no_nan(model, file, tmp_path):
    data = file("a.jsonl", '{"text": "great", "a": NaN, "b": [Infinity, 1.5], "c": {"d": NaN}}')
    row = json.loads(predict(model, data, tmp_path / "b.jsonl").read_text(), parse_constant=pytest.fail)
    assert (row["a"], row["b"], row["c"]) == (None, [None, 1.5], {"d": None})


cells = st.none() | st.integers() | st.text('a=-\r\n",', max_size=3) | st.lists(st.integers(0, 9), max_size=2)


@given(st.lists(st.dictionaries(st.sampled_from(["a", "b", "labels"]), cells), min_size=1, max_size=7))
def test_a_table_has_every_field_of_every_row(tmp_path_factory, others):
    def written(name, value):
        if value is None:
            return ""
        if isinstance(value, list):
            separator = ";" if name == "labels" else " "
            return separator.join(map(str, value))
        is_formula = isinstance(value, str) and (value.lstrip()[:1] in ("=", "-") or value[:1] == "\r")
        if is_formula:
            return f"'{value}"
        return str(value)

    rows = [{"text": "t"} | row for row in others]
    path = tmp_path_factory.getbasetemp() / "fields.csv"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(result_tables, "_ROWS_AT_ONCE", 2)
        write_results(rows, path)
    names = list(dict.fromkeys(name for row in rows for name in row))
    with path.open(encoding="utf-8-sig", newline="") as file:
        assert list(csv.reader(file)) == [names, *([written(name, row.get(name)) for name in names] for row in rows)]


def test_a_large_table_gives_what_its_rows_give_one_by_one(model, file):
    rows = [[str(number), row["text"]] for number, row in enumerate(reviews(2100))]
    for row in rows[::7]:
        row[1] = ""
    rows[5].append("a note")
    lines = ["ID,Body,", *(",".join(f'"{cell}"' for cell in row) for row in rows)]
    data = file("a.csv", "\n".join(lines))
    expected = predict(model, data, threshold=0.0)
    found = predict(model, data)
    assert [row["ID"] for row in found] == [row[0] for row in rows] and found[5]["column 3"] == "a note"
    assert nearly([row for row in found if row["text"]], 0) == nearly([row for row in expected if row["text"]])


@pytest.mark.parametrize(("label", "options", "rows"), [("None", {}, [3]), ("-1", {"unlabeled_value": -1}, [1, 3])])
def test_least_sure_skips_exactly_the_labelled_rows(label, options, rows, model, file):
    data = file("a.csv", f"text,label\ngreat,{label}\ndull,nan\nfine,\n")
    assert sorted(row["row"] for row in predict(model, data, least_sure=3, **options)) == rows


def test_a_mean_pooled_classifier_gives_its_encoders_word_vectors(tiny_bert, tmp_path):
    pooled = hf_pretrain.train(tiny_bert, reviews(20), tmp_path / "m", set={"max_steps": 1, "learning_rate": 0})
    assert json.loads((pooled / "config.json").read_text())["mean_pooling_layer"]
    vectors = []
    for folder in (pooled, tiny_bert):
        with h5py.File(hf_pretrain.embed(folder, texts=["the film was great"], out=tmp_path / "a.hdf5")) as store:
            vectors.append(store["0"][:])
    np.testing.assert_allclose(*vectors, atol=1e-5)


def test_words_that_do_not_fit_the_model_are_embedded_in_windows(tiny_bert, tmp_path):
    words = " ".join(row["text"] for row in reviews(5)).split()
    # The model reads 14 words between its special tokens.
    texts = [" ".join(part) for part in (words[:14], words, words[-14:])]
    with h5py.File(hf_pretrain.embed(tiny_bert, texts=texts, out=tmp_path / "a.hdf5")) as store:
        start, whole, end = (dataset[:] for dataset in store.values())
    assert whole.shape == (len(words), 16)
    np.testing.assert_allclose(whole[:7], start[:7], atol=1e-5)
    np.testing.assert_allclose(whole[-3:], end[-3:], atol=1e-5)


def test_a_long_text_gets_the_same_answer_without_a_vector_for_every_token(model, tmp_path, monkeypatch):
    folder = shaken(model, tmp_path)
    texts = [" unknown ".join(row["text"] for row in reviews(n, n)) for n in (3, 9)]
    expected = [predict(folder, texts=[text], top_k=2) for text in texts]
    monkeypatch.setattr(classification, "TOKEN_BUDGET", 5)
    monkeypatch.setattr(word_vectors, "_WORDS_AT_ONCE", 4)
    monkeypatch.setattr(word_vectors.VectorClassification, "forward", None)
    monkeypatch.setattr(encoding, "_PIECE", 10)
    assert [nearly(predict(folder, texts=[text], top_k=2), 0) for text in texts] == nearly(expected)


def test_a_long_text_is_embedded_in_parts(model, tmp_path, monkeypatch):
    texts = ["dull", " ".join(row["text"] for row in reviews(30)), "great"]
    whole = np.load(hf_pretrain.embed(model, texts=texts, out=tmp_path / "a.npy"))
    lengths = []

    def run_model(model, encoded, compute, original=embedding.run_model):
        lengths.extend(map(len, encoded))
        return original(model, encoded, compute)

    monkeypatch.setattr(embedding, "run_model", run_model)
    monkeypatch.setattr(embedding, "_TOKENS_AHEAD", 16)
    np.testing.assert_allclose(np.load(hf_pretrain.embed(model, texts=texts, out=tmp_path / "b.npy")), whole, atol=1e-5)
    assert max(lengths) == 16


@pytest.mark.parametrize("side", ["right", "left"])
def test_only_the_needed_part_of_a_huge_text_is_tokenized(side, tiny_bert, monkeypatch):
    tokenizer = hf_pretrain.hub.loading.load_model(tiny_bert)[1]
    tokenizer.truncation_side = side
    text = " ".join(row["text"] for row in reviews(900))
    expected = tokenizer(text, truncation=True, max_length=16)["input_ids"]
    encoder = encoding.Encoder(tokenizer, 16)
    monkeypatch.setattr(encoding, "_LONG_TEXT", 50)
    assert len(encoder._needed_part(text)) < len(text) / 10
    assert (encoder.texts([{"text": text}])[0].inputs["input_ids"], encoder.cut) == (expected, 1)


def test_a_network_refuses_a_text_that_would_take_gigabytes(saved):
    with pytest.raises(InputError, match="reads at most 5,000,000 at once"):
        predict(saved("elmo", "classification"), texts=["great " * 900_000])


@pytest.mark.slow
def test_a_thousand_classes_keep_all_their_words(tmp_path):
    rng = random.Random(0)
    rows = [{"text": " ".join(f"w{n}x{k}" for k in range(10)), "label": str(n)} for n in range(1000)]
    model = hf_pretrain.train("word2vec", rows, tmp_path, size="tiny", set={"max_steps": 0})
    test = [{"text": rng.choice(row["text"].split()), "label": row["label"]} for row in rows]
    assert json.loads((model / "config.json").read_text())["ngram_count"] > 19_000
    assert hf_pretrain.evaluate(model, test)["accuracy"] > 0.9


def test_a_head_ignores_an_encoder_that_gives_every_text_one_vector(saved, tmp_path):
    model, tokenizer = hf_pretrain.hub.loading.load_model(saved("gpt"), "cpu")
    with torch.no_grad():
        norm = model.model.layers[-1].feed_forward_norm
        norm.weight.mul_(1e-4)
        norm.bias.fill_(1)
    model.config.residual_dropout = 0.1
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path / "collapsed")
    out = hf_pretrain.train(tmp_path / "collapsed", reviews(60), tmp_path / "m")
    losses = json.loads((out / "training_log.json").read_text())["fine-tuning"]
    assert losses[0]["task_loss"] < 1 and hf_pretrain.evaluate(out, reviews(20, 1))["accuracy"] == 1
