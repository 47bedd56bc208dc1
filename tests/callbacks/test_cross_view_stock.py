"""`CrossViewCallback` on transformers' own classifiers and taggers."""

import copy
import shutil
import sys
from pathlib import Path

import pytest
import torch
import transformers
from accelerate import Accelerator
from datasets import Dataset
from peft import LoraConfig, PromptTuningConfig, get_peft_model
from torch.nn import functional as F
from torch.utils.data import DataLoader
from toy import assert_same_weights, reviews, tagged_sentences, two_processes
from transformers import (
    AutoModelForSequenceClassification,
    AutoModelForTokenClassification,
    AutoTokenizer,
    DataCollatorForTokenClassification,
    DataCollatorWithPadding,
    Trainer,
    TrainingArguments,
)

import hf_pretrain
from hf_pretrain import CrossViewCallback, InputError
from hf_pretrain.callbacks.views.lessons import Lessons

KINDS = ["classes", "tags"]
TAGS = ["O", "B-THING", "I-THING"]
RAW = [row["text"] for row in reviews(40, seed=5)]
SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
ARCHITECTURES = {
    "bert": SIZES,
    "roberta": SIZES,
    "distilbert": {"dim": 32, "n_layers": 2, "n_heads": 2, "hidden_dim": 32},
    "deberta-v2": SIZES,
    "modernbert": SIZES | dict.fromkeys(["bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"], 2),
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 2},
    "qwen3": SIZES | {"num_key_value_heads": 2, "head_dim": 16},
    "t5": {"d_model": 32, "num_layers": 2, "num_heads": 2, "d_kv": 16, "d_ff": 32, "decoder_start_token_id": 0},
}
QUIET = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}


class Setting:
    """A tiny model with its labelled rows and their collator."""

    def __init__(self, folder, kind, architecture="bert", **fields):
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        if architecture not in ("bert", "deberta-v2"):
            self.tokenizer.model_input_names = ["input_ids", "attention_mask"]
        fields = {"vocab_size": len(self.tokenizer), "pad_token_id": 0, "eos_token_id": 3} | fields
        if kind == "tags":
            fields["id2label"] = dict(enumerate(TAGS))
            auto_class = AutoModelForTokenClassification
            self.collator = DataCollatorForTokenClassification(self.tokenizer)
            self.rows = [self.tagged(row) for row in tagged_sentences(24)]
        else:
            auto_class = AutoModelForSequenceClassification
            self.collator = DataCollatorWithPadding(self.tokenizer)
            self.rows = [self.classified(row) for row in reviews(24)]
        torch.manual_seed(0)
        self.model = auto_class.from_config(
            transformers.AutoConfig.for_model(architecture, **ARCHITECTURES[architecture] | fields)
        )

    def classified(self, row):
        return dict(self.tokenizer(row["text"]), label=int(row["label"] == "pos"))

    def tagged(self, row):
        inputs = self.tokenizer(row["tokens"], is_split_into_words=True)
        return dict(inputs, labels=[-100, *map(TAGS.index, row["tags"]), -100])

    def trainer(self, folder, callbacks, **arguments):
        defaults = {"max_steps": 6, "per_device_train_batch_size": 4, "learning_rate": 3e-3, "logging_steps": 1}
        arguments = TrainingArguments(folder, use_cpu=True, disable_tqdm=True, **defaults | arguments)
        model = copy.deepcopy(self.model)
        return Trainer(model, arguments, self.collator, self.rows, self.rows, self.tokenizer, callbacks=callbacks)

    def trained(self, folder, callbacks, **arguments):
        trainer = self.trainer(folder, callbacks, **arguments)
        trainer.train()
        return trainer


def flat(model):
    return torch.cat([value.detach().flatten() for value in model.parameters()])


def logged(trainer, name):
    return [entry[name] for entry in trainer.state.log_history if name in entry]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_any_architecture_learns_from_the_raw_text_and_stays_what_it_was(architecture, kind, tiny_bert, tmp_path):
    setting = Setting(tiny_bert, kind, architecture)
    plain = setting.trained(tmp_path, [], max_steps=3)
    joint = setting.trained(tmp_path, [CrossViewCallback(RAW, delay=0)], max_steps=3)
    assert min(logged(joint, "cross_view_loss")) > 0
    assert (flat(joint.model) - flat(plain.model)).abs().max() > 1e-4
    assert joint.model.state_dict().keys() == setting.model.state_dict().keys()
    assert joint.model.config.to_dict() == plain.model.config.to_dict()
    assert not joint.model._forward_hooks


@pytest.mark.parametrize("kind", KINDS)
def test_the_teacher_reads_whole_texts_without_dropout_or_gradient_and_the_student_less(kind, tiny_bert, tmp_path):
    setting = Setting(tiny_bert, kind)
    text = "the film was great and lovely , we adored it"
    whole = setting.tokenizer(text)["input_ids"]
    trainer = setting.trainer(tmp_path, [CrossViewCallback([text], delay=0)], max_steps=12)
    seen = {}

    def record(model, args, kwargs):
        if "labels" not in kwargs:
            modes = (model.dropout.training, torch.is_grad_enabled())
            seen.setdefault(modes, []).extend(kwargs["input_ids"].tolist())

    trainer.model.register_forward_pre_hook(record, with_kwargs=True)
    trainer.train()
    assert seen.keys() == {(False, False), (True, True)}
    assert whole in seen[False, False]
    views = seen[True, True]
    assert len(views) == 12
    assert sum(view != whole for view in views) >= (8 if kind == "classes" else 3)
    assert {(view[0], view[-1]) for view in views} == {(whole[0], whole[-1])}


class Dictated(CrossViewCallback):
    """Its teacher gives every text or word these logits."""

    def __init__(self, logits, weight=1.0):
        super().__init__(["great"], delay=0)
        self.lesson = (torch.tensor([logits]), weight)

    def teach(self, teaching, passages):
        logits, weight = self.lesson
        return Lessons(passages, [logits], weight)


def test_a_step_descends_the_labels_loss_plus_the_weighted_divergence(tiny_bert, tmp_path):
    setting = Setting(tiny_bert, "classes", **QUIET)
    expected = copy.deepcopy(setting.model)
    # A text of one word has only one view.
    student = expected(**setting.tokenizer("great", return_tensors="pt")).logits[0]
    # In a batch of one, the model's own logits have no say, and the teacher's are sharpened.
    target = (3 * 1.7 * torch.tensor([-2.0, 1.0])).softmax(0)
    divergence = (target * (target.log() - student.log_softmax(0))).sum()
    supervised = expected(**setting.collator(setting.rows)).loss
    (supervised + 0.25 * divergence).backward()
    torch.optim.SGD(expected.parameters(), 0.1).step()

    arguments = {"optim": "sgd", "learning_rate": 0.1, "max_grad_norm": 0, "per_device_train_batch_size": 24}
    trainer = setting.trained(tmp_path, [Dictated([-2.0, 1.0], 0.25)], max_steps=1, **arguments)
    torch.testing.assert_close(flat(trainer.model), flat(expected))
    assert logged(trainer, "cross_view_loss") == pytest.approx([divergence.item()])
    assert logged(trainer, "supervised_loss") == pytest.approx([supervised.item()])


def mean_loss(outputs, labels, num_items_in_batch):
    return F.cross_entropy(outputs["logits"], labels, reduction="sum") / num_items_in_batch


@pytest.mark.parametrize("how", ["smoothing", "function"])
def test_the_term_keeps_its_share_when_trainer_makes_the_loss_under_accumulation(how, tiny_bert, tmp_path):
    setting = Setting(tiny_bert, "classes", **QUIET)
    plain = {"optim": "sgd", "learning_rate": 0.5, "max_grad_norm": 0, "max_steps": 2}
    expected = setting.trained(tmp_path, [Dictated([-9.0, 9.0])], per_device_train_batch_size=24, **plain)
    plain |= {"per_device_train_batch_size": 8, "gradient_accumulation_steps": 3}
    trainer = setting.trainer(
        tmp_path, [Dictated([-9.0, 9.0])], label_smoothing_factor=1e-7 if how == "smoothing" else 0, **plain
    )
    trainer.compute_loss_func = mean_loss if how == "function" else None
    trainer.train()
    torch.testing.assert_close(flat(trainer.model), flat(expected.model), atol=1e-5, rtol=0)


@pytest.mark.parametrize("kind", KINDS)
def test_a_teacher_that_only_guesses_is_left_out_and_the_run_is_the_plain_one(kind, tiny_bert, tmp_path, caplog):
    setting = Setting(tiny_bert, kind)
    # One text with every label in turn leaves nothing to learn.
    if kind == "classes":
        setting.rows = [setting.rows[0] | {"label": index % 2} for index in range(24)]
    else:
        setting.rows = [setting.tagged({"tokens": ["it"], "tags": [TAGS[index % 3 == 0]]}) for index in range(24)]
    joint = setting.trained(tmp_path, [CrossViewCallback(RAW)])
    assert_same_weights(joint.model, setting.trained(tmp_path, []).model)
    assert "learns from the labels alone" in caplog.text
    assert set(logged(joint, "cross_view_weight")) == {0}


def test_the_labelled_batches_get_the_dropout_of_a_run_without_the_callback(tiny_bert, tmp_path):
    setting = Setting(tiny_bert, "classes")
    faint = setting.trained(tmp_path, [Dictated([0.0, 1.0], weight=1e-9)])
    assert logged(faint, "supervised_loss") == pytest.approx(logged(setting.trained(tmp_path, []), "loss"), abs=1e-4)


def test_by_default_the_teacher_speeds_up_a_classifier_from_its_first_step(tiny_bert, tmp_path):
    setting = Setting(tiny_bert, "classes", **QUIET)
    joint = setting.trained(tmp_path, [CrossViewCallback(RAW, batch_size=16)], max_steps=45)
    assert len(logged(joint, "cross_view_loss")) == 45
    assert joint.evaluate()["eval_loss"] < setting.trained(tmp_path, [], max_steps=45).evaluate()["eval_loss"]


def test_the_user_hears_of_raw_text_that_cannot_help(tiny_bert, tmp_path, caplog):
    setting = Setting(tiny_bert, "classes")
    setting.trained(tmp_path, [CrossViewCallback(["raw.txt"])], max_steps=1)
    assert "has only 1 raw text" in caplog.text
    joint = setting.trained(tmp_path, [CrossViewCallback(["it , and"] * 30)], max_steps=2)
    assert_same_weights(joint.model, setting.trained(tmp_path, [], max_steps=2).model)
    assert "unlike the labelled texts" in caplog.text
    with pytest.raises(InputError, match="single string or path"):
        CrossViewCallback("raw.txt")


def test_a_given_delay_is_obeyed(tiny_bert, tmp_path):
    trainer = Setting(tiny_bert, "tags").trained(tmp_path, [CrossViewCallback(RAW, delay=0.5)])
    assert ["cross_view_loss" in entry for entry in trainer.state.log_history[:6]] == [False] * 3 + [True] * 3


@pytest.mark.parametrize("kind", KINDS)
def test_the_raw_text_teaches_words_that_no_label_has(kind, tiny_bert, tmp_path):
    setting = Setting(tiny_bert, kind, **QUIET)
    if kind == "classes":
        # `lovely` and `poor` stand beside the verbs that the labels do have.
        rows = [row for row in reviews(200) if not {"lovely", "poor"} & set(row["text"].split())]
        setting.rows = [setting.classified(row) for row in rows[:24]]
        test = [{"text": "was lovely", "label": "pos"}, {"text": "was poor", "label": "neg"}]
        batch = setting.collator([setting.classified(row) for row in test])
    else:
        setting.rows = [setting.tagged(row) for row in tagged_sentences(60) if "song" not in row["tokens"]]
        batch = setting.collator([setting.tagged({"tokens": ["song", "was"], "tags": ["I-THING", "O"]})])
    raw = [row["text"] for row in reviews(200, seed=5) if {"lovely", "poor"} & set(row["text"].split())]
    losses = []
    for callbacks in ([], [CrossViewCallback(raw, batch_size=16)]):
        model = setting.trained(tmp_path, callbacks, max_steps=90, logging_steps=90).model
        losses.append(model.eval()(**batch).loss.item())
    assert losses[1] < min(losses[0] / 2, 0.3)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("place", ["same folder", "other folder", "moved"])
def test_resuming_is_exact_with_the_other_callbacks(kind, place, tiny_bert, tmp_path):
    def callbacks():
        raw = Dataset.from_dict({"text": RAW[:10]}).to_iterable_dataset() if place == "moved" else RAW
        others = [hf_pretrain.DiscriminativeLRCallback(1.2), hf_pretrain.SlantedTriangularLRCallback()]
        return [CrossViewCallback(raw), *others, hf_pretrain.GradualUnfreezingCallback(steps_per_stage=1)]

    setting = Setting(tiny_bert, kind)
    arguments = {"gradient_accumulation_steps": 2, "save_steps": 4, "max_steps": 7, "label_smoothing_factor": 0.1}
    whole = setting.trained(tmp_path / "first", callbacks(), **arguments)
    folder = tmp_path / ("first" if place == "same folder" else "second")
    if place == "moved":
        shutil.move(tmp_path / "first", folder)
    resumed = setting.trainer(folder, callbacks(), **arguments)
    resumed.train(str(tmp_path / ("second" if place == "moved" else "first") / "checkpoint-4"))
    assert_same_weights(resumed.model, whole.model)


def test_resuming_on_other_raw_text_is_refused(tiny_bert, tmp_path):
    setting = Setting(tiny_bert, "classes")
    setting.trained(tmp_path, [CrossViewCallback(RAW)], save_steps=4)
    with pytest.raises(InputError, match="not that of the checkpoint"):
        setting.trainer(tmp_path, [CrossViewCallback(RAW[:20])]).train(str(tmp_path / "checkpoint-4"))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("adapter", ["lora", "prompt"])
def test_under_peft_only_the_adapter_and_the_head_change(kind, adapter, tiny_bert, tmp_path):
    setting = Setting(tiny_bert, kind)
    task_type = "SEQ_CLS" if kind == "classes" else "TOKEN_CLS"
    if (adapter, kind) == ("prompt", "tags"):
        config = LoraConfig(task_type=task_type, use_dora=True)  # peft's prompts do not work with a tagger's labels.
    elif adapter == "prompt":
        config = PromptTuningConfig(task_type=task_type, num_virtual_tokens=3)
    else:
        config = LoraConfig(task_type=task_type)
    setting.model = get_peft_model(setting.model, config)
    plain = dict(setting.trained(tmp_path, []).model.named_parameters())
    joint = setting.trained(tmp_path, [CrossViewCallback(RAW)])
    changed = {name for name, value in joint.model.named_parameters() if not value.equal(plain[name])}
    assert changed == {name for name, value in plain.items() if value.requires_grad}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("option", ["bf16", "activation_checkpointing"])
def test_mixed_precision_and_checkpointing_give_the_same_losses(kind, option, tiny_bert, tmp_path):
    setting = Setting(tiny_bert, kind, **QUIET)
    expected = logged(setting.trained(tmp_path, [CrossViewCallback(RAW)]), "cross_view_loss")
    trainer = setting.trained(tmp_path, [CrossViewCallback(RAW)], **{option: True})
    assert logged(trainer, "cross_view_loss") == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("problem", ["multi-label", "regression"])
def test_sets_of_labels_and_scores_are_taught_too(problem, tiny_bert, tmp_path):
    setting = Setting(tiny_bert, "classes", num_labels=1 if problem == "regression" else 2)
    for row in setting.rows:
        label = float(row.pop("label"))
        row["labels"] = label if problem == "regression" else [label, 1 - label]
    plain = setting.trained(tmp_path, [])
    joint = setting.trained(tmp_path, [CrossViewCallback(RAW)])
    assert min(logged(joint, "cross_view_loss")) > 0
    assert not flat(joint.model).equal(flat(plain.model))


@pytest.mark.parametrize("kind", KINDS)
def test_raw_text_in_any_form_gives_the_same_model(kind, tiny_bert, tmp_path):
    setting = Setting(tiny_bert, kind)
    forms = [
        RAW,
        [text.split() for text in RAW],
        Dataset.from_dict({"text": RAW}),
        Dataset.from_dict(dict(setting.tokenizer(RAW, padding="max_length", max_length=20))).with_format("torch"),
    ]
    first, *others = (setting.trained(tmp_path, [CrossViewCallback(raw)], max_steps=3).model for raw in forms)
    for model in others:
        assert_same_weights(model, first)


@pytest.mark.parametrize("kind", KINDS)
def test_padding_on_the_left_gives_the_same_losses(kind, tiny_bert, tmp_path):
    losses = []
    for side in ("right", "left"):
        setting = Setting(tiny_bert, kind, "qwen3", classifier_dropout=0.0)
        setting.tokenizer.padding_side = side
        losses.append(logged(setting.trained(tmp_path, [CrossViewCallback(RAW)]), "cross_view_loss"))
    assert losses[1] == pytest.approx(losses[0], rel=1e-2)


@pytest.mark.parametrize("kind", KINDS)
def test_long_and_empty_texts_are_no_obstacle(kind, tiny_bert, tmp_path):
    setting = Setting(tiny_bert, kind, max_position_embeddings=20)
    raw = ["", " ", None, float("nan"), {"text": None}, "x\ud800", " ".join(RAW), {"text": RAW[0], "text_pair": RAW[1]}]
    assert min(logged(setting.trained(tmp_path, [CrossViewCallback(raw + RAW)]), "cross_view_loss")) > 0


@pytest.mark.parametrize("raw", [[], ["", " "], [{"sentence": "a"}]])
def test_unusable_raw_text_is_refused(raw, tiny_bert, tmp_path):
    with pytest.raises(InputError, match="unlabelled"):
        Setting(tiny_bert, "classes").trained(tmp_path, [CrossViewCallback(raw)])


@pytest.mark.parametrize("head", ["MaskedLM", "MultipleChoice", "QuestionAnswering"])
def test_another_head_is_refused_by_name(head, tiny_bert, tmp_path):
    setting = Setting(tiny_bert, "classes")
    setting.model = getattr(transformers, f"AutoModelFor{head}").from_config(setting.model.config)
    with pytest.raises(InputError, match=f"cannot serve BertFor{head}"):
        setting.trained(tmp_path, [CrossViewCallback(RAW)])


@pytest.mark.parametrize("task", ["classification", "tagging"])
@pytest.mark.parametrize("name", ["word2vec", "ulmfit", "elmo", "gpt"])
def test_this_packages_other_models_are_served_too(name, task, saved, tmp_path):
    auto_class = AutoModelForTokenClassification if task == "tagging" else AutoModelForSequenceClassification
    folder = saved(name, task)
    rows = tagged_sentences(24) if task == "tagging" else reviews(24)
    model = auto_class.from_pretrained(folder)
    options = {"out": tmp_path, "size": "tiny", "set": {"max_steps": 3}, "callbacks": [CrossViewCallback(RAW)]}
    trainer = hf_pretrain.make_trainer(model, AutoTokenizer.from_pretrained(folder), rows, **options)
    trainer.train()
    assert min(logged(trainer, "cross_view_loss")) >= 0
    assert flat(model).isfinite().all()


def in_a_loop(setting, accelerator, callback, epochs):
    model = copy.deepcopy(setting.model)
    loader = DataLoader(setting.rows, 4, collate_fn=setting.collator)
    wrapped, optimizer, loader = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.1), loader)
    wrapped.train()
    with callback.attached(model, setting.tokenizer, loader, epochs * len(loader)):
        for _ in range(epochs):
            for batch in loader:
                accelerator.backward(wrapped(**batch).loss)
                optimizer.step()
                optimizer.zero_grad()
    return model


@pytest.mark.parametrize("kind", KINDS)
def test_an_accelerate_loop_gives_the_weights_of_trainer(kind, tiny_bert, tmp_path):
    setting = Setting(tiny_bert, kind, **QUIET)
    arguments = {"optim": "sgd", "learning_rate": 0.1, "lr_scheduler_type": "constant", "max_grad_norm": 0}
    trainer = setting.trained(
        tmp_path, [CrossViewCallback(RAW)], train_sampling_strategy="sequential", seed=0, max_steps=12, **arguments
    )
    model = in_a_loop(setting, Accelerator(cpu=True), CrossViewCallback(RAW), epochs=2)
    torch.testing.assert_close(flat(model), flat(trainer.model))
    assert not model._forward_hooks


@pytest.mark.xdist_group("processes")
def test_two_processes_read_other_texts_stay_in_step_and_resume_exactly(tiny_bert, tmp_path):
    two_processes(__file__, tiny_bert, tmp_path)
    for kind in KINDS:
        first, second = (torch.load(tmp_path / f"{kind}-{rank}.pt") for rank in range(2))
        for run in ("whole", "resumed", "loop"):
            assert first[run].equal(second[run])
        assert first["whole"].equal(first["resumed"])
        assert first["losses"] != second["losses"]


def train_in_two_processes(tiny_bert, folder):
    for kind in KINDS:
        setting = Setting(tiny_bert, kind)
        arguments = {"gradient_accumulation_steps": 2, "save_steps": 4, "ddp_backend": "gloo"}
        whole = setting.trained(folder / kind, [CrossViewCallback(RAW)], **arguments)
        resumed = setting.trainer(folder / kind, [CrossViewCallback(RAW)], **arguments)
        resumed.train(str(folder / kind / "checkpoint-4"))
        looped = in_a_loop(setting, Accelerator(cpu=True), CrossViewCallback(RAW), epochs=1)
        results = {"whole": flat(whole.model), "resumed": flat(resumed.model), "loop": flat(looped)}
        results["losses"] = logged(whole, "cross_view_loss")
        torch.save(results, folder / f"{kind}-{whole.args.process_index}.pt")


def test_with_many_labels_the_weight_falls_in_proportion(tiny_bert, tmp_path):
    setting = Setting(tiny_bert, "classes")
    setting.rows = (setting.rows * 50)[:1000]
    assert logged(setting.trained(tmp_path, [Dictated([0.0, 1.0])], max_steps=1), "cross_view_weight") == [0.5]


if __name__ == "__main__":
    train_in_two_processes(*map(Path, sys.argv[1:]))
