"""`CrossViewCallback` and weight averaging on the stock Trainer."""

import copy

import pytest
import torch
from datasets import Dataset
from test_cross_view import TOKENIZER, build, encode
from toy import assert_same_weights
from transformers import DataCollatorForTokenClassification, Trainer, TrainerCallback, TrainingArguments

from hf_pretrain import CrossViewCallback, CrossViewForTokenClassification, InputError, WeightAveragingCallback
from hf_pretrain.callbacks.unlabelled_batches import UnlabelledBatches

ROWS = [dict(TOKENIZER(text)) | {"labels": [0, 1, 2]} for text in ("a cat sat", "it ran on", "a dog ran") * 3]
RAW = [f"a cat {'ran ' * (index % 5)}on {chr(97 + index % 26) * (1 + index // 26)}" for index in range(80)]


def trainer_for(folder, callbacks, model=None, **arguments):
    defaults = {"max_steps": 8, "per_device_train_batch_size": 2, "learning_rate": 0.02, "use_cpu": True}
    return Trainer(
        model or build(CrossViewForTokenClassification),
        TrainingArguments(folder, **defaults | arguments),
        DataCollatorForTokenClassification(TOKENIZER),
        ROWS,
        ROWS,
        TOKENIZER,
        callbacks=callbacks,
    )


def test_a_step_descends_the_sum_of_both_losses_and_logs_them(tmp_path):
    model = build(CrossViewForTokenClassification, labelled_dropout=0.0, unlabelled_dropout=0.0, cross_view_weight=1)
    expected = copy.deepcopy(model)
    terms = [
        expected(**DataCollatorForTokenClassification(TOKENIZER)(ROWS)).loss,
        expected.cross_view_loss(**encode("it sat")),
    ]
    sum(terms).backward()
    torch.optim.SGD(expected.parameters(), 0.02).step()
    plain = {"optim": "sgd", "max_grad_norm": 0, "max_steps": 1, "logging_steps": 1, "per_device_train_batch_size": 9}
    trainer = trainer_for(
        tmp_path, [CrossViewCallback([{"text": "it sat", "labels": None}], average_decay=0, delay=0)], model, **plain
    )
    trainer.train()
    torch.testing.assert_close(model.state_dict(), expected.state_dict())
    log = trainer.state.log_history[0]
    assert [log["supervised_loss"], log["cross_view_loss"]] == pytest.approx([term.item() for term in terms])
    assert trainer.predict(ROWS).predictions.shape == (9, 3, 3)


def test_the_steps_of_the_delay_are_supervised_ones(tmp_path):
    arguments = {"logging_steps": 1, "gradient_accumulation_steps": 2}
    callbacks = ([CrossViewCallback(RAW, average_decay=0, delay=0.25)], [])
    logs = []
    for trainer in (trainer_for(tmp_path, one, **arguments) for one in callbacks):
        trainer.train()
        logs.append(trainer.state.log_history[:8])
    assert ["cross_view_loss" in entry for entry in logs[0]] == [False] * 2 + [True] * 6
    assert [joint["loss"] == plain["loss"] for joint, plain in zip(*logs, strict=True)] == [True] * 2 + [False] * 6


@pytest.mark.parametrize("learning_rate", [1e-5, 0.05])
def test_by_default_the_loss_has_weight_only_once_the_teacher_fits_the_labels(learning_rate, tmp_path):
    arguments = {"learning_rate": learning_rate, "max_steps": 60, "logging_steps": 1}
    model = build(CrossViewForTokenClassification, labelled_dropout=0.1, cross_view_weight=1)
    trainer = trainer_for(tmp_path, [CrossViewCallback(RAW)], model, **arguments)
    trainer.train()
    weights = [entry.get("cross_view_weight") for entry in trainer.state.log_history[:60]]
    assert weights[:15] == [None] * 15
    assert weights[-1] == pytest.approx(0.2 if learning_rate == 0.05 else 0.002)


@pytest.mark.slow
@pytest.mark.parametrize("stop", [2, 7])
@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("delay", [0.4, None])
def test_resuming_is_exact(stop, streams, delay, tmp_path):
    raw = Dataset.from_dict({"text": RAW}).to_iterable_dataset() if streams else RAW
    arguments = {"gradient_accumulation_steps": 4, "save_steps": stop}
    whole, resumed = (trainer_for(tmp_path, [CrossViewCallback(raw, delay=delay)], **arguments) for _ in range(2))
    whole.train()
    resumed.train(str(tmp_path / f"checkpoint-{stop}"))
    assert_same_weights(resumed.model, whole.model)


@pytest.mark.parametrize("streams", [False, True])
def test_processes_share_out_each_pass_and_a_stream_is_never_held(streams):
    class Endless:
        def __iter__(self):
            yield from RAW
            raise AssertionError("read too far")

    seen = []
    for rank in range(2):
        arguments = type("Arguments", (), {"seed": 0, "process_index": rank, "world_size": 2})
        batches = UnlabelledBatches(Endless() if streams else RAW, TOKENIZER, 2, 100, arguments)
        seen += [row["char_ids"] for number in range(20) for row in batches[number]]
    assert sorted(seen) == sorted(TOKENIZER(RAW)["char_ids"])


@pytest.mark.parametrize("raw", [[], "one text", iter(RAW), [{"sentence": "a"}]])
def test_unusable_raw_text_is_refused(raw, tmp_path):
    with pytest.raises(InputError, match="unlabelled"):
        trainer_for(tmp_path, [CrossViewCallback(raw)]).train()


def test_evaluation_checkpoints_and_the_result_get_the_average_of_an_undisturbed_run(tmp_path):
    class Record(TrainerCallback):
        def on_step_end(self, *args, model, **kwargs):
            steps.append(model.model.boundaries.weight.detach().clone())

    quiet = {"labelled_dropout": 0.0}
    steps, model = [], build(CrossViewForTokenClassification, **quiet)
    average = model.model.boundaries.weight.detach().clone()
    trainer_for(tmp_path / "plain", [Record()], build(CrossViewForTokenClassification, **quiet)).train()
    averages = [average := average.lerp(live, 1 - min(0.4, (1 + n) / (10 + n))) for n, live in enumerate(steps, 1)]
    trainer = trainer_for(tmp_path, [WeightAveragingCallback(0.4)], model, eval_strategy="epoch", save_steps=5)
    trainer.train()
    torch.testing.assert_close(model.model.boundaries.weight, averages[-1])
    trainer.model = type(model).from_pretrained(tmp_path / "checkpoint-5")
    torch.testing.assert_close(trainer.model.model.boundaries.weight, averages[4])
    during = trainer.state.log_history[0]["eval_loss"]
    assert trainer_for(tmp_path, [], trainer.model).evaluate()["eval_loss"] == pytest.approx(during)
