"""The suite that every method inherits."""

import copy
import json
import shutil
import signal

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from toy import TOY_TASKS, assert_same_weights, reviews, split_rows, synonyms
from transformers import AutoConfig, AutoTokenizer, Trainer, TrainingArguments, pipeline

import hf_pretrain
from hf_pretrain import InputError
from hf_pretrain.base.bundling import AUTO_CLASSES
from hf_pretrain.base.tokenization_base import WordTokenizer, encodable
from hf_pretrain.data.encoding import Encoder
from hf_pretrain.hub.loading import load_model
from hf_pretrain.models.registry import METHODS
from hf_pretrain.runs.guards import ProgressBar
from hf_pretrain.training.overrides import Overrides
from hf_pretrain.training.settings import SIZES

TEXTS = ["The film was great and fine , we adored it", "dull", "", "we hated the unheard-of Song !"]
tasks = pytest.mark.parametrize("task", ["classification", "tagging"])
stages = pytest.mark.parametrize("task", [None, "classification", "tagging"])
every_task = pytest.mark.parametrize(
    ("name", "task"), [(name, task) for name in METHODS for task in METHODS[name].tasks]
)
pretraining = pytest.mark.usefixtures("pretrainable")
PIECES = [*" \n\x1f'!3._好", "so", "So", "NO", "  ", "n't", "<br />", "<unk>", "<pad>", "xxrep 3 ", " so so"]
texts = st.lists(st.sampled_from(PIECES) | st.text(st.characters(), max_size=3), max_size=14).map("".join)


def cpu_model(folder):
    model, tokenizer = load_model(folder)
    return model.cpu(), tokenizer


@every_task
def test_learns_the_task(name, task, saved):
    metric, unseen = TOY_TASKS[task][2], split_rows(task)[1]
    assert len(unseen) > 30
    assert hf_pretrain.evaluate(saved(name, task), unseen)[metric] > (95 if metric == "bleu" else 0.95)


@pytest.mark.slow
def test_raw_text_teaches_words_that_the_labels_lack(method, tmp_path):
    (rows, raw, test), scores = synonyms(), []
    stage = "pretrain." if method.pretraining else ""
    for out, options in (("scratch", {}), ("raw", {"unlabeled": raw, "set": {f"{stage}max_steps": 200, "threads": 1}})):
        scores.append(
            hf_pretrain.evaluate(hf_pretrain.train(method.name, rows, tmp_path / out, size="tiny", **options), test)[
                "accuracy"
            ]
        )
    assert scores[0] < 0.7 < 0.85 < scores[1]


@every_task
def test_a_task_model_trains_on_under_bf16_and_keeps_its_head(name, task, saved, tmp_path, caplog):
    argument, data, measure = TOY_TASKS[task]
    settings = {"max_steps": 2, "bf16": True, "learning_rate": 1e-4}
    out = hf_pretrain.train(saved(name, task), data(60), tmp_path, task=argument, size="tiny", set=settings)
    assert "head is newly initialised" not in caplog.text
    assert hf_pretrain.evaluate(out, data(60, seed=1))[measure] > (90 if measure == "bleu" else 0.9)


@pytest.mark.slow
def test_learns_from_raw_text_under_bf16(method, tmp_path):
    settings = {"bf16": True, "max_steps": 30}
    early = {f"pretrain.{key}": value for key, value in settings.items()} if method.pretraining else {}
    out = hf_pretrain.train(
        method.name, reviews(40), tmp_path, unlabeled=reviews(99, 1), size="tiny", set=settings | early
    )
    losses = [entry["loss"] for entry in next(iter(json.loads((out / "training_log.json").read_text()).values()))[:-1]]
    assert np.mean(losses[-5:]) < 0.95 * np.mean(losses[:3])


@pretraining
def test_pretraining_lowers_the_loss(method, saved):
    log = json.loads((saved(method.name) / "training_log.json").read_text())["pre-training"]
    losses = [entry["loss"] for entry in log if "loss" in entry]
    assert np.mean(losses[-3:]) < 0.8 * losses[0]


@stages
def test_survives_saving_again(method, task, saved, tmp_path):
    model, tokenizer = cpu_model(saved(method.name, task))
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    again, tokenizer_again = cpu_model(tmp_path)
    assert type(again) is type(model) is getattr(hf_pretrain, type(model).__name__)
    assert_same_weights(model, again)
    assert tokenizer_again(TEXTS) == tokenizer(TEXTS)
    assert {file.suffix for file in saved(method.name, task).iterdir()} == {".json", ".safetensors", ".py", ".md"}


@pytest.mark.parametrize("suffix", AUTO_CLASSES)
def test_pretrained_model_loads_into_every_head(method, suffix, saved):
    head = method.models.get(suffix)
    if head is None:
        pytest.skip("the method has no such head")
    pretrained = cpu_model(saved(method.name))[0]
    torch.manual_seed(0)
    model = getattr(transformers, AUTO_CLASSES[suffix]).from_pretrained(saved(method.name))
    assert type(model) is head
    assert_same_weights(model.base_model, pretrained.base_model)
    fresh = head(model.config).state_dict()
    for name, value in model.state_dict().items():
        if (
            suffix != "Model"
            and value.numel() > 2
            and name not in pretrained.state_dict()
            and not hasattr(model, "start_head")
        ):
            # Constants equal those of a new model, and random weights have its spread.
            spread = float(fresh[name].float().std(correction=0))
            assert float(value.float().std(correction=0)) == pytest.approx(spread, rel=0.5), name
            assert float(value.float().mean()) == pytest.approx(float(fresh[name].float().mean()), abs=2 * spread), name


@tasks
@pytest.mark.parametrize("side", ["left", "right"])
def test_padding_and_batch_mates_change_nothing(method, task, side, saved):
    model, tokenizer = cpu_model(saved(method.name, task))
    batch = tokenizer(TEXTS, padding=True, padding_side=side, return_tensors="pt")
    for text, logits, mask in zip(TEXTS, model(**batch).logits, batch["attention_mask"].bool(), strict=True):
        alone = model(**tokenizer(text, return_tensors="pt")).logits[0]
        torch.testing.assert_close(logits[mask] if task == "tagging" else logits, alone, atol=1e-4, rtol=1e-4)


@stages
def test_every_parameter_gets_a_gradient(method, task, saved):
    task = task or (None if method.pretraining else "tagging")
    model, tokenizer = cpu_model(saved(method.name, task))
    batch = tokenizer(TEXTS, padding=True, return_tensors="pt")
    labels = {
        None: batch["input_ids"],
        "classification": torch.tensor([0, 1, 0, 1]),
        "tagging": batch["attention_mask"],
    }
    model.train()(**batch, labels=labels[task], raw_batch=batch).loss.backward()
    frozen = "model." if task and getattr(model.config, "freeze_bilm", False) else "model.task_embeddings"
    gradients = {name: value.grad for name, value in model.named_parameters() if not name.startswith(frozen)}
    assert [name for name, gradient in gradients.items() if gradient is None or not gradient.any()] == []
    assert all(gradient.isfinite().all() for gradient in gradients.values())
    assert_same_weights(copy.deepcopy(model), model)


@pretraining
def test_pretrains_on_the_stock_trainer_and_accumulation_keeps_the_loss(method, saved, tmp_path):
    losses = []
    for batch_size, accumulation in ((64, 1), (16, 4)):
        model, tokenizer = cpu_model(saved(method.name))
        arguments = TrainingArguments(
            tmp_path, per_device_train_batch_size=batch_size, gradient_accumulation_steps=accumulation, max_steps=2
        )
        collator = transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False)
        trainer = Trainer(model, arguments, collator, [tokenizer(row["text"]) for row in reviews(128)])
        losses.append(trainer.train().training_loss)
    assert 0 < trainer.evaluate(trainer.train_dataset)["eval_loss"] < 5
    assert 0.5 < losses[1] / losses[0] < 2  # Wrong scaling would make it 4 or a quarter.


def test_pipelines_agree_with_the_commands(method, saved, tmp_path):
    classifier, tagger = saved(method.name, "classification"), saved(method.name, "tagging")
    for ours, theirs in zip(
        hf_pretrain.predict(classifier, TEXTS), pipeline("text-classification", classifier)(TEXTS), strict=True
    ):
        assert (ours["label"], ours["score"]) == (theirs["label"], pytest.approx(theirs["score"], abs=1e-4))

    text = "The film was great , we adored it"
    (span,) = pipeline("token-classification", tagger, aggregation_strategy="simple")(text)
    assert (span["entity_group"], text[span["start"] : span["end"]]) == ("THING", "The film")
    (result,) = hf_pretrain.predict(tagger, [text])
    assert (result["tokens"], result["tags"][:3]) == (text.split(), ["B-THING", "I-THING", "O"])

    features = pipeline("feature-extraction", saved(method.name))(text)[0]
    written = np.load(hf_pretrain.embed(saved(method.name), [text, ""], tmp_path / "vectors.npy"))
    assert written.shape == (2, len(features[0]))
    np.testing.assert_allclose(written[0], np.mean(features, 0), atol=1e-5)


def test_works_in_sentence_transformers(method, saved, tmp_path):
    from sentence_transformers import SentenceTransformer

    expected = np.load(hf_pretrain.embed(saved(method.name), TEXTS[:2], tmp_path / "vectors.npy"))
    model = SentenceTransformer(str(saved(method.name)))
    if method.pretraining and method.pretraining.head == "ForCausalLM":
        # It pools a causal model's last token by default.
        states = model.encode(TEXTS[0], output_value="token_embeddings")
        np.testing.assert_allclose(states.mean(0).cpu(), expected[0], atol=1e-5)
    else:
        np.testing.assert_allclose(model.encode(TEXTS[:2]), expected, atol=1e-5)


def test_tokenizer_loses_no_text_and_its_shortcuts_are_exact(method, saved):
    tokenizer = AutoTokenizer.from_pretrained(saved(method.name), split_special_tokens=True)
    encoder = Encoder(AutoTokenizer.from_pretrained(saved(method.name)))
    split, backend = tokenizer.word_splitter(), tokenizer.backend_tokenizer

    @given(texts)
    def check(text):
        assert encoder.texts([{"text": text}])[0].inputs["input_ids"] == tokenizer(text)["input_ids"]
        normalized = backend.normalizer.normalize_str(encodable(text))
        words = [word for word, _ in backend.pre_tokenizer.pre_tokenize_str(normalized)]
        assert [word for chunk in tokenizer.split_chunks(text) for word in split(chunk)] == words
        if isinstance(tokenizer, WordTokenizer):
            assert "".join(words) == "".join(normalized.split())
        else:
            assert tokenizer.decode(tokenizer(text)["input_ids"]).removeprefix(" ") == normalized.removeprefix(" ")
        if text.strip():
            assert (
                hf_pretrain.Corpus.from_texts([text], tokenizer).read(0, 999)[:-1].tolist()
                == tokenizer(text, add_special_tokens=False)["input_ids"]
            )
        assert "".join(encoder.sentences([{"text": encodable(text)}])[0].words) == "".join(encodable(text).split())
        assert tokenizer.pad_token_id not in tokenizer(text)["input_ids"]

    check()


@pretraining
def test_continues_with_new_words(method, saved, tmp_path):
    old, old_tokenizer = cpu_model(saved(method.name))
    text = ["zebra was great"] * 50
    grown, tokenizer = cpu_model(
        hf_pretrain.pretrain(saved(method.name), text, tmp_path, size="tiny", set={"max_steps": 0})
    )
    new = ["zebra"] if isinstance(tokenizer, WordTokenizer) else []
    assert tokenizer.words == [*old_tokenizer.words, *new]
    assert tokenizer.decode(tokenizer("zebra")["input_ids"], skip_special_tokens=True).strip() == "zebra"
    tables = [(model.get_input_embeddings() or model.get_output_embeddings()).weight for model in (grown, old)]
    assert torch.equal(tables[0][: len(tables[1])], tables[1])


@pretraining
def test_resize_token_embeddings(method, saved, tmp_path):
    model, tokenizer = cpu_model(saved(method.name))
    if model.get_input_embeddings() is None:
        pytest.skip("the method has no embedding matrix")
    tokenizer.add_tokens(["zebra"])
    model.resize_token_embeddings(len(tokenizer))
    resized = copy.deepcopy(model)
    model.post_init()
    assert_same_weights(model, resized)
    batch = tokenizer("the zebra was great", return_tensors="pt")
    model.train()(**batch, labels=batch["input_ids"]).loss.backward()
    assert model.get_input_embeddings().weight.grad[-1].any()
    model.save_pretrained(tmp_path)
    assert_same_weights(type(model).from_pretrained(tmp_path), model)


def test_starts_from_vectors(method, saved, tmp_path):
    if not issubclass(method.tokenizer_class, WordTokenizer):
        pytest.skip("the method has no embedding matrix")
    vectors = hf_pretrain.WordVectors.from_pretrained(saved("word2vec"))
    out = hf_pretrain.train(method.name, reviews(20), tmp_path, vectors=saved("word2vec"), set={"max_steps": 0})
    assert torch.equal(hf_pretrain.WordVectors.from_pretrained(out)["great"], vectors["great"])


@pytest.mark.parametrize("command", ["pretrain", "train"])
@pytest.mark.parametrize("stop", [3, 9])
def test_ctrl_c_saves_and_resuming_gives_the_same_weights(method, command, stop, saved, tmp_path, monkeypatch):
    def run(out, **options):
        settings = {"max_steps": 12, "threads": 1, "per_device_train_batch_size": 8 if command == "train" else 2}
        start = saved(method.name) if command == "train" else method.name
        if method.pretraining is None:
            options["unlabeled"] = reviews(70, seed=1) if command == "pretrain" else None
            return hf_pretrain.train(method.name, reviews(50), tmp_path / out, size="tiny", set=settings, **options)
        return getattr(hf_pretrain, command)(start, reviews(50), tmp_path / out, size="tiny", set=settings, **options)

    def press_ctrl_c(self, args, state, control, **kwargs):
        if state.global_step == stop:
            signal.raise_signal(signal.SIGINT)

    whole = run("whole")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ProgressBar, "on_step_end", press_ctrl_c)
        run("broken")
    with pytest.raises(InputError, match="unfinished run"):
        run("broken")
    # A later checkpoint whose writing was cut short.
    (stage,) = (tmp_path / "broken" / "checkpoints").glob("*ing")
    (stage / "checkpoint-11").mkdir()
    assert_same_weights(cpu_model(run("broken", resume=True))[0], cpu_model(whole)[0])


def test_newer_format_is_refused(method, saved, tmp_path):
    config = shutil.copytree(saved(method.name), tmp_path / "model") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"format_version": 99}))
    with pytest.raises(ValueError, match="format_version 99"):
        AutoConfig.from_pretrained(config.parent)


@pytest.mark.parametrize("size", SIZES)
def test_presets_hold_only_real_settings(method, size):
    tasks, *layers = method.presets[size]
    assert tasks.keys() == method.presets["small"].tasks.keys()
    for layer in [*layers, *(layer for task in tasks.values() for layer in task)]:
        assert Overrides.parse(layer, method.config_class).main == layer
