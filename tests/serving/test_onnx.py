"""`export --format onnx`, run where torch, transformers and this package cannot be imported."""

import json
import random
import runpy
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from toy import AWKWARD_TEXTS as TEXTS
from toy import nearly, python, randomize, reviews, shaken, tagged_sentences

import hf_pretrain
from hf_pretrain import InputError
from hf_pretrain.hub.loading import load_model
from hf_pretrain.layers.crf import TagStates
from hf_pretrain.layers.exporting import nearest_rows
from hf_pretrain.layers.windows import _in_equal_windows, in_windows
from hf_pretrain.serving import onnx_folder
from hf_pretrain.serving.runtime.tags import _well_formed
from hf_pretrain.tasks.tagging import Tagging

WITHOUT_TORCH = """
import json, sys
sys.modules.update(dict.fromkeys(["torch", "transformers", "hf_pretrain", "numba", "onnx"]))
from predict import Predictor
inputs = json.loads(sys.argv[1])
predictor = Predictor(".")
print(json.dumps([predictor(inputs), [predictor([item])[0] for item in inputs]]))
"""


def load_predictor(folder):
    return runpy.run_path(str(folder / "predict.py"))["Predictor"](folder)


def assert_predicts_alike(model, out, inputs=TEXTS):
    hf_pretrain.export(model, "onnx", out)
    expected = nearly(hf_pretrain.predict(model, iter(inputs)))
    for results in json.loads(python("-c", WITHOUT_TORCH, json.dumps(inputs), cwd=out)):
        assert nearly(results, 0) == expected


def test_every_methods_classifier(method, saved, tmp_path):
    if method.name in ("sa-lstm", "glove"):
        pytest.skip("its classifier is lm-lstm's or word2vec's")
    model = shaken(saved(method.name, "classification"), tmp_path / "model")
    pair = {"text": "dull", "text_pair": "a Film"}
    assert_predicts_alike(model, tmp_path / "onnx")
    predictor = load_predictor(tmp_path / "onnx")
    assert nearly(predictor([pair]), 0) == nearly(hf_pretrain.predict(model, [pair]))


@pytest.mark.parametrize("kind", ["auto", "no n-grams"])
def test_many_texts_in_bulk_get_the_answers_of_one_at_a_time(kind, saved, tmp_path):
    if kind == "auto":
        rows = [row | {"label": row["label"] + row["text"][4]} for row in reviews(200)]
        model = hf_pretrain.train("auto", rows, tmp_path / "m", encoder="none", target_precision=0.99, size="tiny")
    else:
        plain = {"classifier_norm": "standardize", "max_steps": 2}
        model = hf_pretrain.train(saved("word2vec"), reviews(40), tmp_path / "m", size="tiny", set=plain)
    predictor = load_predictor(hf_pretrain.export(model, "onnx", tmp_path / "onnx"))
    assert predictor.settings["word_bag"]
    rng = random.Random(0)
    words = [word for row in reviews(9) for word in row["text"].split()] + ["zzz", "?", "好"] * 9
    texts = [*TEXTS, *(" ".join(rng.choices(words, k=rng.randrange(12))) for _ in range(4200))]
    for items in (texts, [""] * 70, [*texts[:70], ["a", "list"]]):
        assert nearly(predictor(items), 0) == nearly([predictor([item])[0] for item in items])


def test_a_tagger_that_spells_its_words(saved, tmp_path):
    model = shaken(saved("cvt", "tagging"), tmp_path / "model")
    assert_predicts_alike(model, tmp_path / "onnx", [*TEXTS, ["New York", "", "The"]])


@pytest.mark.parametrize("setting", ["tagger_crf", "tag_constraints"])
def test_a_hub_tagger_reads_in_windows(setting, tiny_bert, tmp_path):
    model = hf_pretrain.train(
        tiny_bert, tagged_sentences(20), tmp_path / "model", task="tagging", set={"max_steps": 1, setting: True}
    )
    assert_predicts_alike(shaken(model, model), tmp_path / "onnx")


def test_a_hub_classifier_whose_tokenizer_adds_no_token(tiny_gpt2, tmp_path):
    model = hf_pretrain.train(tiny_gpt2, reviews(20), tmp_path / "model", set={"max_steps": 1})
    assert_predicts_alike(shaken(model, model), tmp_path / "onnx", [text for text in TEXTS if text])
    predictor = load_predictor(tmp_path / "onnx")
    assert predictor([""])[0]["no_known_words"]


def test_similarity_is_symmetric(saved, tmp_path):
    pairs = [{"text": first, "text_pair": second} for first, second in zip(TEXTS[:9], TEXTS[8::-1], strict=True)]
    assert_predicts_alike(saved("gpt", "similarity"), tmp_path, pairs)


def test_a_hub_encoder_gives_the_vectors_of_embed(tiny_bert, tmp_path, caplog):
    folder = hf_pretrain.export(tiny_bert, "onnx", tmp_path / "onnx")
    expected = np.load(hf_pretrain.embed(tiny_bert, texts=TEXTS, out=tmp_path / "vectors.npy"))
    caplog.clear()
    results = load_predictor(folder)(TEXTS)
    np.testing.assert_allclose([result["embedding"] for result in results], expected, atol=1e-5)
    assert "cut to 16 tokens" in caplog.text
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    assert [output.shape for output in session.get_outputs()] == [["batch", "tokens", 16]]
    assert not any(b"site-packages" in file.read_bytes() for file in folder.iterdir())


@pytest.fixture(scope="module")
def multi_label(saved, tmp_path_factory):
    folder = tmp_path_factory.mktemp("multi-label")
    assert_predicts_alike(shaken(saved("word2vec", "multi-label"), folder / "model"), folder / "onnx")
    return folder


@pytest.mark.xdist_group("exported")
class TestAFolder:
    def test_the_script_answers_each_line_of_a_pipe_at_once(self, multi_label):
        command = [sys.executable, multi_label / "onnx" / "predict.py"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            for line, text in [
                ("\ufeffa dull film\r\n", "a dull film"),
                ("\n", ""),
                ("好\x1b\u2028\n", "好\x1b\u2028"),
            ]:
                process.stdin.write(line.encode())
                process.stdin.flush()
                answer = process.stdout.readline().decode()
                assert answer[:-1].isprintable()
                [expected] = hf_pretrain.predict(multi_label / "model", texts=[text])
                assert nearly(json.loads(answer), 0) == nearly(expected)
        done = subprocess.run(command, input=b"caf\xe9\n", capture_output=True)
        assert (done.returncode, done.stderr.strip()) == (1, b"The input is not UTF-8. Save it in that encoding.")

    def test_threads_share_a_predictor(self, multi_label):
        shared = load_predictor(multi_label / "onnx")
        texts = [f"{row['text']} n{number}" for number, row in enumerate(reviews(400))]
        with ThreadPoolExecutor(8) as pool:
            results = list(pool.map(lambda text: shared([text])[0], texts))
        assert results == load_predictor(multi_label / "onnx")(texts)
        for wrong in ("a text", [3], [{"body": "a text"}], [["a", None]]):
            with pytest.raises(TypeError, match=r"Pass a list|Expected a text"):
                shared(wrong)

    def test_nothing_is_written_over_unasked(self, multi_label):
        with pytest.raises(InputError, match=r"already holds predict.py.*--overwrite"):
            hf_pretrain.export(multi_label / "model", "onnx", multi_label / "onnx")
        with pytest.raises(InputError, match="ONNX export: run its"):
            hf_pretrain.predict(multi_label / "onnx", texts=["a"])
        with pytest.raises(InputError, match="holds a model"):
            hf_pretrain.export(multi_label / "model", "onnx", multi_label / "model", overwrite=True)

    def test_an_export_that_differs_from_torch_is_not_kept(self, multi_label, tmp_path, monkeypatch):
        model = shutil.copytree(multi_label / "model", tmp_path / "model")
        loaded = load_model(model, "cpu")[0]
        randomize(loaded, seed=1).save_pretrained(model)

        def write_the_old_graph(model, batch, output_name, path):
            shutil.copy(multi_label / "onnx" / "model.onnx", path)

        monkeypatch.setattr(onnx_folder, "write_graph", write_the_old_graph)
        with pytest.raises(InputError, match="differs from torch's"):
            hf_pretrain.export(model, "onnx", tmp_path / "onnx")
        assert not (tmp_path / "onnx").exists()


@pytest.mark.slow
def test_int8_is_smaller_and_nearly_equal(tiny_bert, tmp_path):
    sizes = {"hidden_size": 256, "intermediate_size": 2048}
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(transformers.AutoConfig.from_pretrained(tiny_bert, **sizes))
    source = shutil.copytree(tiny_bert, tmp_path / "model")
    model.save_pretrained(source)
    folder = hf_pretrain.export(source, "onnx", tmp_path / "onnx", quantize="int8")
    assert (folder / "model.onnx").stat().st_size < 0.5 * (source / "model.safetensors").stat().st_size
    found = [result["embedding"] for result in load_predictor(folder)(TEXTS)]
    expected = np.load(hf_pretrain.embed(source, texts=TEXTS, out=tmp_path / "vectors.npy"))
    assert 1e-4 < np.abs(found - expected).max() < 0.05


@pytest.mark.parametrize(("name", "task"), [("cvt", "parsing"), ("cvt", "translation"), ("gpt", "multiple-choice")])
def test_other_tasks_are_refused_by_name(name, task, saved, tmp_path):
    with pytest.raises(InputError, match=f"for {task} cannot be exported"):
        hf_pretrain.export(saved(name, task), "onnx", tmp_path / "onnx")


@pytest.mark.slow
def test_torch_export_takes_any_length_of_an_lstm():
    config = hf_pretrain.UlmfitConfig(vocab_size=9, hidden_size=3, num_hidden_layers=1)
    model = randomize(hf_pretrain.UlmfitModel(config))
    axes = dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)
    ids = torch.arange(28).view(4, 7) % 9
    program = torch.export.export(model, (ids[:2, :3].clone(), ids[:2, :3] > 0), dynamic_shapes=(axes, axes))
    torch.testing.assert_close(program.module()(ids, ids > 2)[0][ids > 2], model(ids, ids > 2)[0][ids > 2])


@given(
    st.lists(st.integers(2, 30), min_size=1, max_size=3), st.integers(3, 9), st.sampled_from([(0, 0), (1, 1), (1, 0)])
)
def test_windows_in_tensors_are_the_same_windows(lengths, size, frame):
    def encode(ids, mask):
        return torch.stack([ids, ((ids * mask) ** 2).sum(1, keepdim=True).expand_as(ids)], 2)

    mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    ids = torch.arange(mask.numel()).view_as(mask)
    expected = in_windows(encode, ids, mask, size, frame)
    found = _in_equal_windows(encode, ids, mask, size, frame)
    assert torch.equal(found[mask], expected[mask])


@given(st.sets(st.integers(0, 40), min_size=1))
def test_the_exported_search_finds_every_key(keys):
    table = torch.tensor(sorted(keys))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hf_pretrain.layers.exporting.is_exporting", lambda: True)
        assert table[nearest_rows(table, table)].tolist() == sorted(keys)


@given(st.integers(1, 9), st.integers(0, 99))
def test_the_scripts_constraints_are_torchs(words, seed):
    labels = ["B-X", "B-Y", "I-X", "I-Y", "O"]
    logits = 2 * torch.randn(words, 5, generator=torch.Generator().manual_seed(seed))
    found = torch.from_numpy(_well_formed(logits.numpy(), vars(TagStates(labels)))).float()
    expected = Tagging(labels)._well_formed(logits, list(range(words)))
    torch.testing.assert_close(found.softmax(1), expected.softmax(1), atol=1e-4, rtol=0)
