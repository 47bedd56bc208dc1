"""Folders whose parts do not belong together."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from toy import reviews
from transformers import AutoModelForCausalLM, AutoTokenizer, BertConfig, BertModel

import hf_pretrain
from hf_pretrain import InputError
from hf_pretrain.hub.loading import load_model


def edit_config(folder, **changes):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | changes))


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_weights_that_are_not_numbers(method, value, saved, tmp_path):
    folder = shutil.copytree(saved(method.name, "classification"), tmp_path / "m")
    weights = load_file(folder / "model.safetensors")
    max(weights.values(), key=torch.numel).view(-1)[3] = value
    save_file(weights, folder / "model.safetensors")
    with pytest.raises(InputError, match="NaN or infinite"):
        hf_pretrain.predict(folder, ["fine"])


@pytest.mark.parametrize("name", ["gpt", "elmo"])
def test_a_config_with_fewer_layers_than_its_weights(name, saved, tmp_path):
    edit_config(folder := shutil.copytree(saved(name), tmp_path / "m"), num_hidden_layers=1)
    with pytest.raises(InputError, match="fewer layers than the weights"):
        load_model(folder)
    with pytest.raises(InputError, match="fewer layers than the weights"):
        hf_pretrain.train(folder, reviews(9), tmp_path / "out", set={"max_steps": 1, "classifier_dropout": 0.1})


def test_a_config_of_another_shape_is_told_from_a_setting_that_cannot_change(saved, tmp_path):
    with pytest.raises(InputError, match="sizes cannot be changed"):
        hf_pretrain.train(saved("ulmfit"), reviews(9), tmp_path / "out", set={"lstm_size": 7})
    edit_config(folder := shutil.copytree(saved("ulmfit"), tmp_path / "m"), lstm_size=7)
    with pytest.raises(InputError, match="Put back the config"):
        load_model(folder)


def test_layers_may_be_dropped_on_purpose(tiny_bert, tmp_path, caplog):
    folder = shutil.copytree(tiny_bert, tmp_path / "m")
    BertModel(BertConfig.from_pretrained(folder, num_hidden_layers=3)).save_pretrained(folder)
    out = hf_pretrain.train(folder, reviews(9), tmp_path / "out", set={"num_hidden_layers": 2, "max_steps": 1})
    assert "leaves out encoder.layer.2" in caplog.text
    edit_config(out, num_hidden_layers=1)
    with pytest.raises(InputError, match="fewer layers than the weights"):
        load_model(out)


@pytest.mark.parametrize("words", [["fine"], [f"word{number}" for number in range(99)]])
def test_another_models_tokenizer(words, saved, tmp_path):
    folder = shutil.copytree(saved("word2vec", "classification"), tmp_path / "m")
    hf_pretrain.Word2VecTokenizer.from_words(words).save_pretrained(folder)
    with pytest.raises(InputError, match=f"the tokenizer has {len(words) + 2} tokens and the weights are for"):
        hf_pretrain.predict(folder, ["word98 fine"])


@pytest.mark.parametrize("name", ["ulmfit", "gpt"])
def test_an_embedding_matrix_may_be_padded_to_a_round_size(name, saved, tmp_path):
    model, tokenizer = (cls.from_pretrained(saved(name)) for cls in (AutoModelForCausalLM, AutoTokenizer))
    model.resize_token_embeddings(len(tokenizer), pad_to_multiple_of=64)
    model.save_pretrained(tmp_path), tokenizer.save_pretrained(tmp_path)
    assert load_model(tmp_path)[0].config.vocab_size % 64 == 0
