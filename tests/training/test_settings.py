"""Settings reach the stages that read them, and the others are named."""

import re
import sys
from dataclasses import fields

import pytest
import torch
from toy import TOY_TASKS, assert_same_weights, reviews
from transformers import Trainer, TrainerCallback

import hf_pretrain
from hf_pretrain import InputError
from hf_pretrain.base.configuration_base import EncoderConfig
from hf_pretrain.hub.loading import load_model
from hf_pretrain.models.registry import METHODS
from hf_pretrain.tasks.lookup import trained_task
from hf_pretrain.training import request
from hf_pretrain.training.overrides import Overrides


def unread(caplog):
    return re.findall(r"No stage of this run reads the setting (\S+),", caplog.text)


@pytest.mark.parametrize(
    ("name", "task", "raw", "key", "value"),
    [
        ("cvt", "classification", True, "classifier_dropout", 0.9),
        ("cvt", "classification", False, "cross_view_weight", 0.3),
        ("cvt", "parsing", True, "label_smoothing_factor", 0.1),
        ("bert", "classification", False, "linear_probe", True),
        ("bert", "classification", False, "lowercase", False),
        ("word2vec", "classification", False, "window", 3),
        ("word2vec", "classification", True, "pretrain.weight_decay", 0.1),
        ("word2vec", "classification", True, "tagger_dropout", 0.1),
        ("word2vec", "classification", True, "phrases", "100"),
        ("gpt", "classification", False, "score_scale", 2.0),
        ("ulmfit", "tagging", True, "pretrain.phrases", "100"),
        ("word2vec", "classification", False, "classifier_threshold", 0.9),
        ("word2vec", "classification", False, "classifier_hidden_dropout", 0.9),
        ("ulmfit", "tagging", False, "cut_fraction", 0.2),
        ("ulmfit", "tagging", False, "self_training_rounds", 2),
    ],
)
def test_a_setting_that_no_stage_reads_is_named_and_left_off_the_card(
    name, task, raw, key, value, tiny_bert, tmp_path, caplog
):
    start, settings = tiny_bert if name == "bert" else name, {key: value, "max_steps": 1, "adam_beta1": 0.8}
    options = {"task": task, "unlabeled": reviews(9) if raw else None, "size": "tiny", "set": settings}
    card = (hf_pretrain.train(start, TOY_TASKS[task][1](9), tmp_path, **options) / "README.md").read_text()
    assert (unread(caplog), f" {key.removeprefix('pretrain.')} |" in card, "adam_beta1 | 0.8" in card) == (
        [key],
        False,
        True,
    )


def test_a_setting_that_any_stage_reads_is_not_named(tmp_path, caplog):
    settings = {"softmax_samples": 9, "pretrain.max_pooled_tokens": 99, "min_count": 2, "threads": 1, "use_cpu": True}
    hf_pretrain.train("ulmfit", reviews(9), tmp_path, unlabeled=reviews(9), set=settings, dry_run=True)
    hf_pretrain.pretrain("ulmfit", reviews(9), tmp_path, set={"vector_epochs": 0}, dry_run=True)
    assert unread(caplog) == []


def test_a_pre_training_setting_that_the_next_stages_preset_replaces_is_named(tmp_path, caplog):
    settings = {"pretrain.classifier_dropout": 0.3}
    hf_pretrain.train("ulmfit", reviews(9), tmp_path, unlabeled=reviews(9), set=settings, dry_run=True)
    assert unread(caplog) == ["pretrain.classifier_dropout"]


def test_label_smoothing_leaves_label_gain_unread(tmp_path, caplog):
    settings = {"label_gain": True, "classifier_pooling": "last", "label_smoothing_factor": 0.1}
    hf_pretrain.train("lm-lstm", reviews(9), tmp_path, set=settings, dry_run=True)
    assert unread(caplog) == ["label_gain"]


@pytest.mark.parametrize(
    ("name", "task"),
    [(name, task) for name, one in METHODS.items() for task in (*[None] * bool(one.pretraining), *one.tasks)],
)
def test_no_field_that_a_model_reads_is_declared_unread(name, task, saved, monkeypatch):
    """Against a record of what the model's own code asks of its config."""

    def recording(config, field):
        read.update(
            [field]
            * ("hf_pretrain" in (caller := sys._getframe(1).f_code.co_filename) and "configuration" not in caller)
        )
        return object.__getattribute__(config, field)

    (model, tokenizer), method, read = load_model(saved(name, task), "cpu"), METHODS[name], set()
    readers = map(type, trained_task(model.config).single_tasks()) if task else [method.pretraining]
    declared, batch = method.unread_fields(readers), tokenizer(["a b"], ["c"], return_tensors="pt")
    batch = {key: value[:, None] if task == "multiple-choice" else value for key, value in batch.items()}
    labels = torch.zeros_like(
        batch["input_ids"][:, 0].flatten()[:1]
        if task in ("classification", "regression", "similarity", "multiple-choice")
        else batch["input_ids"]
    )
    labels = torch.zeros(1, model.config.num_labels) if task == "multi-label" else labels
    labels = batch["input_ids"] if not task and method.pretraining.head == "ForPreTraining" else labels
    monkeypatch.setattr(EncoderConfig, "__getattribute__", recording)
    type(model)(model.config).train()(**batch, labels=labels, task="parsing", raw_batch=batch)
    assert "hidden_size" in read or "embedding_size" in read
    assert read & declared == set()
    assert declared < {field.name for field in fields(model.config)}


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("max_steps", "1e3", 1000),
        ("learning_rate", "1e-4", 1e-4),
        ("warmup_steps", "100", 100),
        ("phrases", "200,100", [200, 100]),
        ("phrases", "200", [200]),
        ("phrases", 200, [200]),
        ("phrases", "[]", []),
        ("filters", "[[1, 4], [2, 8]]", [[1, 4], [2, 8]]),
        ("cell_clip", "None", None),
        ("cell_clip", "null", None),
        ("bf16", "true", True),
        ("run_name", "12", "12"),
        ("optim_args", "momentum=0.9", "momentum=0.9"),
        ("dtype", "float32", "float32"),
    ],
)
def test_text_becomes_the_fields_type(key, text, value):
    typed = Overrides.parse({key: text}, hf_pretrain.ElmoConfig).main[key]
    assert (list(typed) if isinstance(value, list) else typed) == value


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("highways", "true", "a whole number"),
        ("highways", 1.5, "a whole number"),
        ("bf16", "maybe", "true or false"),
        ("threads", "0", "greater than 0"),
        ("self_training_share", 2, "less than or equal to 1"),
        ("filters", "wide", "a valid list"),
    ],
)
def test_a_wrong_value_is_explained(key, value, message):
    with pytest.raises(InputError, match=f"{key} must be {message}, not {value!r}"):
        Overrides.parse({key: value}, hf_pretrain.ElmoConfig)


@pytest.mark.parametrize("options", [{"device": "cpu"}, {"set": {"use_cpu": True}}])
def test_the_device_holds_for_every_stage_and_each_builds_one_trainer(options, tmp_path, monkeypatch):
    def recording(self, model, arguments, *args, **kwargs):
        built.append(arguments.use_cpu)
        build(self, model, arguments, *args, **kwargs)

    built, build = [], Trainer.__init__
    monkeypatch.setattr(Trainer, "__init__", recording)
    monkeypatch.setattr(request, "pick_device", lambda device: device or "cuda")
    options = options | {"set": options.get("set", {}) | {"pretrain.vector_epochs": 1}}
    hf_pretrain.train("lm-lstm", reviews(9), tmp_path, unlabeled=reviews(9), size="tiny", minutes=0.01, **options)
    assert built == [True] * 3


def test_a_dry_run_shows_the_data_the_stages_and_the_settings(tmp_path, capsys):
    options = {"unlabeled": ["a film", "", "a song"], "validation": 0.25, "set": {"pretrain.learning_rate": "1e-2"}}
    hf_pretrain.train("ulmfit", reviews(40), tmp_path / "m", dry_run=True, **options)
    printed = capsys.readouterr().out
    assert re.search(
        r"30 labelled examples.*2 labels: '...' 15.*Held out: 10.*2 raw texts, such as 'a film'", printed, re.S
    )
    assert re.findall(r"Stage \d: (.*)", printed) == [
        "word vectors (word2vec)",
        "pre-training (ulmfit)",
        "fine-tuning (ulmfit)",
    ]
    assert re.findall(r"learning_rate +(.*)", printed) == ["0.025", "0.01  set", "0.0005"]
    assert re.findall(r"(?m)(\w+) +\S+ +set$", printed) == ["learning_rate"]
    assert list(tmp_path.iterdir()) == []


def test_callbacks_join_the_stage_on_labels_and_not_its_timing(tmp_path):
    class Count(TrainerCallback):
        def on_step_end(self, args, state, control, model, **kwargs):
            seen.append(type(model).__name__)

    seen, options = [], {"size": "tiny", "minutes": 1, "set": {"max_steps": 4, "pretrain.max_steps": 2}}
    hf_pretrain.train("gpt", reviews(9), tmp_path, unlabeled=reviews(9), callbacks=[Count()], **options)
    assert seen == ["Gpt1ForSequenceClassification"] * 4


def test_a_callback_of_a_kind_that_the_preset_has_takes_its_place(saved, tmp_path):
    options = {"size": "tiny", "set": {"max_steps": 3, "discriminative_factor": 2.0}}
    own = hf_pretrain.train(
        saved("ulmfit"), reviews(9), tmp_path / "a", callbacks=[hf_pretrain.DiscriminativeLRCallback(5)], **options
    )
    options["set"]["discriminative_factor"] = 5
    assert_same_weights(
        *(
            load_model(one)[0]
            for one in (own, hf_pretrain.train(saved("ulmfit"), reviews(9), tmp_path / "b", **options))
        )
    )
    assert "discriminative_factor" not in (own / "README.md").read_text()
    trainer = hf_pretrain.make_trainer(*load_model(own), reviews(9), out=tmp_path / "c", **options)
    trainer.add_callback(hf_pretrain.DiscriminativeLRCallback())
    with pytest.raises(InputError, match="two DiscriminativeLRCallbacks"):
        trainer.train()


def test_a_callback_that_is_given_as_a_class_also_takes_the_presets_place(saved, tmp_path):
    def trained(name, callback):
        options = {"size": "tiny", "set": {"max_steps": 3}, "callbacks": [callback]}
        return load_model(hf_pretrain.train(saved("ulmfit"), reviews(9), tmp_path / name, **options))[0]

    callback_class = hf_pretrain.DiscriminativeLRCallback
    assert_same_weights(trained("class", callback_class), trained("instance", callback_class()))
