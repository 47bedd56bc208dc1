"""Entities from few sentences: the CRF head on every encoder, documents, `auto`, `distill`, and the baseline."""

import json
import logging
import random

import pytest
import torch
import transformers
from toy import documents, parsed_sentences, python, tagged_sentences

import hf_pretrain
from hf_pretrain import InputError, distill, evaluate, predict, train
from hf_pretrain.auto import tag_routes
from hf_pretrain.auto.policy import POLICY
from hf_pretrain.data.tag_schemes import in_scheme
from hf_pretrain.hub.loading import load_model
from hf_pretrain.models.cross_view import control_cross_view
from hf_pretrain.models.registry import METHODS
from hf_pretrain.tasks.tagging import Tagging

TAGGING = {"task": "tagging", "size": "tiny"}
AWKWARD = [
    "We saw Qwert Yuiop's film, (AB-12) and Zxcvb.",
    " The  Ünïcode\u200b was\nAAAAA \ufe0f 好 Bnmas!!!!",
    "Poiuy",
    "?",
]


def found(folder, texts):
    return [
        [[one["start"], one["end"], one["label"]] for one in row["entities"]] for row in predict(folder, texts=texts)
    ]


def piped(folder, texts, **options):
    run = transformers.pipeline("token-classification", str(folder), aggregation_strategy="simple")
    return [[[one["start"], one["end"], one["entity_group"]] for one in row] for row in run(texts, **options)]


def report(folder, name):
    return json.loads((folder / "training_log.json").read_text())[name]


@pytest.fixture(scope="module")
def wrapped(tiny_bert, tmp_path_factory):
    settings = {"tagger_crf": True, "max_steps": 3}
    return train(tiny_bert, documents(8, sentences=12), tmp_path_factory.mktemp("crf"), task="tagging", set=settings)


@pytest.mark.slow
def test_every_method_finds_unseen_names_and_the_pipeline_agrees_with_predict(method, tmp_path):
    out = train(method.name, documents(60), tmp_path, **TAGGING, set={"max_steps": 30})
    model, tokenizer = load_model(out)
    assert model.tag_output.crf.transitions.abs().max() > 0.1
    assert evaluate(out, documents(30, 1))["f1"] > 0.9
    texts = [*AWKWARD, *(row["text"] for row in documents(5, 2))]
    assert piped(out, texts) == piped(out, texts, batch_size=3) == found(out, texts)

    # Random weights make many spans, whose words also have several tokens.
    model.output_layer.weight.data.normal_(std=30, generator=torch.Generator().manual_seed(0))
    model.save_pretrained(out)
    assert piped(out, texts) == found(out, texts)
    batch = transformers.DataCollatorWithPadding(tokenizer)([tokenizer(text) for text in texts])
    alone = model(**tokenizer(texts[2], return_tensors="pt")).logits[0]
    torch.testing.assert_close(model(**batch).logits[2, : len(alone)], alone, atol=1e-3, rtol=1e-3)


def test_the_bilstm_sees_spelling_without_the_sparse_features(tmp_path):
    def f1(size):
        settings = {"linear_crf_share": 0, "tagger_spelling_size": size, "max_steps": 60}
        return evaluate(
            train("word2vec", documents(60), tmp_path / str(size), **TAGGING, set=settings), documents(30, 1)
        )

    assert f1(16)["f1"] > 0.9 > 0.6 > f1(0)["f1"]


@pytest.mark.parametrize("start", ["word2vec", "cvt", "tiny_bert"])
def test_spans_are_well_formed_without_a_crf_and_older_taggers_keep_each_best_tag(start, request, tmp_path):
    start = request.getfixturevalue(start) if start == "tiny_bert" else start
    settings = {"tagger_crf": False, "linear_probe": False, "max_steps": 1, "learning_rate": 0}
    out = train(start, documents(20), tmp_path, **TAGGING, set=settings)
    model, _ = load_model(out)
    layer = [one for name, one in model.named_modules() if isinstance(one, torch.nn.Linear) and "students" not in name][
        -1
    ]
    layer.bias.data[model.config.label2id["I-NAME"]] = 50
    model.save_pretrained(out)
    assert predict(out, texts=["we was the film"])[0]["tags"][0] != "I-NAME"
    if start not in ("word2vec", "cvt"):
        del model.config.tag_constraints
        model.save_pretrained(out)
        assert predict(out, texts=["we was the film"])[0]["scores"] == [1.0] * 4


def test_a_hub_encoder_with_a_crf_reads_whole_documents_in_predict_and_in_the_pipeline(wrapped):
    rows = documents(2, 1, sentences=40)  # Some 50 windows each.
    texts = [row["text"] for row in rows]
    assert found(wrapped, texts) == [row["spans"] for row in rows]
    assert piped(wrapped, texts + AWKWARD) == found(wrapped, texts + AWKWARD)
    assert "trust_remote_code=True" in (wrapped / "README.md").read_text()
    assert predict(wrapped, texts=[""])[0]["entities"] == []


def test_that_tagger_runs_without_this_package(wrapped, tmp_path):
    script = f"""import sys, json; sys.modules["hf_pretrain"] = None
from transformers import pipeline
run = pipeline("token-classification", {str(wrapped)!r}, trust_remote_code=True, aggregation_strategy="simple")
print(json.dumps([[one["start"], one["end"], one["entity_group"]] for one in run({AWKWARD[0]!r})]))"""
    assert json.loads(python("-c", script, HF_MODULES_CACHE=str(tmp_path))) == found(wrapped, AWKWARD[:1])[0] != []


@pytest.mark.parametrize("encoder", ["tiny_bert", "tiny_gpt2"])
def test_that_tagger_holds_the_encoders_own_states(encoder, request, tmp_path):
    folder = request.getfixturevalue(encoder)
    out = train(folder, documents(20), tmp_path, task="tagging", set={"tagger_crf": True, "max_steps": 0})
    model, tokenizer = load_model(out)
    ids = tokenizer("the film was", return_tensors="pt")["input_ids"]
    expected = transformers.AutoModel.from_pretrained(folder)(ids).last_hidden_state
    torch.testing.assert_close(model.model(ids).last_hidden_state, expected)
    assert evaluate(out, documents(20, 1))["f1"] > 0.8


def test_that_tagger_trains_on_and_takes_other_labels(wrapped, tmp_path):
    more = train(wrapped, documents(10, 3), tmp_path / "more", task="tagging", set={"max_steps": 2})
    assert torch.equal(*(load_model(one)[0].tag_output.table.keys for one in (wrapped, more)))
    other = train(wrapped, tagged_sentences(40), tmp_path / "other", task="tagging", set={"max_steps": 2})
    assert evaluate(other, tagged_sentences(20, 1))["f1"] > 0.9
    with pytest.raises(InputError, match="Start from its base model"):
        train(wrapped, [{"text": "a", "label": "a"}, {"text": "b", "label": "b"}], tmp_path / "classes")


def test_a_stock_tagger_stays_stock_and_loses_no_entity_at_a_seam(tiny_bert, tmp_path, caplog):
    def joined(rows):
        return {name: [one for row in rows for one in row[name]] for name in ("tokens", "tags")}

    rows = [joined(tagged_sentences(12, seed)) for seed in range(6)]
    out = train(tiny_bert, rows[1:], tmp_path, task="tagging", set={"max_steps": 40, "learning_rate": 3e-3})
    assert type(load_model(out)[0]) is transformers.BertForTokenClassification
    assert predict(out, rows[:1])[0]["tags"] == rows[0]["tags"]
    assert "were cut" not in caplog.text


def test_a_stock_head_starts_from_a_linear_fit(tiny_bert, tmp_path):
    def f1(probes):
        settings = {"max_steps": 0, "linear_probe": probes}
        out = train(tiny_bert, tagged_sentences(60), tmp_path / str(probes), task="tagging", set=settings)
        return evaluate(out, tagged_sentences(20, 1))["f1"]

    assert f1(True) > f1(False) + 0.3


def test_a_tagger_that_becomes_a_classifier_forgets_its_word_features(saved, tmp_path):
    rows = [{"text": "great", "label": "a"}, {"text": "poor", "label": "b"}]
    model, tokenizer = load_model(train(saved("lm-lstm", "tagging"), rows, tmp_path, size="tiny"))
    assert (model.config.tag_feature_count, "word_features" in tokenizer("great")) == (0, False)


@pytest.mark.slow
def test_auto_estimates_a_tagger_from_documents_and_its_student_agrees(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    raw, options = [row["text"] for row in documents(200, 5)], {"size": "tiny", "set": {"threads": 1}}
    out = train(
        "auto", documents(3, sentences=30), tmp_path / "m", task="tagging", unlabeled=raw, encoder="none", **options
    )
    rows, estimate = documents(2, 1, sentences=20), report(out, "auto")["estimate"]
    assert found(out, [row["text"] for row in rows]) == [row["spans"] for row in rows]
    assert min(estimate["estimate"], estimate["crfsuite"]) > 0.9 and "CRFsuite" in caplog.text
    student = distill(out, raw, tmp_path / "student", **options)
    assert evaluate(student, rows)["f1"] > 0.95
    assert "model-labelled by m" in (student / "README.md").read_text()


def test_auto_is_not_flattered_by_copies_of_sentences_with_random_tags(tmp_path):
    rng = random.Random(0)
    rows = [{"tokens": [f"w{n}a", f"w{n}b", f"w{n}c"], "tags": rng.sample(["B-X", "O", "O"], 3)} for n in range(40)]
    out = train("auto", rows * 3, tmp_path, encoder="none", minutes=1, **TAGGING)
    assert report(out, "auto")["estimate"]["estimate"] < 0.6 < 0.9 < evaluate(out, rows)["f1"]


@pytest.mark.slow
def test_auto_warns_that_a_perfect_estimate_has_no_interval(tmp_path, caplog, monkeypatch):
    monkeypatch.setitem(vars(POLICY.tags), "cross_view_passages", 999)  # The linear CRF is already perfect.
    rows = [{"tokens": ["in", "Oslo", f"w{n}"] * 9, "tags": ["O", "B-X", "O"] * 9} for n in range(60)]
    out = train("auto", rows, tmp_path, encoder="none", minutes=30, **TAGGING)
    assert report(out, "auto")["estimate"]["low"] == 1
    assert "found no mistake" in caplog.text


def test_auto_tries_a_frozen_and_a_tuned_encoder(tiny_bert, tmp_path, monkeypatch):
    monkeypatch.setitem(vars(POLICY.tags), "fewest_steps", 2)
    monkeypatch.setitem(vars(POLICY.tags), "most_steps", 2)
    out = train("auto", documents(30), tmp_path, encoder=tiny_bert, **TAGGING)
    assert [name.rpartition(" ")[2] for name in report(out, "auto")["routes"]] == [
        "spelling",
        "vectors",
        "frozen",
        "fine-tuned",
    ]
    assert isinstance(load_model(out)[0], hf_pretrain.PretrainedTaggerForTokenClassification)
    assert evaluate(out, documents(20, 1))["f1"] > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("is_broken", [False, True])
def test_auto_takes_cross_view_training_unless_it_clearly_loses(is_broken, tmp_path, monkeypatch):
    def garbled(model, rows):
        emissions, transitions = emissions_of(model, rows)
        return [one.flip(0) if is_broken else one for one in emissions], transitions

    emissions_of = tag_routes.emissions_of
    monkeypatch.setattr(tag_routes, "emissions_of", garbled)
    monkeypatch.setitem(vars(POLICY.tags), "most_cross_view_steps", 30)
    monkeypatch.setitem(METHODS["cvt"].presets, "small", METHODS["cvt"].presets["tiny"])
    raw = [row["text"] for row in documents(20, 1)]
    out = train("auto", documents(60), tmp_path, unlabeled=raw, encoder="none", minutes=30, **TAGGING)
    assert "Cross-View Training with a CRF" in report(out, "auto")["routes"]
    assert load_model(out)[0].config.model_type == ("word2vec" if is_broken else "cross_view")
    assert evaluate(out, documents(20, 2))["f1"] > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(("task", "weight"), [("tagging", 1e6), ("tagging,parsing", 1e6), ("tagging", 0.1)])
def test_the_supervised_model_is_kept_where_raw_text_does_harm(task, weight, tmp_path, caplog):
    rows, held_out = parsed_sentences(60), parsed_sentences(30, 1)
    options = {"task": task, "size": "tiny", "validation": held_out}
    settings = {"max_steps": 30, "linear_crf_share": 0}
    raw = {"unlabeled": ["The film was The"] * 9, "set": settings | {"cross_view_weight": weight}}
    out = train("cvt", rows, tmp_path / "raw", **options, **raw)
    is_harmful = weight > 1
    assert report(out, "control")["kept"] == ("supervised" if is_harmful else "cross-view")
    assert ("Keeping the supervised model" in caplog.text) == is_harmful
    assert ("| cross-view loss |" in (out / "README.md").read_text()) != is_harmful
    if is_harmful:
        alone = train("cvt", rows, tmp_path / "alone", **options, set=settings)
        assert (out / "model.safetensors").read_bytes() == (alone / "model.safetensors").read_bytes()


def test_the_control_is_judged_by_each_tasks_main_metric():
    scores = {
        "a/accuracy": 0.99,
        "a/precision": 0.1,
        "a/f1": 0.2,
        "b/accuracy": 0.9,
        "uas": 1.0,
        "las": 0.4,
        "bleu": 50,
    }
    assert control_cross_view._overall(scores) == pytest.approx(0.5)


def test_the_baseline_is_a_crf_that_reads_shapes_and_answers_in_the_datas_scheme():
    def rows(seed):
        examples = Tagging().load(documents(40, seed), hf_pretrain.data.records.Columns(), "train")
        return [{"tokens": [*one["tokens"], "\0"], "tags": in_scheme([*one["tags"], "O"], "BIOES")} for one in examples]

    tag, size = Tagging().baseline(rows(0))
    assert tag(rows(1)) == [row["tags"] for row in rows(1)] and size > 1000


def test_a_linear_tagger_takes_an_unknown_word_for_an_average_one(tmp_path):
    settings = {"tagger_hidden_size": 0, "tagger_spelling_size": 0, "linear_probe": True, "max_steps": 0}
    out = train("word2vec", documents(20), tmp_path, unlabeled=["the"], set=settings, **TAGGING)
    model, tokenizer = load_model(out, "cpu")
    distances = torch.cdist(vectors := model.get_input_embeddings().weight, vectors[2:].mean(0)[None])
    assert distances[tokenizer.unk_token_id] < 0.3 * distances[2:].median()
    assert evaluate(out, [{"text": "no names here", "spans": []}])["examples"] == 1
