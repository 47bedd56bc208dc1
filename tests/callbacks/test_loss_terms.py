"""Extra loss terms when Trainer withholds `labels` and makes the task's loss itself."""

import json
from functools import partial

import pytest
import torch
from torch.nn import functional as F
from toy import parsed_sentences, reviews
from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments

import hf_pretrain
from hf_pretrain import CrossViewCallback, InputError, LossTermsCallback
from hf_pretrain.hub.loading import load_model

# Each method's extra terms, made large.
WEIGHTS = {
    "word2vec": {"classifier_l2": 0.5},
    "sa-lstm": {"autoencoder_weight": 1.0},
    "elmo": {"mix_penalty": 1.0},
    "ulmfit": {"activation_penalty": 5.0},
    "gpt": {"lm_loss_weight": 1.0},
    "cvt": {"cross_view_weight": 1.0},
}


def trained(folder, name, out, weights, with_callback=True, accumulation=1, **options):
    """Return the weights after an epoch of plain SGD. With accumulation, its last step is short of a batch."""
    torch.manual_seed(0)
    model = AutoModelForSequenceClassification.from_pretrained(folder, **weights)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    label_ids = {"pos": 0, "neg": 1}
    rows = [tokenizer(row["text"]) | {"labels": label_ids[row["label"]]} for row in reviews(12)]
    if not with_callback:
        callbacks = []
    elif name == "cvt":
        callbacks = [CrossViewCallback(["The song was poor"], delay=0)]
    else:
        callbacks = [LossTermsCallback()]
    arguments = TrainingArguments(
        out,
        optim="sgd",
        learning_rate=0.05,
        max_grad_norm=0,
        num_train_epochs=1,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=accumulation,
        save_strategy="no",
        use_cpu=True,
    )
    Trainer(model, arguments, train_dataset=rows, processing_class=tokenizer, callbacks=callbacks, **options).train()
    return torch.cat([value.detach().flatten() for value in model.parameters()])


def cross_entropy(outputs, labels, num_items_in_batch):
    return F.cross_entropy(outputs["logits"], labels, reduction="sum") / num_items_in_batch


@pytest.mark.parametrize("name", WEIGHTS)
def test_a_loss_function_that_equals_the_models_own_gives_the_same_weights(name, saved, tmp_path):
    train = partial(trained, saved(name, "classification"), name, tmp_path, accumulation=2)
    with_models_loss = train(WEIGHTS[name])
    with_given_loss = train(WEIGHTS[name], compute_loss_func=cross_entropy)
    torch.testing.assert_close(with_given_loss, with_models_loss, atol=1e-5, rtol=1e-5)

    negligible_weights = dict.fromkeys(WEIGHTS[name], 1e-9)
    without_terms = train(negligible_weights, compute_loss_func=cross_entropy)
    assert (without_terms - with_models_loss).abs().max() > 1e-4


def test_no_callback_is_needed_without_accumulation(saved, tmp_path):
    train = partial(trained, saved("gpt", "classification"), "gpt", tmp_path, WEIGHTS["gpt"], with_callback=False)
    with pytest.warns(UserWarning, match="add hf_pretrain.LossTermsCallback"):
        with_given_loss = train(compute_loss_func=cross_entropy)
    with_models_loss = train()
    torch.testing.assert_close(with_given_loss, with_models_loss, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize(("name", "term"), [("cvt", "cross_view"), ("gpt", "lm_loss")])
def test_the_commands_keep_them_under_label_smoothing(name, term, tmp_path):
    def trained_with(weight):
        settings = {"label_smoothing_factor": 0.1, "max_steps": 3, f"{term}_weight": weight}
        out = hf_pretrain.train(
            name, reviews(9), tmp_path / str(weight), unlabeled=reviews(9), size="tiny", set=settings
        )
        return (out / "model.safetensors").read_bytes()

    assert trained_with(weight=0) != trained_with(weight=1)
    log = json.loads((tmp_path / "1" / "training_log.json").read_text())
    first_entry = log["fine-tuning"][0]
    assert any(key.startswith(term) for key in first_entry)


def test_a_model_without_logits_says_so(saved, tmp_path):
    model, tokenizer = load_model(saved("cvt", "parsing"))
    [sentence] = parsed_sentences(1)
    rows = [tokenizer(sentence["tokens"], is_split_into_words=True) | {"labels": 0}]
    arguments = TrainingArguments(tmp_path, label_smoothing_factor=0.1)
    callback = CrossViewCallback(["a film"])
    trainer = Trainer(model, arguments, train_dataset=rows, processing_class=tokenizer, callbacks=[callback])
    with pytest.raises(InputError, match="Leave out label_smoothing_factor"):
        trainer.train()
