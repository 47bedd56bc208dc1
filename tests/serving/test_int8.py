"""`quantize`, `--quantize int8`, and torch's own `quantize_dynamic` on our layers."""

import copy

import numpy as np
import pytest
import torch
import transformers
from toy import python, reviews
from typer.testing import CliRunner

import hf_pretrain
from hf_pretrain import InputError
from hf_pretrain.cli.main import app
from hf_pretrain.hub.loading import load_model
from hf_pretrain.layers.recurrent import Lstm
from hf_pretrain.serving import int8
from hf_pretrain.serving.int8_layers import InputStatistics, Int8Linear, Int8Lstm

TEXTS = [row["text"] for row in reviews(12, 5)] + [""]


@pytest.fixture
def every_layer(monkeypatch):
    """Count every layer as large, since tiny models have none that is."""
    monkeypatch.setattr(int8, "_MIN_LINEAR_WEIGHTS", 0)
    monkeypatch.setattr(int8, "_MIN_LSTM_WEIGHTS", 0)


def error(found, expected):
    return float((found - expected).norm() / expected.norm())


def float_layers(model):
    float_classes = torch.nn.Linear | torch.nn.LSTM | transformers.Conv1D
    return [layer for layer in model.modules() if isinstance(layer, float_classes)]


def test_a_row_does_not_depend_on_its_batch():
    torch.manual_seed(0)
    layer = torch.nn.Linear(64, 24).requires_grad_(False)
    rows = torch.randn(5, 64) * torch.tensor([1, 1e3, 1e-3, 0, 7])[:, None]
    rounded = Int8Linear(layer.weight, layer.bias)
    assert max(map(error, rounded(rows), layer(rows))) < 0.03
    torch.testing.assert_close(rounded(rows), torch.stack([rounded(row) for row in rows]))


@pytest.mark.skipif("qnnpack" not in torch.backends.quantized.supported_engines, reason="needs QNNPACK")
def test_qnnpack_is_not_asked_to_reduce_the_range_which_it_ignores(monkeypatch, capfd):
    monkeypatch.setattr(torch.backends.quantized, "engine", "qnnpack")
    torch.manual_seed(0)
    layer = Int8Linear(torch.randn(24, 64), None)
    rows = torch.randn(5, 64)
    outputs = layer(rows)
    assert "reduce_range" not in capfd.readouterr().err
    layer._reduces_range = True
    assert torch.equal(layer(rows), outputs)


def test_a_layer_leaves_its_input_as_it_was():
    rows = torch.randn(5, 64)
    before = rows.clone()
    Int8Linear(torch.randn(24, 64), None)(rows)
    assert torch.equal(rows, before)


def test_t5_runs_in_int8(every_layer):
    torch.manual_seed(0)
    config = transformers.T5Config(vocab_size=50, d_model=32, d_kv=16, d_ff=64, num_layers=1, num_heads=2)
    model = transformers.T5EncoderModel(config).eval().requires_grad_(False)
    ids = torch.randint(50, (2, 7))
    expected = model(ids).last_hidden_state
    assert 0 < error(hf_pretrain.quantize(model)(ids).last_hidden_state, expected) < 0.05


def test_statistics_save_the_features_beside_a_large_one():
    torch.manual_seed(0)
    rows = torch.randn(200, 64)
    weight = torch.randn(24, 64)
    rows[:, 3] *= 300
    rows[:, 9] += 200
    weight[:, [3, 9]] /= 200
    plain = Int8Linear(weight, None)
    informed = Int8Linear(weight, None, InputStatistics(rows.mean(0), rows.std(0)))
    assert error(informed(rows), rows @ weight.T) < 0.02 < 0.2 < error(plain(rows), rows @ weight.T)


@pytest.mark.parametrize("options", [{}, {"projection": 20}, {"cell_clip": 0.1}])
@torch.no_grad()
def test_an_lstm(options):
    torch.manual_seed(0)
    lstm = Lstm(24, 40, **options)
    inputs = torch.randn(3, 6, 24)
    lengths = torch.tensor([6, 2, 4])
    outputs, state = Int8Lstm(lstm).read(inputs, None, lengths)
    expected_outputs, expected_state = lstm.read(inputs, None, lengths)
    assert error(outputs[0], expected_outputs[0]) < 0.03
    assert max(map(error, state, expected_state)) < 0.03


@pytest.mark.parametrize("task", ["classification", "tagging"])
def test_predict_gives_the_same_labels(method, task, saved, every_layer, caplog):
    found = hf_pretrain.predict(saved(method.name, task), texts=TEXTS[:-1], quantize="int8")
    expected = hf_pretrain.predict(saved(method.name, task), texts=TEXTS[:-1])
    key = "label" if task == "classification" else "tags"
    assert "float32" not in caplog.text
    assert [result[key] for result in found] == [result[key] for result in expected]


def test_embed_on_the_command_line(saved, every_layer, file, tmp_path):
    arguments = ["embed", str(saved("elmo")), "--data", str(file("texts.txt", "\n".join(TEXTS))), "--out"]
    for name, option in (("a.npy", []), ("b.npy", ["--quantize", "int8"])):
        assert CliRunner().invoke(app, [*arguments, str(tmp_path / name), *option]).exit_code == 0
    exact = torch.from_numpy(np.load(tmp_path / "a.npy"))
    rounded = torch.from_numpy(np.load(tmp_path / "b.npy"))
    assert 1e-5 < error(rounded, exact) < 0.05


@pytest.mark.parametrize("name", ["gpt", "ulmfit", "gpt2"])
def test_a_language_model_scores_and_generates_but_is_not_saved(name, saved, tiny_gpt2, every_layer, tmp_path):
    folder = tiny_gpt2
    if name != "gpt2":
        folder = saved(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    rounded = hf_pretrain.quantize(copy.deepcopy(model))
    ids = torch.tensor([[5, 6, 7, 8, 9, 10]])
    assert not float_layers(rounded)
    assert float(rounded(ids, labels=ids).loss) == pytest.approx(model(ids, labels=ids).loss.item(), rel=0.02)
    cached = rounded.generate(ids, max_new_tokens=4, min_new_tokens=4, use_cache=True)
    uncached = rounded.generate(ids, max_new_tokens=4, min_new_tokens=4, use_cache=False)
    assert cached.shape == (1, 10)
    assert torch.equal(cached, uncached)
    with pytest.raises(ValueError, match="cannot be saved"):
        rounded.save_pretrained(tmp_path)


def test_it_is_never_ignored_in_silence(saved, tmp_path, caplog):
    model = saved("word2vec", "classification")
    hf_pretrain.predict(model, texts=TEXTS, quantize="int8")
    assert "stays in float32" in caplog.text
    with pytest.raises(InputError, match="only choice is int8"):
        hf_pretrain.predict(model, texts=TEXTS, quantize="int4")
    with pytest.raises(InputError, match="runs on the CPU"):
        hf_pretrain.predict(model, texts=TEXTS, quantize="int8", device="cuda")
    with pytest.raises(InputError, match="is for --format onnx"):
        hf_pretrain.export(model, "word2vec-text", tmp_path / "vectors.txt", quantize="int8")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_torchs_own_function_reaches_our_layers(saved):
    model, tokenizer = load_model(saved("elmo", "classification"), "cpu")
    with pytest.warns(UserWarning, match="hf_pretrain.quantize"):
        rounded = torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear, torch.nn.LSTM})
    assert not float_layers(rounded)
    batch = tokenizer(TEXTS[:4], padding=True, return_tensors="pt")
    assert error(rounded(**batch).logits, model(**batch).logits.detach()) < 0.1


QUANTIZE_IN_A_FRESH_PROCESS = """
import sys, torch, transformers
from torch.ao.quantization import quantization_mappings, quantize_dynamic

def tables():
    return {name: dict(table) for name, table in vars(quantization_mappings).items() if name.endswith("_MAPPINGS")}

def load():
    return transformers.AutoModelForSequenceClassification.from_pretrained(sys.argv[1])

before = tables()
assert "DEFAULT_DYNAMIC_QUANT_MODULE_MAPPINGS" in before
import hf_pretrain
assert tables() == before, "The import changed torch's tables."

# Nothing but that import may have prepared the layers for torch's function.
model = load()
assert tables() == before, "Loading a model changed torch's tables."
rounded = quantize_dynamic(model)
print([name for name, layer in rounded.named_modules() if isinstance(layer, torch.nn.Linear | torch.nn.LSTM)])
"""


def test_torchs_tables_are_left_alone_until_its_own_function_is_called(saved):
    assert python("-c", QUANTIZE_IN_A_FRESH_PROCESS, saved("elmo", "classification")) == "[]\n"


def test_our_function_needs_no_entry_in_torchs_table(saved, every_layer, monkeypatch):
    table = {}
    monkeypatch.setattr(torch.ao.quantization.quantization_mappings, "DEFAULT_DYNAMIC_QUANT_MODULE_MAPPINGS", table)
    model, _ = load_model(saved("elmo", "classification"), "cpu")
    assert not float_layers(hf_pretrain.quantize(model))
    assert table == {}
