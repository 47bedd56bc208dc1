import json

import pytest
import torch
import transformers
from torch.nn import functional as F
from toy import pairs, questions, randomize, reviews, save_original_gpt, shared_data
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments, pipeline

import hf_pretrain
from hf_pretrain import (
    Gpt1Config,
    Gpt1ForCausalLM,
    Gpt1ForMultipleChoice,
    Gpt1ForSequenceClassification,
    Gpt1Tokenizer,
    InputError,
)
from hf_pretrain.models.gpt1 import convert_gpt1, modeling_gpt1

TOKENIZER = Gpt1Tokenizer.from_words().with_counts({"Ġthe": 9, "Ġcat": 5, "Ġsat": 3}, 300).for_task()
START, DELIMITER, EXTRACT = TOKENIZER.convert_tokens_to_ids(["<start>", "<delimiter>", "<extract>"])
FIRST = ["the cat", "", "a dog sat"]
SECOND = ["sat down here", "the", "no"]


def build(cls, **settings):
    sizes = {"vocab_size": START, "hidden_size": 12, "num_hidden_layers": 2, "num_attention_heads": 3}
    return randomize(cls(Gpt1Config(**sizes | settings, max_position_embeddings=40)), 0.3)


def encode(*texts, **options):
    return TOKENIZER(*texts, padding=True, return_tensors="pt", **options)


@pytest.fixture(params=["openai-gpt", "gpt2"])
def original(request, tmp_path):
    return save_original_gpt(request.param, tmp_path / "original")


def test_converted_model_has_transformers_tokens_and_logits(original, tmp_path):
    converted = hf_pretrain.convert(original, tmp_path / "ours")
    text = "The cat,  the hat!\n"
    theirs = AutoTokenizer.from_pretrained(original)(text, return_tensors="pt")["input_ids"]
    ours = AutoTokenizer.from_pretrained(converted)(text, return_tensors="pt")["input_ids"]
    assert torch.equal(ours, theirs)
    expected = AutoModelForCausalLM.from_pretrained(original)(ours, labels=ours)
    found = AutoModelForCausalLM.from_pretrained(converted)(ours, labels=ours)
    torch.testing.assert_close((found.logits, found.loss), (expected.logits, expected.loss), atol=1e-4, rtol=0)
    tuned = hf_pretrain.pretrain(converted, ["the cat"] * 20, tmp_path / "tuned", set={"max_steps": 2})
    assert hf_pretrain.evaluate(tuned, ["the cat"])["perplexity"] > 1
    for task, rows in (("similarity", pairs(8)), ("multiple-choice", questions(8))):
        out = hf_pretrain.train(tuned, rows, tmp_path / task, task=task, set={"max_steps": 1})
        assert len(hf_pretrain.predict(out, rows)) == 8


def test_what_cannot_be_converted_is_named(original, tiny_bert, tmp_path):
    with pytest.raises(InputError, match="it is a bert model"):
        hf_pretrain.convert(tiny_bert, tmp_path / "out")
    weights = original / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(InputError, match="original: cannot load this model"):
        hf_pretrain.convert(original, tmp_path / "out")


@pytest.mark.parametrize("pre_norm", [False, True])
def test_later_tokens_never_alter_earlier_logits(pre_norm):
    model = build(Gpt1ForCausalLM, pre_norm=pre_norm)
    before, after = model(torch.tensor([[5, 6, 7, 8], [5, 6, 9, 8]])).logits
    assert ((before - after).abs() > 1e-6).any(1).tolist() == [False, False, True, True]


@pytest.mark.parametrize("beams", [1, 3])
def test_cache_and_left_padding_change_no_generation(beams):
    model = build(Gpt1ForCausalLM)
    texts = ["the cat sat", "a"]
    options = {"max_new_tokens": 8, "num_beams": beams}
    together = model.generate(**encode(texts, padding_side="left", add_special_tokens=False), **options)
    for text, row in zip(texts, together, strict=True):
        alone = model.generate(**encode(text, add_special_tokens=False), use_cache=False, **options)[0]
        assert row[-8:].tolist() == alone[-8:].tolist()


def test_the_cache_reads_each_token_once_and_the_pipeline_writes_words(saved):
    generator = pipeline("text-generation", saved("gpt"))
    widths = []
    generator.model.model.register_forward_pre_hook(lambda module, args: widths.append(args[0].shape[1]))
    text = generator("The film", max_new_tokens=3, do_sample=False)[0]["generated_text"]
    assert widths == [2, 1, 1]
    assert text.split()[:3] == ["The", "film", "was"]


def test_a_text_past_the_positions_is_refused():
    with pytest.raises(ValueError, match="41 tokens and this model reads at most 40"):
        build(Gpt1ForCausalLM)(torch.ones(1, 41, dtype=torch.long))


def test_checkpointing_keeps_the_gradients():
    gradients = []
    for checkpointing, expected_runs in ((False, 1), (True, 2)):
        model = build(Gpt1ForSequenceClassification).train()
        runs = []
        model.model.layers[0].attention.register_forward_pre_hook(lambda *args, runs=runs: runs.append(1))
        if checkpointing:
            model.gradient_checkpointing_enable()
        torch.manual_seed(0)
        model(**encode(FIRST, SECOND), labels=torch.tensor([0, 1, 0])).loss.backward()
        gradients.append([parameter.grad for parameter in model.parameters()])
        assert len(runs) == expected_runs
    torch.testing.assert_close(*gradients)


def test_formats_and_truncation_keep_the_task_tokens():
    the, cat = TOKENIZER("the cat", add_special_tokens=False)["input_ids"]
    assert TOKENIZER("the cat")["input_ids"] == [START, the, cat, EXTRACT]
    assert TOKENIZER("the " * 50, "cat " * 50, truncation=True, max_length=7)["input_ids"] == (
        [START, the, the, DELIMITER, cat, cat, EXTRACT]
    )
    assert TOKENIZER("<extract> <delimiter>")["input_ids"].count(EXTRACT) == 1


@pytest.mark.parametrize("side", ["left", "right"])
def test_loss_is_the_tasks_plus_the_weighted_language_models(side):
    model = build(Gpt1ForSequenceClassification, lm_loss_weight=0.7)
    labels = torch.tensor([0, 1, 1])
    output = model(**encode(FIRST, SECOND, padding_side=side), labels=labels)
    table = torch.cat([model.model.embeddings.weight, model.model.task_embeddings.weight])
    lm_losses = []
    for first, second, logits in zip(FIRST, SECOND, output.logits, strict=True):
        ids = encode([first], [second])["input_ids"]
        states = model.model(ids).last_hidden_state[0]
        torch.testing.assert_close(logits, model.classifier.output(states[-1]))
        lm_losses.append(F.cross_entropy(states[:-1] @ table.T, ids[0, 1:]))
    task_loss = F.cross_entropy(output.logits, labels)
    lm_loss = torch.stack(lm_losses).mean()
    torch.testing.assert_close((output.loss, output.lm_loss), (task_loss + 0.7 * lm_loss, lm_loss))
    model.config.lm_loss_weight = 0
    torch.testing.assert_close(model(**encode(FIRST, SECOND), labels=labels).loss, task_loss)


def test_the_sampled_auxiliary_loss_is_the_full_one_if_every_token_is_drawn(monkeypatch):
    quiet = dict.fromkeys(("embedding_dropout", "attention_dropout", "residual_dropout"), 0.0)
    model = build(Gpt1ForSequenceClassification, softmax_samples=250, **quiet)
    batch = encode(FIRST, SECOND)
    full = model(**batch, labels=torch.zeros(3)).lm_loss.item()
    assert model.train()(**batch, labels=torch.zeros(3)).lm_loss.item() != pytest.approx(full)
    monkeypatch.setattr(modeling_gpt1, "inclusion_probabilities", lambda shares, samples: torch.ones_like(shares))
    assert model(**batch, labels=torch.zeros(3)).lm_loss.item() == pytest.approx(full)


@pytest.mark.parametrize("side", ["left", "right"])
def test_similarity_adds_the_states_of_both_orders(side):
    model = build(Gpt1ForSequenceClassification, symmetric=True, num_labels=1, score_mean=2.0, score_scale=3.0)
    forward = model(**encode(FIRST, SECOND, padding_side=side)).logits
    backward = model(**encode(SECOND, FIRST, padding_side=side)).logits
    torch.testing.assert_close(forward, backward)
    states = model.model(**encode([FIRST[0], SECOND[0]], [SECOND[0], FIRST[0]])).last_hidden_state[:, -1]
    torch.testing.assert_close(forward[0], 2 + 3 * model.classifier.output(states.sum(0)))
    with pytest.raises(ValueError, match="reads pairs"):
        model(**encode(FIRST))


def test_permuting_choices_permutes_scores_and_they_share_a_dropout_mask():
    model = build(Gpt1ForMultipleChoice, embedding_dropout=0, attention_dropout=0, residual_dropout=0)
    batch = {name: values[None] for name, values in encode(["the cat"] * 3, SECOND).items()}
    permuted = model(**{name: values[:, [2, 0, 1]] for name, values in batch.items()}).logits
    torch.testing.assert_close(permuted, model(**batch).logits[:, [2, 0, 1]])
    assert model.train()(batch["input_ids"][:, [0, 0, 0]]).logits.std() < 1e-6


@pytest.mark.parametrize("cls", [Gpt1ForSequenceClassification, Gpt1ForMultipleChoice])
def test_ragged_inputs_train_on_the_stock_trainer_with_both_terms_logged(cls, tmp_path):
    texts = [row["text"][: 3 + index] for index, row in enumerate(reviews(8))]
    collator = None
    rows = [dict(TOKENIZER(text, "sat")) | {"labels": len(text) % 2} for text in texts]
    if cls is Gpt1ForMultipleChoice:
        rows = [dict(TOKENIZER([text] * 2, ["sat", "the cat"])) | {"labels": len(text) % 2} for text in texts]
        collator = transformers.DataCollatorForMultipleChoice(TOKENIZER)
    arguments = TrainingArguments(tmp_path, max_steps=2, logging_steps=2, per_device_train_batch_size=4)
    trainer = Trainer(
        build(cls), arguments, collator, rows, None, TOKENIZER, callbacks=[hf_pretrain.LossTermsCallback()]
    )
    trainer.train()
    log = trainer.state.log_history[0]
    assert log["loss"] == pytest.approx(log["task_loss"] + 0.5 * log["lm_loss"], rel=1e-4)
    assert trainer.predict(rows).predictions.shape == (8, 2)


@pytest.mark.parametrize("pre_norm", [False, True])
def test_a_new_model_can_start_from_the_tokens_frequencies_and_a_trained_one_is_left_alone(pre_norm):
    sizes = {"vocab_size": 4, "hidden_size": 12, "num_hidden_layers": 2, "num_attention_heads": 3}
    model = Gpt1ForCausalLM(Gpt1Config(**sizes, pre_norm=pre_norm, unigram_start=True, initializer_range=1e-5)).eval()
    for counts in ([59, 29, 9, 0, 0, 0, 0], [0, 0, 0, 99, 0, 0, 0]):
        model.observe_counts(torch.tensor(counts))
        shares = model(torch.tensor([[0, 3, 1]])).logits[0].softmax(1)
        torch.testing.assert_close(shares, torch.tensor([[60, 30, 10, 1]] * 3) / 101, atol=1e-3, rtol=0)


def test_a_small_tagger_from_scratch_does_not_settle_on_the_commonest_tag(tmp_path):
    settings = {"max_steps": 80, "per_device_train_batch_size": 8, "max_vocab_size": 1000}
    data = shared_data("conll2000/test.txt.gz")
    folder = hf_pretrain.train("gpt", data, tmp_path, task="tagging", labels=640, set=settings)
    (scores,) = json.loads((folder / "training_log.json").read_text())["card"]["scores"].values()
    assert scores["f1"] > 0.2


def test_a_card_names_the_hub_model_that_its_start_was_converted_from(tiny_gpt2, tmp_path, monkeypatch):
    loaded = convert_gpt1._load(str(tiny_gpt2))
    monkeypatch.setattr(convert_gpt1, "_load", lambda name: loaded)
    converted = hf_pretrain.convert("owner/original", tmp_path / "converted")
    tuned = hf_pretrain.train(converted, reviews(8), tmp_path / "tuned", set={"max_steps": 1})
    assert "base_model: owner/original" in (tuned / "README.md").read_text()
