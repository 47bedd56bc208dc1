"""GPUs and Macs: on stand-ins that keep their rules, and with `make test-gpu` on the real thing."""

import re

import pytest
import torch
from accelerate import Accelerator
from stand_in_device import StandIn
from toy import ROOT, TOY_TASKS, assert_same_weights, reviews
from transformers import Trainer, TrainingArguments

import hf_pretrain
from hf_pretrain.data.padding import PaddingCollator
from hf_pretrain.hub.loading import load_model, pick_device
from hf_pretrain.layers.recurrent import Lstm
from hf_pretrain.models.registry import METHODS
from hf_pretrain.tasks.lookup import trained_task

ACCELERATOR = torch.accelerator.current_accelerator(check_available=True)
real = pytest.param("real", marks=[pytest.mark.gpu, pytest.mark.skipif(not ACCELERATOR, reason="needs CUDA or MPS")])
every_model = pytest.mark.parametrize(
    ("name", "task"), [(name, task) for name in METHODS for task in (None, *METHODS[name].tasks)]
)


@pytest.fixture(params=["mps", real])
def device(request, monkeypatch):
    """Call it to get its name. From then on Trainer takes the stand-in as it would the device."""
    mode = StandIn("mps")

    def start():
        if request.param == "real":
            return ACCELERATOR.type
        chosen = property(lambda self: self._setup_devices if self.use_cpu else self._setup_devices and mode.device)
        monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("mps"))
        monkeypatch.setattr(TrainingArguments, "device", chosen)
        monkeypatch.setattr(Accelerator, "device", mode.device)
        request.addfinalizer(lambda: mode.__exit__(None, None, None))
        mode.__enter__()
        return "mps"

    return start


def batch_for(model, tokenizer, task):
    if (own := trained_task(model.config)) is None:
        batch = dict(tokenizer([row["text"] for row in reviews(4)], padding=True, return_tensors="pt"))
        return batch | {"labels": batch["input_ids"]}
    examples = TOY_TASKS[task or "tagging"][1](4)
    if task == "multi-task":
        batch = dict(tokenizer(["The film was fine", "dull"], padding=True, return_tensors="pt"))
        return batch | {"labels": batch["attention_mask"], "task": "tagging"}
    rows = own.rows(model, tokenizer, own.load(examples, hf_pretrain.data.records.Columns(), "train"))
    return PaddingCollator(tokenizer.pad_token_id)(rows)


def moved(batch, device):
    return {name: value.to(device) if torch.is_tensor(value) else value for name, value in batch.items()}


@every_model
def test_a_model_trains_on_the_device_and_saves_from_it(name, task, device, saved, tmp_path):
    model, tokenizer = load_model(saved(name, task), "cpu")
    batch = batch_for(model, tokenizer, task)
    expected = model.base_model(**tokenizer("The film was fine", return_tensors="pt"))[0]
    model.to(where := device()).train()
    raw = moved(tokenizer(["a film", "dull"], padding=True, return_tensors="pt"), where)
    loss = model(**moved(batch, where), **({"raw_batch": raw} if name == "cvt" else {})).loss
    loss.backward()
    assert loss.device.type == where and loss.isfinite()
    states = model.eval().base_model(**moved(tokenizer("The film was fine", return_tensors="pt"), where))[0]
    torch.testing.assert_close(states.cpu(), expected, atol=2e-3, rtol=2e-3)
    model.save_pretrained(tmp_path)
    assert_same_weights(type(model).from_pretrained(tmp_path), model.cpu())


@pytest.mark.slow
@pytest.mark.parametrize("task", ["classification", "tagging"])
def test_the_commands_keep_everything_on_the_device(method, task, device, tmp_path, monkeypatch):
    def probing(self, model, *args):
        probed.append(model.device.type)
        return start_head(self, model, *args)

    probed, start_head = [], method.fine_tuning.start_head
    monkeypatch.setattr(method.fine_tuning, "start_head", probing)
    steps = {"max_steps": 2} | ({"pretrain.max_steps": 2} if method.pretraining else {})
    rows, where = TOY_TASKS[task][1](12), device()
    hf_pretrain.train(method.name, rows, tmp_path, task=task, unlabeled=reviews(12), set=steps, device=where)
    assert probed == [where]
    assert len(hf_pretrain.predict(tmp_path, texts=["The film was fine", ""], device=where)) == 2


@pytest.mark.parametrize("task", ["classification", "tagging"])
def test_auto_runs_on_the_device(task, device, tiny_bert, tmp_path):
    options = {"task": task, "unlabeled": reviews(20, 1), "encoder": tiny_bert, "set": {"max_steps": 2}}
    out = hf_pretrain.train("auto", TOY_TASKS[task][1](30), tmp_path, device=device(), **options)
    assert hf_pretrain.evaluate(out, TOY_TASKS[task][1](9, 1))["accuracy"] > 0.7


def test_word2vec_uses_the_kernel_wherever_the_model_is(device, tmp_path):
    def vectors(out, where):
        options = {"size": "tiny", "device": where, "set": {"threads": 1}}
        return (
            hf_pretrain.pretrain("word2vec", reviews(99), tmp_path / out, **options) / "model.safetensors"
        ).read_bytes()

    assert vectors("host", "cpu") == vectors("device", device())


def test_the_readmes_unfreezing_runs_on_the_device(device, tiny_bert, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = re.findall(r"```python\n(import hf_pretrain as hp.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)[0]
    code = re.sub(r"print\(pipeline.*", "", code)  # That line needs the README's own classifier.
    where, names = device(), {}
    exec(code.replace("distilbert/distilbert-base-uncased", str(tiny_bert)), names)
    assert (names["model"].device.type, names["model"].config._attn_implementation) == (where, "sdpa")


def test_a_frozen_gpt_drops_attention_on_the_device(device, saved):
    model, tokenizer = load_model(saved("gpt"), "cpu")
    model.model.layers[0].attention.dropout, ids = 0.5, tokenizer("The film was fine", return_tensors="pt")
    model.requires_grad_(False).to(where := device()).eval().model.layers[0].attention.train()
    assert not torch.equal(model(**moved(ids, where)).logits, model(**moved(ids, where)).logits)


def test_the_commands_take_mps_only_when_asked_and_in_one_process(monkeypatch, tmp_path):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("mps"))
    assert (pick_device(None), pick_device("mps")) == ("cpu", "mps")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(hf_pretrain.InputError, match="several processes"):
        hf_pretrain.pretrain("word2vec", ["a film"], tmp_path, device="mps")


def test_a_projected_lstm_gives_the_same_on_the_device(device):
    lstm, inputs, lengths = Lstm(2, 5, projection=3), torch.randn(2, 4, 2), torch.tensor([4, 2])
    expected = lstm.read(inputs, None, lengths)
    outputs, state = lstm.to(where := device()).read(inputs.to(where), None, lengths.to(where))
    found = (outputs[0].cpu(), *(part.cpu() for part in state))
    torch.testing.assert_close(found, (expected[0][0], *expected[1]), atol=1e-3, rtol=1e-3)


def test_lstms_keep_to_what_cudnn_can_do():
    lstm, inputs, lengths = Lstm(2, 3), torch.randn(2, 70_000, 2), torch.tensor([70_000, 66_000])
    with torch.no_grad():
        expected = torch.nn.LSTM.forward(lstm, inputs)[0]
        with StandIn("cuda"):
            torch.set_autocast_enabled("cuda", True), torch.set_autocast_dtype("cuda", torch.bfloat16)
            try:
                outputs, (last, _) = lstm.to("cuda").read(inputs.to("cuda"), None, lengths.to("cuda"))
            finally:
                torch.set_autocast_enabled("cuda", False), torch.set_autocast_dtype("cuda", torch.float16)
    torch.testing.assert_close(outputs[0], expected[0])
    torch.testing.assert_close(last[0], expected[[0, 1], lengths - 1])


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_the_stock_trainer_learns_in_half_precision_on_every_gpu(method, precision, saved, tmp_path):
    model, tokenizer = load_model(saved(method.name, "classification"))
    rows = [tokenizer(row["text"]) | {"labels": model.config.label2id[row["label"]]} for row in reviews(64)]
    trainer = Trainer(model, TrainingArguments(tmp_path, **{precision: True}), None, rows, rows, tokenizer)
    trainer.train()
    assert (trainer.predict(rows).predictions.argmax(1) == [row["labels"] for row in rows]).mean() > 0.9


@every_model
def test_a_replica_of_data_parallel_gives_the_same_gradients(name, task, saved, monkeypatch):
    def gradients(module):
        model.zero_grad()
        torch.manual_seed(0)
        module(**batch).loss.backward()
        return [value.grad.clone() for value in model.parameters() if value.grad is not None]

    model, tokenizer = load_model(saved(name, task), "cpu")
    batch = batch_for(model.train(), tokenizer, task)
    expected = gradients(model)
    copies = lambda tensors, *args, **kwargs: [[one.clone() for one in tensors]]  # noqa: E731
    monkeypatch.setitem(torch.nn.parallel.replicate.__globals__, "_broadcast_coalesced_reshape", copies)
    (replica,) = torch.nn.parallel.replicate(model, [0])
    assert not list(replica.parameters())
    torch.testing.assert_close(gradients(replica), expected, atol=1e-4, rtol=1e-4)
