"""transformers' own models as a method: pre-training them, and their mean-pooling head."""

import json
import math

import pytest
import torch
import transformers
from torch.nn import functional as F
from toy import reviews

import hf_pretrain
from hf_pretrain import InputError
from hf_pretrain.hub.loading import load_model
from hf_pretrain.models.pretrained.pooling_pretrained import add_pooling_layer, head_features, set_pooling
from hf_pretrain.models.pretrained.pretraining_pretrained import _Collator

RAW = [row["text"] for row in reviews(200)]


@pytest.mark.parametrize("model_type", ["bert", "roberta", "xlm-roberta", "camembert", "distilbert", "mpnet"])
def test_the_added_layer_gives_the_centred_mean(model_type):
    sizes = {"vocab_size": 30, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    torch.manual_seed(0)
    model = transformers.AutoModelForSequenceClassification.from_config(
        transformers.AutoConfig.for_model(model_type, **sizes)
    ).eval()
    rows = [{"input_ids": torch.randint(3, 30, (length,)).tolist()} for length in (3, 5, 9, 4)]
    means = torch.cat([model.base_model(torch.tensor([row["input_ids"]]))[0].mean(1) for row in rows]).detach()
    set_pooling(model := add_pooling_layer(model), rows)
    features = head_features(model, rows) - int(model_type == "distilbert")
    assert F.cosine_similarity(features, means - means.mean(0)).min() > 0.99


def test_a_classifier_starts_from_its_class_means_and_pools_only_once(tiny_bert, tmp_path):
    first = hf_pretrain.train(tiny_bert, reviews(40), tmp_path / "a", set={"max_steps": 1, "bf16": True})
    assert hf_pretrain.evaluate(first, reviews(40, 1))["accuracy"] > 0.8
    other = [{"text": row["text"], "label": row["text"].split()[1]} for row in reviews(40)]
    second = hf_pretrain.train(first, other, tmp_path / "b", set={"max_steps": 1})
    plain = hf_pretrain.train(tiny_bert, reviews(40), tmp_path / "c", set={"max_steps": 1, "mean_pooling": False})
    assert [load_model(one)[0].config.num_hidden_layers for one in (first, second, plain)] == [2, 2, 1]


@pytest.mark.slow
@pytest.mark.parametrize("start", ["tiny_bert", "tiny_gpt2"])
def test_a_saved_model_continues_with_its_own_objective(start, request, tmp_path):
    folder, settings = request.getfixturevalue(start), {"max_steps": 60, "learning_rate": 1e-2}
    out = hf_pretrain.pretrain(folder, RAW, tmp_path / "m", set=settings)
    assert hf_pretrain.evaluate(out, RAW)["perplexity"] < 0.7 * hf_pretrain.evaluate(folder, RAW)["perplexity"]
    configs = [json.loads((one / "config.json").read_text()) for one in (folder, out)]
    assert configs[0]["architectures"] == configs[1]["architectures"]
    settings = {"max_steps": 1, "pretrain.max_steps": 2}
    out = hf_pretrain.train(folder, reviews(9), tmp_path / "both", unlabeled=RAW, set=settings)
    assert list(json.loads((out / "training_log.json").read_text()))[:2] == ["pre-training", "fine-tuning"]


def test_causal_perplexity_agrees_with_transformers(tiny_gpt2):
    model, tokenizer = load_model(tiny_gpt2)
    ids = torch.tensor([[tokenizer.bos_token_id, *tokenizer("the cat")["input_ids"]]])
    assert hf_pretrain.evaluate(tiny_gpt2, ["the cat"])["perplexity"] == pytest.approx(
        math.exp(model(ids, labels=ids).loss.item()), rel=1e-4
    )


def test_masking_follows_the_paper_and_spares_special_tokens(tiny_bert):
    tokenizer = load_model(tiny_bert)[1]
    torch.manual_seed(0)
    batch = _Collator(tokenizer, 0.15)([{"input_ids": [9] * 5000}, {"input_ids": [9]}])
    scored = batch["labels"] != -100
    assert set(batch["labels"][scored].tolist()) == {9}
    assert scored.sum() / 5001 == pytest.approx(0.15, abs=0.02)
    assert (batch["input_ids"][scored] == tokenizer.mask_token_id).float().mean() == pytest.approx(0.8, abs=0.05)


@pytest.mark.slow
def test_bert_starts_from_scratch_in_transformers_own_classes(tmp_path):
    out = hf_pretrain.pretrain("bert", RAW, tmp_path / "m", size="tiny", set={"max_steps": 300})
    fill = transformers.pipeline("fill-mask", str(out), device="cpu")
    assert (type(fill.model), fill("The film [MASK] great , we enjoyed it")[0]["token_str"]) == (
        transformers.BertForMaskedLM,
        "was",
    )
    assert fill.tokenizer.tokenize("films") == ["film", "##s"]
    for start, name in ((out, "a"), ("bert", "b")):
        classifier = hf_pretrain.train(
            start, reviews(99), tmp_path / name, size="tiny", set={"learning_rate": 1e-2, "max_steps": 150}
        )
        assert hf_pretrain.evaluate(classifier, reviews(40, 1))["accuracy"] > 0.9
    with pytest.raises(InputError, match="not pre-trained"):
        hf_pretrain.pretrain(tmp_path / "a", RAW, tmp_path / "c")
