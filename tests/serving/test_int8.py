import copy

import numpy as np
import pytest
import torch
import transformers
from toy import reviews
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
    """Tiny models have none that is large."""
    monkeypatch.setattr(int8, "_LEAST_WEIGHTS", 0)
    monkeypatch.setattr(int8, "_LEAST_LSTM_WEIGHTS", 0)


def error(found, expected):
    return float((found - expected).norm() / expected.norm())


def test_a_row_does_not_depend_on_its_batch():
    torch.manual_seed(0)
    layer, rows = (
        torch.nn.Linear(64, 24).requires_grad_(False),
        torch.randn(5, 64) * torch.tensor([1, 1e3, 1e-3, 0, 7])[:, None],
    )
    rounded = Int8Linear(layer.weight, layer.bias)
    assert max(map(error, rounded(rows), layer(rows))) < 0.03
    torch.testing.assert_close(rounded(rows), torch.stack([rounded(row) for row in rows]))


def test_statistics_save_the_features_beside_a_large_one():
    torch.manual_seed(0)
    rows, weight = torch.randn(200, 64), torch.randn(24, 64)
    rows[:, 3], rows[:, 9], weight[:, [3, 9]] = 300 * rows[:, 3], rows[:, 9] + 200, weight[:, [3, 9]] / 200
    plain, informed = (Int8Linear(weight, None, known) for known in (None, InputStatistics(rows.mean(0), rows.std(0))))
    assert error(informed(rows), rows @ weight.T) < 0.02 < 0.2 < error(plain(rows), rows @ weight.T)


@pytest.mark.parametrize("options", [{}, {"projection": 20}, {"cell_clip": 0.1}])
@torch.no_grad()
def test_an_lstm(options):
    torch.manual_seed(0)
    lstm, inputs, lengths = Lstm(24, 40, **options), torch.randn(3, 6, 24), torch.tensor([6, 2, 4])
    (found, state), (expected, wanted) = (one.read(inputs, None, lengths) for one in (Int8Lstm(lstm), lstm))
    assert max(map(error, (found[0], *state), (expected[0], *wanted))) < 0.03


@pytest.mark.parametrize("task", ["classification", "tagging"])
def test_predict_gives_the_same_labels(method, task, saved, every_layer, caplog):
    found, expected = (
        hf_pretrain.predict(saved(method.name, task), texts=TEXTS[:-1], quantize=one) for one in ("int8", None)
    )
    key = "label" if task == "classification" else "tags"
    assert "float32" not in caplog.text and [one[key] for one in found] == [one[key] for one in expected]


def test_embed_on_the_command_line(saved, every_layer, file, tmp_path):
    arguments = ["embed", str(saved("elmo")), "--data", str(file("texts.txt", "\n".join(TEXTS))), "--out"]
    for name, option in (("a.npy", []), ("b.npy", ["--quantize", "int8"])):
        assert CliRunner().invoke(app, [*arguments, str(tmp_path / name), *option]).exit_code == 0
    assert 1e-5 < error(*(torch.from_numpy(np.load(tmp_path / name)) for name in ("b.npy", "a.npy"))) < 0.05


@pytest.mark.parametrize("name", ["gpt", "ulmfit", "gpt2"])
def test_a_language_model_scores_and_generates_but_is_not_saved(name, saved, tiny_gpt2, every_layer, tmp_path):
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny_gpt2 if name == "gpt2" else saved(name))
    rounded, ids = hf_pretrain.quantize(copy.deepcopy(model)), torch.tensor([[5, 6, 7, 8, 9, 10]])
    assert not [
        one for one in rounded.modules() if isinstance(one, torch.nn.Linear | torch.nn.LSTM | transformers.Conv1D)
    ]
    assert float(rounded(ids, labels=ids).loss) == pytest.approx(model(ids, labels=ids).loss.item(), rel=0.02)
    cached, uncached = (
        rounded.generate(ids, max_new_tokens=4, min_new_tokens=4, use_cache=one) for one in (True, False)
    )
    assert cached.shape == (1, 10) and torch.equal(cached, uncached)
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
    assert not [one for one in rounded.modules() if isinstance(one, torch.nn.Linear | torch.nn.LSTM)]
    batch = tokenizer(TEXTS[:4], padding=True, return_tensors="pt")
    assert error(rounded(**batch).logits, model(**batch).logits.detach()) < 0.1
