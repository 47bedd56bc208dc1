"""Extra loss terms when Trainer withholds `labels` and makes the task's loss itself."""

import json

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


def trained(folder, name, out, weights, callback=True, accumulation=1, **options):
    """The weights after an epoch of plain SGD. With accumulation, its last step is short of a batch."""
    torch.manual_seed(0)
    model = AutoModelForSequenceClassification.from_pretrained(folder, **weights)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    rows = [tokenizer(row["text"]) | {"labels": int(row["label"] == "neg")} for row in reviews(12)]
    callbacks = [CrossViewCallback(["The song was poor"]) if name == "cvt" else LossTermsCallback()] * callback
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
    common = (saved(name, "classification"), name, tmp_path)
    own = trained(*common, WEIGHTS[name], accumulation=2)
    given = trained(*common, WEIGHTS[name], accumulation=2, compute_loss_func=cross_entropy)
    torch.testing.assert_close(given, own, atol=1e-5, rtol=1e-5)
    without = trained(*common, dict.fromkeys(WEIGHTS[name], 1e-9), accumulation=2, compute_loss_func=cross_entropy)
    assert (without - own).abs().max() > 1e-4


def test_no_callback_is_needed_without_accumulation(saved, tmp_path):
    common = (saved("gpt", "classification"), "gpt", tmp_path, WEIGHTS["gpt"], False)
    with pytest.warns(UserWarning, match="add hf_pretrain.LossTermsCallback"):
        given = trained(*common, compute_loss_func=cross_entropy)
    torch.testing.assert_close(given, trained(*common), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize(("name", "term"), [("cvt", "cross_view"), ("gpt", "lm_loss")])
def test_the_commands_keep_them_under_label_smoothing(name, term, tmp_path):
    def run(weight):
        settings = {"label_smoothing_factor": 0.1, "max_steps": 3, f"{term}_weight": weight}
        out = hf_pretrain.train(
            name, reviews(9), tmp_path / str(weight), unlabeled=reviews(9), size="tiny", set=settings
        )
        return (out / "model.safetensors").read_bytes()

    assert run(0) != run(1)
    first = json.loads((tmp_path / "1" / "training_log.json").read_text())["fine-tuning"][0]
    assert any(key.startswith(term) for key in first)


def test_a_model_without_logits_says_so(saved, tmp_path):
    model, tokenizer = load_model(saved("cvt", "parsing"))
    rows = [tokenizer(parsed_sentences(1)[0]["tokens"], is_split_into_words=True) | {"labels": 0}]
    arguments = TrainingArguments(tmp_path, label_smoothing_factor=0.1)
    trainer = Trainer(model, arguments, None, rows, None, tokenizer, callbacks=[CrossViewCallback(["a film"])])
    with pytest.raises(InputError, match="Leave out label_smoothing_factor"):
        trainer.train()
