"""The callbacks under FSDP2, on two processes. Each run is held to the same one under DistributedDataParallel."""

import copy
import sys
from pathlib import Path

import pytest
import torch
from accelerate import DistributedType, FullyShardedDataParallelPlugin
from accelerate.state import AcceleratorState
from test_cross_view_stock import QUIET, RAW, Setting
from torch.distributed.fsdp import FSDPModule, FullyShardedDataParallel
from toy import reviews, two_processes
from transformers import Trainer, TrainerCallback, TrainingArguments

import hf_pretrain
from hf_pretrain import (
    CrossViewCallback,
    DiscriminativeLRCallback,
    GradualUnfreezingCallback,
    InputError,
    SlantedTriangularLRCallback,
    WeightAveragingCallback,
)
from hf_pretrain.callbacks.sharding import is_sharded

pytestmark = pytest.mark.xdist_group("processes")
# One process gets 129 of these and the other 128, so that their teachers call the model a different number of times.
UNEVEN_RAW = [row["text"] for row in reviews(257, seed=7)]


class ShardingTrainer(Trainer):
    """Accelerate shards only on accelerators, though torch can on CPUs. This tells it to all the same."""

    def create_accelerator_and_postprocess(self):
        super().create_accelerator_and_postprocess()
        AcceleratorState._shared_state["distributed_type"] = DistributedType.FSDP
        plugin = FullyShardedDataParallelPlugin(
            fsdp_version=2, auto_wrap_policy="transformer_based_wrap", transformer_cls_names_to_wrap=["BertLayer"]
        )
        if self.args.bf16:
            plugin.set_mixed_precision("bf16")
        AcceleratorState._shared_state["fsdp_plugin"] = plugin
        self.is_fsdp_enabled = True


class OneSided(CrossViewCallback):
    """Only the first process finds its raw text worth learning from."""

    def teach(self, teaching, passages):
        return super().teach(teaching, passages)._replace(weight=1.0 - torch.distributed.get_rank(), suitability=1.0)


class Evaluates(TrainerCallback):
    def on_step_end(self, args, state, control, **kwargs):
        control.should_evaluate = state.global_step in (1, 2)


def ulmfit():
    unfreezing = GradualUnfreezingCallback(steps_per_stage=1)
    return [DiscriminativeLRCallback(), SlantedTriangularLRCallback(0.25), unfreezing, Evaluates()]


CASES = {
    "ulmfit": ("classes", ulmfit, {}),
    "ulmfit in bf16": ("classes", ulmfit, {"bf16": True}),
    "texts": ("classes", lambda: [CrossViewCallback(UNEVEN_RAW)], {"per_device_train_batch_size": 3}),
    "tags": ("tags", lambda: [CrossViewCallback(RAW), *ulmfit()], {"gradient_accumulation_steps": 2}),
    "one-sided": ("classes", lambda: [OneSided(RAW)], {}),
}
RESUMED = ["ulmfit", "tags"]


def trained(trainer_class, setting, folder, callbacks, checkpoint=None, **given):
    """Return how each weight has changed."""
    AcceleratorState._reset_state()
    # Adam would turn the rounding of a gradient that should be zero into a whole step.
    defaults = {"max_steps": 6, "per_device_train_batch_size": 4, "learning_rate": 0.3, "optim": "sgd"}
    arguments = TrainingArguments(folder, use_cpu=True, disable_tqdm=True, **defaults | {"save_strategy": "no"} | given)
    model = copy.deepcopy(setting.model)
    rows = setting.rows
    trainer = trainer_class(model, arguments, setting.collator, rows, rows, setting.tokenizer, callbacks=callbacks)
    trainer.train(checkpoint)
    assert isinstance(model, FSDPModule) == (trainer_class is ShardingTrainer)
    before = setting.model.state_dict()
    after = {name: getattr(value, "full_tensor", value.clone)() for name, value in model.state_dict().items()}
    return {name: after[name] - before[name] for name in before}


def as_one_of_two_processes(tiny_bert, folder):
    results = {}
    for name, (kind, callbacks, arguments) in CASES.items():
        setting = Setting(tiny_bert, kind, **QUIET)
        classes = (Trainer, ShardingTrainer)
        results[name] = [trained(trainer_class, setting, folder, callbacks(), **arguments) for trainer_class in classes]
    for name in RESUMED:
        kind, callbacks, arguments = CASES[name]
        setting = Setting(tiny_bert, kind, **QUIET)
        saving = arguments | {"save_strategy": "steps", "save_steps": 2}
        results[f"{name}, resumed"] = [
            trained(ShardingTrainer, setting, folder / name, callbacks(), checkpoint, **saving)
            for checkpoint in (None, str(folder / name / "checkpoint-2"))
        ]
    with pytest.raises(InputError) as refusal:
        trained(ShardingTrainer, setting, folder, [WeightAveragingCallback()])
    if torch.distributed.get_rank() == 0:
        torch.save(results, folder / "results.pt")
        (folder / "refusal.txt").write_text(str(refusal.value))
    torch.distributed.destroy_process_group()


@pytest.fixture(scope="module")
def folder(tiny_bert, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sharding")
    two_processes(__file__, tiny_bert, folder)
    return folder


@pytest.mark.parametrize("case", CASES)
def test_every_weight_changes_as_it_does_without_sharding(case, folder):
    plain, sharded = torch.load(folder / "results.pt")[case]
    tolerance = 0.3 if "bf16" in case else 0.01
    for name in (name for name in plain if name.endswith("dense.weight") or "word_embeddings" in name):
        assert (sharded[name] - plain[name]).norm() < tolerance * plain[name].norm(), name


@pytest.mark.parametrize("case", RESUMED)
def test_a_sharded_run_resumes_to_the_same_weights(case, folder):
    whole, resumed = torch.load(folder / "results.pt")[f"{case}, resumed"]
    torch.testing.assert_close(resumed, whole)


def test_fsdp1_is_refused_by_name(monkeypatch):
    # FSDP1 needs an accelerator, so its wrapper is here left empty.
    wrapper = FullyShardedDataParallel.__new__(FullyShardedDataParallel)
    torch.nn.Module.__init__(wrapper)
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    with pytest.raises(InputError, match="cannot serve FSDP1"):
        is_sharded(torch.nn.Sequential(wrapper))


def test_what_cannot_be_sharded_is_refused_by_name(folder):
    assert "WeightAveragingCallback cannot run under FSDP" in (folder / "refusal.txt").read_text()


def test_the_commands_refuse_fsdp(saved, tmp_path, monkeypatch):
    source = saved("lm-lstm")
    monkeypatch.setattr(Trainer, "is_fsdp_enabled", property(lambda _: True, lambda *_: None), raising=False)
    monkeypatch.setattr(AcceleratorState, "fsdp_plugin", FullyShardedDataParallelPlugin(fsdp_version=2), raising=False)
    with pytest.raises(InputError, match="commands cannot run under FSDP"):
        hf_pretrain.train(source, reviews(20), tmp_path, size="tiny")


if __name__ == "__main__":
    as_one_of_two_processes(*map(Path, sys.argv[1:]))
