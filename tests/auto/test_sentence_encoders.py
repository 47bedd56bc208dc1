"""Any sentence encoder under `auto`, read as its own files say."""

import json

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import save_file
from toy import python, ratings, reviews

import hf_pretrain
from hf_pretrain import InputError, evaluate, predict, train
from hf_pretrain.auto.choice import Lead
from hf_pretrain.auto.text_candidates import TextCandidate
from hf_pretrain.hub.loading import load_model
from hf_pretrain.models.pretrained.building_sentence import sentence_classifier
from hf_pretrain.models.pretrained.stock_sentence import as_stock_class
from hf_pretrain.tasks.classification import Classification

TASK = Classification(["neg", "pos"])
TEXTS = [row["text"] for row in reviews(6, 3)] + ["film"]
FROZEN = {"size": "tiny", "set": {"max_steps": 0, "bf16": False}}
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
KINDS = {
    "bert": SIZES,
    "roberta": SIZES,
    "distilbert": {"dim": 16, "n_layers": 2, "n_heads": 2, "hidden_dim": 16},
    "mpnet": SIZES,
    "modernbert": SIZES | dict.fromkeys(["bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"], 2),
    "deberta-v2": SIZES,
    "qwen3": SIZES | {"num_key_value_heads": 2, "head_dim": 8},
    "t5": {"d_model": 16, "num_layers": 2, "num_heads": 2, "d_kv": 8, "d_ff": 16},
}


@pytest.fixture(autouse=True)
def the_encoder_wins(monkeypatch):
    monkeypatch.setattr(TextCandidate, "lead_over", lambda *args: Lead("", -1, 0))


@pytest.fixture
def encoder(tiny_bert, tmp_path):
    """Saves a tiny encoder of a kind, with sentence-transformers' files if `pooling` is given."""

    def save(kind="bert", pooling=None, prompts=None, max_length=None, later_modules=()):
        folder = tmp_path / kind
        tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_bert)
        tokenizer.save_pretrained(folder)
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(kind, vocab_size=len(tokenizer), pad_token_id=0, **KINDS[kind])
        model_class = transformers.AutoModelForTextEncoding if kind == "t5" else transformers.AutoModel
        model = model_class.from_config(config).eval()
        if kind == "mpnet":
            model.encoder.relative_attention_bias.weight.data.normal_()  # As large as in a trained one.
        model.save_pretrained(folder)
        if pooling is not None:
            modules = [("Transformer", None), ("Pooling", pooling), *later_modules]
            listed = [{"path": f"{n}_{name}", "type": f"st.models.{name}"} for n, (name, _) in enumerate(modules)]
            files = {f"{n}_{name}/config.json": content for n, (name, content) in enumerate(modules) if content}
            files["modules.json"] = listed
            files["sentence_bert_config.json"] = {"max_seq_length": max_length}
            files["config_sentence_transformers.json"] = prompts or {}
            for name, content in files.items():
                (folder / name).parent.mkdir(exist_ok=True)
                (folder / name).write_text(json.dumps(content))
        return folder, lambda text: model(torch.tensor([tokenizer(text)["input_ids"]])).last_hidden_state[0].detach()

    return save


@torch.no_grad()
def embeddings(folder, texts):
    model, tokenizer = sentence_classifier(str(folder), TASK, reads_pairs=False)
    return model.embed(**tokenizer(texts, padding=True, return_tensors="pt"))


def weighted_mean(states):
    weights = torch.arange(1.0, len(states) + 1)
    return weights @ states / weights.sum()


@pytest.mark.parametrize(
    ("pooling", "expected"),
    [
        (None, lambda states: states.mean(0)),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda states: states[0]),
        ({"pooling_mode": "lasttoken"}, lambda states: states[-1]),
        ({"pooling_mode": "weightedmean"}, weighted_mean),
        ({"pooling_mode_mean_sqrt_len_tokens": True}, lambda states: states.sum(0) / len(states) ** 0.5),
        (
            {"pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": True},
            lambda states: torch.cat([states.amax(0), states.mean(0)]),
        ),
    ],
)
def test_the_pooling_is_the_encoders_own(pooling, expected, encoder):
    folder, states_of = encoder(pooling=pooling)
    torch.testing.assert_close(embeddings(folder, TEXTS), torch.stack([expected(states_of(text)) for text in TEXTS]))


@pytest.mark.parametrize(("include_prompt", "first_pooled"), [(True, 0), (False, 3)])
def test_the_prompt_and_the_dense_layer_are_the_encoders_own(include_prompt, first_pooled, encoder):
    dense = {"out_features": 5, "bias": True, "activation_function": "torch.nn.modules.activation.Tanh"}
    folder, states_of = encoder(
        pooling={"pooling_mode": "mean", "include_prompt": include_prompt},
        prompts={"prompts": {"query": "was ", "classification": "the film "}, "default_prompt_name": "query"},
        later_modules=[("Dense", dense), ("Normalize", None)],
    )
    layer = torch.nn.Linear(16, 5).requires_grad_(False)
    save_file({"linear.weight": layer.weight, "linear.bias": layer.bias}, folder / "2_Dense/model.safetensors")
    expected = [layer(states_of(f"the film {text}")[first_pooled:].mean(0)).tanh() for text in TEXTS]
    torch.testing.assert_close(embeddings(folder, TEXTS), torch.stack(expected))


@pytest.mark.parametrize(
    ("modules", "message"),
    [
        ([("WeightedLayerPooling", None)], "has a WeightedLayerPooling module"),
        ([("Dense", {"out_features": 4})], "2_Dense, whose model.safetensors is missing"),
    ],
)
def test_a_module_that_cannot_be_read_is_not_passed_over(modules, message, encoder, tmp_path):
    folder, _ = encoder(pooling={"pooling_mode": "mean"}, later_modules=modules)
    with pytest.raises(InputError, match=message):
        train("auto", reviews(20), tmp_path / "m", encoder=folder, **FROZEN)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_encoder_learns_and_keeps_the_stock_class_where_that_is_exact(kind, encoder, tmp_path):
    folder, states_of = encoder(kind)
    torch.testing.assert_close(embeddings(folder, TEXTS), torch.stack([states_of(text).mean(0) for text in TEXTS]))
    settings = {"max_steps": 25, "learning_rate": 3e-3, "freeze_embeddings": False, "bf16": False}
    out = train("auto", reviews(60), tmp_path / "m", encoder=folder, size="tiny", set=settings)
    is_stock = kind in ("bert", "roberta", "distilbert")
    assert load_model(out)[0].config.model_type == (kind if is_stock else "sentence_encoder")
    assert evaluate(out, reviews(40, 2))["accuracy"] > 0.8


@pytest.mark.parametrize("kind", ["bert", "roberta", "distilbert"])
def test_the_stock_class_has_our_heads_logits_on_other_texts(kind, encoder):
    folder, _ = encoder(kind)
    ours = sentence_classifier(str(folder), TASK, reads_pairs=False)
    ours.model.centre_on(embeddings(folder, TEXTS))
    ours.model.classifier.reset_parameters()
    stock = as_stock_class(ours, str(folder), TASK, reviews(8))
    logits = [model(**tokenizer(TEXTS, padding=True, return_tensors="pt")).logits for model, tokenizer in (ours, stock)]
    torch.testing.assert_close(*logits, atol=2e-3, rtol=0)


def test_training_in_bf16_does_not_blur_the_check_of_the_stock_class(encoder, tmp_path):
    out = train(
        "auto", reviews(20), tmp_path / "m", encoder=encoder()[0], size="tiny", set={"max_steps": 1, "bf16": True}
    )
    assert load_model(out)[0].config.model_type == "bert"


def late_verdicts(count, seed):
    return [row | {"text": "the film was " * 9 + row["text"]} for row in reviews(count, seed)]


@pytest.fixture
def windowed(encoder, tmp_path):
    folder, _ = encoder(pooling={"pooling_mode": "mean"}, max_length=12)
    settings = {"max_steps": 40, "learning_rate": 3e-3, "freeze_embeddings": False, "bf16": False}
    return train("auto", late_verdicts(60, 0), tmp_path / "m", encoder=folder, size="tiny", set=settings)


@pytest.mark.slow
def test_a_long_text_is_read_whole_and_the_pipeline_and_the_export_agree(windowed, tmp_path, caplog):
    test = late_verdicts(30, 1)
    assert evaluate(windowed, test)["accuracy"] > 0.8
    assert "were cut" not in caplog.text
    texts = [test[0]["text"], "film", test[1]["text"] * 5]
    expected = [row["score"] for row in predict(windowed, texts=texts)]
    block = "import sys; sys.modules['hf_pretrain'] = None; "
    code = f"from transformers import pipeline; p = pipeline(model={str(windowed)!r}, trust_remote_code=True, "
    code += f"task='text-classification'); print([row['score'] for row in p({texts!r})])"
    assert json.loads(python("-c", block + code)) == pytest.approx(expected, abs=1e-4)
    assert exported_scores(windowed, [{"text": text} for text in texts], tmp_path) == pytest.approx(expected, abs=1e-4)


def exported_scores(model, rows, tmp_path):
    folder = hf_pretrain.export(model, "onnx", tmp_path / "onnx")
    code = f"import sys; sys.path.insert(0, {str(folder)!r}); from predict import Predictor; "
    code += f"print([row['score'] for row in Predictor({str(folder)!r})({rows!r})])"
    return json.loads(python("-c", code))


def test_our_head_can_be_trained_again_for_other_labels_and_be_the_encoder(windowed, tmp_path):
    renamed = [[row | {"label": row["label"][0]} for row in late_verdicts(40, seed)] for seed in (4, 5)]
    again = train(windowed, renamed[0], tmp_path / "again", set={"max_steps": 2})
    as_encoder = train("auto", renamed[0], tmp_path / "auto", encoder=windowed, **FROZEN)
    assert min(evaluate(model, renamed[1])["accuracy"] for model in (again, as_encoder)) > 0.8
    assert np.load(hf_pretrain.embed(windowed, texts=["film"], out=tmp_path / "v.npy")).shape == (1, 16)


def test_a_stock_classifier_of_autos_is_read_below_its_pooling_layer(encoder, tmp_path):
    folder, _ = encoder()
    out = train("auto", reviews(20), tmp_path / "m", encoder=folder, **FROZEN)
    torch.testing.assert_close(embeddings(out, TEXTS), embeddings(folder, TEXTS))


def test_max_length_cuts_texts_and_keeps_the_stock_class(encoder, tmp_path, caplog):
    folder, _ = encoder(pooling={"pooling_mode": "mean"}, max_length=12)
    settings = FROZEN["set"] | {"max_length": 10}
    out = train("auto", late_verdicts(20, 0), tmp_path / "m", encoder=folder, size="tiny", set=settings)
    assert load_model(out)[0].config.model_type == "bert"
    assert "20 text(s) were cut to 10 tokens" in caplog.text


@pytest.mark.slow
def test_pairs_are_embedded_one_by_one(encoder, tmp_path):
    def pairs(seed):
        texts = [row["text"] for row in reviews(61, seed)]
        rows = [{"text": text, "text_pair": texts[n + n % 2]} for n, text in enumerate(texts[:-1])]
        return [row | {"label": "same" if row["text"] == row["text_pair"] else "other"} for row in rows]

    folder, _ = encoder()
    out = train("auto", pairs(0), tmp_path / "m", unlabeled=pairs(1), encoder=folder, **FROZEN)
    assert evaluate(out, pairs(2))["accuracy"] > 0.9
    model, tokenizer = load_model(out)
    both = model.embed(**tokenizer(TEXTS[0], TEXTS[-1], return_tensors="pt"))
    torch.testing.assert_close(both, embeddings(folder, [TEXTS[0], TEXTS[-1]]).reshape(1, -1))
    rows = [{"text": row["text"], "text_pair": row["text_pair"]} for row in pairs(3)[:4]]
    assert exported_scores(out, rows, tmp_path) == pytest.approx([row["score"] for row in predict(out, rows)], abs=1e-4)


def test_a_regressor_is_fine_tuned_and_saved_in_the_users_units(encoder, tmp_path):
    rows = [[row | {"score": 1000 + 50 * row["score"]} for row in ratings(80, seed)] for seed in (0, 1)]
    settings = {"max_steps": 40, "learning_rate": 3e-3, "freeze_embeddings": False, "bf16": False}
    out = train("auto", rows[0], tmp_path / "m", task="regression", encoder=encoder()[0], size="tiny", set=settings)
    scores = evaluate(out, rows[1])
    assert scores["pearson"] > 0.7
    assert scores["mae"] < 0.7 * np.std([row["score"] for row in rows[1]])
