"""`new_model`, and `make_trainer` with a pre-training head."""

import logging
import math

import pytest
from toy import assert_same_weights, reviews, tagged_sentences
from transformers import (
    AutoModelForCausalLM,
    AutoModelForMaskedLM,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    DataCollatorForLanguageModeling,
    DataCollatorWithPadding,
    Trainer,
    TrainingArguments,
)

import hf_pretrain
from hf_pretrain import InputError, make_trainer, new_model
from hf_pretrain.data.vocabulary import vocabulary_settings
from hf_pretrain.hub.loading import load_model
from hf_pretrain.models.registry import methods_by_name

TEXTS = [row["text"] for row in reviews(60)]
PRETRAINED = [name for name, method in methods_by_name().items() if method.pretraining]
ON_CPU = {"size": "tiny", "device": "cpu"}


def one_thread(name):
    return {"threads": 1} if name in ("word2vec", "glove") else {}


@pytest.mark.parametrize("name", PRETRAINED)
def test_the_two_functions_reach_the_weights_that_pretrain_does(name, tmp_path):
    of_model = {"vector_epochs": 2, "threads": 1} if name in ("ulmfit", "gpt") else {}
    of_training = one_thread(name) | {"max_steps": 5}
    model, tokenizer = new_model(name, TEXTS, "tiny", seed=3, set=of_model)
    trainer = make_trainer(model, tokenizer, TEXTS, out=tmp_path / "own", seed=3, set=of_training, **ON_CPU)
    trainer.train()
    trainer.save_model()
    out = hf_pretrain.pretrain(name, TEXTS, tmp_path / "command", seed=3, set=of_model | of_training, **ON_CPU)
    (own, own_tokenizer), (expected, expected_tokenizer) = load_model(tmp_path / "own", "cpu"), load_model(out, "cpu")
    assert type(own) is type(expected) and own_tokenizer.get_vocab() == expected_tokenizer.get_vocab()
    assert_same_weights(own, expected)


@pytest.mark.parametrize("name", ["word2vec", "ulmfit"])
def test_the_schedule_is_as_long_as_the_commands(name, tmp_path):
    options = ON_CPU | {"set": one_thread(name)}
    trainer = make_trainer(*new_model(name, TEXTS, "tiny"), TEXTS, out=tmp_path / "own", **options)
    trainer.train()
    out = hf_pretrain.pretrain(name, TEXTS, tmp_path / "command", **options)
    assert_same_weights(trainer.model, load_model(out, "cpu")[0])


def test_a_saved_model_goes_on_at_the_rate_for_continuing(saved, tiny_bert, tmp_path):
    for auto, folder, rate in ((AutoModelForCausalLM, saved("ulmfit"), 3e-3), (AutoModelForMaskedLM, tiny_bert, 5e-5)):
        trainer = make_trainer(auto.from_pretrained(folder), AutoTokenizer.from_pretrained(folder), TEXTS, out=tmp_path)
        assert trainer.args.learning_rate == rate


@pytest.mark.parametrize("name", ["ulmfit", "sa-lstm", "elmo", "gpt", "bert"])
def test_the_held_out_loss_falls(name, tmp_path):
    held_out = [row["text"] for row in reviews(20, 1)]
    model, tokenizer = new_model(name, TEXTS, "tiny")
    settings = {"max_steps": 30, "eval_strategy": "steps", "eval_steps": 15}
    trainer = make_trainer(model, tokenizer, TEXTS, eval_dataset=held_out, out=tmp_path, set=settings, **ON_CPU)
    before = trainer.evaluate()["eval_loss"]
    trainer.train()
    losses = [log["eval_loss"] for log in trainer.state.log_history if "eval_loss" in log]
    assert len(losses) == 2 and losses[-1] < before < 2 * math.log(len(tokenizer))


@pytest.mark.parametrize("name", PRETRAINED)
def test_the_stock_trainer_and_collators_pre_train_a_new_model(name, tmp_path):
    model, tokenizer = new_model(name, TEXTS, "tiny")
    collator = DataCollatorWithPadding(tokenizer)
    if name in ("ulmfit", "lm-lstm", "gpt", "bert"):
        collator = DataCollatorForLanguageModeling(tokenizer, mlm=name == "bert")
    options = {"max_steps": 40, "logging_steps": 10, "learning_rate": 1e-2, "save_strategy": "no", "use_cpu": True}
    trainer = Trainer(model, TrainingArguments(tmp_path, **options), collator, [tokenizer(text) for text in TEXTS])
    trainer.train()
    assert trainer.state.log_history[3]["loss"] < trainer.state.log_history[0]["loss"]


def test_gpt_starts_from_centred_vectors_that_had_more_epochs_for_a_small_text(tmp_path):
    out = hf_pretrain.pretrain("gpt", TEXTS, tmp_path, set={"max_steps": 0, "hidden_size": 16})
    assert "(50.00 epochs)" in (out / "README.md").read_text()
    vectors = load_model(out, "cpu")[0].get_input_embeddings().weight[:, 1:]  # The first column is the unigram start.
    assert vectors.mean(0).norm() < 0.02 * vectors.std(0).norm()


def test_ample_time_ends_at_four_epochs(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    out = hf_pretrain.pretrain("lm-lstm", TEXTS[:20], tmp_path, minutes=600, **ON_CPU)
    assert "(4.00 epochs)" in (out / "README.md").read_text()
    assert "since more would overfit" in caplog.text


def test_cross_view_training_gets_its_model_from_the_labels_and_the_raw_text(tmp_path):
    labelled, raw = tagged_sentences(20), [*TEXTS, "a zebra", "the zebra"]
    model, tokenizer = new_model("cvt", raw, "tiny", labelled=labelled, task="tagging")
    assert "zebra" in tokenizer.get_vocab()
    settings = {"max_steps": 60}
    trainer = make_trainer(model, tokenizer, labelled, unlabeled=raw, out=tmp_path, set=settings, **ON_CPU)
    trainer.train()
    trainer.save_model()
    assert any("cross_view_loss" in log for log in trainer.state.log_history)
    assert hf_pretrain.evaluate(tmp_path, tagged_sentences(9, 1))["f1"] > 0.8


def test_a_default_config_has_the_special_ids_of_its_tokenizer(method):
    config, expected = method.config_class(), vocabulary_settings(method.tokenizer_class.from_words())
    del expected["vocab_size"]
    assert {name: getattr(config, name) for name in expected} == expected


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("ulmfat", {}, "no method 'ulmfat'"),
        ("ulmfit", {"set": {"learning_rate": 1}}, "Pass it to `make_trainer`"),
        ("ulmfit", {"labelled": reviews(9)}, "without labels"),
        ("cvt", {}, "Pass labelled="),
    ],
)
def test_mistakes_of_new_model_are_explained(name, options, message):
    with pytest.raises(InputError, match=message):
        new_model(name, TEXTS, "tiny", **options)


@pytest.mark.parametrize(
    ("name", "texts", "options", "message"),
    [
        ("ulmfit", [" "], {}, "no text to train on"),
        ("ulmfit", TEXTS, {"unlabeled": TEXTS}, "Leave out unlabeled"),
        ("word2vec", TEXTS, {"eval_dataset": TEXTS}, "no held-out loss"),
    ],
)
def test_mistakes_of_make_trainer_are_explained(name, texts, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        make_trainer(*new_model(name, TEXTS, "tiny"), texts, out=tmp_path, **options)


def test_word_vectors_cannot_be_asked_of_a_model_that_is_built(tmp_path, caplog):
    make_trainer(*new_model("ulmfit", TEXTS, "tiny"), TEXTS, out=tmp_path, set={"vector_epochs": 3})
    assert "reads the setting vector_epochs" in caplog.text


def test_a_model_that_saving_would_replace_is_pointed_out(tmp_path, caplog):
    built = new_model("lm-lstm", TEXTS, size="tiny")
    trainer = make_trainer(*built, TEXTS, out=tmp_path, **ON_CPU)
    assert "already holds a model" not in caplog.text
    trainer.save_model()
    make_trainer(*built, TEXTS, out=tmp_path, **ON_CPU)
    assert "already holds a model" in caplog.text


def test_a_random_head_gets_enough_steps_from_few_labels(saved, tmp_path):
    model = AutoModelForSequenceClassification.from_pretrained(saved("ulmfit"))
    trainer = make_trainer(model, load_model(saved("ulmfit"), "cpu")[1], reviews(40), out=tmp_path, device="cpu")
    assert trainer.args.max_steps == 200
